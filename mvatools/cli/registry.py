"""The `@command` decorator, which gives a function the shared options and hands it to the runner."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Annotated, Any, get_args, get_origin

import typer

from mvatools.cli.arguments import Reads, Source, Target, Writes
from mvatools.cli.run import Run
from mvatools.core.errors import InputError
from mvatools.core.threads import MAX_THREADS, set_threads
from mvatools.io import paths
from mvatools.io.staging import is_device

Body = Callable[..., None]
SHARED_PANEL = "Shared options"


def _shared(name: str, hint: Any, default: Any = None) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=hint, default=default)


def _option(*flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, rich_help_panel=SHARED_PANEL, **settings)


_QC = Writes("qc", "Draw the picture to check the result with.", ("--qc",), (".png",))
_REPORT = Writes(
    "report", "The JSON report; - prints it.", ("--report",), (), beside=".mva.json", needed=False
)
_PIXEL_SIZE = _option(metavar="MM", help="The pixel size of inputs whose files state none.")
_KEEP_FAILED = _option("--keep-failed", help="Write the outputs even if the result fails its check.")
_THREADS = _option(
    min=1, max=MAX_THREADS, metavar="N", help="Default: MVA_THREADS, else all that are allowed."
)
_QUIET = _option("--quiet", "-q", help="Show only warnings and errors.")


@dataclass(frozen=True)
class Invocation:
    argv: list[str]
    make_run: Callable[..., Run] = Run


@dataclass(frozen=True)
class Command:
    name: str  # one word, or a group and a word
    family: str
    example: str
    body: Body
    draws: bool  # it has a picture for --qc
    analyses: bool  # it reads images itself, so --pixel-size and --keep-failed may apply

    @property
    def parameters(self) -> list[inspect.Parameter]:
        """The body's own, then the shared ones that mean something to it."""
        own = list(inspect.signature(self.body).parameters.values())[1:]
        kinds = {type(_marker(each)) for each in own if self.analyses}
        shared = [
            self.draws and _shared("qc", Annotated[Target | None, _QC]),
            _shared("report", Annotated[Target | None, _REPORT]),
            Reads in kinds and _shared("pixel_size", Annotated[float | None, _PIXEL_SIZE]),
            Writes in kinds and _shared("keep_failed", Annotated[bool, _KEEP_FAILED], False),
            _shared("threads", Annotated[int | None, _THREADS]),
            _shared("quiet", Annotated[bool, _QUIET], False),
        ]
        return own + [each for each in shared if each]

    def callback(self) -> Body:
        """The function for typer, in which files are plain strings."""

        def call(context: typer.Context, **values: Any) -> None:
            raise typer.Exit(self._run(context.obj, values))

        context = _shared("context", typer.Context, inspect.Parameter.empty)
        parameters = [context, *map(_for_typer, self.parameters)]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in parameters}
        call.__doc__ = self.body.__doc__
        return call

    @cached_property
    def _file_parameters(self) -> list[tuple[str, Reads | Writes, bool]]:
        return [(each.name, marker, _is_list(each)) for each in self.parameters if (marker := _marker(each))]

    @property
    def file_names(self) -> list[str]:
        return [name for name, _, _ in self._file_parameters]

    def files(self, values: dict[str, Any]) -> tuple[list[Source], list[Target]]:
        """The inputs and outputs, derived ones too. In `values`, they replace the text that was typed."""
        sources: list[Source] = []
        targets: list[Target] = []
        for name, marker, is_list in self._file_parameters:
            value = values.get(name)
            if isinstance(marker, Reads) and is_list:
                groups = _listed_sources(name, value or (), marker)
                listed = [source for group in groups for source in group]
                values[name] = groups if marker.joined else listed
                sources += listed
            elif isinstance(marker, Reads) and value is not None:
                values[name] = Source(name, value, marker)
                sources.append(values[name])
            elif isinstance(marker, Writes) and (path := _output_path(value, marker, targets)) is not None:
                values[name] = Target(path, marker)
                targets.append(values[name])
        return sources, targets

    def _run(self, invocation: Invocation, values: dict[str, Any]) -> int:
        set_threads(values.pop("threads"))
        quiet = values.pop("quiet")
        settings = {
            each.name: values[each.name]
            for each in self.parameters
            if each.name in values and ((marker := _marker(each)) is None or getattr(marker, "words", None))
        }
        sources, targets = self.files(values)
        own = {name: values[name] for name in list(inspect.signature(self.body).parameters)[1:]}
        run = invocation.make_run(self.name, invocation.argv, sources, targets, settings, quiet=quiet)
        return run.execute(lambda run: self.body(run, **own))


COMMANDS: list[Command] = []


def command(
    name: str, family: str, example: str, *, draws: bool = True, analyses: bool = True
) -> Callable[[Body], Body]:
    """Declare `mva NAME`. The function takes a Run, then its own parameters, the main output first."""

    def register(body: Body) -> Body:
        COMMANDS.append(Command(name, family, example, body, draws, analyses))
        return body

    return register


def _listed_sources(name: str, texts: Sequence[str], marker: Reads) -> list[list[Source]]:
    """The files of each value. Their keys in the report are NAME, NAME_2 and so on."""
    keys = chain([name], (f"{name}_{number}" for number in count(2)))
    groups = [text.split(",") if marker.joined else [text] for text in texts]
    return [[Source(next(keys), path, marker) for path in group] for group in groups]


def _output_path(given: str | None, marker: Writes, earlier: list[Target]) -> str | None:
    main = next((target.path for target in earlier if target.marker.is_main), None)
    if given is not None or marker.beside is None or main is None:
        return given
    if main != paths.STREAM and not is_device(main):
        return paths.beside(main, marker.beside)
    if not marker.needed:
        return None
    raise InputError(f"With -o {main}, the {marker.key} has no name of its own; give {marker.flags[0]} FILE.")


def _marker(parameter: inspect.Parameter) -> Reads | Writes | None:
    marker = parameter.annotation.__metadata__[0]
    return marker if isinstance(marker, Reads | Writes) else None


def _is_list(parameter: inspect.Parameter) -> bool:
    hint = parameter.annotation.__origin__
    return any(get_origin(each) is list for each in (hint, *get_args(hint)))


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    parameter = parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
    marker = _marker(parameter)
    if marker is None:
        return parameter
    kind: Any = list[str] if _is_list(parameter) else str
    if isinstance(marker, Writes):
        declaration = typer.Option(
            *marker.flags,
            help=marker.help,
            metavar="PNG" if marker is _QC else "FILE",
            show_default=f"STEM{marker.beside}" if marker.beside else False,
            rich_help_panel=SHARED_PANEL if marker in (_QC, _REPORT) else None,
        )
    elif marker.flags:
        declaration = typer.Option(*marker.flags, help=marker.help, metavar=marker.metavar or "FILE")
    else:
        declaration = typer.Argument(
            help=marker.help, metavar=(marker.metavar or parameter.name.upper()) + "..." * _is_list(parameter)
        )
    return parameter.replace(
        annotation=Annotated[kind | None if parameter.default is None else kind, declaration]
    )
