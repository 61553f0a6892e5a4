"""How a command declares its files, and the parsers of options that several commands share."""

import math
import re
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mvatools.core.errors import InputError
from mvatools.core.options import Frame, TensorMetric, TensorOrder
from mvatools.io import paths

if TYPE_CHECKING:
    from mvatools.core.grid import Grid
    from mvatools.core.image import Image
    from mvatools.core.points import Points
    from mvatools.core.tensors import Tensors
    from mvatools.io.loaded import Loaded
    from mvatools.transforms.chain import Transform


@dataclass(frozen=True)
class Reads:
    """Marks a parameter as an input file. Without `flags` it is positional."""

    help: str
    flags: tuple[str, ...] = ()
    metavar: str | None = None
    words: str | None = None  # a pattern for values that are not paths, such as 'auto'
    prefix: str = ""  # may stand before the path, such as 'inverse:'
    preload: bool = True  # read with the other inputs, before the command starts
    named: bool = False  # it is typed as NAME=PATH
    described: bool = True  # the report holds its hash
    joined: bool = False  # each value is several paths, joined by commas


@dataclass(frozen=True)
class Writes:
    """Marks a parameter as an output file. `key` names it in the report."""

    key: str
    help: str
    flags: tuple[str, ...] = ("-o", "--output")
    suffixes: tuple[str, ...] = paths.NIFTI
    beside: str | None = None  # its default is the main output's STEM and this
    labels: bool = False  # it comes with a STEM.tsv
    needed: bool = True  # if it has a default and the main output is a stream, it must be named

    @property
    def is_main(self) -> bool:
        return "-o" in self.flags


@dataclass(eq=False)
class Source:
    """An input as the user typed it. `path` is None where the text is one of the option's words."""

    key: str
    text: str
    marker: Reads
    loaded: "Loaded | None" = None

    @property
    def path(self) -> str | None:
        if self.marker.words and re.fullmatch(self.marker.words, self.text):
            return None
        return self.text.removeprefix(f"{self.name}=" if self.marker.named else self.marker.prefix)

    @property
    def name(self) -> str:
        if not (found := re.match(r"([A-Za-z_]\w*)=.", self.text, re.ASCII)):
            raise InputError(
                f"{self.text} has no name; write it as in a=t1.nii.gz, and quote the expression."
            )
        return found[1]

    @property
    def image(self) -> "Image":
        assert self.loaded
        return self.loaded.image()

    @property
    def grid(self) -> "Grid":
        assert self.loaded
        return self.loaded.grid()

    @property
    def transform(self) -> "Transform":
        assert self.loaded
        return self.loaded.transform()

    @property
    def points(self) -> "Points":
        assert self.loaded
        return self.loaded.points()

    def tensors(self, order: TensorOrder | None) -> "Tensors":
        assert self.loaded
        return self.loaded.tensors(order)


@dataclass(eq=False)
class Target:
    """An output. The command sets `content`, or a function that makes it, and the runner writes it."""

    path: str
    marker: Writes
    content: Any = field(default=None, repr=False)


def image_of(source: Source | None) -> "Image | None":
    return source.image if source else None


def views() -> Any:
    """The module of pictures for filters and edits, which loads NumPy."""
    return import_module("mvatools.qc.views")


def biophysics_pictures() -> Any:
    return import_module("mvatools.qc.biophysics")


def numbers(text: str, option: str, example: str) -> list[float]:
    """As many numbers, separated by commas, as `example` has."""
    values = number_list(text, option, example)
    if values is None or len(values) != example.count(",") + 1:
        raise InputError(f"{option} is {text!r}; write it as in {example}.")
    return values


def number_list(text: str | None, option: str, example: str) -> list[float] | None:
    """One or more numbers, separated by commas."""
    if text is None:
        return None
    try:
        values = [float(part) for part in re.split(r"\s*,\s*|\s+", text.strip().strip("()[]"))]
    except ValueError:
        values = []
    if not values or not all(map(math.isfinite, values)):
        raise InputError(f"{option} is {text!r}; write it as in {example}.")
    return values


def tissue_numbers(text: str | None) -> list[int] | None:
    if text is None:
        return None
    values = numbers(text, "--tissues", "1,2,3")
    if not all(value.is_integer() for value in values):
        raise InputError(f"--tissues is {text!r}; labels are whole numbers, as in 1,2,3.")
    return [int(value) for value in values]


def fan_distances(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    to_axis, to_detector = numbers(text, "--fan", "570,1040")
    return to_axis, to_detector


def init_option(auto: str, more: str = "") -> Reads:
    text = (
        f"auto {auto}; identity trusts the files' positions; a file holds a linear transform to start from."
    )
    return Reads(text + more, ("--init",), "auto|identity|FILE", words="auto|identity")


def start_of(init: Source) -> Any:
    return init.text if init.path is None else init.transform


AUTO: Any = "auto"
Dof = Annotated[int, typer.Option(metavar="6|7|12", help="Rigid, rigid with a scale, or affine.")]
FrameOption = Annotated[
    Frame | None,
    typer.Option(
        case_sensitive=False, help="The frame of points and meshes that state none. ANTs and Slicer mean lps."
    ),
]
Seed = Annotated[int, typer.Option(help="Seed of the random numbers.")]
TensorMetricOption = Annotated[
    TensorMetric, typer.Option(case_sensitive=False, help="The geometry in which tensors are averaged.")
]
TensorOrderOption = Annotated[
    TensorOrder | None,
    typer.Option(
        case_sensitive=False, help="The tool that wrote the volumes, which sets their order and frame."
    ),
]
TissueMap = Annotated[Source, Reads("Tissue labels, or 4D fractions or probabilities.")]
TISSUES_HELP = "The tissues' labels (or volumes, from 1), if the file does not name them."
Tissues = Annotated[str | None, typer.Option(metavar="CSF,GM,WM", help=TISSUES_HELP)]
Views = Annotated[int | None, typer.Option(help="The number of views. Default: enough for the detector.")]
FanOption = Annotated[
    str | None,
    typer.Option(
        "--fan", metavar="TO_AXIS,TO_DETECTOR", help="A fan beam: the source's two distances, in mm."
    ),
]
