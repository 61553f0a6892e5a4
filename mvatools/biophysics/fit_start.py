"""A first guess from the eikonal approximation: an outline is a surface of equal travel time."""

from collections.abc import Sequence

import numpy as np

from mvatools.biophysics.fit_model import Comparison, Outline, logit
from mvatools.biophysics.places import block_means
from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.threads import map_threads
from mvatools.filters.regions import largest
from mvatools.kernels.marching import Marcher, voxel_tensor
from mvatools.kernels.separable import box_taps, correlate

USUAL_WIDTH_MM = 2.5
_SOURCES = 32
_WIDTHS_PER_LOGIT = 1.6  # the distance over which a young front's logit falls by 1


def eikonal_guess(comparison: Comparison) -> tuple[Array, float]:
    """The origin, and the front's width in mm.

    Travel times are symmetric, so one march from each of a few points on the outlines gives every
    possible origin's times to them. The best origin is the one for which they vary least.
    """
    blocks, box = comparison.blocks, comparison.box
    tissue = comparison.capacity > 0
    slowness = tissue / np.sqrt(np.maximum(blocks.mobility[box], 1e-3))
    insides = [
        block_means(each.mask & comparison.living, blocks.factors)[box] > comparison.capacity / 2
        for each in comparison.outlines
    ]
    drawn = [(each, inside) for each, inside in zip(comparison.outlines, insides) if inside.any()]
    if not drawn:
        raise InputError("The outlines are too small to fit: they fill no block of the model's grid.")
    candidates = min((inside for _, inside in drawn), key=np.count_nonzero)
    # The paths from an outline to its inside stay near it, unless they must join its pieces.
    near = correlate(np.logical_or.reduce(insides), [box_taps(2)] * 3) > 0
    if np.array_equal(largest(near), near):
        slowness = slowness * near
    marcher = Marcher(slowness, voxel_tensor(np.diag(blocks.spacing)))
    spreads, distances = 0, []
    for _, inside in drawn:
        rim = np.argwhere(_rim(inside, tissue))
        sources = rim[np.linspace(0, len(rim) - 1, max(_SOURCES // len(drawn), 12)).astype(int)]
        times = np.array(map_threads(lambda each: marcher.times(each[None])[candidates], sources)).clip(
            0, 1e3
        )
        distances.append(np.median(times, axis=0))
        spreads = spreads + np.abs(times - distances[-1]).mean(axis=0) + 0.05 * distances[-1]
    best = int(np.argmin(spreads))
    origin = blocks.to_place(np.argwhere(candidates)[best] + [part.start for part in box])
    return origin, _width(
        [each for each, _ in drawn], [each[best] for each in distances], comparison.outlines
    )


def _rim(inside: Array, tissue: Array) -> Array:
    beyond = np.pad(tissue & ~inside, 1)
    beside = [np.roll(beyond, shift, axis)[1:-1, 1:-1, 1:-1] for axis in range(3) for shift in (-1, 1)]
    rim = inside & np.logical_or.reduce(beside)
    return rim if rim.any() else inside


def _width(drawn: Sequence[Outline], distances: Sequence[float], outlines: Sequence[Outline]) -> float:
    """From the last gap between a core and its oedema. A core that is still absent means a wide front."""
    for at in range(len(drawn) - 1, 0, -1):
        if drawn[at].scan == drawn[at - 1].scan:
            fall = abs(float(np.diff(logit(np.array([drawn[at].level, drawn[at - 1].level])))[0]))
            return min(max(abs(distances[at] - distances[at - 1]) / (_WIDTHS_PER_LOGIT * fall), 0.7), 8)
    return min(max(max(distances) / 6, 1), 8) if len(drawn) < len(outlines) else USUAL_WIDTH_MM
