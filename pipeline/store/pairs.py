"""A method's first pseudo-labels and pairs."""

from .plans import Values
from .record import Record
from .tables import Column, Table


class Pairs(Table):
    """Every candidate pair."""

    FILE = "pairs.parquet"
    source = Column()
    target = Column()
    similarity = Column()
    kept = Column()


class PseudoLabels(Table):
    """-1 for a foreign image."""

    FILE = "pseudo_labels.parquet"
    label = Column()


PAIRING_FILE = "pairing.json"


class PairingRecord(Record):
    pairing: Values | None
    teachers: Values | None = None
    unknown: bool = False
    recall: dict[str, float]
    """Of an approximate search, for each domain's neighbours."""
