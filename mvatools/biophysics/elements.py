"""Linear elasticity on voxels as trilinear bricks.

Each brick keeps its volume on average and not at every point (mean dilatation), so it does not lock.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from mvatools.core.grid import Array
from mvatools.kernels.jit import D1, D2, I1, L1, kernel, unsigned
from mvatools.kernels.separable import box_taps, correlate

CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_BLOCK = 128


def moduli(young: Array, poisson: Array) -> tuple[Array, Array]:
    """The shear and the bulk modulus."""
    return young / (2 + 2 * poisson), young / (3 - 6 * poisson)


def corner_weights(within: Array) -> Array:
    """The eight shape functions at places (N, 3) in the unit cube."""
    return np.where(CORNERS, within[:, None], 1 - within[:, None]).prod(axis=2)


@dataclass(frozen=True, eq=False)
class Brick:
    """An element's stiffness is shear * `distortion` + bulk * `swelling` `swelling`' / `volume`."""

    axes: Array  # its three edges, as columns
    volume: float
    distortion: Array
    swelling: Array  # the volume gained, for each of its 24 displacements

    @classmethod
    def of(cls, axes: Array) -> "Brick":
        volume, distortion, swelling = abs(float(np.linalg.det(axes))), np.zeros((24, 24)), np.zeros(24)
        for place in 0.5 + (CORNERS - 0.5) / 3**0.5:  # Gauss points
            factors = np.where(CORNERS, place, 1 - place)
            slopes = (2 * CORNERS - 1) * factors.prod(axis=1, keepdims=True) / factors @ np.linalg.inv(axes)
            gradients = np.einsum("ci,nj->ncij", np.eye(3), slopes).reshape(24, 3, 3)
            divergence = np.trace(gradients, axis1=1, axis2=2)
            strains = (gradients + gradients.transpose(0, 2, 1)) / 2 - divergence[:, None, None] * np.eye(
                3
            ) / 3
            distortion += volume / 4 * np.einsum("aij,bij->ab", strains, strains)
            swelling += volume / 8 * divergence
        return cls(axes, volume, distortion, swelling)


def touching(voxels: Array) -> Array:
    """The nodes of the true voxels. There is one more node than voxel along each axis."""
    nodes = np.zeros(np.add(voxels.shape, 1), bool)
    for corner in CORNERS:
        nodes[tuple(slice(at, at + size) for at, size in zip(corner, voxels.shape))] |= voxels
    return nodes


def smoothed_steps(void: Array) -> Array:
    """The share of each voxel that is empty, if the steps of a mask stand for a smooth surface.

    The teeth of a staircase bear little load, so plain voxels make a curved wall too soft. Flat faces,
    the edges of boxes, and sheets or gaps under three voxels thick stay as they are.
    """

    def near(mask: Array, voxels: int) -> Array:
        return correlate(mask.astype(np.float32), [box_taps(voxels)] * 3) > 1e-4

    values, one, sides = void.astype(np.float32), np.ones(1), np.array([0.5, 0, 0.5])
    walls = sum(
        correlate(values, [sides if at == axis else one for at in range(3)]) < 0.9 for axis in range(3)
    )
    blur = [np.array([0.25, 0.5, 0.25])] * 3
    blurred = correlate(values, blur)
    stepped = near(void & (walls >= 2), 1) & near(blurred > 0.95, 2) & near(blurred < 0.05, 2)
    # Blurring shrinks what is round, so some is undone. The gain keeps a flat wall's sides at 0 and 1.
    unshrunk = 1.5 * blurred - 0.5 * correlate(blurred, blur)
    return np.where(stepped, (0.5 + 16 / 9 * (unshrunk - 0.5)).clip(0, 1), values)


class Bricks:
    """The true voxels of `solid` as elements. Displacements and forces are (nodes, 3)."""

    def __init__(self, solid: Array, axes: Array) -> None:
        self.solid, self.brick, self.is_node = solid, Brick.of(axes), touching(solid)
        self.node_count = int(np.count_nonzero(self.is_node))
        self._numbers = np.full(self.is_node.shape, -1, np.int32)
        self._numbers[self.is_node] = np.arange(self.node_count)
        self.corners = self.corners_of(np.argwhere(solid))
        self._plane_starts = np.append(0, solid.sum(axis=(1, 2)).cumsum())

    def corners_of(self, voxels: Array) -> Array:
        """The numbers (N, 8) of these voxels' nodes; -1 where the solid has none."""
        strides = np.array(self._numbers.strides) // self._numbers.itemsize
        return self._numbers.reshape(-1)[(voxels @ strides)[:, None] + CORNERS @ strides]

    def spread(self, amounts: Array, pattern: Array, corners: Array | None = None) -> Array:
        """The sum at each node of a (24,) pattern, times each element's amount."""
        corners = self.corners if corners is None else corners
        sums = [np.bincount(each + 1, amounts, self.node_count + 1)[1:] for each in corners.T]
        return np.einsum("cn,ci->ni", np.array(sums), pattern.reshape(8, 3), order="C")

    def diagonal(self, shear: Array, bulk: Array) -> Array:
        brick = self.brick
        return self.spread(shear, np.diag(brick.distortion)) + self.spread(
            bulk / brick.volume, brick.swelling**2
        )

    def forces(self, shear: Array, bulk: Array, displacement: Array) -> Array:
        """The stiffness matrix times a displacement. Alternate planes share no node, so they run at once."""
        out, brick = np.zeros(displacement.shape), self.brick
        mesh = self._plane_starts, self.corners.reshape(-1), brick.distortion, brick.swelling, brick.volume
        for parity in (0, 1):
            planes = (len(self.solid) + 1 - parity) // 2
            _forces(planes, parity, *mesh, shear, bulk, displacement.reshape(-1), out.reshape(-1))
        return out

    def at_centres(self, displacement: Array) -> Array:
        return sum(displacement[each] for each in self.corners.T) / 8  # type: ignore[return-value]

    def gradients(self, displacement: Array) -> Array:
        """The mean of d displacement / d position in each element, (elements, 3, 3)."""
        slopes = self.brick.swelling.reshape(8, 3) / self.brick.volume
        return np.stack([np.einsum("nc,cj->nj", each[self.corners], slopes) for each in displacement.T], 1)


@kernel
def _forces(
    start: int,
    stop: int,
    parity: int,
    plane_starts: L1,
    corners: I1,
    distortion: D2,
    swelling: D1,
    volume: float,
    shear: D1,
    bulk: D1,
    displacement: D1,
    out: D1,
) -> None:
    """Elements lie side by side in the innermost loop, so that it vectorises."""
    moves, forces, gains = np.zeros((24, _BLOCK)), np.zeros((24, _BLOCK)), np.zeros(_BLOCK)
    for plane in range(2 * start + parity, 2 * stop + parity, 2):
        for first in range(plane_starts[plane], plane_starts[plane + 1], _BLOCK):
            count = min(_BLOCK, plane_starts[plane + 1] - first)
            for at in range(count):
                element = unsigned(first + at)
                for corner in range(8):
                    node = 3 * corners[unsigned(8 * (first + at) + corner)]
                    for axis in range(3):
                        moves[3 * corner + axis, at] = shear[element] * displacement[unsigned(node + axis)]
            gains[:] = 0
            for column in range(24):
                weight = swelling[column] / volume
                for at in range(count):
                    gains[at] += weight * moves[column, at]
            for at in range(count):
                gains[at] *= bulk[unsigned(first + at)] / shear[unsigned(first + at)]
            for row in range(24):
                weight = swelling[row]
                for at in range(count):
                    forces[row, at] = weight * gains[at]
                for c in range(0, 24, 8):
                    k0, k1, k2, k3, k4, k5, k6, k7 = distortion[row, c : c + 8]
                    for at in range(count):
                        low = k0 * moves[c, at] + k1 * moves[c + 1, at] + k2 * moves[c + 2, at]
                        low += k3 * moves[c + 3, at]
                        high = k4 * moves[c + 4, at] + k5 * moves[c + 5, at] + k6 * moves[c + 6, at]
                        forces[row, at] += low + high + k7 * moves[c + 7, at]
            for at in range(count):
                for corner in range(8):
                    node = 3 * corners[unsigned(8 * (first + at) + corner)]
                    for axis in range(3):
                        out[unsigned(node + axis)] += forces[3 * corner + axis, at]
