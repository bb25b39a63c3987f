"""The only SQL on MLflow's own tables. It keeps absolute paths, and has no call to change them."""

import sqlite3
from contextlib import closing
from pathlib import Path

PATH_COLUMNS = {"experiments": "artifact_location", "runs": "artifact_uri"}


def follow_move(path: Path, artifacts: Path) -> None:
    """Point the SQLite store at `artifacts`, wherever it names another folder of that name."""
    here = str(artifacts)
    with closing(sqlite3.connect(path, timeout=30)) as store, store:
        for (old,) in store.execute("SELECT artifact_location FROM experiments").fetchall():
            folders = [
                each for each in (Path(old), Path(old).parent) if each.name == artifacts.name
            ]
            if folders and folders[0].is_absolute() and (old := str(folders[0])) != here:
                for table, column in PATH_COLUMNS.items():
                    store.execute(
                        f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1)"
                        f" WHERE instr({column}, :old) = 1",
                        {"here": here, "old": old},
                    )
