"""A snapshot as a DVC project of its own. The only importer of DVC, and of its internals.

`dvc repro` would read the whole DAG again for each stage, run one at a time, and train a missing
upstream stage unasked. So its steps are taken here one by one, from one thread.
"""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any, Self

from dvc.config import Config
from dvc.exceptions import DvcException
from dvc.fs import HTTPFileSystem
from dvc.repo import Repo
from dvc.stage import Stage
from dvc.stage.cache import RunCacheNotFoundError, _can_hash, _get_stage_hash
from dvc.stage.loader import StageLoader
from dvc.stage.serialize import to_single_stage_lockfile
from dvc.utils.serialize import dump_yaml, load_yaml
from dvc_objects.fs.generic import copy

from pcam.errors import UserError
from pcam.files import replacing
from pcam.settings import suggest

from ..process.dvc_state import mend_torn_files
from .jobs import Job
from .snapshot import Snapshot

_ADAPT_ALSO_READS = ("out/labels/", "out/teacher_features/")

logging.getLogger("dvc").setLevel(logging.ERROR)


class Clone:
    def __init__(self, repo: Repo, snapshot: Snapshot, remote: str | None) -> None:
        self._repo, self._snapshot, self._remote = repo, snapshot, remote
        self._graph = repo.index.graph  # its edges lead upstream
        self._stages = {stage.addressing: stage for stage in repo.index.stages}
        self._params = snapshot.params
        self._pushed: set[str] = set()
        self.folder = Path(repo.root_dir)

    @classmethod
    @contextmanager
    def open(
        cls, snapshot: Snapshot, folder: Path, remote: str | None, own_cache: bool = False
    ) -> Iterator[Self]:
        """It shares the workspace's cache, unless it has its own and uses `remote`."""
        (folder / ".dvc").mkdir(parents=True, exist_ok=True)
        snapshot.place(folder)
        mend_torn_files(folder)
        with _plain_errors():
            config = _configuration(snapshot.workspace, folder, remote, own_cache)
            with chdir(folder), Repo(str(folder), config=config) as repo, repo.lock:
                yield cls(repo, snapshot, remote)

    def dag(self, targets: Iterable[str]) -> dict[str, set[str]]:
        """The stages that `targets` need, or all, each with those that it reads from."""
        wanted = set()
        for target in targets:
            named = [s for name, s in self._stages.items() if target in (name, _group(name))]
            if not named:
                raise self._unknown(target)
            wanted |= {*named, *self._above(named)}
        return {
            name: {upstream.addressing for upstream in self._graph[stage]}
            for name, stage in self._stages.items()
            if not wanted or stage in wanted
        }

    def job(self, name: str) -> Job:
        if name not in self._stages:
            raise self._unknown(name)
        stage = self._stages[name]
        return Job.of(name, stage.cmd, stage.meta, self._params, self.folder)

    def paths(self, name: str) -> tuple[list[Path], list[Path]]:
        """What the stage reads, and what it writes."""
        stage = self._stages[name]
        return [Path(dep.fs_path) for dep in stage.deps], [Path(out.fs_path) for out in stage.outs]

    def restore(self, name: str, from_remote: bool = False) -> bool:
        """Whether the stage is cached. If so its outputs are in place, and if not they are gone."""
        stage, pull = self._stages[name], from_remote and self._remote is not None
        if not stage.changed():
            return True
        stage.remove_outs()
        found = self._from_run_cache(stage, pull)
        if not found and pull:  # the first try has hashed the inputs, which name the entries
            self._copy_run_cache(stage, self._remote_store(), self._repo.cache.legacy)
            found = self._from_run_cache(stage, pull)
        if found:
            self.commit(name)
        return found

    def clear(self, name: str) -> None:
        self._stages[name].remove_outs()

    def commit(self, name: str) -> None:
        self._stages[name].save()
        self._stages[name].commit()
        self._stages[name].cmd_changed = False

    def entry(self, name: str) -> dict[str, Any]:
        return to_single_stage_lockfile(self._stages[name])

    def send_inputs(self, name: str) -> None:
        """Put all that a worker needs for the stage where it looks."""
        for stage in self._inputs(name):
            if stage.addressing not in self._pushed:
                self._snapshot.record(stage.addressing, self.entry(stage.addressing))
                self._push(stage)
                self._pushed.add(stage.addressing)

    def fetch_inputs(self, name: str) -> None:
        for stage in self._inputs(name):
            StageLoader.fill_from_lock(stage, self._snapshot.entry(stage.addressing))
            known = all(output.hash_info for output in stage.outs)
            if known and self._remote is not None:
                for objects in stage.get_used_objs().values():
                    self._repo.cloud.pull(objects)
            if not (known and stage.outs_cached()):
                raise UserError(
                    f"{name} needs {stage.addressing}, whose outputs are not in the "
                    f"{'remote' if self._remote else 'cache'}. Run the whole pipeline, and check "
                    "that every worker sees the same storage."
                )
            stage.checkout(force=True)

    def send_result(self, name: str) -> None:
        if self._remote is not None:
            self._push(self._stages[name])
            # Last, as it says that the stage is done.
            self._copy_run_cache(self._stages[name], self._repo.cache.legacy, self._remote_store())

    def _from_run_cache(self, stage: Any, pull: bool) -> bool:
        try:
            self._repo.stage_cache.restore(stage, pull=pull)
        except RunCacheNotFoundError:
            # DVC has just noted the new inputs, and next time would match the old outputs to them.
            for output in stage.outs:
                output.clear()
            return False
        return True

    def _remote_store(self) -> Any:
        store = self._repo.cloud.get_remote_odb(self._remote, hash_name="md5-dos2unix")
        if isinstance(store.fs, HTTPFileSystem):
            raise UserError(f"'{self._remote}' is an HTTP remote, which cannot hold a run cache.")
        return store

    def _copy_run_cache(self, stage: Any, origin: Any, store: Any) -> None:
        """Only the entries for this stage's inputs. DVC itself copies all of them or none."""
        if not _can_hash(stage):
            return
        key = _get_stage_hash(stage)
        source, folder = (each.fs.join(each.path, "runs", key[:2], key) for each in (origin, store))
        origin.fs.fs.invalidate_cache(source)  # a cloud's listing from before the worker wrote
        for path in origin.fs.find(source) if origin.fs.exists(source) else ():
            if not path.endswith(".tmp"):
                copy(origin.fs, path, store.fs, store.fs.join(folder, origin.fs.name(path)))

    def _push(self, stage: Any) -> None:
        for objects in stage.get_used_objs().values() if self._remote else ():
            if self._repo.cloud.push(objects).failed:
                raise UserError(f"Cannot push {stage.addressing} to '{self._remote}'. Check it.")

    def _inputs(self, name: str) -> set[Any]:
        """With the stages whose outputs it may read though DVC knows only a digest of them."""
        stage = self._stages[name]
        above = self._above([stage])
        places = ("data/", *_ADAPT_ALSO_READS * (_group(name) == "adapt"))
        hashed = {s for s in above if any(out.def_path.startswith(places) for out in s.outs)}
        return {*self._graph[stage], *hashed}

    def _above(self, stages: Iterable[Stage]) -> set[Stage]:
        found = set[Stage]()
        while stages := {up for each in stages for up in self._graph[each]} - found:
            found |= stages
        return found

    def _unknown(self, name: str) -> UserError:
        close = suggest(name, {*map(_group, self._stages)} if "@" not in name else self._stages)
        return UserError(f"dvc.yaml has no stage {name!r}. {close[:500]}")


def check_out(workspace: Path, entries: Mapping[str, Any], clone: Path | None = None) -> None:
    """Record finished stages in the workspace's dvc.lock, and bring their outputs there.

    Outputs that DVC does not cache come from `clone`.
    """
    path = workspace / "dvc.lock"
    mend_torn_files(workspace)
    with (
        _plain_errors(),
        chdir(workspace),
        Repo(str(workspace), _wait_for_lock=True) as repo,
        repo.lock,
    ):
        stages = (load_yaml(path) if path.exists() else {}).get("stages", {}) | dict(entries)
        with replacing(path) as draft:
            dump_yaml(draft, {"schema": "2.0", "stages": stages})
        for stage in repo.index.stages:
            if stage.addressing in entries:
                stage.checkout(force=True)
                for output in (each for each in stage.outs if not each.use_cache):
                    if clone and output.is_in_repo:
                        _copy_output(clone, workspace, os.path.relpath(output.fs_path))


def _copy_output(clone: Path, workspace: Path, name: str) -> None:
    origin, path = clone / name, workspace / name
    if not origin.exists() or (path.exists() and path.samefile(origin)):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if origin.is_dir():
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(origin, path)
    else:
        shutil.copyfile(origin, path)


def _configuration(
    workspace: Path, folder: Path, remote: str | None, own_cache: bool
) -> dict[str, Any]:
    """The workspace's, passed in memory since a remote's settings can hold secrets."""
    theirs = Config(str(workspace / ".dvc"))
    if remote is not None and remote.lower() not in theirs["remote"]:
        raise UserError(
            f"The workspace has no DVC remote {remote!r}. Add it with `dvc remote add`."
        )
    shared = theirs["cache"].get("dir") or workspace / ".dvc/cache"
    core = {"no_scm": True, "site_cache_dir": str(folder / ".dvc/site"), "analytics": False}
    return {
        "core": {**theirs["core"], **core, **({"remote": remote.lower()} if remote else {})},
        "remote": theirs["remote"],
        "cache": {
            **theirs["cache"],
            "dir": str(folder / ".dvc/cache" if own_cache else shared),
            "type": "reflink,hardlink,symlink,copy",
        },
    }


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except DvcException as error:
        raise UserError(f"DVC: {error}") from error


def _group(name: str) -> str:
    return name.partition("@")[0]
