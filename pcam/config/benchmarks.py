"""Each benchmark's domains, tasks and metric. Plain data, which `pcam --help` can afford."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations

from pcam.config import paper_recipes


@dataclass(frozen=True)
class Part:
    """A folder of class folders or list files, and what a whole copy holds."""

    places: tuple[tuple[str, ...], ...]
    """For each folder or list to join, the names that it goes by."""
    images: int
    classes: int


@dataclass(frozen=True)
class Benchmark:
    name: str
    title: str
    origin: str
    layout: str
    domains: Mapping[str, Part]
    held_out: Mapping[str, Part] = field(default_factory=dict)
    only_task: tuple[str, str] | None = None
    """With one, the papers print a column for each class."""
    metric: str = "accuracy"
    classes: Mapping[str, str] | None = None
    """The classes to keep, from the source's name to the target's."""
    methods: tuple[str, ...] = ("source_only", "cdtrans", "pcam", "tvt", "fftat")
    recipe: paper_recipes.PaperRecipe = paper_recipes.USUAL
    backbone: str = "deit_base_distilled_patch16_224.fb_in1k"
    """Of the source model, CDTrans and PCaM."""

    @property
    def tasks(self) -> list[tuple[str, str]]:
        return [self.only_task] if self.only_task else list(permutations(self.domains, 2))

    @property
    def directions(self) -> str:
        return (
            f"{self.title} comes from {self.origin}. Unpack it so that a folder holds "
            f"{self.layout}, and give that folder as --data to `pcam run` or `pcam init`."
        )

    def list_file(self, section: str, domain: str) -> str:
        return f"data/{self.name}/{domain}{'.held_out' if section == 'held_out' else ''}.csv"


def _folder(images: int, classes: int, *names: str) -> Part:
    return Part((names,), images, classes)


_OFFICE31 = Benchmark(
    "office31",
    "Office-31",
    "its authors (Saenko et al., ECCV 2010)",
    "amazon/images/CLASS/, dslr/images/CLASS/ and webcam/images/CLASS/",
    {
        "amazon": _folder(2817, 31, "amazon"),
        "dslr": _folder(498, 31, "dslr"),
        "webcam": _folder(795, 31, "webcam"),
    },
    recipe=paper_recipes.OFFICE31,
)

# Images in each domain's training and test lists, in the cleaned release.
_DOMAINNET_SIZES = {
    "clipart": (33_525, 14_604),
    "infograph": (36_023, 15_582),
    "painting": (50_416, 21_850),
    "quickdraw": (120_750, 51_750),
    "real": (120_906, 52_041),
    "sketch": (48_212, 20_916),
}
_DOMAINNET = Benchmark(
    "domainnet",
    "DomainNet",
    "ai.bu.edu/M3SDA (the cleaned release)",
    "clipart/CLASS/, clipart_train.txt and clipart_test.txt, and the same for infograph, "
    "painting, quickdraw, real and sketch",
    {
        name: Part(((f"{name}_train.txt",), (f"{name}_test.txt",)), sum(sizes), 345)
        for name, sizes in _DOMAINNET_SIZES.items()
    },
    methods=("source_only", "cdtrans", "pcam"),
    recipe=paper_recipes.DOMAINNET,
)


def _domainnet_split(split: str) -> dict[str, Part]:
    """Each of painting's lists lacks a class."""
    return {
        name: Part(((f"{name}_{split}.txt",),), sizes[split == "test"], 345 - (name == "painting"))
        for name, sizes in _DOMAINNET_SIZES.items()
    }


_SAME_IN_NWPU = (
    *("Airport", "Beach", "Bridge", "Church", "DenseResidential", "Desert", "Forest", "Meadow"),
    *("MediumResidential", "Mountain", "RailwayStation", "River", "SparseResidential", "Stadium"),
)
_AID_TO_NWPU = {name: name for name in _SAME_IN_NWPU} | {
    "BaseballField": "baseball_diamond",
    "Commercial": "commercial_area",
    "Farmland": "rectangular_farmland",
    "Industrial": "industrial_area",
    "Parking": "parking_lot",
    "StorageTanks": "storage_tank",
}

BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        _OFFICE31,
        replace(
            _OFFICE31,
            name="office31-small",
            methods=("source_only", "cdtrans", "pcam"),
            backbone="deit_small_patch16_224.fb_in1k",
        ),
        Benchmark(
            "office-home",
            "Office-Home",
            "hemanthdv.org/officeHomeDataset.html",
            "Art/CLASS/, Clipart/CLASS/, Product/CLASS/ and Real World/CLASS/",
            {
                "art": _folder(2427, 65, "Art"),
                "clipart": _folder(4365, 65, "Clipart"),
                "product": _folder(4439, 65, "Product"),
                "real": _folder(4357, 65, "Real World", "Real"),
            },
            recipe=paper_recipes.OFFICE_HOME,
        ),
        Benchmark(
            "visda",
            "VisDA-2017",
            "ai.bu.edu/visda-2017 (the classification track)",
            "train/ and validation/, each with its image_list.txt",
            {
                "synthetic": _folder(152_397, 12, "train/image_list.txt"),
                "real": _folder(55_388, 12, "validation/image_list.txt"),
            },
            only_task=("synthetic", "real"),
            metric="mean_class_accuracy",
            recipe=paper_recipes.VISDA,
        ),
        _DOMAINNET,
        replace(
            _DOMAINNET,
            name="domainnet-split",
            domains=_domainnet_split("train"),
            held_out=_domainnet_split("test"),
            methods=("source_only", "tvt", "fftat"),
        ),
        Benchmark(
            "aid-nwpu",
            "AID to NWPU-RESISC45",
            "their authors (Xia et al., 2017; Cheng et al., 2017)",
            "AID/CLASS/ and NWPU-RESISC45/CLASS/",
            {
                "aid": _folder(10_000, 30, "AID"),
                "nwpu": _folder(31_500, 45, "NWPU-RESISC45", "NWPU", "RESISC45"),
            },
            only_task=("aid", "nwpu"),
            metric="mean_class_accuracy",
            classes=_AID_TO_NWPU,
        ),
    )
}
