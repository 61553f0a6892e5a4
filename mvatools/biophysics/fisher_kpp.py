"""The Fisher-KPP equation du/dt = div(D grad u) + rho u (1 - u), on a box of voxels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.messages import track
from mvatools.kernels.jit import F1, F3, F4, I1, I3, Single, f32, inline, kernel, unsigned
from mvatools.kernels.stencils import Stencils, link_matrix

_NEGLIGIBLE = 1e-25  # flushed to 0, as subnormal numbers are slow
_LOG_ACCURACY = 14.0
_STABLE_SHARE, _MOST_GROWTH = 0.8, 0.05
_LANES = 16  # rows are computed in whole vectors
_PADDING = ((1, 1), (1, 1), (1, 1 + _LANES))
_INNER = tuple(slice(before, -after) for before, after in _PADDING)
# The computed region is widened after each round of steps, to this far beyond the last density that matters.
_ROUND, _LEAD = 8, 3
_PARTS = 8


def reach_mm(diffusion: float, rho: float, days: float) -> float:
    """The distance from its start beyond which the density stays under a millionth."""
    return math.sqrt(4 * diffusion * days * (rho * days + _LOG_ACCURACY))


def longest_step(outflow: float, rho: float) -> float:
    """In days. Each new density is then a weighted mean of old ones, so it stays between 0 and 1."""
    return 1 / max(outflow / _STABLE_SHARE, rho / _MOST_GROWTH, 1e-9)


def padded(volume: Array) -> Array:
    return np.pad(volume, ((0, 0),) * (volume.ndim - 3) + _PADDING)


def _in_series(near: Array, far: Array) -> Array:
    return 2 * near * far / (near + far + f32(1e-30))


def face_conductances(diffusion: Array, spacing_mm: Array) -> Array:
    """From each voxel to the next along each axis, (3, ...): the harmonic mean over the spacing squared."""
    faces = np.zeros((3, *diffusion.shape), np.float32)
    for axis in range(3):
        along = np.moveaxis(diffusion, axis, 0)
        np.moveaxis(faces[axis], axis, 0)[:-1] = _in_series(along[:-1], along[1:]) / f32(
            spacing_mm[axis] ** 2
        )
    return faces


@dataclass(frozen=True, eq=False)
class Medium:
    """How fast voxels exchange cells: across their `faces`, or along the sparse `links` of tensors."""

    outflow: float  # the largest share of its cells that a voxel can lose in a day
    per_capacity: Array  # 1 over the share of each voxel that cells can enter, or 0. All arrays are padded.
    faces: Array | None = None
    links: Any = None
    stride: int = 1  # the longest usual link, in voxels

    @classmethod
    def isotropic(cls, diffusion: Array, living: Array, spacing_mm: Array) -> "Medium":
        outflow = 2 * float(diffusion.max()) * float((spacing_mm[np.array(living.shape) > 1] ** -2.0).sum())
        faces = face_conductances(padded(diffusion * living), spacing_mm)
        return cls(outflow, padded(living).astype(np.float32), faces)

    @classmethod
    def anisotropic(cls, diffusion: Array, living: Array, shapes: Array) -> "Medium":
        """D is `diffusion` times `shapes`: (N, 6) for the living voxels, in voxel units."""
        inside, scale = padded(living), padded(diffusion).reshape(-1)
        stencils, voxels = Stencils.of(shapes), np.flatnonzero(inside)[:, None]
        ends = stencils.links(inside)
        # Each of a link's two ends gives half of its conductance.
        halves = stencils.weights.repeat(2, axis=1) * (ends != voxels) / 2
        halves *= _in_series(scale[voxels], scale[ends])
        links = link_matrix(halves, ends, inside)
        links = links + links.T
        stride = int(np.abs(stencils.offsets).max(initial=1))
        return cls(float(links.sum(axis=1).max()), inside.astype(np.float32), links=links, stride=stride)


class Solver:
    """Explicit diffusion and exact logistic growth, computed only where there are cells that matter.

    Those are the ones that could grow to a density of `accuracy` by the day `horizon`.
    With `alone` it keeps to one thread, for callers that run several solvers at once.
    """

    def __init__(
        self,
        density: Array,
        medium: Medium,
        rho: float,
        horizon: float,
        *,
        accuracy: float = 1e-9,
        alone: bool = False,
    ) -> None:
        self._medium, self._rho, self._horizon, self._alone = medium, rho, horizon, alone
        self._current = padded(density)
        self._next = np.zeros_like(self._current)
        self._accuracy = accuracy * float(density.max())
        self.longest_step = longest_step(medium.outflow, rho)
        self.days = 0.0
        # The first and the end column of each row: of the voxels that cells can enter, and of those computed.
        self._room = np.zeros((*self._next.shape[:2], 2), np.int32)
        self._room[..., 1] = self._next.shape[2]
        self._spans = np.zeros_like(self._room)
        _widen(1, medium.per_capacity, 0, 0, self._room, self._room, self._spans)
        self._room, self._spans = self._spans, np.zeros_like(self._room)
        _widen(1, self._current, 0, _ROUND * medium.stride, self._room, self._room, self._spans)

    @property
    def density(self) -> Array:
        return self._current[_INNER]

    def advance_to(self, days: float) -> None:
        steps = math.ceil((days - self.days) / self.longest_step - 1e-6)
        step, rounds = (days - self.days) / max(steps, 1), range(0, steps, _ROUND)
        for done in rounds if self._alone else track(rounds, "Growing"):
            self._round(min(_ROUND, steps - done), step)
        self.days = days

    def _round(self, steps: int, days: float) -> None:
        medium, growth = self._medium, math.expm1(self._rho * days)
        parts = 1 if self._alone else _PARTS
        for _ in range(steps):
            shared = self._current, self._spans, parts, days, growth, self._next
            if medium.links is None:
                _step_faces(parts, *shared, medium.faces, medium.per_capacity)
            else:
                _step_links(parts, *shared, medium.links.indptr, medium.links.indices, medium.links.data)
            self._current, self._next = self._next, self._current
        self.days += steps * days
        least = self._accuracy * math.exp(-self._rho * max(self._horizon - self.days, 0))
        _widen(1, self._current, least, _LEAD * medium.stride, self._spans, self._room, self._spans)


@kernel
def _widen(start: int, stop: int, u: F3, least: Single, lead: int, searched: I3, room: I3, spans: I3) -> None:
    """Make the spans hold all the room within `lead` voxels of a value above `least`."""
    planes, rows, columns = u.shape
    firsts, ends = np.full((planes, rows), columns, np.int32), np.zeros((planes, rows), np.int32)
    for i in range(planes):
        for j in range(rows):
            first, end = searched[i, j, 0], searched[i, j, 1]
            while first < end and u[i, j, unsigned(first)] <= least:
                first += 1
            while first < end and u[i, j, unsigned(end - 1)] <= least:
                end -= 1
            if first < end:
                for near in range(max(j - lead, 0), min(j + lead + 1, rows)):
                    firsts[i, near] = min(firsts[i, near], first - lead)
                    ends[i, near] = max(ends[i, near], end + lead)
    for i in range(planes):
        for j in range(rows):
            if room[i, j, 1] == 0:
                continue
            first, end = columns, 0
            for near in range(max(i - lead, 0), min(i + lead + 1, planes)):
                first, end = min(first, firsts[unsigned(near), j]), max(end, ends[unsigned(near), j])
            first, end = max(first, room[i, j, 0]), min(end, room[i, j, 1])
            if first < end:
                spans[i, j, 0] = min(first, spans[i, j, 0]) if spans[i, j, 1] else first
                spans[i, j, 1] = max(end, spans[i, j, 1])


@inline
def _grown(value: float, growth: float) -> float:
    value = min((value + value * growth) / (f32(1) + value * growth), f32(1))
    return value if value > f32(_NEGLIGIBLE) else f32(0)


@kernel
def _step_faces(
    start: int,
    stop: int,
    u: F3,
    spans: I3,
    parts: int,
    days: Single,
    growth: Single,
    out: F3,
    faces: F4,
    per_capacity: F3,
) -> None:
    one = unsigned(1)
    for i in range(unsigned(len(u) * start // parts), unsigned(len(u) * stop // parts)):
        for j in range(unsigned(u.shape[1])):
            first = spans[i, j, 0]
            end = first + (spans[i, j, 1] - first + _LANES - 1) // _LANES * _LANES
            for k in range(unsigned(first), unsigned(end)):
                own = u[i, j, k]
                flow = faces[0, i, j, k] * (u[i + one, j, k] - own)
                flow += faces[0, i - one, j, k] * (u[i - one, j, k] - own)
                flow += faces[1, i, j, k] * (u[i, j + one, k] - own)
                flow += faces[1, i, j - one, k] * (u[i, j - one, k] - own)
                flow += faces[2, i, j, k] * (u[i, j, k + one] - own)
                flow += faces[2, i, j, k - one] * (u[i, j, k - one] - own)
                out[i, j, k] = _grown(own + days * per_capacity[i, j, k] * flow, growth)


@kernel
def _step_links(
    start: int,
    stop: int,
    u: F3,
    spans: I3,
    parts: int,
    days: Single,
    growth: Single,
    out: F3,
    firsts: I1,
    ends: I1,
    conductances: F1,
) -> None:
    flat = u.reshape(-1)
    for i in range(len(u) * start // parts, len(u) * stop // parts):
        for j in range(u.shape[1]):
            for k in range(spans[i, j, 0], spans[i, j, 1]):
                voxel = (i * u.shape[1] + j) * u.shape[2] + k
                own, flow = flat[voxel], f32(0)
                for link in range(unsigned(firsts[voxel]), unsigned(firsts[voxel + 1])):
                    flow += conductances[link] * (flat[unsigned(ends[link])] - own)
                out[i, j, k] = _grown(own + days * flow, growth)
