"""The pectoral muscle: a bright corner at the chest wall, behind a nearly straight edge."""

import numpy as np

from mvatools.core.grid import Array
from mvatools.detection.masses.planes import PIXEL_MM, slope, unit

_ANGLES_DEGREES = np.arange(8, 56, 1.5)  # between its edge and the chest wall
_BOWS = (-0.06, -0.03, 0.0, 0.03, 0.06)  # of the edge's length
_LEAST_WIDTH_MM, _LEAST_LENGTH_MM = 8, 30
_MOST_LENGTH = 0.85  # of the chest wall's
_LEAST_AGREEMENT = 0.55
_SIGMA_MM = 1.5
_LEAST_SLOPE = 0.005  # of the brightest tissue, per mm
_POINTS = 48


def find_muscle(plane: Array, breast: Array, usable: Array) -> Array:
    """The muscle's mask, in planes whose column 0 is the chest wall.

    It is empty if neither corner has such an edge, as in most craniocaudal views.
    """
    muscle = np.zeros(plane.shape, bool)
    rows, columns = (np.flatnonzero(breast.any(axis=axis)) for axis in (1, 0))
    wall = [each[rows[0] : rows[-1] + 1, : columns[-1] + 1] for each in (plane, usable, muscle)]
    corners = [wall, [each[::-1] for each in wall]]
    edges = [_best_edge(*corner[:2]) for corner in corners]
    best = int(edges[1][0] > edges[0][0])
    if edges[best][0] > 0:
        edge, found = edges[best][1], corners[best][2]
        widths = np.interp(np.arange(found.shape[0]), edge.real, edge.imag, right=0)
        found[:] = np.arange(found.shape[1]) < widths[:, None]
    return muscle & breast


def _best_edge(plane: Array, usable: Array) -> tuple[float, Array]:
    """The merit and the points of the best arc from row 0 to column 0, across which brightness falls."""
    gradient = slope(plane, _SIGMA_MM) * usable
    widths = np.arange(_LEAST_WIDTH_MM / PIXEL_MM, 0.8 * plane.shape[1], 2)
    width, angle, bow = (each.ravel() for each in np.meshgrid(widths, np.radians(_ANGLES_DEGREES), _BOWS))
    length = width / np.tan(angle)
    possible = (length > _LEAST_LENGTH_MM / PIXEL_MM) & (length < _MOST_LENGTH * plane.shape[0])
    if not possible.any():
        return 0.0, np.empty(0)
    start, chord, bow = (each[possible, None] for each in (1j * width, length - 1j * width, bow))
    along = np.linspace(0, 1, _POINTS)
    arcs = start + chord * (along + 4j * bow * along * (1 - along))
    at = tuple(
        np.rint(part).astype(int).clip(0, size - 1) for part, size in zip((arcs.real, arcs.imag), plane.shape)
    )
    inward = -1j * unit(chord * (1 + 4j * bow * (1 - 2 * along)))
    across = (gradient[at] * inward.conj()).real
    agreement = (across / np.maximum(np.abs(gradient[at]), 1e-12)).clip(0) ** 8
    merit = (agreement * np.sqrt(across.clip(0))).mean(axis=1) * np.abs(chord[:, 0]) ** 0.5
    best = int(np.argmax(merit))
    clear = agreement[best].mean() > _LEAST_AGREEMENT and np.median(across[best]) > _LEAST_SLOPE
    return float(merit[best] * clear), arcs[best]
