"""What building a template does with one subject in one pass. Any worker can do it, given the store."""

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.intensity import background_value, subsample, without_ct_padding
from mvatools.core.layout import Layout
from mvatools.core.messages import Collector, listening
from mvatools.core.options import DeformableMetric
from mvatools.registration.checks import assess
from mvatools.registration.deformable import demons, lddmm
from mvatools.registration.folds import unfold
from mvatools.registration.linear import rough_affine
from mvatools.registration.pyramid import prepare
from mvatools.transforms.flows import carried
from mvatools.transforms.linear import Linear
from mvatools.transforms.resample import resample
from mvatools.transforms.warp import Warp

Record = dict[str, Array]
Store = MutableMapping[str, Record]
Subject = Image | Callable[[], Image]


@dataclass(frozen=True)
class Pass:
    """It reads the store's state `number`, and leaves a record for each subject.

    A state holds the template so far as `values`, its grid, and the `starts` that lead to the subjects.
    'survey' takes given starts; 'search' and 'refine' find them. 'average' and 'begin' resample by them.
    'deform' and 'close', the last round, register. 'settle' takes the mean deformation out of each warp.
    """

    number: int
    kind: Literal["survey", "search", "refine", "average", "begin", "deform", "close", "settle"]
    iterations: tuple[int, ...] = ()

    @property
    def is_linear(self) -> bool:
        return self.kind in ("survey", "search", "refine")

    def state(self, offset: int = 0) -> str:
        return f"state-{self.number + offset}"

    def record(self, index: int, offset: int = 0) -> str:
        return f"pass-{self.number + offset}-{index + 1}"


@dataclass(frozen=True)
class Settings:
    geodesic: bool
    metric: DeformableMetric
    smoothness: float
    seed: int

    def register(
        self, fixed: Image, moving: Image, start: Array, iterations: tuple[int, ...], **more: Any
    ) -> Warp:
        method: Any = lddmm if self.geodesic else demons
        found = method(
            fixed,
            moving,
            init=Linear(start),
            metric=self.metric,
            smoothness=self.smoothness,
            iterations=iterations,
            **more,
        )
        return found.warp


def image_of(subject: Subject) -> Image:
    return subject if isinstance(subject, Image) else subject()


def grid_record(grid: Grid) -> Record:
    return {"shape": np.array(grid.shape), "affine": grid.affine, "sized": np.array(grid.spacing_known)}


def grid_of(record: Record) -> Grid:
    return Grid(tuple(record["shape"]), record["affine"], None, bool(record["sized"]))


def unpacked(values: Array, grid: Grid) -> Image:
    return Image(Layout.stored(grid).unpack(values), grid)


def corrected(shifts: Array, correction: Array) -> Array:
    """The correction, and then the shifts."""
    both = correction + carried(shifts, correction)
    unfold(both)
    return both


@one_blas_thread()
def visit(step: Pass, index: int, name: str, subject: Subject, store: Store, settings: Settings) -> bool:
    with listening(heard := Collector()):
        try:
            record = _record(step, index, image_of(subject), store, settings)
        except (InputError, ResultError) as error:
            raise type(error)(f"{name}: {error}") from None
    store[step.record(index)] = record | {"warnings": np.array(heard.warnings, str)}
    return True


def _record(step: Pass, index: int, image: Image, store: Store, settings: Settings) -> Record:
    image.require_single("image")
    state, image = store[step.state()], image.with_data(image.data)
    grid, start = grid_of(state), state["starts"][index]
    if step.kind == "survey":
        return _survey(image) | {"start": start}
    if step.kind in ("search", "refine"):
        pair = prepare(unpacked(state["values"], grid), image, None, None)
        matrix = rough_affine(
            pair, pair.local(Linear(start)), settings.seed, everywhere=step.kind == "search"
        )
        if (fit := assess(pair, matrix, "mi")).fault:
            other = "the hypertemplate" if settings.geodesic else "image 1"
            raise ResultError(f"It cannot be aligned with {other}. {fit.fault}")
        fit.judge(None)
        return _survey(image) | {"start": pair.transform(matrix).matrix}
    if step.kind in ("average", "begin"):
        return _sampled(image, Linear(start), grid, state["levels"][index])
    if step.kind != "settle":
        warp = settings.register(unpacked(state["values"], grid), image, start, step.iterations)
        shifts = warp.shifts()
    else:
        shifts = corrected(store[step.record(index, -1)]["shifts"], state["correction"])
        warp = Warp.of_shifts(shifts, grid, Linear(start))
    return _sampled(image, warp, grid, state["levels"][index]) | {"shifts": shifts}


def _survey(image: Image) -> Record:
    """The grid; the background's value and the object's above it; its size, and if it is stripped."""
    background = background_value(image.data)
    values = without_ct_padding(subsample(image.data).astype(np.float32)) - np.float32(background)
    values = values[np.isfinite(values)]
    if not values.size or values.min() == values.max():
        raise InputError("The image is constant: nothing to align.")
    bright = values[values > values.mean()]
    size = np.mean(values > np.median(bright) / 3) * image.grid.size * image.grid.voxel_ml
    return grid_record(image.grid) | {
        "levels": np.array([background, abs(np.median(bright)) or 1]),
        "object": np.array([size, np.mean(values == values.min()) > 0.3]),
    }


def _sampled(image: Image, transform: Linear | Warp, grid: Grid, levels: Array) -> Record:
    """From 0 at the background to about 1; NaN where the subject has nothing to say."""
    values = Layout.stored(grid).pack(resample(image, [transform], grid, "linear", np.nan).image.data)
    return {"values": (values - np.float32(levels[0])) / np.float32(levels[1])}
