"""Small charts as SVG, whose text the browser sets, so that any script and any zoom reads well."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..markup import data_address

OURS, OTHER, BEFORE = "#0b6fc2", "#e07b00", "#a9b2bd"

_LONGEST_NAME = 16

matplotlib.rcParams.update(
    {
        "axes.spines.right": False,
        "axes.spines.top": False,
        "font.size": 9,
        "legend.frameon": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "pcam",
        "text.parse_math": False,
    }
)


class Chart(NamedTuple):
    name: str
    title: str
    note: str
    svg: bytes

    @property
    def address(self) -> str:
        return data_address(self.svg, "svg+xml")


def new_axes(height: float = 2.9) -> Axes:
    return Figure((3.9, height), layout="constrained").add_subplot()


def finish(axes: Axes, columns: int = 3) -> bytes:
    """With a legend above the plot, if anything in it has a label."""
    figure, svg = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    if axes.get_legend_handles_labels()[1]:
        figure.legend(loc="outside upper center", ncols=columns, columnspacing=1, handlelength=1.2)
    with warnings.catch_warnings(action="ignore"):  # of glyphs that only the browser needs
        figure.savefig(svg, format="svg", dpi=130, metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def class_bars(names: Sequence[str], series: Mapping[str, tuple[np.ndarray, str]]) -> bytes:
    """Each series is percentages and a colour."""
    axes = new_axes(max(2.9, 0.9 + len(names) * (0.1 + 0.05 * len(series))))
    height, places = 0.8 / len(series), np.arange(len(names))
    for number, (label, (values, colour)) in enumerate(series.items()):
        axes.barh(places - 0.4 + (number + 0.5) * height, values, height, label=label, color=colour)
    axes.set_yticks(places, shortened(names))
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel="%")
    return finish(axes)


def shortened(names: Sequence[str]) -> list[str]:
    printable = ["".join(filter(str.isprintable, name)) for name in names]
    return [n if len(n) <= _LONGEST_NAME else n[: _LONGEST_NAME - 1] + "…" for n in printable]
