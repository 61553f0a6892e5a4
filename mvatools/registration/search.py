"""Finding the linear map between two scans: many starts when coarse, the best one when fine."""

import math

import numpy as np

from mvatools.core.grid import Array, scale_and_shift
from mvatools.core.messages import track
from mvatools.registration.histogram import Matcher, Samples
from mvatools.registration.poses import generators, improve, spread_rotations
from mvatools.registration.pyramid import Pair, Scan

_COARSEST_VOXELS = 22  # across the object
_SEARCH_SAMPLES, _SEARCH_BINS = 1500, 12
_FINEST_SAMPLES, _BINS = 200_000, 32
_ROTATIONS, _PLANAR_ROTATIONS = 96, 18
_FINALISTS = 6
# A turned start must beat the headers' orientation by this factor, or symmetric objects would flip.
_CLEARLY_BETTER = 1.04
_SLAB_SHARE = 0.6


def find_matrix(
    pair: Pair, *, dof: int, metric: str, start: Array | None, rng: np.random.Generator, halvings: int = 99
) -> Array:
    """The fixed-to-moving matrix. Without a `start` it is searched for among all poses.

    `halvings` limits how often the coarsest spacing is halved.
    """
    fixed, moving = pair.fixed.cropped(pair.box), pair.moving
    if _volume(moving) < _SLAB_SHARE * _volume(fixed):  # sample the slab, or most points would miss it
        reverse = None if start is None else np.linalg.inv(start)
        return np.linalg.inv(_align(moving, pair.fixed, dof, metric, reverse, rng, halvings))
    return _align(fixed, moving, dof, metric, start, rng, halvings)


def _volume(scan: Scan) -> float:
    return float(np.prod(scan.extent_mm[scan.grid.extended]))


def _spacings(own: Scan, other: Scan) -> list[float]:
    finest = max(own.grid.finest_mm, other.grid.finest_mm)
    across = _volume(own) ** (1 / own.grid.extended.sum()) / (
        _COARSEST_VOXELS * (1.5 if own.grid.is_slice else 1)
    )
    return [finest * 2**level for level in range(max(round(math.log2(across / finest)), 0), -1, -1)]


def _centroid(scan: Scan) -> Array:
    """The centre of what differs from the scan's surroundings."""
    values = scan.values
    corners = values[tuple(scan.grid.corners().T)]
    weights = np.abs(values - np.median(corners)) * (1 if scan.valid is None else scan.valid) + 1e-9
    return scan.grid.to_world(np.indices(values.shape).reshape(3, -1) @ weights.ravel() / weights.sum())


def frame_of(scan: Scan) -> Array:
    """Orthonormal axes along the scan's own, at its centre. For a slice, axis 0 is its normal."""
    axes, scales = np.linalg.qr(scan.grid.affine[:3, 2::-1])
    frame = scale_and_shift(shift=scan.grid.to_world((np.array(scan.grid.shape) - 1) / 2))
    frame[:3, :3] = (axes * np.sign(np.diag(scales)))[:, ::-1]
    return frame


def in_plane(matrix: Array, own: Scan, other: Scan) -> Array:
    """For slices, `matrix` followed by the least motion that lays one plane on the other."""
    if not own.grid.is_slice:
        return matrix
    plane, target = matrix @ frame_of(own), frame_of(other)
    normal = np.cross(plane[:3, 1], plane[:3, 2])
    normal /= np.linalg.norm(normal)
    wanted = target[:3, 0] * (1 if target[:3, 0] @ normal >= 0 else -1)
    skew = np.outer(wanted, normal) - np.outer(normal, wanted)
    motion = np.eye(4)
    motion[:3, :3] += skew + skew @ skew / (1 + normal @ wanted)
    centre = plane[:3, 3]
    motion[:3, 3] = centre - motion[:3, :3] @ centre + wanted * (wanted @ (target[:3, 3] - centre))
    return motion @ matrix


def _align(
    own: Scan,
    other: Scan,
    dof: int,
    metric: str,
    start: Array | None,
    rng: np.random.Generator,
    halvings: int,
) -> Array:
    spacings, planar, frame = _spacings(own, other)[: halvings + 1], own.grid.is_slice, frame_of(own)
    coarse = spacings[0]
    if start is None:
        frame[:3, 3] = _centroid(own.at(coarse))
        poses, turned = _search(own, other, frame, coarse, dof, rng)
    else:
        poses, turned = (in_plane(start, own, other) @ frame)[None], np.zeros(1, bool)
    for level, spacing in enumerate(track(spacings, "Aligning")):
        count = (
            _FINEST_SAMPLES if spacing == _spacings(own, other)[-1] else min(5000 * 3**level, _FINEST_SAMPLES)
        )
        samples = Samples.of(own.at(spacing), frame, count, rng)
        bins = int(np.clip(math.sqrt(len(samples.table)) / 4, _SEARCH_BINS, _BINS))
        matcher = Matcher(samples, other.at(spacing), metric, bins)
        basis = generators(dof, planar, samples.table[:: 1 + count // 5000, :3])
        last = spacing == spacings[-1]
        if level == 0:
            poses = improve(
                matcher, poses, basis, step_mm=spacing, done_mm=spacing / 50, rounds=30, roam=True
            )
        done = spacing / (1000 if last else 100)
        poses = improve(matcher, poses, basis, step_mm=spacing / 4, done_mm=done, rounds=60, roam=False)
        if len(poses) > 1:
            evidence = _evidence(matcher, poses) / np.where(turned, _CLEARLY_BETTER, 1)
            kept = _distinct(poses, evidence, samples, spacing, 1 if level or last else 3)
            kept = kept[evidence[kept] >= 0.8 * evidence.max()] if evidence.max() > 0 else kept[:1]
            poses, turned = poses[kept], turned[kept]
    return poses[0] @ np.linalg.inv(frame)


def _search(
    own: Scan, other: Scan, frame: Array, spacing: float, dof: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The best few poses, climbed from the headers' own, from shifted ones and from all rotations."""
    planar = own.grid.is_slice
    header = in_plane(np.eye(4), own, other) @ frame
    centred = header.copy()
    centred[:3, 3] = _centroid(other.at(spacing))
    # A part of the anatomy lies off the centre of the whole.
    offsets = [
        sign * axis for axis in other.grid.affine[:3, :3].T * other.grid.shape for sign in (-1, -0.5, 0.5, 1)
    ]
    shifted = [scale_and_shift(shift=0.25 * offset) @ centred for offset in offsets[4 * planar :]]
    rotations = centred @ spread_rotations(_PLANAR_ROTATIONS if planar else _ROTATIONS, planar)
    poses = np.array([header, centred, *shifted, *rotations])
    samples = Samples.of(own.at(spacing), frame, _SEARCH_SAMPLES, rng)
    matcher = Matcher(samples, other.at(spacing), "mi", _SEARCH_BINS)
    basis = generators(min(dof, 7), planar, samples.table[:, :3])
    poses = improve(matcher, poses, basis, step_mm=spacing, done_mm=spacing / 20, rounds=20, roam=True)
    evidence = _evidence(matcher, poses)
    # The cosine of the angle from the headers' orientation.
    turn = np.linalg.inv(header[:3, :3]) @ poses[:, :3, :3]
    turned = (np.trace(turn, axis1=1, axis2=2) / np.cbrt(np.linalg.det(turn)) - 1) / 2 < math.cos(math.pi / 4)
    kept = _distinct(poses, evidence, samples, spacing, _FINALISTS)
    kept = np.union1d(kept, [0, np.argmax(np.where(turned, -np.inf, evidence))])
    return poses[kept], turned[kept]


def _evidence(matcher: Matcher, poses: Array) -> Array:
    """Shared information a sample, less what chance gives. Samples outside the overlap add none."""
    information, overlap = matcher.score(poses, "mi")
    return information * overlap - matcher.bins**2 / (8 * len(matcher.samples.table))


def _distinct(poses: Array, evidence: Array, samples: Samples, apart_mm: float, count: int) -> Array:
    """The indices of the best `count` poses that differ from each other."""
    points = samples.table[:: 1 + len(samples.table) // 50, :3]
    placed = poses[:, :3, :3] @ points.T + poses[:, :3, 3:]
    kept: list[int] = []
    for index in np.argsort(-evidence, kind="stable"):
        if all(np.linalg.norm(placed[index] - placed[other], axis=0).mean() > apart_mm for other in kept):
            kept.append(index)
            if len(kept) == count:
                break
    return np.array(kept)
