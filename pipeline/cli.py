"""The `pcam` command. Each subcommand is imported when chosen, which keeps `--help` quick."""

import gc
import io
import sys
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pcam.config.presets import preset_names
from pcam.errors import UserError

from .config.studies import study_names
from .process.messages import plain_messages

_NEED_THE_PIPELINE = ("run", "init", "publish", "cluster")
_IMAGES = "a folder of images or of class folders, a list file or a table"
_MODEL = (
    "a model folder, from the `model` column of reports/results.csv, or a workspace, meaning its "
    "recommended model"
)


class _Once(Action):
    """argparse would silently drop all but the last."""

    def __call__(
        self, parser: ArgumentParser, given: Namespace, value: Any, flag: Any = None
    ) -> None:
        if getattr(given, self.dest) is not None:
            parser.error(f"give {flag} once. For several tasks, edit params.yaml.")
        setattr(given, self.dest, value)


def main(arguments: Sequence[str] | None = None) -> None:
    given = vars(_parser().parse_args(arguments))
    gc.set_threshold(200_000, 20, 100)  # torch imports a quarter faster
    if isinstance(sys.stdout, io.TextIOWrapper):  # like every file of pcam's, in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with plain_messages():
        command = given.pop("command")
        if command in _NEED_THE_PIPELINE and not find_spec("dvc"):
            raise UserError(
                f"`pcam {command}` needs DVC and MLflow, which the light install lacks. Call "
                "`pcam.adapt` in Python, or run `pip uninstall pcam-light` and install pcam."
            )
        import_module(f".commands.{command}", __package__).run(**given)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="pcam",
        description="Adapt an image classifier from a labelled domain to an unlabelled one.",
        epilog="Start with: pcam run work --source LABELLED --target UNLABELLED",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    presets = ", ".join(preset_names())

    run = _command(commands, "run", "Train, adapt and compare models. Run it again to resume.")
    run.add_argument("folder", metavar="DIR", type=Path, help="the workspace, made if need be")
    run.add_argument(
        "--source",
        dest="sources",
        metavar="PATH",
        type=Path,
        action="append",
        default=[],
        help=f"labelled images: {_IMAGES}. Repeat it to train on several",
    )
    run.add_argument(
        "--target",
        metavar="PATH",
        type=Path,
        action=_Once,
        help="images to adapt to; any labels only score",
    )
    run.add_argument(
        "--held-out",
        metavar="PATH",
        type=Path,
        action=_Once,
        help="labelled target images, never adapted on",
    )
    run.add_argument(
        "--target-labels",
        metavar="PATH",
        type=Path,
        action="append",
        default=[],
        help="labelled target images to train on, such as the file of `pcam suggest` filled in",
    )
    run.add_argument(
        "--unknown",
        action="store_true",
        help="the target may hold images of no source class; models then answer (unknown)",
    )
    run.add_argument(
        "--from-last",
        action="store_true",
        help="start training from the workspace's present models, which are kept in earlier/",
    )
    run.add_argument(
        "--max-ms",
        metavar="N",
        type=float,
        help="recommend a model that takes at most N ms an image on one core",
    )
    run.add_argument(
        "--max-mb", metavar="N", type=float, help="recommend a model of at most N megabytes"
    )
    run.add_argument(
        "--preset", metavar="NAME", help=f"{presets} (default: cpu or gpu, by this machine)"
    )
    run.add_argument(
        "--methods",
        metavar="a,b",
        help="such as pcam,fftat; source_only is always evaluated",
    )
    run.add_argument(
        "--set",
        dest="assignments",
        metavar="KEY=VALUE",
        action="extend",
        nargs="+",
        default=[],
        help="change settings in params.yaml, such as adapt.steps=200 or seeds=[0,1,2]",
    )

    init = _command(commands, "init", "Make a workspace for `dvc repro`, or bring one up to date.")
    init.add_argument(
        "folder",
        metavar="DIR",
        type=Path,
        nargs="?",
        default=Path(),
        help="the workspace (default: here)",
    )
    init.add_argument("--preset", metavar="NAME", help=f"{presets} (default: digits)")
    for command in (run, init):
        command.add_argument(
            "--data", metavar="FOLDER", type=Path, help="where a benchmark preset's data set lies"
        )
        command.add_argument(
            "--study",
            dest="studies",
            metavar="NAME",
            action="append",
            default=[],
            help=f"add a study's variants to the methods: {', '.join(study_names())}",
        )

    check = _command(commands, "check", "Show what PATH holds, and what is wrong with it.")
    check.add_argument("path", metavar="PATH", type=Path, help=_IMAGES)

    predict = _command(commands, "predict", "Classify images into a CSV file.")
    predict.add_argument("model", metavar="MODEL", type=Path, help=_MODEL)
    predict.add_argument("path", metavar="PATH", type=Path, help=f"one image, or {_IMAGES}")
    predict.add_argument(
        "--out", metavar="FILE.csv", type=Path, required=True, help="gets path,label,confidence"
    )
    predict.add_argument(
        "--boxes", action="store_true", help="add the box that the model looked at, in pixels"
    )
    predict.add_argument("--probabilities", action="store_true", help="add a column for each class")

    evaluate = _command(commands, "evaluate", "Score a model on labelled images.")
    evaluate.add_argument("model", metavar="MODEL", type=Path, help=_MODEL)
    evaluate.add_argument("path", metavar="PATH", type=Path, help=f"labelled images: {_IMAGES}")

    drift = _command(commands, "drift", "Exit with 1 if images differ from a model's target.")
    drift.add_argument("model", metavar="MODEL", type=Path, help=_MODEL)
    drift.add_argument("path", metavar="PATH", type=Path, help=_IMAGES)

    compare = _command(commands, "compare", "Exit with 1 if labels show NEW to be worse than OLD.")
    compare.add_argument("old", metavar="OLD", type=Path, help=_MODEL)
    compare.add_argument("new", metavar="NEW", type=Path, help="another")
    compare.add_argument("path", metavar="PATH", type=Path, help=f"labelled images: {_IMAGES}")

    for command in (check, evaluate, drift, compare):
        command.add_argument(
            "--json", dest="as_json", action="store_true", help="print all, as JSON"
        )
    for command in (predict, evaluate, drift, compare):
        command.add_argument(
            "--batch-size", metavar="N", type=int, default=32, help="images at a time (default: 32)"
        )
        command.add_argument(
            "--device", default="auto", help="auto (default), cpu, cuda[:N] or mps"
        )
        command.add_argument(
            "--precision", choices=("auto", "fp32"), help="auto (default) is the CPU's fastest"
        )

    for command in (run, check, evaluate, compare):
        _add_column(command, "label", "a table's column of labels")
    for command in (run, check, evaluate, compare, predict, drift):
        _add_column(command, "path", "a table's column of image paths or ids")
    for command in (run, check):
        _add_decoding(command)

    _add_suggest(_command(commands, "suggest", "Pick the target images most worth labelling."))
    _add_audit(_command(commands, "audit", "List the source images whose labels look wrong."))

    export = _command(commands, "export", "Write a model as ONNX, checked against PyTorch.")
    export.add_argument("model", metavar="MODEL", type=Path, help=_MODEL)
    export.add_argument(
        "--onnx", metavar="FILE", type=Path, required=True, help="the file to write"
    )
    export.add_argument(
        "--int8",
        action="store_true",
        help="smaller and faster, if 98%% of its answers stay the same",
    )
    export.add_argument(
        "--images",
        metavar="PATH",
        type=Path,
        help="to set and check --int8 on (default: the workspace's target)",
    )
    export.add_argument(
        "--no-pixels",
        action="store_true",
        help="only the float32 input, for runtimes that lack optional inputs",
    )
    _add_column(export, "path", "a table's column of image paths or ids")

    _command(commands, "publish", "Send this workspace's results to MLflow. Safe to repeat.")
    _add_cluster(_command(commands, "cluster", "Run this workspace's stages on several machines."))
    return parser


def _add_column(parser: ArgumentParser, kind: str, text: str) -> None:
    parser.add_argument(
        f"--{kind}-column", metavar="NAME", action="append", help=f"{text}, if pcam cannot tell"
    )


def _add_decoding(parser: ArgumentParser) -> None:
    def band_numbers(text: str) -> list[int]:
        return [int(number) for number in text.split(",")]

    parser.add_argument(
        "--white-level",
        metavar="VALUE",
        type=float,
        help="white in images of more than 8 bits, such as 4095 (default: found from them)",
    )
    parser.add_argument(
        "--bands",
        metavar="R,G,B",
        type=band_numbers,
        help="the bands of a TIFF to use, counted from 1, such as 4,3,2; or one band, as grey",
    )


def _add_suggest(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a workspace that has been run")
    parser.add_argument(
        "--out",
        metavar="FILE.csv",
        type=Path,
        required=True,
        help="gets path,label,guess. FILE.html, beside it, is a page for filling in the labels",
    )
    parser.add_argument(
        "--count", metavar="N", type=int, default=30, help="images to pick (default: 30)"
    )
    parser.add_argument(
        "--random",
        dest="at_random",
        action="store_true",
        help="pick a random sample, to measure accuracy with `pcam evaluate`",
    )
    parser.add_argument(
        "--target", metavar="NAME", help="a target's name in params.yaml, if there are several"
    )


def _add_audit(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", type=Path, help="a workspace that has been run, or a model folder"
    )
    parser.add_argument(
        "--out",
        metavar="FILE.csv",
        type=Path,
        required=True,
        help="gets path,label,guess. FILE.html, beside it, is a page for checking the labels",
    )
    parser.add_argument(
        "--source",
        help="the labelled images, for a model folder; in a workspace, a source's name",
    )


def _add_cluster(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    up = _command(actions, "up", "Start Prefect and MLflow on loopback, and deploy the workspace.")
    for name, port in (("prefect", 4200), ("mlflow", 5000)):
        text = f"0 for any free one (default: {port})"
        up.add_argument(f"--{name}-port", metavar="PORT", type=int, default=port, help=text)
    up.add_argument(
        "--dead-after",
        metavar="SECONDS",
        type=int,
        default=90,
        help="the silence after which a worker's stage is tried elsewhere (default: 90)",
    )
    worker = _command(actions, "worker", "Join this machine, with a worker for each GPU.")
    worker.add_argument("--cpu", metavar="N", type=int, help="N workers on the CPU instead")
    submit = _command(actions, "submit", "Start a run of the pipeline, and follow it.")
    submit.add_argument("targets", metavar="STAGE", nargs="*", help="of dvc.yaml (default: all)")
    submit.add_argument(
        "--remote", metavar="NAME", help="share results through this DVC remote, not the cache"
    )
    submit.add_argument(
        "--retries", metavar="N", type=int, default=2, help="for each stage (default: 2)"
    )
    submit.add_argument("--detach", action="store_true", help="do not follow the run")
    _command(actions, "down", "Stop what `up` started.")


def _command(commands: Any, name: str, text: str) -> ArgumentParser:
    return commands.add_parser(name, help=text, description=text, allow_abbrev=False)


if __name__ == "__main__":
    main()
