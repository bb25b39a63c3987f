"""Published accuracies, by benchmark, method and column.

Columns are `source→target`, a class or `Mean`. docs/benchmarks.md names the figures' sources.
"""

from collections.abc import Sequence

from pcam.config.benchmarks import BENCHMARKS

MEAN = "Mean"

_OFFICE31 = (
    *("amazon→webcam", "dslr→webcam", "webcam→dslr"),
    *("amazon→dslr", "dslr→amazon", "webcam→amazon"),
)
_OFFICE_HOME = [f"{source}→{target}" for source, target in BENCHMARKS["office-home"].tasks]
_VISDA = (
    *("aeroplane", "bicycle", "bus", "car", "horse", "knife", "motorcycle", "person", "plant"),
    *("skateboard", "train", "truck"),
)
# In the paper's order, by its abbreviations: its full names are not the data sets' own.
_AID = (
    *("Farmland", "Forest", "DenseResidential", "River", "Parking", "Industrial", "Beach"),
    *("MediumResidential", "SparseResidential", "Airport", "Bridge", "BaseballField", "Church"),
    *("Desert", "Meadow", "Mountain", "RailwayStation", "StorageTanks", "Stadium", "Commercial"),
)


def _row(columns: Sequence[str], figures: str) -> dict[str, float]:
    return dict(zip([*columns, MEAN], map(float, figures.split()), strict=True))


PUBLISHED = {
    "office31": {"source_only": {MEAN: 88.8}, "cdtrans": {MEAN: 92.6}, "tvt": {MEAN: 93.8}},
    "office31-small": {
        "source_only": _row(_OFFICE31, "86.9 97.7 99.6 87.6 74.9 73.5 86.7"),
        "cdtrans": _row(_OFFICE31, "93.5 98.2 99.6 94.6 78.4 78.0 90.4"),
    },
    "office-home": {
        "source_only": {MEAN: 74.8},
        "cdtrans": _row(
            _OFFICE_HOME, "68.8 85.0 86.9 81.5 87.1 87.3 79.6 63.3 88.2 82.0 66.0 90.6 80.5"
        ),
        "pcam": _row(
            _OFFICE_HOME, "71.2 86.2 87.6 82.0 87.5 87.6 79.8 65.3 88.4 82.4 66.3 90.7 81.3"
        ),
        "tvt": {MEAN: 83.6},
        "fftat": {MEAN: 91.4},
    },
    "visda": {
        "source_only": {MEAN: 67.3},
        "cdtrans": _row(_VISDA, "97.7 86.4 86.9 83.3 97.8 97.2 95.9 84.1 97.9 83.5 94.6 55.3 88.4"),
        "pcam": _row(_VISDA, "98.1 93.2 90.1 89.4 98.8 97.3 96.0 84.6 98.0 92.1 95.4 63.8 91.4"),
        "tvt": {MEAN: 83.9},
    },
    "domainnet": {"source_only": {MEAN: 36.2}, "cdtrans": {MEAN: 45.2}, "pcam": {MEAN: 47.2}},
    "domainnet-split": {"fftat": {MEAN: 51.9}},
    "aid-nwpu": {
        "cdtrans": _row(
            _AID,
            "93.9 95.4 90.0 77.0 94.1 82.3 98.7 74.3 94.7 71.0 95.9 85.6 65.0 85.7 45.7 97.7 84.3 "
            "94.3 96.2 53.0 83.7",
        ),
        "pcam": _row(
            _AID,
            "96.3 95.4 90.9 86.0 98.4 83.0 99.4 82.0 95.1 82.6 97.7 92.6 82.7 86.3 56.6 97.7 88.9 "
            "96.4 97.6 65.4 88.6",
        ),
    },
}
