"""em-segment and bias-correct."""

from typing import Annotated

import typer

import mvatools
from mvatools.cli.arguments import Reads, Source, Target, Tissues, Writes, image_of, tissue_numbers
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError

FAMILY = "Segmentation"

BiasField = Annotated[Target | None, Writes("bias_field", "The bias field, of mean 1.", ("--bias-field",))]


@command("em-segment", FAMILY, "mva em-segment t1.nii.gz --mask brain.nii.gz --contrast t1 -o tissue.nii.gz")
def em_segment(
    run: Run,
    image: Annotated[list[Source], Reads("One image, or several aligned channels.")],
    output: Annotated[
        Target, Writes("image", "Labels from 1, by rising mean of the first image.", labels=True)
    ],
    mask: Annotated[
        Source | None,
        Reads(
            "The voxels to classify. Default: all but the background or, with --contrast, the brain.",
            ("--mask",),
        ),
    ] = None,
    classes: Annotated[
        int | None, typer.Option(help=f"The number of classes. Default: {options.CLASSES}, or the priors'.")
    ] = None,
    contrast: Annotated[
        options.Contrast | None,
        typer.Option(
            case_sensitive=False,
            help="The first image's weighting. Labels become 1 CSF, 2 grey, 3 white matter.",
        ),
    ] = None,
    priors: Annotated[
        Source | None, Reads("Each class's prior probability, as a 4D image, or rough labels.", ("--priors",))
    ] = None,
    atlas: Annotated[
        list[list[Source]] | None,
        Reads(
            "An image and the priors on it, to be registered first.",
            ("--atlas",),
            "IMAGE,PRIORS",
            joined=True,
        ),
    ] = None,
    tissues: Tissues = None,
    model: Annotated[
        options.TissueModel,
        typer.Option(
            case_sensitive=False, help="em and k-means are baselines that use each voxel's value alone."
        ),
    ] = options.TISSUE_MODEL,
    solver: Annotated[
        options.PottsSolver,
        typer.Option("--mrf-solver", case_sensitive=False, help="How the Potts prior is solved."),
    ] = options.POTTS_SOLVER,
    mrf: Annotated[
        float, typer.Option(metavar="WEIGHT", help="The Potts prior's strength; 0 turns it off.")
    ] = options.POTTS_WEIGHT,
    no_bias: Annotated[bool, typer.Option("--no-bias", help="Fit no bias field.")] = False,
    no_denoise: Annotated[
        bool, typer.Option("--no-denoise", help="Classify a noisy image as it is.")
    ] = False,
    probabilities: Annotated[
        Target | None, Writes("probabilities", "Each label's probability.", ("--probabilities",))
    ] = None,
    fractions: Annotated[
        Target | None, Writes("fractions", "Each tissue's share of each voxel.", ("--fractions",))
    ] = None,
    outliers: Annotated[
        Target | None, Writes("outliers", "The probability that a voxel fits no class.", ("--outliers",))
    ] = None,
    corrected: Annotated[
        Target | None, Writes("corrected", "The image without its bias.", ("--corrected",))
    ] = None,
    bias_field: BiasField = None,
) -> None:
    """Classify tissues by EM, with a bias field, partial volumes and a Potts prior."""
    template = None
    if atlas:
        if priors or len(atlas) > 1 or len(atlas[0]) != 2:
            raise InputError("Give one --atlas, as atlas.nii.gz,priors.nii.gz, or else --priors.")
        template, priors = atlas[0]
    result = run.checked(
        mvatools.em_segment,
        [channel.image for channel in image],
        mask=image_of(mask),
        classes=classes,
        contrast=contrast,
        priors=image_of(priors),
        atlas=image_of(template),
        tissues=tissue_numbers(tissues),
        model=model,
        mrf=mrf,
        solver=solver,
        bias=not no_bias,
        denoise=not no_denoise,
    )
    output.content = result.labels
    for target in (probabilities, fractions, outliers, corrected, bias_field):
        if target:
            target.content = getattr(result, target.marker.key)()
    run.record(
        result,
        "classes",
        "log_likelihood",
        "non_positive_voxels",
        "outlier_ml",
        "noise_sd",
        "denoised",
        "brain_masked",
    )
    run.parameters["classes"] = len(result.classes)
    run.summary = ", ".join(f"{each.name} {each.volume_ml:.4g} ml" for each in result.classes)
    run.picture(lambda draw: draw.classes(image[0].image, result.labels, result.outliers()))


@command("bias-correct", FAMILY, "mva bias-correct t1.nii.gz -o even.nii.gz")
def bias_correct(
    run: Run,
    image: Annotated[Source, Reads("An MR image of any organ. A series gets one field.")],
    output: Annotated[Target, Writes("image", "The image divided by its bias field.")],
    mask: Annotated[
        Source | None, Reads("Fit the field here. Default: all but the background.", ("--mask",))
    ] = None,
    classes: Annotated[int, typer.Option(help="The number of tissues to expect.")] = options.BIAS_CLASSES,
    bias_field: BiasField = None,
) -> None:
    """Remove the smooth shading of an MR image."""
    result = mvatools.bias_correct(image.image, mask=image_of(mask), classes=classes)
    output.content = result.image
    if bias_field:
        bias_field.content = result.bias_field
    run.record(result, "field_range", "non_positive_voxels")
    run.summary = "the field spans {:.2f} to {:.2f}".format(*result.field_range)
    run.picture(lambda draw: draw.bias(image.image, result.image, result.bias_field))
