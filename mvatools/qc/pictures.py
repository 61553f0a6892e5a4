"""The picture for each kind of result."""

import numpy as np

from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box, subsample
from mvatools.qc.paints import (
    CYAN,
    FIRST_COLOURS,
    RED,
    bulk,
    coloured,
    outlined,
    plain,
    signed,
    with_edges,
)
from mvatools.qc.plots import clouds as clouds
from mvatools.qc.plots import traces
from mvatools.qc.shading import shaded as shaded
from mvatools.qc.sheet import Picture, Row, cuts_through, draw, grey, window
from mvatools.qc.sheet import stacked as stacked
from mvatools.transforms.determinant import jacobian
from mvatools.transforms.regrid import any_onto_grid
from mvatools.transforms.resample import resample
from mvatools.transforms.warp import Warp


def overview(image: Image, caption: str) -> Picture:
    if image.acquisition is not None:
        square = Image(image.data, Grid.centred(image.grid.shape, 1 / np.array(image.grid.shape)))
        rows = [("Sinogram: columns across, angles upwards", grey(square))]
        return draw(rows, cuts_through(square.grid, flat=True), letters=False)
    return draw(
        [(caption, plain(image))], cuts_through(image.grid, bulk(image)), letters=image.grid.spacing_known
    )


def reconstruction(image: Image, centre: float) -> Picture:
    caption = f"Middle slice, axis at column {centre:.2f}. Arcs or doubled edges mean a wrong axis."
    return draw([(caption, grey(image))], cuts_through(image.grid, flat=True), letters=False)


def simulation(truth: Image, scan: Image) -> Picture:
    rows = [("An ideal scanner", grey(truth)), ("Simulated scan", grey(scan, window(truth)))]
    return draw(rows, cuts_through(truth.grid, bulk(truth)), letters=truth.grid.spacing_known)


def denoising(noisy: Image, clean: Image, noise_sd: float) -> Picture:
    limits, removed = window(noisy), noisy.with_data(noisy.volumes()[-1].data - clean.volumes()[-1].data)
    reach = 3 * noise_sd or 1
    rows = [
        ("Before", grey(noisy, limits)),
        ("After", grey(clean, limits)),
        ("Removed: this should show no anatomy", grey(removed, (-reach, reach))),
    ]
    return draw(rows, cuts_through(noisy.grid, bulk(noisy)), letters=noisy.grid.spacing_known)


def classes(image: Image, labels: Image, outliers: Image) -> Picture:
    key = ", ".join(f"{name} {colour}" for name, colour in zip((labels.labels or {}).values(), FIRST_COLOURS))
    key += ", ..." * (len(labels.labels or ()) > len(FIRST_COLOURS))
    marked = outlined(grey(image), lambda cut: cut.of(outliers) > 0.5, RED)
    rows = [("Image, with what fits no class in red", marked), (key, coloured(labels, grey(image)))]
    return draw(
        rows, cuts_through(image.grid, labels.with_data(labels.data > 0)), letters=image.grid.spacing_known
    )


def bias(image: Image, corrected: Image, field: Image) -> Picture:
    rows = [
        ("Before", grey(image)),
        ("After", grey(corrected, window(image))),
        (
            "The field, which should show no anatomy: red 1.5, blue its inverse",
            signed(field.with_data(np.log(field.data)), np.log(1.5)),
        ),
    ]
    return draw(rows, cuts_through(image.grid, bulk(image)), letters=image.grid.spacing_known)


def contour(image: Image, mask: Image, start: Image | None = None) -> Picture:
    """In the shades of the object's surroundings, which the whole image's range may flatten."""
    low, high = window(image)
    if mask.data.any():
        level = np.nanmedian(subsample(image.data[mask.data > 0]))
        near = subsample(np.atleast_3d(image.data)[bounding_box(np.atleast_3d(mask.data), 10)])
        if (reach := 2 * np.nanpercentile(np.abs(near - level), 55)) > (high - low) / 20:
            low, high = max(low, level - reach), max(min(high, level + reach), level + reach / 9)
    paint = grey(image, (low, high))
    if start is not None:
        start = any_onto_grid(start, image.grid, "starting mask")
        paint = outlined(paint, lambda cut: cut.of(start) > 0.5, CYAN)
    caption = "Contour" if start is None else "Start (cyan) and contour (red)"
    rows = [(caption, outlined(paint, lambda cut: cut.of(mask) > 0.5, RED))]
    return draw(rows, cuts_through(image.grid, mask), letters=image.grid.spacing_known)


def brain(image: Image, mask: Image) -> Picture:
    """Cuts at three depths, as a mask goes wrong at its ends."""
    rows = [("Brain mask", outlined(grey(image), lambda cut: cut.of(mask) > 0.5, RED))]
    shares = (0.5,) if image.grid.is_slice else (0.1, 0.42, 0.85)
    return stacked(*(draw(rows, cuts_through(image.grid, mask, share=each)) for each in shares))


def alignment(
    fixed: Image, moving: Image, aligned: Image, warp: Warp | None = None, one_sided: Image | None = None
) -> Picture:
    before = resample(moving.with_data(moving.data), [], fixed.grid, "linear").image
    rows: list[Row] = [
        (
            "Before: the moving image, with the fixed one's edges",
            with_edges(grey(before, window(moving)), fixed),
        ),
        ("After: the edges should follow the anatomy", with_edges(grey(aligned, window(moving)), fixed)),
    ]
    if one_sided is not None:
        rows.append(
            ("What only one image shows", outlined(grey(fixed), lambda cut: cut.of(one_sided) > 0.5, CYAN))
        )
    if warp is not None:
        rows.append(_volume_change_row(warp, total=False))
    return draw(rows, cuts_through(fixed.grid, bulk(fixed)), letters=fixed.grid.spacing_known)


def _volume_change_row(warp: Warp, *, total: bool) -> Row:
    ratios = jacobian(warp, total=total)
    logs = ratios.with_data(np.log(np.where(ratios.data > 0, ratios.data, np.nan)))
    return "Volume in the moving image: red 4 times larger, blue smaller, yellow folded", signed(
        logs, np.log(4)
    )


def volume_change(warp: Warp, *, total: bool) -> Picture:
    return draw(
        [_volume_change_row(warp, total=total)], cuts_through(warp.grid), letters=warp.grid.spacing_known
    )


def fusion(target: Image, labels: Image, confidence: Image) -> Picture:
    rows = [
        ("Labels", coloured(labels, grey(target))),
        ("Confidence: black a third of the vote, white all", grey(confidence, (1 / 3, 1))),
    ]
    return draw(
        rows, cuts_through(target.grid, labels.with_data(labels.data > 0)), letters=target.grid.spacing_known
    )


def template(image: Image, mean: Image, deviation: Image) -> Picture:
    low, high = window(mean)
    rows = [("Template", grey(image))] + [("The mean of the aligned scans", grey(mean))] * (mean is not image)
    rows.append(("Their deviation: white is a quarter of the range", grey(deviation, (0, (high - low) / 4))))
    return draw(rows, cuts_through(image.grid, bulk(image)), letters=image.grid.spacing_known)


def motion(table: Array) -> Picture:
    return traces(
        [
            ("Translation in mm: R red, A green, S blue", table[:, :3]),
            ("Rotation in degrees, about R red, A green, S blue", table[:, 3:6]),
            ("Framewise displacement in mm", table[:, 6:7]),
        ]
    )


def disagreement(truth: Image, found: Image, *, as_labels: bool) -> Picture:
    found = Image(found.data, found.grid, {} if as_labels else None)
    found = resample(found, [], truth.grid, "labels" if as_labels else "linear").image
    if as_labels:
        differs = truth.with_data(np.rint(truth.data) != found.data)
        rows = [
            ("Truth", coloured(truth)),
            ("Found", coloured(found)),
            ("Where they differ", grey(differs, (0, 1))),
        ]
    else:
        low, high = window(truth)
        difference = signed(truth.with_data(found.data - truth.data.astype(np.float32)), (high - low) / 4)
        rows = [
            ("Truth", grey(truth)),
            ("Found", grey(found, (low, high))),
            ("Found minus truth", difference),
        ]
    return draw(rows, cuts_through(truth.grid, bulk(truth)), letters=truth.grid.spacing_known)
