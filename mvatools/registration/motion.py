"""Motion correction of a series."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import subsample
from mvatools.core.layout import Layout
from mvatools.core.messages import track, warn
from mvatools.core.threads import map_threads, thread_count
from mvatools.registration.checks import assess
from mvatools.registration.linear import find_matrix
from mvatools.registration.pyramid import prepare
from mvatools.transforms.linear import Linear
from mvatools.transforms.resample import resample

COLUMNS = (
    "trans_x_mm",
    "trans_y_mm",
    "trans_z_mm",
    "rot_x_degrees",
    "rot_y_degrees",
    "rot_z_degrees",
    "framewise_displacement_mm",
    "correlation",
)
_HEAD_RADIUS_MM = 50.0
_POOR_MATCH = 0.93  # of the median volume's correlation with the reference


@dataclass(frozen=True)
class MotionResult:
    series: Image
    transforms: list[Linear]  # from the reference to each volume
    table: Array  # a row for each volume, with `COLUMNS`
    reference: int


@one_blas_thread()
def motion_correct(
    series: Image, *, reference: int | None = None, mask: Image | None = None, seed: int = options.SEED
) -> MotionResult:
    """Align each volume rigidly with volume `reference`, from 0; by default the most typical one.

    `mask`, on the reference, says where to match. Raises ResultError if a volume does not align.
    """
    if not series.is_series:
        raise InputError("Motion correction needs a 4D series; to align two images, use rigid.")
    volumes = series.volumes()
    blank = [not np.nanmax(each.data) > np.nanmin(each.data) for each in volumes]
    reference = _most_typical(volumes) if reference is None else reference
    check_range("--reference", reference, 0, len(volumes) - 1)
    if blank[reference]:
        raise InputError(f"The reference, volume {reference}, is blank.")
    check_range("--seed", seed, 0)

    def correct(index: int) -> tuple[Linear, Array, str | None]:
        transform, fault = Linear(), None
        if index != reference and not blank[index]:
            try:
                pair = prepare(volumes[reference], volumes[index], mask, None)
            except InputError as error:
                raise InputError(f"Volume {index}: {error}") from error
            matrix, _ = find_matrix(pair, 6, "auto", "identity", seed, robust_factors=(1,))
            transform, fault = pair.transform(matrix), assess(pair, matrix, "mi").fault
        # Edge slices that moved out of view repeat their neighbours, where zeros would be a spike in time.
        aligned = resample(volumes[index], [transform], series.grid, "cubic", fill="edge").image
        return transform, aligned.data, fault and f"Volume {index}: {fault}"

    batch = 2 * thread_count()
    batches = [range(first, min(first + batch, len(volumes))) for first in range(0, len(volumes), batch)]
    transforms, aligned, faults = zip(
        *[each for part in track(batches, "Aligning") for each in map_threads(correct, part)]
    )
    centre = series.grid.centre_ras
    table = np.array([[*(each.map(centre) - centre), *each.rotation_degrees, 0, 0] for each in transforms])
    changes = np.abs(np.diff(table[:, :6], axis=0))
    table[1:, 6] = changes[:, :3].sum(axis=1) + _HEAD_RADIUS_MM * np.radians(changes[:, 3:]).sum(axis=1)
    table[:, 7] = _standardised(aligned) @ _standardised([aligned[reference]])[0]
    if len(poor := np.flatnonzero(table[:, 7] < _POOR_MATCH * np.median(table[:, 7]))):
        warn(
            f"Volumes {', '.join(map(str, poor[:20]))}{', ...' * (len(poor) > 20)} still match the "
            "reference poorly: "
            "they are blank, have another contrast, or moved while they were scanned."
        )
    result = MotionResult(
        replace(series, data=stack_volumes(list(aligned)), labels=None), list(transforms), table, reference
    )
    if fault := next(filter(None, faults), None):
        raise ResultError(fault, result)
    return result


def _standardised(volumes: Sequence[Array]) -> Array:
    """The same sample of each volume, as a row of mean 0 and length 1."""
    rows = np.array(
        [np.nan_to_num(subsample(np.asfortranarray(each), 100_000)) for each in volumes], np.float32
    )
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30)


def _most_typical(volumes: list[Image]) -> int:
    """The volume that best matches the median over time; the first of those that tie."""
    layout = Layout.of(volumes[0])
    rows = _standardised([layout.view(each.data) for each in volumes])
    return int((rows @ np.median(rows, axis=0)).round(4).argmax())
