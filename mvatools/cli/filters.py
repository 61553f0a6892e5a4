"""denoise."""

from typing import Annotated

import typer

import mvatools
from mvatools.cli.arguments import Reads, Source, Target, Writes, image_of
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options


@command("denoise", "Filters", "mva denoise t1.nii.gz -o clean.nii.gz")
def denoise(
    run: Run,
    image: Annotated[Source, Reads("A 2D or 3D image, or a series, which is cleaned volume by volume.")],
    output: Annotated[Target, Writes("image", "The cleaned image.")],
    method: Annotated[
        options.DenoiseMethod, typer.Option(case_sensitive=False, help="nlm is guided non-local means.")
    ] = options.DENOISE_METHOD,
    noise: Annotated[
        options.NoiseModel,
        typer.Option(case_sensitive=False, help="auto is Rician if the values could be magnitudes."),
    ] = "auto",
    noise_sd: Annotated[
        float | None, typer.Option(help="The noise's deviation. Default: estimated, place by place.")
    ] = None,
    scale: Annotated[
        float | None,
        typer.Option(metavar="MM", help="The sigma of the methods other than nlm, or the median's radius."),
    ] = None,
    mask: Annotated[Source | None, Reads("Clean only here, and keep the rest.", ("--mask",))] = None,
) -> None:
    """Remove noise and keep edges, with the noise level estimated from the scan."""
    result = mvatools.denoise(
        image.image, method=method, noise=noise, noise_sd=noise_sd, scale_mm=scale, mask=image_of(mask)
    )
    output.content = result.image
    run.parameters |= {"noise": result.noise, "noise_sd": result.noise_sd, "scale": result.scale_mm}
    run.record(result, "noise_sd", "noise_sd_range")
    run.summary = f"{result.noise.capitalize()} noise, SD {result.noise_sd:.4g}"
    run.picture(lambda draw: draw.denoising(image.image, result.image, result.noise_sd))
