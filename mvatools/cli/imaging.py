"""fbp, project, phantom and simulate."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import (
    TISSUES_HELP,
    Reads,
    Seed,
    Source,
    Target,
    TissueMap,
    Writes,
    number_list,
    numbers,
    tissue_numbers,
)
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError

if TYPE_CHECKING:
    from mvatools.imaging.angles import Angles

FAMILY = "Imaging"
_SPAN = r"\s*[-+.\d]+\s*:\s*[-+.\d]+\s*"
Spacing = Annotated[float, typer.Option(metavar="MM", help="The voxel size.")]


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


@command("fbp", FAMILY, "mva fbp sinogram.nii.gz --angles 0:180 -o slice.nii.gz")
def fbp(
    run: Run,
    sinogram: Annotated[
        Source, Reads("Line integrals with axes (column, angle, slice), or DXchange HDF5.", preload=False)
    ],
    output: Annotated[Target, Writes("image", "Attenuation per mm, or per pixel if the pitch is unknown.")],
    angles: Annotated[
        Source | None, _angles_option("Degrees: a span without its STOP, or a list. Default: the file's own.")
    ] = None,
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
) -> None:
    """Reconstruct parallel-beam projections by filtered back-projection."""
    axis: Any = centre if centre in (None, "auto") else numbers(str(centre), "--centre", "255.5")[0]
    run.load(sinogram, _slices(slices))
    result = mvatools.fbp(
        sinogram.image, angles=_angles(angles) if angles else None, filter=filter, centre=axis, hu=hu
    )
    output.content = result.image
    run.parameters |= {"centre": result.centre, "angles_degrees": result.angles_degrees}
    run.results = {"centre": result.centre, "units": result.units, "views": len(result.angles_degrees)}
    run.summary = f"axis at column {result.centre:.2f}, values {'in HU' if hu else result.units}"
    run.picture(lambda draw: draw.reconstruction(result.image, result.centre))


@command("project", FAMILY, "mva project section.nii.gz -o sinogram.nii.gz")
def project(
    run: Run,
    image: Annotated[Source, Reads("Attenuation per mm. Slices lie along its third axis.")],
    output: Annotated[Target, Writes("image", "The sinogram, which records its geometry for fbp.")],
    angles: Annotated[Source, _angles_option("Degrees: a span without its STOP, or a list.")] = "0:180",  # type: ignore[assignment]
    views: Annotated[
        int | None, typer.Option(help="Views in the span. Default: enough for the detector.")
    ] = None,
) -> None:
    """Compute the parallel-beam projections of an image."""
    output.content = sinogram = mvatools.project(image.image, angles=_angles(angles), views=views)
    columns, views = sinogram.grid.shape[:2]
    run.parameters["views"] = views
    run.results = {"columns": columns, "views": views, "centre": (columns - 1) / 2}
    run.summary = f"{views} views of {columns} columns"
    run.picture(lambda draw: draw.overview(sinogram, "Sinogram"))


@command("phantom shepp-logan", FAMILY, "mva phantom shepp-logan -o section.nii.gz")
def shepp_logan(
    run: Run,
    output: Annotated[Target, Writes("image", "The phantom, with values from 0 to 1.")],
    size: Annotated[int, typer.Option(help="Pixels a side.")] = options.SHEPP_LOGAN_SIZE,
    spacing: Spacing = options.PHANTOM_SPACING_MM,
) -> None:
    """Draw the 2D Shepp-Logan head section."""
    output.content = mvatools.shepp_logan(size=size, spacing_mm=spacing)
    run.picture(lambda draw: draw.overview(output.content, "Shepp-Logan phantom"))


@command("phantom brain", FAMILY, "mva phantom brain --spacing 2 --seed 1 -o head.nii.gz --mask brain.nii.gz")
def brain(
    run: Run,
    output: Annotated[
        Target,
        Writes("image", "Labels: 1 CSF, 2 grey matter, 3 white matter, 4 skull, 5 scalp.", labels=True),
    ],
    fractions: Annotated[
        Target | None, Writes("fractions", "Each tissue's share of each voxel.", ("--fractions",))
    ] = None,
    mask: Annotated[
        Target | None, Writes("mask", "The brain mask: labels 1 to 3.", ("--mask",), labels=True)
    ] = None,
    spacing: Spacing = options.PHANTOM_SPACING_MM,
    seed: Seed = options.SEED,
) -> None:
    """Make a head with folded cortex, ventricles and skull. Each seed is another person."""
    head = mvatools.brain_phantom(spacing_mm=spacing, seed=seed)
    for target, image in ((output, head.labels), (fractions, head.fractions), (mask, head.mask)):
        if target:
            target.content = image
    run.picture(lambda draw: draw.overview(head.labels, "Head phantom"))


@command("simulate mri", FAMILY, "mva simulate mri head.nii.gz --contrast t1 -o t1.nii.gz")
def mri(
    run: Run,
    tissue: TissueMap,
    output: Annotated[Target, Writes("image", "The scan. Its brightest brain tissue reads 1000.")],
    contrast: Annotated[
        options.Contrast, typer.Option(case_sensitive=False, help="The weighting.")
    ] = options.MRI_CONTRAST,
    tr: Annotated[
        float | None, typer.Option(metavar="MS", help="Repetition time. Default: the contrast's.")
    ] = None,
    te: Annotated[
        float | None, typer.Option(metavar="MS", help="Echo time. Default: the contrast's.")
    ] = None,
    noise_percent: Annotated[
        float, typer.Option(help="Rician noise, of the brightest brain tissue.")
    ] = options.NOISE_PERCENT,
    bias_percent: Annotated[
        float, typer.Option(help="The bias field's range over the brain.")
    ] = options.BIAS_PERCENT,
    bias_field: Annotated[
        Target | None, Writes("bias_field", "The true bias field.", ("--bias-field",))
    ] = None,
    fractions: Annotated[
        Target | None, Writes("fractions", "Each tissue's true share of each voxel.", ("--fractions",))
    ] = None,
    spacing: Annotated[
        str | None,
        typer.Option(
            metavar="MM", help="Merge the map's voxels to this size, or to X,Y,Z, with partial volumes."
        ),
    ] = None,
    tissues: Annotated[
        str | None,
        typer.Option(
            metavar="CSF,GM,WM|brainweb", help=f"{TISSUES_HELP} brainweb names all of a crisp BrainWeb model."
        ),
    ] = None,
    seed: Seed = options.SEED,
) -> None:
    """Simulate a spin-echo MR scan with a bias field and noise."""
    result = mvatools.simulate_mri(
        tissue.image,
        contrast=contrast,
        tr_ms=tr,
        te_ms=te,
        noise_percent=noise_percent,
        bias_percent=bias_percent,
        tissues="brainweb" if str(tissues).lower() == "brainweb" else tissue_numbers(tissues),
        spacing_mm=number_list(spacing, "--spacing", "1,1,3"),
        seed=seed,
    )
    if fractions:
        fractions.content = result.fractions()
    output.content = result.image
    if bias_field:
        bias_field.content = result.bias_field
    run.parameters |= {"tr": result.tr_ms, "te": result.te_ms}
    run.results = {"tissue_means": result.tissue_means, "noise_sd": result.noise_sd}
    run.summary = f"TR {result.tr_ms:g} ms, TE {result.te_ms:g} ms, noise SD {result.noise_sd:g}"
    run.picture(lambda draw: draw.overview(result.image, "Simulated scan"))
