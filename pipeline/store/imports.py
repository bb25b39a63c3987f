"""The files that a module imports, found without running it."""

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from pcam.errors import UserError

RootOf = Callable[[str], Path | None]
"""The folder that holds a top-level module or package, or None for one not to be followed."""


def import_closure(modules: Iterable[str], root_of: RootOf) -> set[Path]:
    """Paths from their roots, with the modules' own and their packages'."""
    found: set[Path] = set()
    waiting, seen = list(modules), set[str]()
    while waiting:
        module = waiting.pop()
        parts = module.split(".")
        if module in seen or (root := root_of(parts[0])) is None:
            continue
        seen.add(module)
        for length in range(1, len(parts) + 1):
            stem = Path(*parts[:length])
            for path in (stem / "__init__.py", stem.with_suffix(".py")):
                if path not in found and (root / path).is_file():
                    found.add(path)
                    waiting += _imports_in((root / path).read_bytes(), path)
    return found


@lru_cache(maxsize=1024)
def _imports_in(source: bytes, path: Path) -> list[str]:
    try:
        return [name for name in _imported(ast.parse(source), path.parent.parts) if name]
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}. Mend it.") from None


def _imported(node: ast.AST, package: tuple[str, ...]) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = package[: len(package) + 1 - node.level] if node.level else ()
        for alias in node.names:
            yield ".".join(filter(None, [*base, node.module, alias.name]))
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):  # which holds no statement
                yield from _imported(child, package)
