"""The filters beside SimpleITK and scikit-image, in the Python API, and the voxel classifier."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import SimpleITK as sitk
from harness import Bench, header, row

import mvatools as mva


def _timed(job: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The least CPU time of a few runs, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = job()
        seconds.append(time.process_time() - start)
    return min(seconds), result


def _itk(image: mva.Image) -> sitk.Image:
    return sitk.GetImageFromArray(image.data.T)


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def _dice(ours: np.ndarray, theirs: np.ndarray) -> str:
    return f"Dice {_overlap(ours != 0, theirs != 0):.4f}"


def _same(ours: np.ndarray, theirs: np.ndarray) -> str:
    return f"{np.mean(ours == theirs):.2%} equal"


def _correlation(ours: np.ndarray, theirs: np.ndarray) -> str:
    return f"r {np.corrcoef(ours.ravel(), theirs.ravel())[0, 1]:.4f}"


def _versus(
    name: str, ours: Callable[[], Any], theirs: Callable[[], Any], agree: Callable[..., str], repeats: int = 3
) -> None:
    (fast, found), (slow, expected) = _timed(ours, 3), _timed(theirs, repeats)
    expected = sitk.GetArrayFromImage(expected).T if isinstance(expected, sitk.Image) else expected
    row(name, round(fast, 3), round(slow, 3), round(slow / fast, 1), agree(found.data, expected))


def filters(bench: Bench) -> None:
    """On a 1 mm head, with one thread on both sides. Each starts from its own kind of image in memory."""
    threads = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    mva.set_threads(1)
    try:
        head = mva.simulate_mri(bench.anatomy).image
        header("Filter", "mva s", "Peer s", "Times faster", "Agreement")
        _intensities(head)
        _masks(mva.threshold(head).labels)
        _resampling(head)
        _vesselness(head)
    finally:
        mva.set_threads(None)
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)


def _intensities(head: mva.Image) -> None:
    scan, canny = _itk(head), mva.edges(head)
    _versus(
        "Canny",
        lambda: mva.edges(head).image,
        lambda: sitk.CannyEdgeDetection(scan, canny.low, canny.high, [1.0] * 3),
        _dice,
    )
    for scale, peer in ((1, sitk.GradientMagnitudeRecursiveGaussian), (0, sitk.GradientMagnitude)):
        _versus(
            f"gradient, {scale} mm",
            lambda scale=scale: mva.edges(head, method="gradient", scale_mm=scale).image,
            lambda peer=peer: peer(scan),
            _correlation,
        )
    _versus("Otsu", lambda: mva.threshold(head).labels, lambda: sitk.OtsuThreshold(scan, 0, 1), _same)
    _versus(
        "Otsu, 3 classes",
        lambda: mva.threshold(head, classes=3).labels,
        lambda: sitk.OtsuMultipleThresholds(scan, 2, 1),
        _same,
    )


def _masks(mask: mva.Image) -> None:
    region = _itk(mask)
    pairs = {
        mva.erode: sitk.BinaryErode,
        mva.dilate: sitk.BinaryDilate,
        mva.opening: sitk.BinaryMorphologicalOpening,
        mva.closing: sitk.BinaryMorphologicalClosing,
    }
    for ours, theirs in pairs.items():
        for radius in (1, 5):  # ITK's ball reaches half a voxel past its radius
            _versus(
                f"{ours.__name__}, {radius + 0.5} mm",
                lambda ours=ours, radius=radius: ours(mask, radius_mm=radius + 0.5),
                lambda theirs=theirs, radius=radius: theirs(region, [radius] * 3),
                _same,
                repeats=1,
            )

    def pieces() -> sitk.Image:
        return sitk.RelabelComponent(sitk.ConnectedComponent(region))

    _versus("fill", lambda: mva.fill_holes(mask), lambda: sitk.BinaryFillhole(region), _same)
    _versus("components", lambda: mva.components(mask).labels, pieces, _same)
    _versus("largest", lambda: mva.largest_component(mask), lambda: pieces() == 1, _same)
    _versus(
        "distance",
        lambda: mva.distance_map(mask),
        lambda: sitk.SignedMaurerDistanceMap(region, squaredDistance=False, useImageSpacing=True),
        lambda ours, theirs: f"outside, within {np.abs(ours - theirs)[ours > 0].max():.1g} mm",
    )


def _resampling(head: mva.Image) -> None:
    labels = mva.threshold(head, classes=3).labels
    cases = [
        (head, "linear", sitk.sitkLinear),
        (head, "cubic", sitk.sitkBSpline),
        (labels, "labels", sitk.sitkLabelLinear),
    ]
    for spacing in (0.8, 2.0):
        grid = mva.resample(labels, spacing_mm=spacing).image.grid
        origin = head.grid.to_index(grid.to_world([0, 0, 0])).tolist()
        for image, interp, theirs in cases:
            source = _itk(image)

            def peer(
                source: sitk.Image = source,
                theirs: int = theirs,
                spacing: float = spacing,
                shape: Any = grid.shape,
                origin: Any = origin,
            ) -> sitk.Image:
                if spacing > 1 and theirs != sitk.sitkLabelLinear:  # the same smoothing against aliasing
                    source = sitk.SmoothingRecursiveGaussian(source, 0.5 * (spacing**2 - 1) ** 0.5)
                return sitk.Resample(source, shape, sitk.Transform(), theirs, origin, [spacing] * 3)

            _versus(
                f"resample to {spacing} mm, {interp}",
                lambda image=image, interp=interp, spacing=spacing: (
                    mva.resample(image, spacing_mm=spacing, interp=interp).image
                ),
                peer,
                _same if interp == "labels" else _correlation,
                repeats=3 if interp == "linear" else 1,
            )


def _vesselness(head: mva.Image) -> None:
    from skimage.filters import frangi

    scales, contrast = (2.0, 3.0), mva.vesselness(head, scales_mm=(2.0, 3.0)).contrast

    def peer() -> np.ndarray:
        # scikit-image does not multiply the Hessian by the scale's square, so its gamma is divided by it.
        return np.maximum.reduce(
            [
                frangi(head.data, [each], gamma=contrast / each**2, black_ridges=False, mode="nearest")
                for each in scales
            ]
        )

    _versus(
        "vesselness, 2 and 3 mm (scikit-image)",
        lambda: mva.vesselness(head, scales_mm=scales).image,
        peer,
        _correlation,
        repeats=1,
    )


def classifier(bench: Bench) -> None:
    """Tissue labels of people that the model has not seen."""
    people = {
        "ibsr": (["01", "04", "07", "11", "16"], ["03", "05", "08", "12", "18"]),
        "oasis": (["1000", "1002", "1007", "1010", "1113"], ["1001", "1003", "1008", "1119", "1128"]),
    }

    def example(folder: str, name: str) -> tuple[mva.Image, mva.Image]:
        return bench.read(f"brain/{folder}/{name}_t1"), bench.read(f"brain/{folder}/{name}_tissue")

    header(
        "Trained on",
        "Tested on",
        "Method",
        "Dice CSF",
        "Grey",
        "White",
        "Worst grey or white",
        "Train s",
        "Apply s",
    )
    for source, target, method in [
        (each, each, method) for each in people for method in ("forest", "knn")
    ] + [("oasis", "ibsr", "forest")]:
        examples = [example(source, name) for name in people[source][0]]
        training, model = _timed(
            lambda examples=examples, method=method: mva.classify_train(examples, method=method), 1
        )
        scores, seconds = [], []
        for scan, truth in (example(target, name) for name in people[target][1]):
            spent, found = _timed(
                lambda scan=scan, model=model: mva.classify_apply(scan, model).labels.data, 1
            )
            scores.append([_overlap(found == label, truth.data == label) for label in (1, 2, 3)])
            seconds.append(spent)
        dice = np.round([*np.mean(scores, axis=0), np.min(scores, axis=0)[1:].min()], 3)
        row(source, target, method, *dice, round(training, 1), round(float(np.mean(seconds)), 1))
