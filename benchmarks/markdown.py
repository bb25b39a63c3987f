"""Tables for the docs."""

from collections.abc import Sequence


def line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(head: Sequence[str], *rows: Sequence[str]) -> str:
    return "\n".join(map(line, [head, ["---"] * len(head), *rows]))
