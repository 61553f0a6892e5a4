"""resample, edges, vesselness and threshold."""

from typing import Annotated

import typer

import mvatools
from mvatools.cli.arguments import Reads, Source, Target, Writes, image_of, number_list, views
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options

FAMILY = "Filters"
AnyImage = Annotated[Source, Reads("A 2D or 3D image, or a series, which is taken volume by volume.")]


@command("resample", FAMILY, "mva resample t1.nii.gz --spacing 2 -o t1_2mm.nii.gz")
def resample(
    run: Run,
    image: AnyImage,
    output: Annotated[Target, Writes("image", "The resampled image.")],
    spacing: Annotated[
        str | None, typer.Option(metavar="MM", help="The new voxel size, or one for each axis, as in 1,1,3.")
    ] = None,
    like: Annotated[Source | None, Reads("Take this image's grid.", ("--like",))] = None,
    interp: Annotated[
        options.Interpolation,
        typer.Option(case_sensitive=False, help="auto is a vote for label maps, and otherwise cubic."),
    ] = "auto",
) -> None:
    """Change the voxel size or the grid, without aliasing and without inventing labels."""
    result = run.checked(
        mvatools.resample,
        image.image,
        spacing_mm=number_list(spacing, "--spacing", "1,1,3"),
        like=image_of(like),
        interp=interp,
    )
    output.content = result.image
    run.parameters |= {"interp": result.interpolation, "fill": result.fill}
    run.summary = f"{run.record_grid(result.image)}, {result.interpolation}"
    run.record(result, "overlap")
    run.picture(lambda _: views().before_and_after(image.image, result.image))


@command("edges", FAMILY, "mva edges t1.nii.gz -o edges.nii.gz")
def edges(
    run: Run,
    image: AnyImage,
    output: Annotated[Target, Writes("image", "The mask of the edges, or the gradient's length.")],
    method: Annotated[
        options.EdgeMethod, typer.Option(case_sensitive=False, help="gradient gives intensity per mm.")
    ] = options.EDGE_METHOD,
    scale: Annotated[
        float | None, typer.Option(metavar="MM", help="The smoothing's sigma; 0 for none. Default: 1 voxel.")
    ] = None,
    low: Annotated[
        float | None, typer.Option(help="An edge goes on while above this gradient. Default: from the data.")
    ] = None,
    high: Annotated[
        float | None, typer.Option(help="An edge must somewhere pass this gradient. Default: from the data.")
    ] = None,
) -> None:
    """Find thin edges (Canny), or map edge strength."""
    result = mvatools.edges(image.image, method=method, scale_mm=scale, low=low, high=high)
    output.content = found = result.image
    run.parameters |= {"scale": result.scale_mm, "low": result.low, "high": result.high}
    if method == "gradient":
        run.summary = f"gradient at {result.scale_mm:.3g} mm"
        run.picture(lambda _: views().filtered(image.image, found, "Gradient per mm"))
        return
    run.results = {"edge_voxels": int(found.data.sum())}
    run.summary = (
        f"{found.data.sum():,} edge voxels, thresholds {result.low:.4g} and {result.high:.4g} per mm"
    )
    run.picture(lambda _: views().traced(image.image, found))


@command("vesselness", FAMILY, "mva vesselness t2.nii.gz -o vessels.nii.gz --best-scale sizes.nii.gz")
def vesselness(
    run: Run,
    image: AnyImage,
    output: Annotated[Target, Writes("image", "The vesselness, from 0 to 1.")],
    scales: Annotated[
        str | None,
        typer.Option(
            metavar="MM,MM...", help="Sigmas, 0.7 of the vessels' radii. Default: five, of 1 to 4 voxels."
        ),
    ] = None,
    vessels: Annotated[
        options.Foreground, typer.Option(case_sensitive=False, help="How they stand out.")
    ] = options.VESSELS,
    contrast: Annotated[
        float | None,
        typer.Option(help="Frangi's c: fainter structure is suppressed. Default: from the data."),
    ] = None,
    alpha: Annotated[float, typer.Option(help="Higher rejects more plates.")] = options.FRANGI_ALPHA,
    beta: Annotated[float, typer.Option(help="Lower rejects more blobs.")] = options.FRANGI_BETA,
    mask: Annotated[Source | None, Reads("Look only here.", ("--mask",))] = None,
    best_scale: Annotated[
        Target | None, Writes("best_scale", "The scale that answered best, in mm.", ("--best-scale",))
    ] = None,
) -> None:
    """Enhance tubes, or in 2D lines, over several scales (Frangi)."""
    result = mvatools.vesselness(
        image.image,
        scales_mm=number_list(scales, "--scales", "1,2,3"),
        vessels=vessels,
        contrast=contrast,
        alpha=alpha,
        beta=beta,
        mask=image_of(mask),
    )
    output.content = result.image
    if best_scale:
        best_scale.content = result.best_scale
    run.parameters |= {"scales": result.scales_mm, "contrast": result.contrast}
    run.summary = f"{vessels} vessels at {result.scales_mm[0]:.3g} to {result.scales_mm[-1]:.3g} mm"
    run.picture(lambda _: views().projections(image.image, result.image))


@command("threshold", FAMILY, "mva threshold t1.nii.gz --mask brain.nii.gz --classes 3 -o classes.nii.gz")
def threshold(
    run: Run,
    image: AnyImage,
    output: Annotated[
        Target, Writes("image", "A mask or, for several thresholds, classes from 1.", labels=True)
    ],
    at: Annotated[
        str, typer.Option(metavar="otsu|VALUE", help="Keep what is above this. Give several as in 100,200.")
    ] = "otsu",
    classes: Annotated[int | None, typer.Option(help="The number of classes for otsu. Default: 2.")] = None,
    below: Annotated[bool, typer.Option("--below", help="Keep what is at or below the threshold.")] = False,
    mask: Annotated[Source | None, Reads("Measure and label only here.", ("--mask",))] = None,
) -> None:
    """Split an image by intensity, at given values or by Otsu's method."""
    levels = None if at.lower() == "otsu" else number_list(at, "--at", "otsu, 100 or 100,200")
    result = mvatools.threshold(
        image.image, at=levels or "otsu", classes=classes, below=below, mask=image_of(mask)
    )
    output.content = result.labels
    run.parameters["classes"] = len(result.thresholds) + 1
    run.record(result, "thresholds")
    run.summary = f"split at {', '.join(f'{each:.5g}' for each in result.thresholds)}"
    run.picture(lambda _: views().labelled(image.image, result.labels, run.summary.capitalize()))
