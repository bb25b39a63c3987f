"""The tables of docs/accuracy.md: `PCAM_DATA=... python -m benchmarks.accuracy DIR`.

PCAM_DATA names the folder that holds the data sets. The run is cached in the workspace DIR.
"""

import os
import sys
from argparse import ArgumentParser
from contextlib import chdir
from pathlib import Path

from benchmarks.accuracy_tables import tables
from benchmarks.cases import new_images, read_labelled
from benchmarks.tasks import TASKS, WHOLE_DOMAINS
from pcam.config.presets import preset_text
from pcam.config.yaml_text import parse_yaml
from pipeline.config.editing import ParamsEditor
from pipeline.config.studies import study_text
from pipeline.config.workspace import set_up
from pipeline.process.messages import plain_messages
from pipeline.process.reproducing import reproduce
from pipeline.reporting.tables import write_csv
from pipeline.store.params import all_runs, read_params
from pipeline.store.results import is_finished, read_results


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--tasks", choices=TASKS, default="quick")
    parser.add_argument("--methods", default="teacher,pcam,fftat,self_training")
    parser.add_argument("--study", action="append", default=[], help="add its variants")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--no-run", action="store_true", help="set up, and print what is finished")
    given = parser.parse_args()
    if "PCAM_DATA" not in os.environ:
        sys.exit("Skipped: set PCAM_DATA to the folder that holds the data sets.")
    data = Path(os.environ["PCAM_DATA"]).absolute()

    editor = _editor(given.folder, data, TASKS[given.tasks])
    editor.choose_methods(given.methods)
    for study in given.study:
        editor.add_variants(parse_yaml(study_text(study)))
    for assignment in given.set:
        editor.assign(assignment)
    set_up(given.folder, editor.text)
    with chdir(given.folder):
        for name in editor.values["held_out"]:
            (target,) = (each for each in WHOLE_DOMAINS if _name(each) == name)
            _hold_out(data / target, data / WHOLE_DOMAINS[target], _held_out_list(target))
        if not given.no_run:
            reproduce(Path())
        if results := read_results(filter(is_finished, all_runs(read_params()))):
            print("\n\n".join(tables(results, data)))


def _editor(folder: Path, data: Path, tasks: list[tuple[str, str]]) -> ParamsEditor:
    editor = ParamsEditor(preset_text("cpu"), folder)
    for path in sorted({path for task in tasks for path in task}):
        editor.set(f"domains.{_name(path)}", str(data / path))
    for _, target in tasks:
        if target in WHOLE_DOMAINS:
            editor.set(f"held_out.{_name(target)}", str(_held_out_list(target)))
    editor.set("sources", sorted({_name(source) for source, _ in tasks}))
    editor.set("tasks", [{"source": _name(s), "target": _name(t)} for s, t in tasks])
    editor.set("watch", ["images"])
    return editor


def _name(path: str) -> str:
    name = Path(path).stem.partition("_quick")[0]
    return f"{Path(path).parent.name}_{name}" if name in ("source", "target") else name


def _held_out_list(target: str) -> Path:
    return Path("data", f"{_name(target)}_held_out.csv")


def _hold_out(target: Path, whole: Path, file: Path) -> None:
    """Lists a fixed sample of the images of the target's classes that the target lacks."""
    if not file.exists():
        images, names = new_images(read_labelled(whole), read_labelled(target))
        write_csv(file, ("path", "label"), zip(images.paths, names, strict=True))


if __name__ == "__main__":
    with plain_messages():
        main()
