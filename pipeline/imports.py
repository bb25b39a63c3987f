"""The project's files that a module imports, found without running it."""

import ast
from collections.abc import Iterator
from pathlib import Path


def import_closure(module: str, root: Path) -> set[Path]:
    """Paths relative to `root`, with the module's own and its packages'."""
    found: set[Path] = set()
    waiting = [module]
    while waiting:
        parts = waiting.pop().split(".")
        for length in range(1, len(parts) + 1):
            stem = Path(*parts[:length])
            for path in (stem / "__init__.py", stem.with_suffix(".py")):
                if path not in found and (root / path).is_file():
                    found.add(path)
                    tree = ast.parse((root / path).read_bytes())
                    waiting += _imported(tree, path.parent.parts)
    return found


def _imported(node: ast.AST, package: tuple[str, ...]) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = package[: len(package) + 1 - node.level] if node.level else ()
        for alias in node.names:
            yield ".".join(filter(None, [*base, node.module, alias.name]))
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from _imported(child, package)
