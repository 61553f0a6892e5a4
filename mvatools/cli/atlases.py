"""fuse and template."""

import glob
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mvatools
from mvatools.cli import clusters
from mvatools.cli.arguments import AUTO, Reads, Seed, Source, Target, Writes, image_of, init_option, start_of
from mvatools.cli.registration import iteration_counts
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.core.messages import track, warn
from mvatools.io import paths
from mvatools.io.staging import is_device

if TYPE_CHECKING:
    from mvatools.anatomy.templates import TemplateResult
    from mvatools.core.image import Image


@command(
    "fuse",
    "Segmentation",
    "mva fuse t1.nii.gz --atlas atlas.nii.gz,atlas_labels.nii.gz t2.nii.gz,head.nii.gz -o fused.nii.gz",
)
def fuse(
    run: Run,
    target: Annotated[Source, Reads("The scan to label.")],
    output: Annotated[
        Target, Writes("image", "The labels, numbered and named as in the atlases.", labels=True)
    ],
    atlas: Annotated[
        list[list[Source]],
        Reads(
            "A scan and its labels. Several may follow, or repeat the option.",
            ("--atlas",),
            "IMAGE,LABELS",
            preload=False,
            joined=True,
        ),
    ],
    more: Annotated[
        list[list[Source]] | None,
        Reads("Further atlases.", metavar="[IMAGE,LABELS]", preload=False, joined=True),
    ] = None,
    method: Annotated[
        options.FusionMethod,
        typer.Option(
            case_sensitive=False,
            help="weighted trusts atlases where they match; joint also discounts those that err alike.",
        ),
    ] = options.FUSION_METHOD,
    registered: Annotated[
        bool, typer.Option("--registered", help="The atlases are aligned with the target already.")
    ] = False,
    confidence: Annotated[
        Target | None,
        Writes(
            "confidence",
            "The winning label's share of the vote.",
            ("--confidence",),
            beside="_confidence.nii.gz",
            needed=False,
        ),
    ] = None,
    init: Annotated[Source, init_option("runs an affine registration")] = AUTO,
    patch: Annotated[
        int, typer.Option(metavar="VOXELS", help="The radius of the patches that are compared.")
    ] = options.PATCH_VOXELS,
    search: Annotated[
        int, typer.Option(metavar="VOXELS", help="How far to look for a better patch.")
    ] = options.SEARCH_VOXELS,
    seed: Seed = options.SEED,
) -> None:
    """Label a scan from several labelled ones: register each, then let them vote."""
    pairs = [*atlas, *(more or ())]
    if wrong := next((files for files in pairs if len(files) != 2), None):
        raise InputError(
            f"{','.join(each.text for each in wrong)} is no atlas. "
            "Join a scan and its labels by a comma, as in t1.nii.gz,labels.nii.gz."
        )

    def atlases() -> Iterator[tuple["Image", "Image"]]:
        for files in track(pairs, "Atlases"):
            for each in files:
                run.load(each)
            yield files[0].image, files[1].image
            for each in files:
                run.release(each)

    result = run.checked(
        mvatools.fuse,
        target.image,
        atlases(),
        method=method,
        registered=registered,
        init=start_of(init),
        patch=patch,
        search=search,
        seed=seed,
    )
    output.content = result.labels
    if confidence:
        confidence.content = result.confidence
    run.record(result, "mean_confidence", "agreement", "classes")
    used = sum(each is not None for each in result.agreement)
    run.summary = (
        f"{len(result.classes)} labels from {used} atlases, mean confidence {result.mean_confidence:.2f}"
    )
    run.picture(lambda draw: draw.fusion(target.image, result.labels, result.confidence))


@command("template", "Populations", "mva template t1.nii.gz atlas.nii.gz --rounds 2 -o mean_t1.nii.gz")
def template(
    run: Run,
    image: Annotated[list[Source], Reads("Two or more scans of one contrast.", preload=False)],
    output: Annotated[
        Target,
        Writes(
            "image",
            "The template. STEM_001_warp.nii.gz and STEM_001_logjacobian.nii.gz are the first scan's.",
        ),
    ],
    hypertemplate: Annotated[
        Source | None,
        Reads("Deform this scan to the mean shape, by Bayesian EM on lddmm.", ("--hypertemplate",)),
    ] = None,
    prior_weight: Annotated[
        float, typer.Option(metavar="SUBJECTS", help="How much the hypertemplate's own shape counts.")
    ] = options.HYPERTEMPLATE_WEIGHT,
    table: Annotated[
        Target | None,
        Writes("table", "Each scan's files, size and fit.", ("--table",), (".tsv", ".csv"), "_subjects.tsv"),
    ] = None,
    init: Annotated[
        list[Source] | None, init_option("runs affine registrations", " Give one, or one for each scan.")
    ] = None,
    rounds: Annotated[int, typer.Option(help="Of registering and averaging.")] = options.TEMPLATE_ROUNDS,
    iterations: Annotated[
        str | None, typer.Option(metavar="AxBxC", help="For each registration. Default: as demons, or lddmm.")
    ] = None,
    metric: Annotated[
        options.TemplateMetric, typer.Option(case_sensitive=False, help="ssd needs scans without bias.")
    ] = options.TEMPLATE_METRIC,
    smoothness: Annotated[
        float, typer.Option(help="Scales the regularisation, from 0.5 to 10.")
    ] = options.SMOOTHNESS,
    work: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER",
            help="Keeps the progress until the end, for a stopped run to go on from.",
            show_default="STEM.work",
        ),
    ] = None,
    cluster: Annotated[str | None, clusters.KIND] = None,
    jobs: clusters.Jobs = None,
    queue: clusters.Queue = None,
    account: clusters.Account = None,
    memory: clusters.Memory = options.JOB_MEMORY_GB,
    walltime: clusters.Walltime = options.JOB_WALLTIME,
    interface: clusters.Interface = None,
    directive: clusters.Directive = None,
    seed: Seed = options.SEED,
) -> None:
    """Make the mean anatomy of a population, with each subject's warp and log Jacobian."""
    from mvatools.cohort.checkpoints import remove_work

    if output.path == paths.STREAM or is_device(output.path):
        raise InputError("A template comes with files for each subject, which take its name; give -o a file.")
    workers = (
        clusters.chosen(locals() | {"cluster": cluster or "local"}) if cluster or jobs or queue else None
    )
    folder, files = work or paths.beside(output.path, ".work"), _subject_files(output.path, len(image))
    carrier = Target(
        paths.beside(output.path, "_hypertemplate_warp.nii.gz"), Writes("hypertemplate_warp", "", ("",))
    )
    run.add_outputs([each for pair in files for each in pair] + [carrier] * bool(hypertemplate))
    starts = [start_of(each) for each in init or ()] or ["auto"]
    result = run.checked(
        mvatools.template,
        [_reader(run, each) for each in track(image, "Checking")],
        hypertemplate=image_of(hypertemplate),
        prior_weight=prior_weight,
        init=starts[0] if len(starts) == 1 else starts,
        rounds=rounds,
        iterations=iteration_counts(iterations) if iterations else None,
        metric=metric,
        smoothness=smoothness,
        seed=seed,
        work=folder,
        cluster=workers,
    )
    assert table
    output.content, carrier.content = result.image, result.hypertemplate_warp
    table.content = _table(run, result, image, files)
    for index, (warp, logs) in enumerate(files):
        warp.content = partial(result.warp, index)
        logs.content = partial(result.log_jacobian, index)
    run.afterwards.append(partial(remove_work, folder))
    run.parameters["init"] = [each.text for each in init or ()] or "auto"
    run.record(result, "mean_displacement_voxels", "correlations", "coverage")
    size = run.record_grid(result.image)
    run.summary = f"{len(image)} scans in {size}, least correlation {min(result.correlations):.2f}"
    run.picture(lambda draw: draw.template(result.image, result.mean, result.deviation))


def _subject_files(main: str, count: int) -> list[list[Target]]:
    """Numbered, because a scan's own name may be a patient's, and is often the same for all."""
    kinds, digits = ("warp", "logjacobian"), max(len(str(count)), 3)
    files = [
        [
            Target(
                paths.beside(main, f"_{number:0{digits}}_{kind}.nii.gz"),
                Writes(f"{kind}_{number}", "", ("",)),
            )
            for kind in kinds
        ]
        for number in range(1, count + 1)
    ]
    earlier = set(glob.glob(glob.escape(paths.beside(main, "_")) + "[0-9][0-9][0-9]*_warp.nii.gz"))
    if stale := earlier - {warp.path for warp, _ in files}:
        warn(f"{len(stale)} subjects' files, such as {min(stale)}, are another template's. Remove them.")
    return files


def _reader(run: Run, source: Source) -> "Image | Callable[[], Image]":
    """Read a scan once, so that a bad one is refused before any work, and leave it to be read again."""
    run.load(source)
    image = source.image
    image.require_single(f"image {source.text}")
    run.release(source)
    again = partial(mvatools.read, source.text, pixel_size_mm=run.parameters.get("pixel_size"))
    return image if source.text == paths.STREAM or is_device(source.text) else again


def _table(run: Run, result: "TemplateResult", sources: list[Source], files: list[list[Target]]) -> Any:
    from mvatools.io.tables import Table

    rows = [
        {
            "subject": index + 1,
            "image": run.hide(source.text),
            "warp": files[index][0].path,
            "log_jacobian": files[index][1].path,
            "linear_volume_ratio": result.volume_ratios[index],
            "coverage": result.coverage[index],
            "correlation": result.correlations[index],
        }
        for index, source in enumerate(sources)
    ]
    return Table.of(rows)
