"""An elastic body on a grid: its frame, its springs, and its deformation as warps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mvatools.biophysics.elements import Bricks, corner_weights, touching
from mvatools.core.errors import InputError
from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.filters.regions import Regions
from mvatools.kernels.separable import fill_gaps
from mvatools.transforms.chain import invert
from mvatools.transforms.resample import resample
from mvatools.transforms.warp import Warp

_LARGE_STRAIN, _MOST_INVERTED = 0.3, 1e-3
CRUMB, MOST_UNBALANCED = 0.01, 0.05  # shares of the body, and of the load


class Body(Bricks):
    """Vectors are in the grid's own square frame, so that the header's rotation cannot change a result."""

    def __init__(self, solid: Array, grid: Grid) -> None:
        self.grid, order = grid, np.argsort(~grid.extended, kind="stable")
        frame, upper = np.linalg.qr(grid.affine[:3, order])
        self.frame = (frame * np.sign(np.diag(upper)))[:, np.argsort(order)]  # its axes in RAS, as columns
        super().__init__(solid, (self.frame.T @ grid.affine[:3, :3]).round(5))

    def freedoms(self) -> Array:
        """(nodes, 3), all true but across a slice, which is in plane strain."""
        return np.tile(self.grid.extended, (self.node_count, 1))

    def nodes_of(self, voxels: Array) -> Array:
        """Which nodes touch these voxels."""
        return touching(voxels)[self.is_node]

    def node_places(self) -> Array:
        return self.grid.to_world(np.argwhere(self.is_node) - 0.5)

    def lattice(self) -> Array:
        """The nodes' places in the frame, exactly as the elements have them."""
        return np.argwhere(self.is_node) @ self.brick.axes.T

    def in_frame(self, vectors: Array, option: str) -> Array:
        """RAS vectors in the frame. A slice cannot follow their part across its plane."""
        turned = vectors @ self.frame
        kept, size = turned * self.grid.extended, np.linalg.norm(turned)
        if np.linalg.norm(kept) < 1e-4 * size:
            raise InputError(f"{option} points across the slice, but a 2D body moves only in its plane.")
        if np.linalg.norm(turned - kept) > 0.01 * size:
            warn(f"The part of {option} across the slice was left out: a 2D body moves only in its plane.")
        return kept

    def outer_nodes(self, filled: Array) -> Array:
        """Which nodes lie on the outer surface of a mask, and not on that of a hole in it."""
        extended = self.grid.extended.astype(int)
        regions = Regions.of(np.pad(filled, extended[:, None].repeat(2, 1)))
        outside = touching(regions.paint(regions.on_border() & ~regions.values))
        return outside[tuple(slice(at, size - at) for at, size in zip(extended, outside.shape))][self.is_node]

    @cached_property
    def pieces(self) -> Array:
        """Each element's number among the parts that are joined face to face."""
        regions = Regions.of(self.solid)
        return regions.paint(np.arange(len(regions.values)))[self.solid]

    def supported(self, held: Array) -> Array:
        """Which elements are joined, face to face, to one that has a whole face of `held` nodes."""
        return np.isin(self.pieces, self.pieces[held[self.corners].sum(axis=1) >= 4])

    def balanced(self, load: Array, held: Array) -> Array:
        """A load without the slight net force and torque that would carry off the pieces that are not held.

        Crumbs are left unloaded.
        """
        supported, kept = self.supported(held), np.zeros_like(load)
        kept[self.corners[supported]] = load[self.corners[supported]]
        sizes = np.bincount(self.pieces[~supported])
        for piece in np.flatnonzero(sizes > CRUMB * len(supported)):
            nodes = np.unique(self.corners[self.pieces == piece])
            arms, forces = self.lattice()[nodes], load[nodes]
            arms -= arms.mean(axis=0)
            inertia = np.square(arms).sum() * np.eye(3) - np.einsum("ni,nj->ij", arms, arms)
            net = forces.mean(axis=0) + np.cross(
                np.linalg.solve(inertia, np.cross(arms, forces).sum(axis=0)), arms
            )
            if np.linalg.norm(net, axis=1).sum() > MOST_UNBALANCED * np.linalg.norm(forces, axis=1).sum():
                raise InputError("The pressure pushes the body away, and nothing holds it. Give --fixed.")
            kept[nodes] = forces - net
        return kept

    def probes(self, voxels: Array, places: Array, directions: Array) -> Any:
        """The sparse matrix that gives the displacement along each direction, at indices in these voxels."""
        weights = corner_weights((places - voxels + 0.5).clip(0, 1))[:, :, None] * directions[:, None]
        columns = 3 * self.corners_of(voxels)[:, :, None] + np.arange(3)
        entries = weights.ravel(), columns.ravel(), 24 * np.arange(len(voxels) + 1)
        matrix = sparse.csr_array(entries, shape=(len(voxels), 3 * self.node_count))
        matrix.eliminate_zeros()
        return matrix


@dataclass(frozen=True, eq=False)
class Deformation:
    """RAS `shifts` (3, ...) at the centres of a grid's voxels, of which those that are `known` count."""

    shifts: Array
    known: Array
    grid: Grid
    largest_mm: float
    mean_mm: float
    strain: float  # the size that 99% of the elements stay under
    inverted: float  # the share of the elements that turned inside out

    @classmethod
    def of(cls, body: Body, moves: Array) -> "Deformation":
        shifts = np.zeros((3, *body.solid.shape), np.float32)
        shifts[:, body.solid] = centres = np.einsum("ij,nj->in", body.frame, body.at_centres(moves))
        gradients = body.gradients(moves)
        strains = np.linalg.norm(gradients + gradients.transpose(0, 2, 1), axis=(1, 2)) / 2
        rows = (gradients + np.eye(3)).transpose(1, 0, 2)
        volumes = (np.cross(rows[0], rows[1]) * rows[2]).sum(axis=1)
        sizes = float(np.linalg.norm(moves, axis=1).max()), float(np.linalg.norm(centres, axis=0).mean())
        strain, inverted = float(np.percentile(strains, 99)), float(np.mean(volumes <= 0))
        return cls(shifts, body.solid.copy(), body.grid, *sizes, strain, inverted)

    def fault(self, remedy: str) -> str | None:
        """Why the result cannot be used, if so. Large strains get a warning."""
        if self.inverted > _MOST_INVERTED:
            return f"The load turns {self.inverted:.1%} of the elements inside out. {remedy}"
        if self.strain > _LARGE_STRAIN:
            warn(f"Strains reach {self.strain:.0%}; linear elasticity is only a rough guide there.")
        return None

    def forward(self, grid: Grid) -> Warp:
        """Where each place goes. Around the body, the shifts of its surface carry on."""
        filled = np.stack([fill_gaps(each, self.known) for each in self.shifts], 3)
        field = resample(Image(filled, self.grid), [], grid, "linear", "edge").image.data
        return Warp(field, grid)


def shown_by_apply(forward: Warp) -> Warp:
    """`apply` asks where each place came from, so it needs the inverse."""
    warp = invert(forward)
    assert isinstance(warp, Warp)
    return warp
