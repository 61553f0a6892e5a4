"""The picture for each kind of result."""

import colorsys
from collections.abc import Callable

import numpy as np

from mvatools.core.grid import Array, Grid
from mvatools.core.image import Image
from mvatools.core.intensity import subsample
from mvatools.core.labels import looks_like_labels
from mvatools.kernels.separable import gaussian
from mvatools.qc.plots import clouds as clouds
from mvatools.qc.plots import traces
from mvatools.qc.sheet import Cut, Picture, Row, cuts_through, draw, grey, window
from mvatools.transforms.determinant import jacobian
from mvatools.transforms.resample import resample
from mvatools.transforms.warp import Warp

Paint = Callable[[Cut], Array]
_FIRST_COLOURS = {"blue": (60, 120, 255), "green": (70, 200, 90), "sand": (255, 225, 130)}
_PALETTE = np.array(
    [
        *_FIRST_COLOURS.values(),
        *(
            np.multiply(colorsys.hsv_to_rgb(0.618 * number % 1, 0.7, 1 - number % 3 / 6), 255)
            for number in range(253)
        ),
    ]
)
_RED, _CYAN = (255, 60, 40), (40, 230, 255)


def _coloured(labels: Image, under: Paint | None = None) -> Paint:
    def paint(cut: Cut) -> Array:
        numbers = np.rint(cut.of(labels, smooth=False)).astype(np.int64)
        colours, base = _PALETTE[(numbers - 1) % len(_PALETTE)], 0 if under is None else under(cut)
        return np.where(
            numbers[..., None] != 0, colours if under is None else 0.6 * colours + 0.4 * base, base
        )

    return paint


def _borders(regions: Array) -> Array:
    return (regions != np.roll(regions, 1, 0)) | (regions != np.roll(regions, 1, 1))


def _outlined(under: Paint, regions: Callable[[Cut], Array], colour: tuple[int, int, int]) -> Paint:
    return lambda cut: np.where(_borders(regions(cut))[..., None], colour, under(cut))


def _edges(under: Paint, other: Image) -> Paint:
    """The ridges of another image's gradient, in red."""

    def paint(cut: Cut) -> Array:
        plane = gaussian(np.pad(cut.of(other), 1, "edge")[None], (0, 2, 2))[0]
        down, right = np.gradient(plane)
        strength = np.hypot(down, right)
        peaks = [
            (strength >= np.roll(strength, 1, axis)) & (strength > np.roll(strength, -1, axis))
            for axis in (0, 1)
        ]
        ridges = np.where(np.abs(down) > np.abs(right), *peaks) & (
            strength > 0.25 * np.percentile(strength, 99)
        )
        return np.where(ridges[1:-1, 1:-1, None], _RED, under(cut))

    return paint


def _signed(image: Image, limit: float) -> Paint:
    """Blue below 0, red above, and yellow for NaN."""
    missing = image.with_data(np.isnan(image.data))

    def paint(cut: Cut) -> Array:
        level = np.clip(cut.of(image) / limit, -1, 1)[..., None]
        colours = 255 - np.abs(level) * np.where(level > 0, (40, 225, 225), (225, 170, 30))
        return np.where(cut.of(missing, smooth=False)[..., None] > 0, (255, 220, 0), colours)

    return paint


def _plain(image: Image) -> Paint:
    return _coloured(image) if looks_like_labels(image) else grey(image)


def _bulk(image: Image) -> Image:
    return image.with_data(image.data > np.mean(window(image)) / 2)


def overview(image: Image, caption: str) -> Picture:
    if image.acquisition is not None:
        square = Image(image.data, Grid.centred(image.grid.shape, 1 / np.array(image.grid.shape)))
        rows = [("Sinogram: columns across, angles upwards", grey(square))]
        return draw(rows, cuts_through(square.grid, flat=True), letters=False)
    return draw(
        [(caption, _plain(image))], cuts_through(image.grid, _bulk(image)), letters=image.grid.spacing_known
    )


def reconstruction(image: Image, centre: float) -> Picture:
    caption = f"Middle slice, axis at column {centre:.2f}. Arcs or doubled edges mean a wrong axis."
    return draw([(caption, grey(image))], cuts_through(image.grid, flat=True), letters=False)


def denoising(noisy: Image, clean: Image, noise_sd: float) -> Picture:
    limits, removed = window(noisy), noisy.with_data(noisy.volumes()[-1].data - clean.volumes()[-1].data)
    reach = 3 * noise_sd or 1
    rows = [
        ("Before", grey(noisy, limits)),
        ("After", grey(clean, limits)),
        ("Removed: this should show no anatomy", grey(removed, (-reach, reach))),
    ]
    return draw(rows, cuts_through(noisy.grid, _bulk(noisy)), letters=noisy.grid.spacing_known)


def classes(image: Image, labels: Image, outliers: Image) -> Picture:
    key = ", ".join(
        f"{name} {colour}" for name, colour in zip((labels.labels or {}).values(), _FIRST_COLOURS)
    )
    marked = _outlined(grey(image), lambda cut: cut.of(outliers) > 0.5, _RED)
    rows = [("Image, with what fits no class in red", marked), (key, _coloured(labels, grey(image)))]
    return draw(
        rows, cuts_through(image.grid, labels.with_data(labels.data > 0)), letters=image.grid.spacing_known
    )


def bias(image: Image, corrected: Image, field: Image) -> Picture:
    rows = [
        ("Before", grey(image)),
        ("After", grey(corrected, window(image))),
        (
            "The field, which should show no anatomy: red 1.5, blue its inverse",
            _signed(field.with_data(np.log(field.data)), np.log(1.5)),
        ),
    ]
    return draw(rows, cuts_through(image.grid, _bulk(image)), letters=image.grid.spacing_known)


def contour(image: Image, mask: Image) -> Picture:
    rows = [("Contour", _outlined(grey(image), lambda cut: cut.of(mask) > 0.5, _RED))]
    return draw(rows, cuts_through(image.grid, mask), letters=image.grid.spacing_known)


def alignment(
    fixed: Image, moving: Image, aligned: Image, warp: Warp | None = None, one_sided: Image | None = None
) -> Picture:
    before = resample(moving.with_data(moving.data), [], fixed.grid, "linear").image
    rows: list[Row] = [
        ("Before: the moving image, with the fixed one's edges", _edges(grey(before, window(moving)), fixed)),
        ("After: the edges should follow the anatomy", _edges(grey(aligned, window(moving)), fixed)),
    ]
    if one_sided is not None:
        rows.append(
            ("What only one image shows", _outlined(grey(fixed), lambda cut: cut.of(one_sided) > 0.5, _CYAN))
        )
    if warp is not None:
        rows.append(_volume_change_row(warp, total=False))
    return draw(rows, cuts_through(fixed.grid, _bulk(fixed)), letters=fixed.grid.spacing_known)


def _volume_change_row(warp: Warp, *, total: bool) -> Row:
    ratios = jacobian(warp, total=total)
    logs = ratios.with_data(np.log(np.where(ratios.data > 0, ratios.data, np.nan)))
    return "Volume in the moving image: red 4 times larger, blue smaller, yellow folded", _signed(
        logs, np.log(4)
    )


def volume_change(warp: Warp, *, total: bool) -> Picture:
    return draw(
        [_volume_change_row(warp, total=total)], cuts_through(warp.grid), letters=warp.grid.spacing_known
    )


def motion(table: Array) -> Picture:
    return traces(
        [
            ("Translation in mm: R red, A green, S blue", table[:, :3]),
            ("Rotation in degrees, about R red, A green, S blue", table[:, 3:6]),
            ("Framewise displacement in mm", table[:, 6:7]),
        ]
    )


def growth(tissue: Image, density: Image, levels: tuple[float, float]) -> Picture:
    shades = (
        tissue.data
        if not tissue.is_series
        else tissue.data[..., :3] @ np.arange(1, 4)[: tissue.data.shape[3]]
    )
    under = grey(Image(shades, tissue.grid), (0, 1.3 * float(np.nanmax(subsample(shades))) or 1))

    def heat(cut: Cut) -> Array:
        level = np.sqrt(cut.of(density).clip(0, 1))[..., None]
        return (1 - level) * under(cut) + level * np.array([255, 140, 0])

    paint: Paint = heat
    for level, colour in zip(levels, (_CYAN, _RED)):
        paint = _outlined(paint, lambda cut, level=level: cut.of(density) >= level, colour)  # type: ignore[misc]
    caption = f"Cell density on the last day; outlines at {levels[0]} (cyan) and {levels[1]} (red)"
    return draw([(caption, paint)], cuts_through(density.grid, density))


def disagreement(truth: Image, found: Image, *, as_labels: bool) -> Picture:
    found = Image(found.data, found.grid, {} if as_labels else None)
    found = resample(found, [], truth.grid, "labels" if as_labels else "linear").image
    if as_labels:
        differs = truth.with_data(np.rint(truth.data) != found.data)
        rows = [
            ("Truth", _coloured(truth)),
            ("Found", _coloured(found)),
            ("Where they differ", grey(differs, (0, 1))),
        ]
    else:
        low, high = window(truth)
        difference = _signed(truth.with_data(found.data - truth.data.astype(np.float32)), (high - low) / 4)
        rows = [
            ("Truth", grey(truth)),
            ("Found", grey(found, (low, high))),
            ("Found minus truth", difference),
        ]
    return draw(rows, cuts_through(truth.grid, _bulk(truth)), letters=truth.grid.spacing_known)
