"""Fitting tissues together with their bias field, and that field on its own."""

from dataclasses import dataclass

import numpy as np

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image, stack_volumes
from mvatools.core.intensity import shows_air_in_hounsfield, subsample
from mvatools.core.layout import Layout
from mvatools.kernels.separable import finite_values, gaussian
from mvatools.segmentation.bias import BiasModel
from mvatools.segmentation.channels import Channels
from mvatools.segmentation.fitting import Sample, first_fit
from mvatools.segmentation.foreground import foreground
from mvatools.segmentation.priors import MAX_CLASSES
from mvatools.transforms.regrid import mask_on_grid

_AIR = 0.08  # of the range: lungs and air within the outline say nothing of the field
_MOST_ROUGHNESS = 0.02  # a body's tissues stay uneven under any field, which must not stiffen it


class Bias:
    """Each channel's fitted field, or none. `strengths` holds them at the classified voxels."""

    def __init__(self, channels: Channels, model: BiasModel | None, coefficients: Array | None) -> None:
        self._channels, self._model, self._coefficients = channels, model, coefficients
        self.strengths = np.ones((len(channels.values), 1), np.float32)
        if model is not None and coefficients is not None:
            self.strengths = np.exp(
                [model.log_field(each, channels.box)[channels.inside] for each in coefficients]
            )
        self.gains = self.strengths.mean(axis=1, dtype=np.float64).astype(np.float32)

    def field(self, channel: int) -> Array:
        """On the image's grid, with mean 1 in the mask."""
        layout, seen = self._channels.layout, self.strengths[channel]
        if self._model is None or self._coefficients is None:
            return np.ones(layout.source.shape, np.float32)
        # A polynomial runs away outside its data.
        logs = self._model.log_field(self._coefficients[channel]).clip(np.log(seen.min()), np.log(seen.max()))
        return layout.unpack(np.exp(logs) / self.gains[channel])

    def corrected(self, volumes: list[Array], channel: int) -> list[Array]:
        origin, field = self._channels.origins[channel], self.field(channel)
        return [(each.reshape(field.shape) - origin) / field + origin for each in volumes]


@dataclass(frozen=True)
class BiasResult:
    image: Image
    bias_field: Image
    field_range: tuple[float, float]  # in the mask
    non_positive_voxels: int  # corrected, but left out of the fit


@one_blas_thread()
def bias_correct(
    image: Image, *, mask: Image | None = None, classes: int = options.BIAS_CLASSES
) -> BiasResult:
    """Divide an MR image by the smooth field under which it is most like `classes` even tissues.

    The field is fitted in `mask`, by default the object, and has mean 1 there. A series gets one field,
    fitted on its mean.
    """
    check_range("--classes", classes, 2, MAX_CLASSES)
    if image.labels is not None:
        raise InputError("The image is a label map, which has no bias field.")
    mean = Image(image.data.mean(axis=3, dtype=np.float32), image.grid) if image.is_series else image
    layout = Layout.of(mean)
    volume = layout.pack(mean.data)
    if shows_air_in_hounsfield(volume):
        raise InputError("The image is a CT in Hounsfield units, which has no bias field.")
    if mask is None:
        finite, _ = finite_values(volume, "image")
        low, high = np.percentile(subsample(finite), [1, 99])
        chosen = foreground(finite) & (gaussian(finite, 0.7) > low + _AIR * (high - low))
    else:
        chosen = layout.pack(mask_on_grid(mask, image.grid), bool)
    channels = Channels([volume], chosen, layout, 10 * classes)
    model = channels.bias_model()
    model.most_roughness = _MOST_ROUGHNESS
    sample = Sample(channels.denoised()[0][:, channels.picks], model.design, None)
    bias = Bias(channels, model, first_fit(sample, list(range(classes)), model, brain=False).bias)
    volumes = bias.corrected([each.data.astype(np.float32, copy=False) for each in image.volumes()], 0)
    low, high = (float(each / bias.gains[0]) for each in (bias.strengths.min(), bias.strengths.max()))
    return BiasResult(
        image.with_data(stack_volumes(volumes)),
        Image(bias.field(0), image.grid),
        (low, high),
        channels.non_positive,
    )
