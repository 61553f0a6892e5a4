"""stats."""

from typing import Annotated, Any

import mvatools
from mvatools.cli.arguments import Reads, Source, image_of, views
from mvatools.cli.registry import command
from mvatools.cli.run import Run

_KEYS = ("volume", "label", "name")  # columns that are left out where no row has them


@command("stats", "Measures", "mva stats t1.nii.gz --labels tissue.nii.gz")
def stats(
    run: Run,
    image: Annotated[Source, Reads("An image, a series or a label map.")],
    labels: Annotated[Source | None, Reads("Give a row to each of these labels.", ("--labels",))] = None,
    mask: Annotated[Source | None, Reads("Measure only here.", ("--mask",))] = None,
) -> None:
    """Print the volume, centre, mean, deviation and percentiles of an image or of each label."""
    from mvatools.io.tables import as_text

    def cell(value: Any) -> str:
        return (
            "n/a" if value is None else f"{value:z.7g}" if isinstance(value, float) else as_text(str(value))
        )

    rows = [vars(each) for each in mvatools.stats(image.image, labels=image_of(labels), mask=image_of(mask))]
    columns = [key for key in rows[0] if key not in _KEYS or any(row[key] is not None for row in rows)]
    run.table = [columns, *([cell(row[key]) for key in columns] for row in rows)]
    run.results, run.summary = {"regions": rows}, ""
    run.picture(lambda _: views().view(image.image, overlay=image_of(labels or mask)))
