"""Prior probabilities of the classes at each voxel, given or carried over from an atlas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mvatools.core.errors import InputError, ResultError
from mvatools.core.grid import Array
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import background_value
from mvatools.core.labels import (
    BRAIN_TISSUES,
    label_values,
    looks_like_labels,
    names_tissues,
    tissue_fractions,
)
from mvatools.core.layout import Layout
from mvatools.kernels.separable import gaussian
from mvatools.transforms.regrid import onto_grid
from mvatools.transforms.resample import resample

MAX_CLASSES = 12
_DOUBT_VOXELS = 1.0  # a label map is never right to the voxel
_FLOOR = 0.03


@dataclass(frozen=True)
class Priors:
    maps: Image  # a volume for each class
    names: tuple[str, ...]
    crisp: bool

    @classmethod
    def read(cls, image: Image, classes: int | None, tissues: Sequence[int] | None) -> "Priors":
        """From probabilities or labels. Three classes are CSF, grey and white matter."""
        crisp = not image.is_series
        if not crisp:
            values = np.nan_to_num(image.data).astype(np.float32)
            if values.min() < -0.01 * values.max() or not values.max() > 0:
                raise InputError("The priors must be probabilities, and some above 0.")
            image = Image(
                values.clip(min=0) / values.sum(axis=3).max(), image.grid, volume_names=image.volume_names
            )
            numbers, names = range(1, values.shape[3] + 1), dict(enumerate(image.volume_names or (), 1))
        else:
            if not looks_like_labels(image):
                raise InputError(
                    "The priors are neither labels nor a 4D image. --atlas takes the image first, "
                    "then its priors."
                )
            labels = label_values(image, "image of priors")
            numbers, names = np.setdiff1d(labels, 0).tolist(), dict(image.labels or {})
        guessed = tissues is None and not names_tissues(image) and len(numbers) == 3
        if classes in (None, 3) and (guessed or tissues or names_tissues(image)):
            shares = tissue_fractions(image, list(numbers) if guessed else tissues)
            if "CSF" not in shares:
                raise InputError(
                    "The priors have no CSF. Give the numbers of all three tissues with --tissues."
                )
            maps = [shares[name].astype(np.float32) for name in BRAIN_TISSUES]
            if guessed:
                _check_order(maps)
            return cls(Image(stack_volumes(maps), image.grid), BRAIN_TISSUES, crisp)
        if len(numbers) != (classes or len(numbers)) or not 2 <= len(numbers) <= MAX_CLASSES:
            raise InputError(
                f"The priors hold {len(numbers)} classes; they must hold {classes or f'2 to {MAX_CLASSES}'}. "
                "For a brain, pick out its tissues with --tissues CSF,GM,WM."
            )
        if crisp:
            image = Image(
                stack_volumes([(labels == each).astype(np.float32) for each in numbers]), image.grid
            )
        return cls(
            image, tuple(names.get(each, f"class {place}") for place, each in enumerate(numbers, 1)), crisp
        )

    def registered(self, atlas: Image, scan: Image, mask: Array | None) -> "Priors":
        """Carried from the atlas to the scan. With the scan's mask, both are first stripped."""
        from mvatools.registration.deformable import demons

        maps = onto_grid(self.maps, atlas.grid, "image of priors")
        if mask is not None:
            scan, atlas = _stripped(scan, mask), _stripped(atlas, maps.data.sum(axis=3) > 0.5)
        try:
            warp = demons(scan, atlas).warp
        except ResultError as error:
            raise ResultError(f"The atlas does not register with the image. {error}") from error
        return replace(self, maps=resample(maps, [warp], scan.grid, "linear").image)

    def packed(self, layout: Layout) -> Array:
        """(classes, ...), slightly blurred if they were labels."""
        maps = onto_grid(self.maps, layout.source, "image of priors").volumes()
        return gaussian(
            np.stack([layout.pack(each.data) for each in maps]),
            self.crisp * _DOUBT_VOXELS * layout.grid.per_voxel,
        )


def _stripped(image: Image, mask: Array) -> Image:
    image.require_single("atlas")
    return image.with_data(np.where(mask.reshape(image.data.shape), image.data, background_value(image.data)))


def normalised(priors: Array) -> Array:
    """Columns that add up to 1, and rule nothing out."""
    totals = priors.sum(axis=0)
    if np.mean(totals > 0.05 * totals.max()) < 0.5 or not totals.max() > 0:
        raise InputError("The priors cover under half of the mask. Register them first, or use --atlas.")
    priors = priors + np.float32(_FLOOR * np.median(totals))
    return priors / priors.sum(axis=0)


def _check_order(maps: list[Array]) -> None:
    """CSF is the rarest or the outermost, and grey matter is nearer than white to what is neither."""
    blurred = gaussian(np.stack([np.atleast_3d(each) for each in maps]), 1).reshape(3, -1)
    volumes = blurred.sum(axis=1, dtype=np.float64) + 1e-9
    outside = blurred @ (1 - blurred.sum(axis=0)) / volumes
    _, grey, white = blurred @ (1 - blurred[1:].sum(axis=0)) / volumes
    has_csf_first = volumes.argmin() == 0 or (outside.argmax() == 0 and volumes[2] > 0.2 * volumes[1])
    if not has_csf_first or white > grey:
        raise InputError(
            "The priors name no tissues, and do not look like CSF, grey and white matter in that order. "
            "Give their numbers with --tissues CSF,GM,WM; for SPM's and BIDS's order, 3,1,2."
        )
