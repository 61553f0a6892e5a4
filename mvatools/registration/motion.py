"""Motion correction of a series."""

from dataclasses import dataclass, replace

import numpy as np

from mvatools.core import options
from mvatools.core.errors import InputError, ResultError, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image, stack_volumes
from mvatools.core.messages import track
from mvatools.core.threads import map_threads, thread_count
from mvatools.registration import robust
from mvatools.registration.checks import assess
from mvatools.registration.pyramid import prepare
from mvatools.registration.search import Search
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
)
_HEAD_RADIUS_MM = 50.0


@dataclass(frozen=True)
class MotionResult:
    series: Image
    transforms: list[Linear]  # from the reference to each volume
    table: Array  # a row for each volume, with `COLUMNS`
    reference: int


def motion_correct(
    series: Image, *, reference: int | None = None, mask: Image | None = None, seed: int = options.SEED
) -> MotionResult:
    """Align each volume rigidly with volume `reference`, by default the middle one, counting from 0.

    `mask`, on the reference, says where to match. Raises ResultError if a volume does not align.
    """
    if not series.is_series:
        raise InputError("Motion correction needs a 4D series; to align two images, use rigid.")
    volumes = series.volumes()
    reference = len(volumes) // 2 if reference is None else reference
    check_range("--reference", reference, 0, len(volumes) - 1)
    check_range("--seed", seed, 0)

    def correct(index: int) -> tuple[Linear, Array, str | None]:
        transform, fault = Linear(), None
        if index != reference:
            try:
                pair, rng = (
                    prepare(volumes[reference], volumes[index], mask, None),
                    np.random.default_rng(seed),
                )
            except InputError as error:
                raise InputError(f"Volume {index}: {error}") from error
            matrix = Search(6, "mi", False, rng, halvings=1).matrix(pair, pair.local(Linear()))
            if robust.suits(pair, matrix):
                matrix = robust.refine(pair, matrix, 6, rng)
            else:  # another contrast, as in diffusion or perfusion series
                matrix = Search(6, "mi", False, rng, skipped=2).matrix(pair, matrix)
            transform, fault = pair.transform(matrix), assess(pair, matrix, "mi").fault
        # Edge slices that moved out of view repeat their neighbours, where zeros would be a spike in time.
        aligned = resample(volumes[index], [transform], series.grid, "cubic", fill="edge").image
        return transform, aligned.data, fault and f"Volume {index}: {fault}"

    batch = 2 * thread_count()
    batches = [range(first, min(first + batch, len(volumes))) for first in range(0, len(volumes), batch)]
    transforms, aligned, faults = zip(
        *[each for part in track(batches, "Aligning") for each in map_threads(correct, part)]
    )
    centre = series.grid.to_world((np.array(series.grid.shape3) - 1) / 2)
    table = np.array([[*(each.map(centre) - centre), *each.rotation_degrees, 0] for each in transforms])
    changes = np.abs(np.diff(table[:, :6], axis=0))
    table[1:, 6] = changes[:, :3].sum(axis=1) + _HEAD_RADIUS_MM * np.radians(changes[:, 3:]).sum(axis=1)
    result = MotionResult(
        replace(series, data=stack_volumes(list(aligned)), labels=None), list(transforms), table, reference
    )
    if fault := next(filter(None, faults), None):
        raise ResultError(fault, result)
    return result
