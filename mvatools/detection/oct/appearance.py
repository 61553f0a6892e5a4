"""Learning what the boundaries look like, and weighing each row of a scan as each boundary's place."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from mvatools.core.grid import Array
from mvatools.core.messages import track
from mvatools.core.threads import map_threads
from mvatools.detection.oct.crops import Crops, Example
from mvatools.detection.oct.network import BLOCK, STRIDE, Pass, Weights, first_weights

_CROPS_A_STEP = 2
_RATE, _BIAS_RATE, _MOMENTUM, _DECAY = 0.014, 0.003, 0.9, 0.03
_TARGET_SD = 0.8  # rows
_LAYER_WEIGHT = 0.1
_BAND_ROWS, _LEAST_CONTRAST = 9, 0.25  # the latter as a share of the clearest columns'
BEYOND_ROWS = np.arange(4, 52, 4)


def levelled(scan: Array) -> Array:
    """The scan with its background at 0 and its bright bands near 1. Blank margins become background."""
    scan = np.array(scan, np.float32, order="C")
    blank = ~np.isfinite(scan)
    white = scan == np.max(scan, where=~blank, initial=-np.inf)
    # Devices fill with white what they shift out of view; it touches an edge, and speckle never is so even.
    margins = (
        np.logical_and.accumulate(white, axis=1) | np.logical_and.accumulate(white[:, ::-1], axis=1)[:, ::-1]
    )
    if margins.any():
        blank |= ndimage.maximum_filter(margins, 3)
    if blank.all():
        return np.zeros_like(scan)
    low, high = np.percentile(scan[~blank][::3], [30, 99])
    scan[blank] = low
    return ((scan - low) / (high - low or 1)).clip(-1, 2).astype(np.float32)


def _network_input(scan: Array) -> Array:
    return 3 * scan - 1


def softmax(logits: Array, axis: int) -> Array:
    odds = np.exp(np.maximum(logits - logits.max(axis, keepdims=True), -30))
    return odds / odds.sum(axis, keepdims=True)


def _gradient(weights: Weights, crop: Array, truth: Array) -> dict[str, Array]:
    """Of two cross-entropies: each traced boundary's row, and each pixel's layer as far as it is known."""
    run = Pass(weights, _network_input(crop))
    rows = np.arange(crop.shape[1], dtype=np.float32)
    target = softmax(-0.5 * ((rows - np.nan_to_num(truth)[..., None]) / _TARGET_SD) ** 2, 2)
    by_edges = (softmax(run.edges, 2) - target) * np.isfinite(truth)[..., None]

    unknown = np.full_like(truth[:1], np.nan)
    tops = np.fmax.accumulate(np.vstack([unknown, truth]))[..., None]
    bottoms = np.fmin.accumulate(np.vstack([truth, unknown])[::-1])[::-1, :, None]
    shares = softmax(run.layers, 0)
    allowed = shares * ~((rows[::2] + 0.5 < tops) | (rows[::2] + 0.5 > bottoms))
    by_layers = shares - allowed / (allowed.sum(axis=0) + np.float32(1e-30))
    return run.gradient(by_edges / truth.size, by_layers * (_LAYER_WEIGHT / truth.size))


def _orthogonalised(matrix: Array) -> Array:
    """The matrix with its singular values near 1, by the Newton-Schulz steps of the Muon optimiser."""
    if matrix.shape[0] < matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    x = matrix / (np.linalg.norm(matrix) + np.float32(1e-20))
    for _ in range(5):
        gram = x.T @ x
        x = 3.4445 * x + x @ (2.0315 * gram @ gram - 4.775 * gram)
    return x


def learn_appearance(examples: Sequence[Example], steps: int, seed: int) -> dict[str, Array]:
    weights = first_weights(examples[0].traced.shape[1], np.random.default_rng(seed))
    momenta = {name: np.zeros_like(each) for name, each in weights.items()}
    crops = Crops(examples)

    def crop_gradient(number: int) -> dict[str, Array]:
        return _gradient(weights, *crops.draw(np.random.default_rng([seed, number])))

    for step in track(range(steps), "Learning the appearance"):
        gradients = map_threads(crop_gradient, range(step * _CROPS_A_STEP, (step + 1) * _CROPS_A_STEP))
        pace = min((step + 1) / 20, 1 - step / steps)
        length = float(np.sqrt(sum(np.vdot(each, each) for found in gradients for each in found.values())))
        for name, each in weights.items():
            gradient = sum(found[name] for found in gradients) / (length + 1e-20)
            momenta[name] = _MOMENTUM * momenta[name] + gradient
            ahead = gradient + _MOMENTUM * momenta[name]
            each[:-1] -= pace * _RATE * (_orthogonalised(ahead[:-1]) + _DECAY * each[:-1])
            each[-1] -= pace * _BIAS_RATE * ahead[-1] / (np.sqrt(np.mean(ahead[-1] ** 2)) + 1e-20)
    return {name: each.astype(np.float16).astype(np.float32) for name, each in weights.items()}  # as stored


def _edges(weights: Weights, scan: Array) -> Array:
    padded = np.pad(scan, [(0, 0), (0, -scan.shape[1] % BLOCK[1])])
    return Pass(weights, _network_input(padded)).edges[..., : scan.shape[1]]


def _whole_blocks(scan: Array) -> Array:
    return np.pad(scan, [(0, -len(scan) % BLOCK[0]), (0, 0)], mode="symmetric")


def evidence(weights: Weights, scan: Array) -> Array:
    """The chance of each row, (columns / STRIDE, boundaries, rows), from a levelled scan and its mirror."""
    padded = _whole_blocks(scan)
    one, other = map_threads(lambda each: _edges(weights, each), [padded, padded[::-1]])
    logits = (one + other[:, ::-1])[:, : -(-len(scan) // STRIDE)] / 2
    return np.ascontiguousarray(softmax(logits, 2).swapaxes(0, 1))


def blank_places(scan: Array) -> Array:
    """The places of `evidence` in or beside columns without signal, as in a blink or a padded margin."""
    starts = np.arange(0, len(scan), STRIDE)
    means = np.add.reduceat(scan, starts) / np.diff(starts, append=len(scan))[:, None]
    contrast = np.ptp(ndimage.uniform_filter1d(means, _BAND_ROWS, axis=1), axis=1)
    return ndimage.binary_dilation(contrast < _LEAST_CONTRAST * np.percentile(contrast, 90), iterations=2)


def depth_profile(scan: Array, rows: Array) -> Array:
    """A levelled scan's mean brightness above, on, between and below its boundaries."""
    between = rows[:, :-1] + np.diff(rows) / 2
    at = np.hstack([rows[:, :1] - BEYOND_ROWS, rows, between, rows[:, -1:] + BEYOND_ROWS])
    return np.take_along_axis(scan, at.round().astype(int).clip(0, scan.shape[1] - 1), axis=1).mean(axis=0)


def likeness(weights: Weights, profile: Array, scan: Array) -> float:
    """How surely the network finds boundaries in two strips of a scan, and with the usual depth profile."""
    middles = (len(scan) // 3, 2 * len(scan) // 3)
    strips = [_whole_blocks(scan[max(middle - BLOCK[0], 0) :][: 2 * BLOCK[0]]) for middle in middles]
    chances = softmax(np.concatenate(map_threads(lambda each: _edges(weights, each), strips), axis=1), 2)
    found = depth_profile(np.concatenate(strips)[STRIDE // 2 :: STRIDE], np.sort(chances.argmax(axis=2).T))
    found, usual = found - found.mean(), profile - profile.mean()
    correlation = found @ usual / (np.linalg.norm(found) * np.linalg.norm(usual) + 1e-9)
    return float(chances.max(axis=2).mean() / (1.02 - correlation))
