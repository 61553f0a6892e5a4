"""fbp, project, mlem and kspace."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import (
    FanOption,
    Reads,
    Seed,
    Source,
    Target,
    Views,
    Writes,
    fan_distances,
    image_of,
    numbers,
)
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.io import paths

if TYPE_CHECKING:
    from mvatools.imaging.angles import Angles

FAMILY = "Imaging"
_SPAN = r"\s*[-+.\d]+\s*:\s*[-+.\d]+\s*"


def _angles_option(help: str) -> Reads:
    return Reads(help, ("--angles",), "START:STOP|FILE", words=_SPAN, preload=False)


def _angles(source: Source) -> "Angles":
    if source.path is None:
        start, stop = numbers(source.text.replace(":", ","), "--angles", "0,180")
        return start, stop
    from mvatools.io.files import read_angles

    return read_angles(source.path)


def _slices(text: str | None) -> slice | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d*):(\d*)", text.strip())
    if not match or (match[2] and int(match[2]) <= int(match[1] or 0)):
        raise InputError(
            f"--slices is {text!r}; write it as in 10:20, which counts from 0 and stops before 20."
        )
    return slice(int(match[1] or 0), int(match[2]) if match[2] else None)


def _level_option(flag: str, help: str) -> Reads:
    return Reads(help, (flag,), "FILE|VALUE" + "|auto" * (flag == "--flats"), words=r"auto|[\d.]+(e\d+)?")


def _level(source: Source | None) -> Any:
    if source is None or source.path:
        return image_of(source)
    return source.text if source.text == "auto" else numbers(source.text, source.marker.flags[0], "4000")[0]


KnownAngles = Annotated[
    Source | None, _angles_option("Degrees: a span without its STOP, or a list. Default: the file's own.")
]


@command("fbp", FAMILY, "mva fbp sinogram.nii.gz --angles 0:180 -o slice.nii.gz")
def fbp(
    run: Run,
    sinogram: Annotated[
        Source,
        Reads(
            "Axes (column, angle, slice); DXchange HDF5; or, with --radiographs, a folder of TIFFs.",
            preload=False,
        ),
    ],
    output: Annotated[
        Target,
        Writes(
            "image",
            "Attenuation per mm, or per pixel if the pitch is unknown.",
            suffixes=paths.NIFTI + paths.TIFF,
        ),
    ],
    angles: KnownAngles = None,
    slices: Annotated[
        str | None, typer.Option(metavar="A:B", help="Only slices A to B-1, counting from 0.")
    ] = None,
    filter: Annotated[
        options.RampFilter,
        typer.Option(case_sensitive=False, help="From sharpest to smoothest; none only back-projects."),
    ] = options.RAMP_FILTER,
    centre: Annotated[
        str | None,
        typer.Option(
            metavar="auto|COLUMN", help="The axis's column, from 0. Default: the file's own, else auto."
        ),
    ] = None,
    hu: Annotated[
        float | None,
        typer.Option(metavar="MU_WATER", help="Write Hounsfield units, given water's attenuation per mm."),
    ] = None,
    fan: FanOption = None,
    rings: Annotated[bool, typer.Option("--rings", help="Remove the stripes that become rings.")] = False,
    flats: Annotated[
        Source | None,
        _level_option(
            "--flats", "The open beam, if the sinogram holds counts. auto takes the detector's ends."
        ),
    ] = None,
    darks: Annotated[
        Source | None, _level_option("--darks", "What the detector reads without the beam.")
    ] = None,
    radiographs: Annotated[
        bool,
        typer.Option(
            "--radiographs", help="The input's axes are (column, slice, angle): a picture for each view."
        ),
    ] = False,
) -> None:
    """Reconstruct parallel or fan-beam projections by filtered back-projection."""
    from mvatools.imaging.reconstruction import as_sinogram, per_pixel

    axis: Any = centre if centre in (None, "auto") else numbers(str(centre), "--centre", "255.5")[0]
    run.load(sinogram, lazy=not radiographs)
    assert sinogram.loaded
    whole = as_sinogram(sinogram.image) if radiographs else sinogram.loaded.stack()
    part = _slices(slices)
    levels = [per_pixel(_level(each), whole, part) for each in (flats, darks)]
    result = mvatools.fbp(
        run.timed_stack(whole.part(part) if part else whole, "read"),
        angles=_angles(angles) if angles else None,
        filter=filter,
        centre=axis,
        hu=hu,
        fan_mm=fan_distances(fan),
        rings=rings,
        flats=levels[0],
        darks=levels[1],
    )
    output.content, middle = run.timed_stack(result.image, "compute"), len(result.image) // 2
    run.parameters |= {"centre": result.centre, "angles_degrees": result.angles_degrees, "fan": result.fan_mm}
    run.record(result, "centre", "units", "method")
    run.results["views"] = len(result.angles_degrees)
    run.summary = f"axis at column {result.centre:.2f}, values {'in HU' if hu else result.units}"
    run.picture(
        lambda draw: draw.reconstruction(result.image.part(slice(middle, middle + 1)).image(), result.centre)
    )


@command("project", FAMILY, "mva project section.nii.gz -o sinogram.nii.gz")
def project(
    run: Run,
    image: Annotated[Source, Reads("Attenuation per mm. Slices lie along its third axis.")],
    output: Annotated[Target, Writes("image", "The sinogram, which records its geometry for fbp.")],
    angles: Annotated[
        Source | None,
        _angles_option("Degrees: a span without its STOP, or a list. Default: 0:180; 0:360 for a fan."),
    ] = None,
    views: Views = None,
    fan: FanOption = None,
) -> None:
    """Compute the parallel or fan-beam projections of an image."""
    output.content = sinogram = mvatools.project(
        image.image, angles=_angles(angles) if angles else None, views=views, fan_mm=fan_distances(fan)
    )
    columns, views = sinogram.grid.shape[:2]
    run.parameters |= {"views": views, "angles": angles.text if angles else "0:360" if fan else "0:180"}
    run.results = {"columns": columns, "views": views, "centre": (columns - 1) / 2}
    run.summary = f"{views} views of {columns} columns"
    run.picture(lambda draw: draw.overview(sinogram, "Sinogram"))


@command("mlem", FAMILY, "mva mlem counts.nii.gz -o activity.nii.gz")
def mlem(
    run: Run,
    sinogram: Annotated[Source, Reads("Counts with axes (column, angle, slice).")],
    output: Annotated[Target, Writes("image", "The activity, as counts for each mm of a ray.")],
    angles: KnownAngles = None,
    centre: Annotated[
        float | None,
        typer.Option(metavar="COLUMN", help="The axis. Default: the file's own, else the middle."),
    ] = None,
    iterations: Annotated[
        int | None, typer.Option(help="Default: from a trial on part of the counts.")
    ] = None,
    subsets: Annotated[
        int, typer.Option(help="Ordered subsets; n of them need n times fewer iterations.")
    ] = options.SUBSETS,
    attenuation: Annotated[Source | None, Reads("A map of attenuation per mm.", ("--attenuation",))] = None,
    seed: Seed = options.SEED,
) -> None:
    """Reconstruct emission counts by maximum likelihood (MLEM and OSEM)."""
    result = mvatools.mlem(
        sinogram.image,
        angles=_angles(angles) if angles else None,
        centre=centre,
        iterations=iterations,
        subsets=subsets,
        attenuation=image_of(attenuation),
        seed=seed,
    )
    output.content = result.image
    run.parameters |= {
        "iterations": result.iterations,
        "subsets": result.subsets,
        "centre": result.centre,
        "angles_degrees": result.angles_degrees,
    }
    run.record(result, "iterations", "log_likelihood", "counts", "expected_counts")
    run.summary = f"{result.iterations} iterations on {result.counts:,.0f} counts"
    run.picture(lambda draw: draw.reconstruction(result.image, result.centre))


@command("kspace", FAMILY, "mva kspace kspace.nii.gz -o magnitude.nii.gz")
def kspace(
    run: Run,
    kspace: Annotated[Source, Reads("Complex NIfTI, .npy or .npz, with 0 where no sample was taken.")],
    output: Annotated[Target, Writes("image", "The magnitude, with the coils combined.")],
    axes: Annotated[
        str | None,
        typer.Option(metavar="coil,k,k", help="Each axis: k, coil or slice. Default: from the data."),
    ] = None,
    origin: Annotated[
        options.ImageOrigin,
        typer.Option(case_sensitive=False, help="Of the image. The other one shifts it by half its size."),
    ] = "auto",
    smoothness: Annotated[
        float, typer.Option(help="Scales the regularisation of SENSE, which follows the noise.")
    ] = options.SMOOTHNESS,
) -> None:
    """Reconstruct Cartesian k-space, and unfold it by SENSE if it is undersampled."""
    assert kspace.loaded
    result = mvatools.kspace(
        kspace.loaded.kspace(),
        axes=None if axes is None else axes.split(","),
        origin=origin,
        smoothness=smoothness,
    )
    output.content = result.image
    run.parameters |= {"axes": ",".join(result.axes), "origin": result.origin}
    run.record(result, "coils", "acceleration", "method")
    run.summary = (
        f"axes {run.parameters['axes']}, origin {result.origin}, acceleration {result.acceleration:.3g}"
    )
    run.picture(
        lambda draw: draw.overview(
            result.image, "Magnitude. Ghosts of the outline mean that it is still folded."
        )
    )
