"""Finding the retina's layers in a B-scan or a volume."""

from dataclasses import dataclass, field, fields
from itertools import groupby

import numpy as np

from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import ResultError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.messages import track, warn
from mvatools.core.threads import map_threads, thread_count
from mvatools.detection.checks import check_kind
from mvatools.detection.oct.appearance import blank_places, evidence, softmax
from mvatools.detection.oct.frames import Frame, as_volume
from mvatools.detection.oct.inference import infer
from mvatools.detection.oct.matching import matched
from mvatools.detection.oct.model import OctModel
from mvatools.detection.oct.network import STRIDE
from mvatools.detection.oct.shape import resampled
from mvatools.detection.oct.tracing import Tracing, bridged, layer_labels, layer_names

_NEAR_ROWS, _EDGE_ROWS = 4, 3
_USUAL_MARGIN = 0.06  # of the width; devices leave this much blank at a side
_BLANK_SD = 10.0  # rows
_LEAST_SUPPORT = 0.5
_WARNING_SHARE, _FAILING_SHARE = 0.2, 0.5


@dataclass(frozen=True)
class Finding:
    """Columns that a disease's modes explain best. B-scans and columns count from 1, both ends included."""

    slice: int
    first_column: int
    last_column: int
    kind: str


@dataclass(frozen=True)
class Layer:
    label: int
    name: str
    mean_thickness_pixels: float
    mean_thickness_mm: float | None


@dataclass(frozen=True, eq=False)
class OctResult:
    labels: Image
    boundaries: Tracing
    sd: Array = field(repr=False)  # of each boundary, in rows
    windows: list[Finding]
    unclear: Array = field(repr=False)  # the columns where the image does not bear the boundaries out
    frame: Frame = field(repr=False)

    @property
    def thickness(self) -> Array:
        """Of each layer in each column, in rows. NaN where the column is unclear."""
        return np.where(self.unclear[..., None], np.nan, np.abs(np.diff(self.boundaries.rows)))

    @property
    def layers(self) -> list[Layer]:
        """Their mean thicknesses leave out the unclear columns."""
        means = (
            np.abs(np.diff(self.boundaries.rows))[~self.unclear | self.unclear.all()].mean(axis=0).tolist()
        )
        size = self.frame.row_mm
        return [
            Layer(label, name, mean, size and mean * size)
            for (label, name), mean in zip(layer_names(self.boundaries.names).items(), means)
        ]


@dataclass(frozen=True, eq=False)
class Section:
    """What is found in one B-scan, column by column."""

    rows: Array
    sd: Array
    unclear: Array
    blank: Array
    kinds: Array  # a disease's name, or ''


def segment_scan(scan: Array, model: OctModel, *, search: bool = True) -> Section:
    likelihood, blank = evidence(model.weights, scan), blank_places(scan)
    if blank.any() and not blank.all():
        _bridge(likelihood, blank)
    first, columns = (STRIDE - 1) / 2, np.arange(len(scan))
    shape = model.shape.across((first + STRIDE * np.arange(len(likelihood))) / (len(scan) - 1))
    fit = infer(likelihood, shape, search=search)
    near = np.abs(np.arange(scan.shape[1], dtype=np.float32) - fit.rows[..., None].astype(np.float32))
    support = np.sum(likelihood, axis=2, where=near <= _NEAR_ROWS).mean(axis=1)
    out_of_view = (fit.rows[:, 0] < _EDGE_ROWS) | (fit.rows[:, -1] > scan.shape[1] - 1 - _EDGE_ROWS)
    unclear = (support < _LEAST_SUPPORT) | out_of_view | blank
    variance = fit.variance.copy()  # where the image gives no support, the prior's confidence is not earned
    variance[unclear] += (likelihood[unclear] * near[unclear] ** 2).sum(axis=2)
    kinds = np.full(len(likelihood), "", object)
    for window in fit.windows:
        if window.kind.least_lift and not unclear[window.start : window.stop].mean() > 2 / 3:
            kinds[window.start : window.stop] = window.kind.name
    kinds[blank] = ""
    at = (columns - first) / STRIDE
    return Section(
        np.maximum.accumulate(resampled(fit.rows, at), axis=1),  # against rounding alone
        np.sqrt(resampled(variance, at)),
        unclear[columns // STRIDE],
        blank[columns // STRIDE],
        kinds[columns // STRIDE],
    )


def _bridge(likelihood: Array, blank: Array) -> None:
    """Where there is nothing to see, replace the network's guesses by a vague line between the two sides."""
    seen = np.where(blank[:, None], np.nan, likelihood.argmax(axis=2))
    lines = np.stack([bridged(each) for each in seen.T], axis=1)[blank]
    likelihood[blank] = softmax(
        -0.5 * ((np.arange(likelihood.shape[2]) - lines[..., None]) / _BLANK_SD) ** 2, 2
    )


@one_blas_thread()
def oct_segment(image: Image, model: OctModel, *, search: bool = True) -> OctResult:
    """Find ordered boundaries in each B-scan. Without `search`, one prior spans the whole width."""
    check_kind("model", model, OctModel)
    image = as_volume(image)
    frame, zoom = matched(image, model)
    count = len(frame.scans)
    batches = np.array_split(range(count), -(-count // -(-thread_count() // 2)))  # a B-scan uses two threads
    sections: list[Section] = []
    for batch in track(batches, "B-scans") if count > 1 else batches:
        sections += map_threads(
            lambda index: segment_scan(frame.scan(index, zoom), model, search=search), batch.tolist()
        )
    rows, sd, unclear, blank, kinds = (
        np.stack([getattr(each, part.name) for each in sections]) for part in fields(Section)
    )
    labels = frame.layout.unpack(layer_labels(rows / zoom, frame.scans.shape[2]))
    scans = np.s_[:] if count > 1 else 0
    result = OctResult(
        image.with_data(labels, labels=layer_names(model.names)),
        Tracing(model.names, frame.turned_rows(rows / zoom)[scans]),
        frame.turned(sd / zoom)[scans],
        _findings(frame.turned(kinds)),
        frame.turned(unclear)[scans],
        frame,
    )
    _check(result)
    margin = round(_USUAL_MARGIN * blank.shape[1])
    if blank[:, margin:-margin].any():
        warn(
            f"{blank.sum()} columns have no signal, as in a blink or a margin, or lie beside such. "
            "Their boundaries are bridged, and their thicknesses left empty."
        )
    return result


def _findings(kinds: Array) -> list[Finding]:
    found = []
    for number, names in enumerate(kinds, 1):
        done = 0
        for name, run in groupby(names):
            first, done = done + 1, done + len(list(run))
            if name:
                found.append(Finding(number, first, done, name))
    return found


def _check(result: OctResult) -> None:
    shares = np.atleast_2d(result.unclear).mean(axis=1)
    worst = int(shares.argmax())
    where = f"{shares[worst]:.0%} of the columns" + f" of B-scan {worst + 1}" * (len(shares) > 1)
    if shares[worst] > _FAILING_SHARE:
        others = int((shares > _FAILING_SHARE).sum()) - 1
        raise ResultError(
            f"The model finds no clear layers in {where}{f', and {others} more fail too' * (others > 0)}. "
            "Check that it shows the whole retina, and train on scans of its kind.",
            result,
        )
    if shares[worst] > _WARNING_SHARE:
        warn(f"The layers are unclear in {where}, as at the optic disc; see the picture and the uncertainty.")
