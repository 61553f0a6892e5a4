"""em-segment and chanvese."""

from typing import Annotated

import typer

import mvatools
from mvatools.cli.arguments import Reads, Source, Target, Writes, image_of
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options

FAMILY = "Segmentation"


@command("em-segment", FAMILY, "mva em-segment t1.nii.gz --mask brain.nii.gz --contrast t1 -o tissue.nii.gz")
def em_segment(
    run: Run,
    image: Annotated[list[Source], Reads("One image, or several aligned channels.")],
    output: Annotated[
        Target, Writes("image", "Labels from 1, by rising mean of the first image.", labels=True)
    ],
    mask: Annotated[
        Source | None, Reads("The voxels to classify. Default: all but the background.", ("--mask",))
    ] = None,
    classes: Annotated[int, typer.Option(help="The number of classes.")] = options.CLASSES,
    contrast: Annotated[
        options.Contrast | None,
        typer.Option(
            case_sensitive=False,
            help="The first image's weighting. Labels become 1 CSF, 2 grey, 3 white matter.",
        ),
    ] = None,
    mrf: Annotated[
        float, typer.Option(metavar="WEIGHT", help="The Potts prior's strength; 0 turns it off.")
    ] = options.POTTS_WEIGHT,
    no_bias: Annotated[bool, typer.Option("--no-bias", help="Fit no bias field, as for CT.")] = False,
    probabilities: Annotated[
        Target | None, Writes("probabilities", "Each label's probability.", ("--probabilities",))
    ] = None,
    fractions: Annotated[
        Target | None, Writes("fractions", "Each tissue's share of each voxel.", ("--fractions",))
    ] = None,
    corrected: Annotated[
        Target | None, Writes("corrected", "The image without its bias.", ("--corrected",))
    ] = None,
    bias_field: Annotated[
        Target | None, Writes("bias_field", "The bias field, of mean 1.", ("--bias-field",))
    ] = None,
) -> None:
    """Classify tissues by EM, with a bias field, partial volumes and a Potts prior."""
    result = run.checked(
        mvatools.em_segment,
        [channel.image for channel in image],
        mask=image_of(mask),
        classes=classes,
        contrast=contrast,
        mrf=mrf,
        bias=not no_bias,
    )
    output.content = result.labels
    for target in (probabilities, fractions, corrected, bias_field):
        if target:
            target.content = getattr(result, target.marker.key)()
    run.record(result, "classes", "log_likelihood", "non_positive_voxels")
    run.summary = ", ".join(f"{each.name} {each.volume_ml:.4g} ml" for each in result.classes)
    run.picture(lambda draw: draw.classes(image[0].image, result.labels))


@command("chanvese", FAMILY, "mva chanvese t1.nii.gz --mask brain.nii.gz -o bright.nii.gz")
def chanvese(
    run: Run,
    image: Annotated[Source, Reads("A 2D or 3D image.")],
    output: Annotated[Target, Writes("image", "The mask of the foreground phase.", labels=True)],
    smoothness: Annotated[
        float, typer.Option(help="Scales the length penalty, which follows the noise.")
    ] = options.SMOOTHNESS,
    foreground: Annotated[
        options.Foreground | None,
        typer.Option(case_sensitive=False, help="Default: the phase of --init, else bright."),
    ] = None,
    init: Annotated[
        Source | None, Reads("A rough mask of the object, for the first means.", ("--init",))
    ] = None,
    mask: Annotated[Source | None, Reads("Segment only here.", ("--mask",))] = None,
) -> None:
    """Split an image into two phases with a short boundary (Chan-Vese).

    It takes everything of the object's intensity; narrow that with --mask.
    """
    result = run.checked(
        mvatools.chanvese,
        image.image,
        smoothness=smoothness,
        foreground=foreground,
        init=image_of(init),
        mask=image_of(mask),
    )
    output.content = result.mask
    phase = "bright" if result.inside_mean >= result.outside_mean else "dark"
    run.parameters |= {
        "foreground": phase,
        "noise_sd": result.noise_sd,
        "length_weight": result.length_weight,
    }
    run.record(result, "inside_mean", "outside_mean", "volume_ml", "energy")
    run.summary = (
        f"{result.volume_ml:.4g} ml, mean {result.inside_mean:.4g} ({result.outside_mean:.4g} outside)"
    )
    run.picture(lambda draw: draw.contour(image.image, result.mask))
