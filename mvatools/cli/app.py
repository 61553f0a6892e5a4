"""The entry point."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from mvatools import __version__
from mvatools.cli.console import say
from mvatools.cli.registry import COMMANDS, Invocation
from mvatools.cli.run import BAD_INPUT
from mvatools.core.errors import InputError
from mvatools.core.threads import LIBRARY_THREADS

_FAMILIES = (
    "imaging",
    "simulation",
    "filters",
    "image_filters",
    "morphology",
    "segmentation",
    "contours",
    "classification",
    "registration",
    "point_sets",
    "transforms",
    "atlases",
    "biophysics",
    "mechanics",
    "masses",
    "oct",
    "means",
    "shapes",
    "tensors",
    "measures",
    "statistics",
    "files",
    "editing",
    "cohorts",
)
_GROUPS = {
    "classify": "Learn labels from labelled scans, and label others.",
    "edit": "Crop, pad, split or join images, or correct a header.",
    "masses": "Find masses in mammograms.",
    "morph": "Reshape or measure masks and label maps.",
    "oct": "Learn and find the layers of the retina in OCT scans.",
    "phantom": "Make a test object with a known truth.",
    "shape": "Learn how a shape varies, draw new ones, or find one in a scan.",
    "tensor": "Fit, map, smooth, resample or convert diffusion tensors.",
    "transform": "Convert, invert or join transforms.",
    "simulate": "Simulate a scan of a tissue map.",
}


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"mva {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Model-based medical image analysis.

    Commands read NIfTI, DICOM, MINC, NRRD and more, and write NIfTI and a JSON report.
    A file named - is a pipe.
    """


def build(only: str | None = None) -> typer.Typer:
    """The command tree. Building `only` the command that will run saves start-up time."""
    for family in _FAMILIES:
        import_module(f"mvatools.cli.{family}")
    settings: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": "rich"}
    app = typer.Typer(
        pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}, **settings
    )
    app.callback()(_top)
    groups: dict[str, typer.Typer] = {"": app}
    for command in [each for each in COMMANDS if each.name.split()[0] == only] or COMMANDS:
        group, _, word = command.name.rpartition(" ")
        if group not in groups:
            groups[group] = typer.Typer(help=_GROUPS[group], **settings)
            app.add_typer(groups[group], name=group, rich_help_panel=command.family)
        groups[group].command(word, rich_help_panel=command.family, epilog=f"Example: {command.example}")(
            command.callback()
        )
    return app


def run(argv: list[str], invocation: Invocation | None = None) -> int:
    """Run one command line in this process, and return its exit status."""
    try:
        build(argv[0] if argv else None)(
            args=argv, prog_name="mva", obj=invocation or Invocation(["mva", *argv])
        )
    except InputError as error:
        say(f"mva {argv[0]}: error: {error}")
        return BAD_INPUT
    except SystemExit as end:
        return int(end.code or 0)
    return 0


def _stop(number: int, _: object) -> None:
    """Unwind, so that half-written files are removed."""
    raise SystemExit(128 + number)


def main() -> None:
    os.environ.update(dict.fromkeys(LIBRARY_THREADS, "1"))
    gc.set_threshold(200_000)  # collecting during the imports costs a quarter of the start-up
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup stays in force
            signal.signal(number, _stop)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
