"""Snakes (Kass et al., 1988), with Cohen's balloon and Xu and Prince's gradient vector flow."""

from dataclasses import dataclass

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.core.points import Points
from mvatools.filters.regions import filled, largest
from mvatools.filters.scale_space import check_scale, in_voxels
from mvatools.kernels.interpolate import values_at
from mvatools.kernels.jit import f32
from mvatools.kernels.separable import correlate, resize
from mvatools.segmentation.contours.balloon import Balloon
from mvatools.segmentation.contours.scan import Scan

_STEP, _BALLOON = 0.4, 0.6  # pixels an iteration; of the force of a full edge
_ROUND, _MOST_ROUNDS = 10, 600
_SETTLED = (0.7, 0.15)  # pixels of area and of length, in five rounds
_FLOW_SMOOTHNESS, _FLOW_SWEEPS = 0.1, 60
_LEAST_POINTS, _LEAST_ON_EDGES = 8, 0.5


@dataclass(frozen=True)
class SnakeResult:
    mask: Image
    contour: Points
    start: Image
    area_mm2: float
    length_mm: float
    force: options.SnakeForce
    scale_mm: float
    iterations: int


def snake(
    image: Image,
    *,
    init: Image | Points,
    force: options.SnakeForce | None = None,
    balloon: float = 0.0,
    tension: float = options.SNAKE_TENSION,
    rigidity: float = options.SNAKE_RIGIDITY,
    scale_mm: float | None = None,
) -> SnakeResult:
    """Pull a closed curve onto the edges of a 2D image. It starts as a mask's outline, or a polygon.

    The `force` 'gvf' reaches far from the edges and into hollows; 'edge', the default with a `balloon`, acts
    within a few `scale_mm` only. A positive `balloon` inflates the curve. `tension` resists stretching,
    and `rigidity` bending. Raises ResultError if it collapses, or nothing stops it.
    """
    if np.count_nonzero(image.grid.extended) != 2:
        raise InputError("A snake is a curve in a 2D image. For a volume use 'mva surface' or 'mva gac'.")
    force = force or ("edge" if balloon else "gvf")
    check_choice("force", force, options.SnakeForce)
    check_range("--balloon", balloon, -3, 3)
    check_range("--tension", tension, 0, 1000)
    check_range("--rigidity", rigidity, 0, 1e6)
    scan = Scan([image])
    scale_mm = 1.5 * scan.grid.finest_mm if scale_mm is None else scale_mm
    check_scale("--scale", scale_mm, scan.grid)
    steps, last = scan.steps[1:], np.subtract(scan.grid.shape[1:], 1)
    curve = _evenly((start := _start(scan, init)) * steps)
    region = _inside(start, scan.grid.shape)
    model = Balloon.of(scan, region, balloon)
    heights = model.edge_steps(scan, sigma := in_voxels(scale_mm, scan.grid))
    field = _external_force(scan, heights, model.contrast, sigma, force)
    pressure = (model.pressure(scan) * f32(_BALLOON * balloon))[None]
    rounds, moving, sizes = 0, True, []
    while moving and rounds < _MOST_ROUNDS and len(curve) >= _LEAST_POINTS:
        # The internal energy's matrix is circulant, so the semi-implicit step is a division of the spectrum.
        bend = 2 - 2 * np.cos(2 * np.pi * np.fft.rfftfreq(len(curve)))[:, None]
        divisors = 1 + _STEP * (tension * bend + rigidity * bend**2)
        for _ in range(_ROUND):
            pushed = curve + _STEP * (
                _sampled(field, curve / steps) + _sampled(pressure, curve / steps) * _normals(curve)
            )
            curve = np.fft.irfft(np.fft.rfft(pushed, axis=0) / divisors, len(curve), axis=0).clip(
                0, last * steps
            )
        sizes.append((_area(curve), _lengths(curve).sum()))
        moving = (
            len(sizes) < 10 or (np.abs(np.mean(sizes[-5:], 0) - np.mean(sizes[-10:-5], 0)) > _SETTLED).any()
        )
        curve, rounds = _evenly(_without_loops(curve)), rounds + 1
    found = SnakeResult(
        scan.mask(_inside(curve / steps, scan.grid.shape)),
        Points(scan.grid.to_world(np.insert(curve / steps, 0, 0, axis=1))),
        scan.mask(region),
        abs(_area(curve)) * scan.grid.finest_mm**2,
        float(_lengths(curve).sum()) * scan.grid.finest_mm,
        force,
        scale_mm,
        rounds * _ROUND,
    )
    if abs(_area(curve)) < len(curve):
        raise ResultError("The snake collapsed. Start it around the object, or raise --balloon.", found)
    if np.mean(((curve < 1) | (curve > last * steps - 1)).any(axis=1)) > 0.5:
        raise ResultError("No edge stopped the snake. Lower --balloon.", found)
    on_edges = np.mean(_sampled(heights[None], curve / steps) > max(model.contrast / 5, scan.sd / 3))
    if on_edges < _LEAST_ON_EDGES:
        raise ResultError(
            f"Only {on_edges:.0%} of the snake lies on an edge. Start it nearer the object.", found
        )
    if moving:
        raise ResultError("The snake did not come to rest. Start it nearer, or raise --tension.", found)
    return found


def _start(scan: Scan, init: Image | Points) -> Array:
    """A polygon of pixel indices."""
    if isinstance(init, Points):
        corners = scan.grid.to_index(init.ras)[:, 1:]
        if (corners < -1).any() or (corners > scan.grid.shape[1:]).any():
            raise InputError("The starting points lie outside the image. Check their frame, RAS or LPS.")
    else:
        from skimage.measure import find_contours

        body = largest(start := scan.start(init))
        if np.count_nonzero(body) < np.count_nonzero(start):
            warn("The starting mask has several parts; the snake starts around the largest.")
        corners = max(find_contours(np.pad(filled(body)[0], 1), 0.5), key=len)[:-1] - 1
    if len(corners) < 3 or abs(_area(corners)) < 4:
        raise InputError(
            "The start encloses under 4 pixels; give a larger mask, or three or more corners in order."
        )
    return corners if _area(corners) > 0 else corners[::-1]


def _external_force(scan: Scan, heights: Array, contrast: float, sigma: float, force: str) -> Array:
    """(2, 1, rows, columns) vectors, of length about 1 beside an edge of this contrast or more."""
    floor = min(2 * float(np.median(heights)), contrast / 4)
    edges = np.log1p(np.maximum(heights - f32(floor), 0) / f32(contrast / 2))
    slopes = np.stack([np.gradient(edges, axis=axis) * f32(scan.per_voxel[axis]) for axis in (1, 2)])
    if force == "edge":
        return slopes * f32(4 * max(sigma, 1))
    flow = _flow(slopes, np.square(slopes).sum(axis=0), scan.steps)
    length = np.hypot(*flow)
    # Full strength far from the edges too, but fading on a ridge, where the snake must rest.
    return np.asarray(flow / (length + f32(0.1) * edges + f32(1e-9)))


def _flow(slopes: Array, weights: Array, steps: Array) -> Array:
    """Diffuse the slopes to where their weights are small, from a coarse grid's solution."""
    shape = slopes.shape[1:]
    flow = np.zeros_like(slopes)
    if max(shape) > 8:
        half = [(size + 1) // 2 for size in shape]
        coarse = resize(weights, half, box=True)
        means = np.stack([resize(each * weights, half, box=True) for each in slopes]) / (coarse + f32(1e-20))
        flow = np.stack([resize(each, shape) for each in _flow(means, coarse, steps * shape / half)])
    rates = _FLOW_SMOOTHNESS / steps[1:] ** 2
    total = 5 * float(rates.max())
    taps = [np.ones(1), *(np.array([each, total - 2 * each, each]) / total for each in rates)]
    kept, pulled = total / (total + weights), slopes * weights / (total + weights)
    for _ in range(_FLOW_SWEEPS):
        flow = correlate(flow, taps) * kept + pulled
    return flow


def _sampled(field: Array, pixels: Array) -> Array:
    indices = np.insert(pixels, 0, 0, axis=1).T
    return np.stack([values_at(each, indices) for each in field], axis=1)


def _area(curve: Array) -> float:
    x, y = (curve - curve[0]).T
    return float((x * np.roll(y, -1) - y * np.roll(x, -1)).sum() / 2)


def _lengths(curve: Array) -> Array:
    return np.hypot(*(np.roll(curve, -1, axis=0) - curve).T)


def _normals(curve: Array) -> Array:
    x, y = (np.roll(curve, -1, axis=0) - np.roll(curve, 1, axis=0)).T
    return np.c_[y, -x] / (np.hypot(x, y)[:, None] + 1e-12)


def _evenly(curve: Array) -> Array:
    """The curve with its points a pixel apart."""
    along = np.r_[0, _lengths(curve).cumsum()]
    places = np.linspace(0, along[-1], max(round(along[-1]), 3), endpoint=False)
    return np.stack([np.interp(places, along, np.r_[each, each[0]]) for each in curve.T], axis=1)


def _without_loops(curve: Array) -> Array:
    """Where the curve meets itself, as behind an obstacle, keep the larger side."""
    from scipy.spatial import cKDTree

    while len(curve) > _LEAST_POINTS:
        pairs = cKDTree(curve).query_pairs(0.9, output_type="ndarray")
        gaps = np.ptp(pairs, axis=1)
        if not (apart := np.minimum(gaps, len(curve) - gaps)).max(initial=0) > 6:
            break
        first, second = min(map(tuple, pairs[apart == apart.max()]))
        curve = max(curve[first:second], np.r_[curve[second:], curve[:first]], key=_area)
    return curve


def _inside(pixels: Array, shape: tuple[int, ...]) -> Array:
    from skimage.draw import polygon2mask

    return np.asarray(polygon2mask(shape[1:], pixels)[None])
