"""compare."""

from typing import Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import Reads, Source, image_of
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options


def _cell(value: Any) -> str:
    return "n/a" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)


@command("compare", "Measures", "mva compare head.nii.gz tissue.nii.gz --mask brain.nii.gz")
def compare(
    run: Run,
    truth: Annotated[Source, Reads("The reference: labels, an image or a transform.")],
    found: Annotated[Source, Reads("The result to score.")],
    mask: Annotated[Source | None, Reads("Score only here.", ("--mask",))] = None,
    kind: Annotated[
        options.ComparisonKind,
        typer.Option(case_sensitive=False, help="auto takes two images as labels if both plainly are."),
    ] = "auto",
    peak: Annotated[
        float | None, typer.Option(help="The range on which PSNR and SSIM rest. Default: the truth's.")
    ] = None,
) -> None:
    """Score a result against the truth, and print the table.

    Labels get Dice, Jaccard and surface distances; images PSNR, SSIM and correlation; transforms their error.
    HD95 is the larger of the two directed 95th percentiles.
    """
    first, second = (
        each.image if each.loaded and each.loaded.is_image else each.transform for each in (truth, found)
    )
    scores = mvatools.compare(first, second, mask=image_of(mask), kind=kind, peak=peak)
    run.results = dict(vars(scores))
    parts = [vars(each) for each in run.results.get("volumes", [scores])]
    rows = [
        ({"volume": number} if "volumes" in run.results else {}) | row
        for number, part in enumerate(parts)
        for row in ([vars(each) for each in part["labels"]] if "labels" in part else [part])
    ]
    run.table = [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)]
    run.summary = f"mean Dice {run.results['mean_dice']:.4f}" if "labels" in run.results else ""
    run.picture(
        lambda draw: draw.disagreement(
            truth.image.volumes()[0], found.image.volumes()[0], as_labels="labels" in parts[0]
        )
    )
