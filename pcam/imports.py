"""The files that a module imports, found without running it."""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from pcam.errors import UserError

RootsOf = Callable[[str], Sequence[Path]]
"""The folders that hold a top-level module or package. Empty for one not to be followed."""


def import_closure(modules: Iterable[str], roots_of: RootsOf) -> set[Path]:
    """Paths from their roots, with the modules' own and their packages'."""
    found: set[Path] = set()
    waiting, seen = list(modules), set[str]()
    while waiting:
        module = waiting.pop()
        parts = module.split(".")
        if module in seen or not roots_of(parts[0]):
            continue
        seen.add(module)
        for length in range(1, len(parts) + 1):
            stem = Path(*parts[:length])
            for path in (stem / "__init__.py", stem.with_suffix(".py")):
                if path not in found and (file := find_file(path, roots_of)):
                    found.add(path)
                    waiting += _imports_in(file.read_bytes(), path)
    return found


def find_file(path: Path, roots_of: RootsOf) -> Path | None:
    files = (root / path for root in roots_of(path.parts[0].removesuffix(".py")))
    return next(filter(Path.is_file, files), None)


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
