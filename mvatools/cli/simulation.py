"""phantom and simulate."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mvatools
from mvatools.cli.arguments import (
    TISSUES_HELP,
    FanOption,
    Seed,
    Target,
    TissueMap,
    Views,
    Writes,
    fan_distances,
    number_list,
    numbers,
    tissue_numbers,
)
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.io import paths

if TYPE_CHECKING:
    from mvatools.imaging.scanners import ScanResult

FAMILY = "Imaging"
Spacing = Annotated[float, typer.Option(metavar="MM", help="The voxel size.")]
Tissues = Annotated[
    str | None,
    typer.Option(
        metavar="CSF,GM,WM|brainweb", help=f"{TISSUES_HELP} brainweb names all of a crisp BrainWeb model."
    ),
]
AsIs = Annotated[
    bool, typer.Option("--as-is", help="The input is no tissue map, but the image without noise.")
]
Truth = Annotated[Target | None, Writes("truth", "What an ideal scanner would show.", ("--truth",))]
Sinogram = Annotated[
    Target | None, Writes("sinogram", "The noisy sinogram, with its geometry.", ("--sinogram",))
]


def _tissues(text: str | None) -> Any:
    return "brainweb" if str(text).lower() == "brainweb" else tissue_numbers(text)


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
    fov_percent: Annotated[float, typer.Option(help="Of the second axis; the rest wraps around.")] = 100,
    kspace_percent: Annotated[
        float, typer.Option(help="Of k-space along both axes; less blurs and rings.")
    ] = 100,
    kspace: Annotated[
        Target | None,
        Writes("kspace", "The complex k-space of each slice.", ("--kspace",), (*paths.NIFTI, ".npy")),
    ] = None,
    coils: Annotated[int, typer.Option(help="For --kspace: the number of receive coils.")] = 1,
    acceleration: Annotated[
        int, typer.Option(help="For --kspace: keep every nth line, and the central 25.")
    ] = 1,
    tissues: Tissues = None,
    seed: Seed = options.SEED,
) -> None:
    """Simulate a spin-echo MR scan with a bias field and noise."""
    if not kspace and (coils, acceleration) != (1, 1):
        raise InputError("--coils and --acceleration are for the k-space; give --kspace FILE.")
    result = mvatools.simulate_mri(
        tissue.image,
        contrast=contrast,
        tr_ms=tr,
        te_ms=te,
        noise_percent=noise_percent,
        bias_percent=bias_percent,
        tissues=_tissues(tissues),
        fov_percent=fov_percent,
        kspace_percent=kspace_percent,
        spacing_mm=number_list(spacing, "--spacing", "1,1,3"),
        seed=seed,
    )
    if kspace:
        kspace.content = result.kspace(coils, acceleration)
    if fractions:
        fractions.content = result.fractions()
    output.content = result.image
    if bias_field:
        bias_field.content = result.bias_field
    run.parameters |= {"tr": result.tr_ms, "te": result.te_ms}
    run.results = {"tissue_means": result.tissue_means, "noise_sd": result.noise_sd}
    run.summary = f"TR {result.tr_ms:g} ms, TE {result.te_ms:g} ms, noise SD {result.noise_sd:g}"
    run.picture(lambda draw: draw.overview(result.image, "Simulated scan"))


def _scan(
    run: Run, method: Callable[..., "ScanResult"], given: dict[str, Any], **settings: Any
) -> "ScanResult":
    """Run a simulator on the arguments that they all share, which are among `given`."""
    result = method(
        given["tissue"].image,
        tissues=_tissues(given["tissues"]),
        as_is=given["as_is"],
        seed=given["seed"],
        **settings,
    )
    given["output"].content = result.image
    for name in ("truth", "sinogram", "attenuation"):
        if given.get(name):
            given[name].content = getattr(result, name)
    run.summary = run.record_grid(result.image)
    if result.sinogram:
        run.parameters["views"] = result.sinogram.grid.shape[1]
    run.picture(lambda draw: draw.simulation(result.truth, result.image))
    return result


@command("simulate ct", FAMILY, "mva simulate ct head.nii.gz --photons 1e6 -o ct.nii.gz")
def ct(
    run: Run,
    tissue: TissueMap,
    output: Annotated[Target, Writes("image", "The scan, in Hounsfield units.")],
    photons: Annotated[
        float, typer.Option(help="The dose, as photons sent along each ray.")
    ] = options.PHOTONS,
    views: Views = None,
    fan: FanOption = None,
    sinogram: Sinogram = None,
    truth: Truth = None,
    tissues: Tissues = None,
    as_is: AsIs = False,
    seed: Seed = options.SEED,
) -> None:
    """Simulate a CT scan with photon noise."""
    _scan(run, mvatools.simulate_ct, locals(), photons=photons, views=views, fan_mm=fan_distances(fan))


@command("simulate pet", FAMILY, "mva simulate pet head.nii.gz -o pet.nii.gz")
def pet(
    run: Run,
    tissue: TissueMap,
    output: Annotated[Target, Writes("image", "The scan, in which white matter reads about 1.")],
    counts: Annotated[
        float | None,
        typer.Option(help=f"In the whole scan. Default: {options.PET_COUNTS_A_SLICE:,} a slice."),
    ] = None,
    resolution: Annotated[
        float, typer.Option(metavar="MM", help="The scanner's full width at half maximum.")
    ] = options.PET_RESOLUTION_MM,
    views: Views = None,
    sinogram: Sinogram = None,
    attenuation: Annotated[
        Target | None,
        Writes("attenuation", "Attenuate the counts, and write the map for mlem.", ("--attenuation",)),
    ] = None,
    truth: Truth = None,
    tissues: Tissues = None,
    as_is: AsIs = False,
    seed: Seed = options.SEED,
) -> None:
    """Simulate a PET scan of FDG with counting noise."""
    settings = {"counts": counts, "resolution_mm": resolution, "attenuate": bool(attenuation), "views": views}
    result = _scan(run, mvatools.simulate_pet, locals(), **settings)
    run.results["counts"] = result.sinogram and float(result.sinogram.data.sum(dtype=float))


@command("simulate ultrasound", FAMILY, "mva simulate ultrasound head.nii.gz -o echo.nii.gz")
def ultrasound(
    run: Run,
    tissue: TissueMap,
    output: Annotated[Target, Writes("image", "The echoes' envelope.")],
    resolution: Annotated[
        str | None,
        typer.Option(metavar="AXIAL,LATERAL", help="The pulse's widths in mm. Default: 2 and 4 voxels."),
    ] = None,
    truth: Truth = None,
    tissues: Tissues = None,
    as_is: AsIs = False,
    seed: Seed = options.SEED,
) -> None:
    """Simulate an ultrasound scan with speckle. The beam runs along the second axis."""
    widths = None if resolution is None else numbers(resolution, "--resolution", "0.5,1.5")
    _scan(run, mvatools.simulate_ultrasound, locals(), resolution_mm=widths)
