"""Label maps: recognising them, and finding the brain's tissues in them."""

import re
from collections.abc import Sequence

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.intensity import subsample
from mvatools.core.messages import warn

BRAIN_TISSUES = ("CSF", "grey matter", "white matter")
_TISSUE_OF_NAME = {
    **dict.fromkeys(["csf", "cerebrospinalfluid"], "CSF"),
    **dict.fromkeys(["gm", "grey", "gray", "greymatter", "graymatter"], "grey matter"),
    **dict.fromkeys(["wm", "white", "whitematter"], "white matter"),
}
_FULL_SCALES = (100, 255, 4095)  # fractions as percentages, and as BrainWeb's bytes and shorts
_ROUNDING = 0.05
_FEW_VALUES = 16
_FLAT_SHARE = 0.65


def looks_like_labels(image: Image) -> bool:
    """Whether an image is marked as labels, or is plainly made of flat regions of whole numbers."""
    if image.labels is not None:
        return True
    data = image.data
    if _rounding_error(subsample(data)) > _ROUNDING or _rounding_error(data) > _ROUNDING:
        return False
    whole = np.rint(data) if data.dtype.kind == "f" else data
    values = subsample(whole[whole != 0] if whole.flags.c_contiguous else whole.T[whole.T != 0])
    if values.size == 0 or np.abs(values.astype(np.float64)).max() >= 2**31:
        return False
    if len(np.unique(values)) <= _FEW_VALUES:
        return True
    # Leave out the commonest value, which in a padded scan is flat too.
    levels, counts = np.unique(subsample(whole), return_counts=True)
    rest = (whole != levels[counts.argmax()]) & (whole != 0)
    for axis in range(min(whole.ndim, 3)):
        along, counted = np.moveaxis(whole, axis, 0), np.moveaxis(rest, axis, 0)
        pairs = counted[1:] & counted[:-1]
        if np.count_nonzero(pairs & (along[1:] == along[:-1])) > _FLAT_SHARE * np.count_nonzero(pairs):
            return True
    return False


def _rounding_error(data: Array) -> float:
    if data.dtype.kind != "f":
        return 0.0
    with np.errstate(invalid="ignore"):
        return float(np.fmax.reduce(np.abs(data - np.rint(data)), axis=None, initial=0))


def label_values(image: Image, role: str) -> Array:
    """The labels as integers. Near-integers are rounded, NaN is 0, and true fractions are refused."""
    data = image.data
    error = _rounding_error(data)
    if error > _ROUNDING:
        raise InputError(
            f"The {role} holds fractions, so it is no label map. "
            "If it was resampled, do that again with --interp labels."
        )
    if error > 1e-4:
        warn(f"The {role} holds values up to {error:.2g} from whole numbers; they were rounded.")
    if data.dtype.kind == "f":
        data = np.rint(np.where(np.isfinite(data), data, 0))
    low, high = int(data.min()), int(data.max())
    for dtype in (np.uint8, np.int16, np.int32):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return data.astype(dtype, copy=False)
    raise InputError(f"The {role} holds labels beyond 32 bits; renumber them.")


def tissue_names(image: Image) -> dict[int, str]:
    names = dict(enumerate(image.volume_names or (), 1)) if image.is_series else dict(image.labels or {})
    return {
        number: _TISSUE_OF_NAME.get(re.sub(r"[^a-z0-9]", "", name.lower()), name.lower())
        for number, name in names.items()
    }


def names_tissues(image: Image) -> bool:
    return set(BRAIN_TISSUES[1:]) <= set(tissue_names(image).values())


def tissue_fractions(image: Image, tissues: Sequence[int] | None = None) -> dict[str, Array]:
    """Each named tissue's share of each voxel, from labels or from a series of fractions.

    `tissues` gives the labels (or volumes, from 1) of CSF, grey and white matter. It is needed
    where the image does not name them.
    """
    names = tissue_names(image)
    if tissues is not None:
        if len(tissues) != 3 or len(set(tissues)) != 3:
            raise InputError("--tissues takes three different numbers: CSF, grey matter, white matter.")
        names = {number: name for number, name in names.items() if name not in BRAIN_TISSUES}
        names.update(zip(tissues, BRAIN_TISSUES))
    elif not names_tissues(image):
        raise InputError(
            "The tissue image does not name its grey and white matter. Give their numbers with "
            "--tissues CSF,GM,WM (for example 1,2,3), or make it with em-segment --contrast."
        )
    if not image.is_series:
        labels = label_values(image, "tissue image")
        shares = {number: labels == number for number in names}
    elif not all(1 <= number <= image.data.shape[3] for number in names):
        raise InputError(f"--tissues counts the volumes from 1, and there are {image.data.shape[3]}.")
    else:
        shares = {number: np.nan_to_num(image.data[..., number - 1]) for number in names}
        total = np.add.reduce([*shares.values()], dtype=np.float32).max()
        if full := next((each for each in _FULL_SCALES if 0.98 * each < total < 1.05 * each), None):
            shares, total = (
                {number: share / np.float32(full) for number, share in shares.items()},
                total / full,
            )
        if min(share.min() for share in shares.values()) < -0.01 or total > 1.05:
            raise InputError("A 4D tissue image must hold fractions from 0 to 1 that add up to 1 at most.")
    absent = [number for number in tissues or () if not shares[number].any()]
    if absent and not image.is_series and not np.isin(labels, [0, *names]).all():
        warn(f"--tissues names label {absent[0]}, which does not occur, and leaves out others that do.")
    fractions: dict[str, Array] = {}
    for number, name in names.items():
        fractions[name] = fractions[name] + shares[number] if name in fractions else shares[number]
    if not any(fractions[name].any() for name in BRAIN_TISSUES[1:]):
        raise InputError("The tissue image holds no grey or white matter; check it, and --tissues.")
    return fractions
