"""classify."""

from typing import Annotated

import typer

import mvatools
from mvatools.cli.arguments import Reads, Seed, Source, Target, Writes, image_of, number_list, views
from mvatools.cli.registry import command
from mvatools.cli.run import Run
from mvatools.core import options
from mvatools.core.errors import InputError

FAMILY = "Segmentation"


@command("classify train", FAMILY, "mva classify train atlas.nii.gz,atlas_labels.nii.gz --trees 8 -o new.npz")
def train(
    run: Run,
    scan: Annotated[
        list[list[Source]],
        Reads("IMAGE,LABELS for each scan; or its channels, as in T1,T2,LABELS.", joined=True),
    ],
    output: Annotated[Target, Writes("model", "The model, as plain arrays.", suffixes=(".npz",))],
    method: Annotated[
        options.ClassifierMethod,
        typer.Option(
            case_sensitive=False, help="A random forest (needs scikit-learn), or nearest neighbours."
        ),
    ] = options.CLASSIFIER_METHOD,
    mask: Annotated[
        list[Source] | None,
        Reads("Learn only here; once for each scan. Default: all but the background.", ("--mask",)),
    ] = None,
    scales: Annotated[
        str | None, typer.Option(metavar="MM,MM...", help="The features' sigmas. Default: 1, 2 and 4 voxels.")
    ] = None,
    no_position: Annotated[
        bool, typer.Option("--no-position", help="Leave out position, as for lesions that may be anywhere.")
    ] = False,
    normalise: Annotated[
        options.Normalisation, typer.Option(case_sensitive=False, help="auto is quantiles, and none for CT.")
    ] = "auto",
    sparse: Annotated[
        bool, typer.Option("--sparse", help="Label 0 means unlabelled, not background.")
    ] = False,
    samples: Annotated[
        int, typer.Option(help="Voxels to learn from, over all scans.")
    ] = options.TRAINING_SAMPLES,
    trees: Annotated[int, typer.Option(help="For forest.")] = options.TREES,
    neighbours: Annotated[int, typer.Option(help="For knn.")] = options.NEIGHBOURS,
    seed: Seed = options.SEED,
) -> None:
    """Learn to label voxels from their intensity, surroundings and position."""
    if any(len(files) < 2 for files in scan):
        raise InputError("Give each scan with its labels, joined by a comma: t1.nii.gz,labels.nii.gz.")
    examples = [([each.image for each in files[:-1]], files[-1].image) for files in scan]
    masks = [each.image for each in mask or ()]
    output.content = model = mvatools.classify_train(
        examples,
        masks=masks,
        method=method,
        scales_mm=number_list(scales, "--scales", "1,2,4"),
        position=not no_position,
        normalise=normalise,
        sparse=sparse,
        samples=samples,
        trees=trees,
        neighbours=neighbours,
        seed=seed,
    )
    run.parameters |= {
        "scales": model.recipe.scales_mm,
        "normalise": "quantiles" if model.recipe.normalised else "none",
    }
    classes = [
        {"label": value, "name": model.names.get(value), "samples": count}
        for value, count in zip(model.values, model.samples)
    ]
    run.results = {"classes": classes, "features": model.recipe.width}
    run.summary = f"{len(classes)} classes, from {sum(model.samples):,} voxels"
    first = examples[0][0]
    run.picture(
        lambda _: views().labelled(
            first[0],
            run.checked(mvatools.classify_apply, first, model, mask=masks[0] if masks else None).labels,
            "The model on its first training scan",
        )
    )


@command("classify apply", FAMILY, "mva classify apply t1.nii.gz --model model.npz -o labels.nii.gz")
def apply(
    run: Run,
    image: Annotated[list[Source], Reads("One image, or the channels in the order of training.")],
    output: Annotated[Target, Writes("image", "The labels, numbered and named as in training.", labels=True)],
    model: Annotated[Source, Reads("From classify train.", ("--model",), preload=False)],
    mask: Annotated[
        Source | None, Reads("Label only here. Default: all but the background.", ("--mask",))
    ] = None,
    probabilities: Annotated[
        Target | None, Writes("probabilities", "Each class's share of the vote.", ("--probabilities",))
    ] = None,
) -> None:
    """Label a scan with a trained model."""
    channels = [each.image for each in image]
    result = run.checked(
        mvatools.classify_apply, channels, mvatools.read_classifier(model.text), mask=image_of(mask)
    )
    output.content = result.labels
    if probabilities:
        probabilities.content = result.probabilities()
    run.record(result, "classes", "confidence")
    run.summary = f"{len(result.classes)} classes, mean confidence {result.confidence:.2f}"
    run.picture(lambda _: views().labelled(channels[0], result.labels, "Labels"))
