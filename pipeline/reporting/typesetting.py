"""Tables as Markdown, CSV and LaTeX."""

import re
from collections.abc import Sequence
from pathlib import Path

from .paper_tables import CHANGED, Cell, Table
from .tables import write_csv

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "→": r"$\to$",
    CHANGED: r"$^\dagger$",
}


def write_tables(folder: Path, tables: Sequence[Table]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not tables:
        (folder / "results.md").write_text("No target has labels, so there is no accuracy.\n")
    for table in tables:
        (folder / f"{table.name}.md").write_text(markdown(table), encoding="utf-8")
        (folder / f"{table.name}.tex").write_text(latex(table), encoding="utf-8")
        header = ("method", "origin", "recipe_changed", "column", "mean", "deviation")
        rows = [
            (
                *(row.method, "published" if row.published else "ours", str(row.changed).lower()),
                *(
                    column,
                    *("" if value is None else f"{value:.2f}" for value in row.cells[column]),
                ),
            )
            for row in table.rows
            for column in table.columns
            if column in row.cells
        ]
        write_csv(folder / f"{table.name}.csv", header, rows)


def cell_text(cell: Cell | None) -> str:
    if cell is None:
        return ""
    return f"{cell.mean:.1f}" + ("" if cell.deviation is None else f" ± {cell.deviation:.1f}")


def grid(table: Table) -> list[list[str]]:
    body = [[r.title, *(cell_text(r.cells.get(c)) for c in table.columns)] for r in table.rows]
    return [["Method", *table.columns], *body]


def markdown(table: Table) -> str:
    header, *body = ([re.sub(r"([\\|<*`\[])", r"\\\1", c) for c in row] for row in grid(table))
    rows = [header, ["---", *["---:"] * len(table.columns)], *body]
    return f"{table.caption}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def latex(table: Table) -> str:
    """It needs the booktabs package."""
    escapes = str.maketrans(_LATEX)
    header, *body = (" & ".join(c.translate(escapes) for c in row) + r" \\" for row in grid(table))
    lines = [
        *(r"\begin{table*}", r"\centering", rf"\caption{{{table.caption.translate(escapes)}}}"),
        rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        *(r"\end{tabular}", r"\end{table*}"),
    ]
    return "\n".join(lines) + "\n"
