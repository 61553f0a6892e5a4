"""morph."""

from typing import TYPE_CHECKING, Annotated

import typer

import mvatools
from mvatools.cli.arguments import Reads, Source, Target, Writes, views
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options

if TYPE_CHECKING:
    from mvatools.core.image import Image

FAMILY = "Filters"
Labels = Annotated[Source, Reads("A mask or a label map.")]
Changed = Annotated[Target, Writes("image", "The result, with the same labels and names.", labels=True)]
Radius = Annotated[float | None, typer.Option(metavar="MM", help="The ball's radius. Default: 1 voxel.")]
Connectivity = Annotated[
    options.Connectivity,
    typer.Option(
        case_sensitive=False, help="Whether voxels join across faces alone, or edges and corners too."
    ),
]
_MOST_LISTED = 1000


def _finish(run: Run, mask: Source, output: Target, result: "Image") -> None:
    from mvatools.filters.morphology import as_regions

    source, output.content = as_regions(mask.image), result
    before, after = (int((each.data != 0).sum()) * each.grid.voxel_ml for each in (source, result))
    run.results = {"volume_before_ml": before, "volume_ml": after}
    run.summary = f"{before:.5g} ml became {after:.5g} ml"
    run.picture(lambda _: views().reshaped(source, result))


def _declare_with_ball(word: str, function: str, description: str) -> None:
    def body(run: Run, mask: Labels, output: Changed, radius: Radius = None) -> None:
        run.parameters["radius"] = mask.image.grid.finest_mm if radius is None else radius
        _finish(run, mask, output, getattr(mvatools, function)(mask.image, radius_mm=radius))

    body.__doc__ = description
    command(f"morph {word}", FAMILY, f"mva morph {word} head.nii.gz --radius 4 -o changed.nii.gz")(body)


_declare_with_ball("erode", "erode", "Shrink each label by a ball.")
_declare_with_ball("dilate", "dilate", "Grow labels into the background by a ball; the nearest label wins.")
_declare_with_ball("open", "opening", "Remove the parts of each label that a ball does not fit in.")
_declare_with_ball("close", "closing", "Fill the gaps that a ball does not fit in, with the nearest label.")


@command("morph fill", FAMILY, "mva morph fill head.nii.gz -o solid.nii.gz")
def fill(run: Run, mask: Labels, output: Changed) -> None:
    """Fill enclosed holes, each with the label that lines most of it."""
    _finish(run, mask, output, mvatools.fill_holes(mask.image))


@command("morph largest", FAMILY, "mva morph largest head.nii.gz -o largest.nii.gz")
def largest(
    run: Run, mask: Labels, output: Changed, connectivity: Connectivity = options.CONNECTIVITY
) -> None:
    """Keep the largest connected piece of each label."""
    _finish(run, mask, output, mvatools.largest_component(mask.image, connectivity=connectivity))


@command("morph components", FAMILY, "mva morph components head.nii.gz --min-ml 1 -o pieces.nii.gz")
def components(
    run: Run,
    mask: Labels,
    output: Annotated[Target, Writes("image", "The pieces, numbered from 1 by falling size.", labels=True)],
    connectivity: Connectivity = options.CONNECTIVITY,
    min_ml: Annotated[float, typer.Option(metavar="ML", help="Drop the pieces that are smaller.")] = 0.0,
) -> None:
    """Number the connected pieces. Different labels never join."""
    result = mvatools.components(mask.image, connectivity=connectivity, min_ml=min_ml)
    output.content = result.labels
    run.results = {"count": len(result.volumes_ml), "largest_volumes_ml": result.volumes_ml[:_MOST_LISTED]}
    run.summary = f"components: {len(result.volumes_ml):,}"
    run.picture(lambda _: views().labelled(mask.image, result.labels, "A colour for each component"))


@command("morph distance", FAMILY, "mva morph distance brain.nii.gz -o distance.nii.gz")
def distance(
    run: Run, mask: Labels, output: Annotated[Target, Writes("image", "Millimetres; negative inside.")]
) -> None:
    """Map the distance to the nearest voxel on the other side of a mask's outline."""
    output.content = result = mvatools.distance_map(mask.image)
    run.results = {"deepest_mm": -float(result.data.min()), "farthest_mm": float(result.data.max())}
    run.summary = f"from {result.data.min():.4g} to {result.data.max():.4g} mm"
    run.picture(lambda _: views().distances(result))
