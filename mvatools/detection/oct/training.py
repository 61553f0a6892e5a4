"""Learning retinal layers from traced B-scans."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_range
from mvatools.core.grid import Array, describe_shape
from mvatools.core.image import Image
from mvatools.core.messages import track, warn
from mvatools.detection.checks import check_kind
from mvatools.detection.oct.appearance import depth_profile, learn_appearance
from mvatools.detection.oct.crops import Example
from mvatools.detection.oct.frames import Frame, as_volume, background_level, possible_frames
from mvatools.detection.oct.model import MAX_MODES, OctModel
from mvatools.detection.oct.segmentation import segment_scan
from mvatools.detection.oct.shape import learn_shape
from mvatools.detection.oct.tracing import Tracing, filled, usual_depths

_STEPS_A_SCAN, _USUAL_STEPS = 40, (1500, 6000)
_LEAST_BRIGHTNESS = 0.15  # along the boundaries of a levelled scan
_SURELY_BRIGHT = 0.65  # a background's level
_WORST_ERROR, _BEYOND = 6.0, 15  # rows
_DISORDER = "its boundaries are out of order; list them from the vitreous down."


@one_blas_thread()
def oct_train(
    examples: Sequence[tuple[Image, Tracing]],
    *,
    modes: int = options.OCT_MODES,
    steps: int | None = None,
    seed: int = options.SEED,
    titles: Sequence[str] = (),
) -> OctModel:
    """Learn the boundaries' look and shape from B-scans or volumes, each traced wholly or in part.

    `steps` of gradient descent default to 40 a B-scan, from 1500 to 6000. `titles` name examples in messages.
    """
    check_range("modes", modes, 1, MAX_MODES)
    check_range("steps", steps, 1, 10**6)
    check_range("seed", seed, 0)
    if not examples:
        raise InputError("There is nothing to learn from; give at least one traced scan.")
    titles = titles or [f"Example {number + 1}" for number in range(len(examples))]
    for image, tracing in examples:
        check_kind("scan", image, Image)
        check_kind("tracing", tracing, Tracing, "read_tracing")
    names = examples[0][1].names
    placed = []
    for title, (image, tracing) in zip(titles, examples, strict=True):
        with _about(title):
            placed.append(_placed(as_volume(image), _in_order(tracing, names)))
        placed[-1][0].announce()
    if others := {each.names for _, each in examples if _folded(each.names) - _folded(names)}:
        renamed = ", ".join(f"{b} as {a}" for a, b in zip(names, min(others)) if a.casefold() != b.casefold())
        warn(f"The tracings name their boundaries differently, so they are matched by position: {renamed}.")

    sizes = sorted(frame.row_mm for frame, _ in placed if frame.row_mm)
    row_mm = sizes[len(sizes) // 2] if sizes else None
    sources, scans, tracings = [], [], []
    for title, (frame, rows) in zip(titles, placed):
        if not frame.is_usable(zoom := frame.zoom(row_mm)):
            raise InputError(
                f"{title}: its rows of {frame.row_mm} mm are too far from the others' {row_mm} mm."
            )
        for index in np.flatnonzero(np.isfinite(rows).any(axis=(1, 2))).tolist():
            sources.append(title)
            scans.append(frame.scan(index, zoom))
            tracings.append(rows[index] * zoom)
    depths = usual_depths(tracings)
    if np.isnan(depths).any():
        missing = int(np.isnan(depths).argmax())
        raise InputError(
            f"No column has both {names[missing - 1]} and {names[missing]} traced. Trace them together "
            "somewhere, or remove the untraced one from the tables."
        )

    steps = steps or int(np.clip(_STEPS_A_SCAN * len(scans), *_USUAL_STEPS))
    learned = [Example(scan, rows, filled(rows, depths)) for scan, rows in zip(scans, tracings)]
    weights = learn_appearance(learned, steps, seed)
    profile = np.mean([depth_profile(each.scan, each.filled) for each in learned], axis=0)
    model = OctModel(names, row_mm, steps, weights, learn_shape(tracings, depths, modes), profile)
    return _checked(model, learned, sources)


@contextmanager
def _about(title: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{title}: {str(error)[0].lower()}{str(error)[1:]}") from error


def _folded(names: Sequence[str]) -> set[str]:
    return {name.casefold() for name in names}


def _in_order(tracing: Tracing, names: Sequence[str]) -> Array:
    """(B-scans, columns, boundaries) in the order of `names`: by name if all are known, else by position."""
    rows = tracing.rows.reshape(-1, *tracing.rows.shape[-2:])
    if _folded(tracing.names) <= _folded(names):
        by_name = dict(zip(map(str.casefold, tracing.names), np.moveaxis(rows, 2, 0)))
        return np.dstack([by_name.get(name.casefold(), rows[..., 0] * np.nan) for name in names])
    if len(tracing.names) != len(names):
        raise InputError(
            f"it has {len(tracing.names)} boundaries, and the first has {len(names)}: {', '.join(names)}. "
            "Give every table the same columns."
        )
    return rows


def _placed(image: Image, rows: Array) -> tuple[Frame, Array]:
    """The frame in which the tracing lies on bright tissue, and its rows there."""
    if not np.isfinite(rows).any():
        raise InputError("nothing is traced in it; leave it out.")
    gaps = np.diff(rows).reshape(rows.shape[0] * rows.shape[1], -1).T
    signs = {
        np.sign(gap) for each in gaps if (known := each[np.isfinite(each)]).size and (gap := np.median(known))
    }
    if len(signs) > 1:
        raise InputError(_DISORDER)
    fitting = []
    for frame in possible_frames(image, negative=background_level(image) > _SURELY_BRIGHT):
        count, columns, depth = frame.scans.shape
        inside = np.nanmin(rows) >= -1 and np.nanmax(rows) <= depth
        if inside and len(rows) <= count and rows.shape[1] <= columns and frame.upside_down == (-1 in signs):
            room = [(0, count - len(rows)), (0, columns - rows.shape[1]), (0, 0)]
            fitting.append((frame, frame.turned_rows(np.pad(rows, room, constant_values=np.nan))))
    if not fitting:
        scans = f" in {len(rows)} B-scans" * (len(rows) > 1)
        raise InputError(
            f"its tracing has {rows.shape[1]} columns{scans} and rows from "
            f"{np.nanmin(rows) + 1:g} to {np.nanmax(rows) + 1:g}, which do not fit a scan of "
            f"{describe_shape(image.grid.shape)}. Check the pair, and give rows in pixels."
        )
    frame, rows = max(fitting, key=lambda each: _brightness(*each))
    if _brightness(frame, rows) < _LEAST_BRIGHTNESS:
        raise InputError("its tracing lies on the background. Check the pair, and count rows from the top.")
    # Rising rows mean a scan stored upside down, unless the brighter choroid is then on top.
    if frame.upside_down and (
        _brightness(frame, rows[..., :1] - _BEYOND) > _brightness(frame, rows[..., -1:] + _BEYOND)
    ):
        raise InputError(_DISORDER)
    return frame, rows


def _brightness(frame: Frame, rows: Array) -> float:
    """The mean along the boundaries, in the most fully traced B-scan."""
    index = int(np.isfinite(rows).sum(axis=(1, 2)).argmax())
    scan, known = frame.scan(index), np.isfinite(rows[index])
    along = scan[known.nonzero()[0], rows[index][known].round().astype(int).clip(0, scan.shape[1] - 1)]
    return float(along.mean()) if along.size else np.nan


def _checked(model: OctModel, examples: Sequence[Example], sources: Sequence[str]) -> OctModel:
    errors = [
        float(np.nanmean(np.abs(segment_scan(each.scan, model).rows - each.traced)))
        for each in track(examples, "Checking")
    ]
    model = replace(model, training_errors=tuple(errors))
    if np.median(errors) > _WORST_ERROR:
        raise ResultError(
            f"The model is {np.median(errors):.1f} rows from its own training tracings. "
            "Check that each belongs to its scan, or allow more --steps.",
            model,
        )
    for source, error in zip(sources, errors):
        if error > max(_WORST_ERROR, 3 * np.median(errors)):
            warn(
                f"{source}: the model is {error:.1f} rows from this tracing; check that it is the scan's own."
            )
    return model
