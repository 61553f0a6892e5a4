"""Chains of transforms: joining them, undoing them, and sending points through them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Grid
from mvatools.core.image import Image
from mvatools.core.layout import Layout
from mvatools.core.mesh import Mesh
from mvatools.core.messages import warn
from mvatools.core.points import Points
from mvatools.transforms.linear import Linear
from mvatools.transforms.positions import Positions
from mvatools.transforms.warp import InverseWarp, Warp

Step = Linear | Warp | InverseWarp


@dataclass(frozen=True, eq=False)
class Chain:
    """Steps [A, B] take a fixed point x to B(A(x))."""

    steps: tuple[Step, ...]

    @classmethod
    def of(cls, transforms: "Transform | Sequence[Transform]") -> "Chain":
        """Flatten transforms into one chain, refusing one that would apply a warp's linear start twice."""
        parts = transforms if isinstance(transforms, Sequence) else [transforms]
        steps = tuple(step for part in parts for step in (part.steps if isinstance(part, Chain) else [part]))
        for pair in pairwise(steps):
            for warp, linear in (pair, pair[::-1]):
                if isinstance(warp, Linear) or not isinstance(linear, Linear) or _same(linear, Linear()):
                    continue
                if _same(warp.start, linear):
                    raise InputError(
                        "The warp already holds the linear transform next to it in the chain, "
                        "which would be applied twice. Give the warp alone."
                    )
        return cls(steps)

    @property
    def start(self) -> Linear:
        """The linear parts alone."""
        parts = [step if isinstance(step, Linear) else step.start for step in self.steps]
        matrix = reduce(lambda total, part: part.matrix @ total, parts, np.eye(4))
        return Linear(matrix, bool(parts) and all(part.planar for part in parts))

    def output_grid(self, like: Image | Grid | None) -> Grid:
        """That of `like`, else of the first step if it is a warp: a later one lies in another space."""
        if like is not None:
            return like.grid if isinstance(like, Image) else like
        if not self.steps or not isinstance(self.steps[0], Warp):
            raise InputError(
                "These transforms do not define an output grid; give the fixed image with --like."
            )
        return self.steps[0].grid

    def move(self, points: Positions) -> Positions:
        return reduce(lambda moved, step: step.move(moved), self.steps, points)

    def inverse(self) -> "Chain":
        return Chain(tuple(step.inverse() for step in reversed(self.steps)))


Transform = Step | Chain


def _same(first: Linear, second: Linear) -> bool:
    return np.allclose(first.matrix, second.matrix, atol=1e-4)


def compose(
    transforms: Transform | Sequence[Transform], *, like: Image | Grid | None = None
) -> Linear | Warp:
    """One transform for [A, B], taking x to B(A(x)). A warp lies on the grid of `like`, else of A."""
    chain = Chain.of(transforms)
    if all(isinstance(step, Linear) for step in chain.steps):
        return chain.start
    grid = chain.output_grid(like)
    return Warp.reaching(chain.move(Positions.of(Layout.stored(grid).grid)), grid, chain.start)


def invert(transform: Transform, *, like: Image | Grid | None = None) -> Linear | Warp:
    """The inverse. For a warp, `like` is the moving image; by default the fixed grid is carried over."""
    chain = Chain.of(transform)
    if like is None and isinstance(chain.steps[0], Warp):
        fixed = chain.steps[0].grid
        left, stretches, right = np.linalg.svd(chain.start.matrix[:3, :3])
        centre = fixed.centre_ras
        carried = np.eye(4)  # without shear, which ITK cannot read
        carried[:3, :3] = left @ right * stretches.max()
        carried[:3, 3] = chain.start.map(centre) - carried[:3, :3] @ centre
        like = fixed if _same(chain.start, Linear()) else Grid(fixed.shape, carried @ fixed.affine)
    return compose(chain.inverse(), like=like)


def apply_to_points(points: Points, transforms: Transform | Sequence[Transform]) -> Points:
    """Take fixed points to the moving space: the opposite way to an image under the same transforms."""
    ras = points.ras
    for step in Chain.of(transforms).steps:
        if isinstance(step, Linear):
            ras = step.map(ras)
            continue
        if isinstance(step, Warp):
            indices = step.grid.to_index(ras) * step.grid.extended
            if outside := np.count_nonzero(
                ((indices < -0.5) | (indices >= np.subtract(step.grid.shape3, 0.5))).any(axis=1)
            ):
                warn(f"{outside} of the points lie outside the warp's grid, where it is not defined.")
        start = Positions(
            (1, 1, len(ras)),
            np.diag([0.0, 0, 0, 1]),
            np.eye(3),
            ras.T.astype(np.float32, order="C")[:, None, None],
        )
        moved = step.move(start).minus(np.zeros((4, 4)))[:, 0, 0].T.astype(np.float64)
        ras = np.c_[moved[:, :2], ras[:, 2]] if step.start.planar else moved
    if isinstance(points, Mesh):
        return points.moved(ras, mirrored=bool(np.linalg.det(Chain.of(transforms).start.matrix) < 0))
    return replace(points, ras=ras, planar=points.planar and not ras[:, 2].any())
