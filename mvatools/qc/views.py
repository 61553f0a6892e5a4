"""Pictures of any image with an overlay, and of the results of filters and edits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import PIL.Image

from mvatools.core.errors import InputError, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.layout import reorient
from mvatools.qc import sheet
from mvatools.qc.paints import RED, Paint, bulk, coloured, plain, signed
from mvatools.qc.pictures import overview
from mvatools.qc.sheet import Cut, Picture, Row, cuts_through, draw, grey
from mvatools.transforms.regrid import onto_grid

_GAP = 6


def view(
    image: Image,
    *,
    overlay: Image | None = None,
    point: Sequence[float] | None = None,
    window: Sequence[float] | None = None,
    volume: int = 0,
) -> Picture:
    """Axial, coronal and sagittal slices, through `point` (RAS) or else the bulk of the overlay or image.

    An overlay of labels is coloured by label, and any other by value. `window` is the values to show
    as black and white. `volume` picks one of a series, from 0.
    """
    counts = [each.data.shape[3] for each in (image, overlay) if each and each.is_series]
    check_range("--volume", volume, 0, min(counts, default=1) - 1)
    if window is not None and not (len(window) == 2 and np.isfinite(window).all() and window[0] < window[1]):
        raise InputError("--window needs a low and a higher value, as in -100,300.")
    if image.acquisition is not None and (overlay, point, window) == (None, None, None):
        return overview(image, "")
    image = image.volumes()[volume * image.is_series]
    limits = sheet.window(image) if window is None else (window[0], window[1])
    as_labels = window is None and overlay is None and looks_like_labels(image)
    paint = coloured(image) if as_labels else grey(image, limits)
    caption = "Labels" if as_labels else f"Black {limits[0]:.4g}, white {limits[1]:.4g}"
    focus = bulk(image)
    if overlay is not None:
        overlay = overlay.volumes()[volume * overlay.is_series]
        if looks_like_labels(overlay):
            overlay = replace(overlay, data=label_values(overlay, "overlay"), labels={})
        overlay = onto_grid(overlay, image.grid, "overlay")
        if overlay.labels is None:
            top = _peak(overlay)
            paint, caption = _heat(overlay, paint, top), f"{caption}; yellow {top:.4g}"
            focus = overlay.with_data(np.abs(overlay.data) > top / 2)
        else:
            paint, focus = coloured(overlay, paint), _marked(overlay)
    cuts = _cuts(focus) if point is None else _cuts_at(image, point)
    return draw([(caption, paint)], cuts, letters=image.grid.spacing_known)


def _peak(image: Image) -> float:
    """A size that few of the non-zero values pass."""
    values = image.volumes()[-1].data.T
    sizes = np.abs(values[np.isfinite(values) & (values != 0)].astype(np.float64))
    return float(np.percentile(sizes, 99.5)) if sizes.size else 1.0


def _heat(image: Image, under: Paint, top: float) -> Paint:
    """Clear at 0, then red to yellow; blue to cyan below 0."""

    def paint(cut: Cut) -> Array:
        level = np.clip(cut.of(image) / top, -1, 1)[..., None]
        size = np.abs(level)
        colours = np.where(level > 0, (255, 0, 0), (0, 0, 255)) + size * np.array([0, 230, 0])
        opacity = 0.85 * np.minimum(2 * size, 1)
        return opacity * colours + (1 - opacity) * under(cut)

    return paint


def _marked(labels: Image) -> Image:
    return labels.with_data(labels.data != 0)


def _cuts(focus: Image) -> list[Cut]:
    """Through the middle of the focus or, if that misses it, through its voxel nearest to there."""
    focus = focus.volumes()[-1]
    cuts, ordered = cuts_through(focus.grid, focus), np.atleast_3d(reorient(focus, "RAS").data)
    if not ordered.any() or all(np.moveaxis(ordered, cut.axis, 0)[cut.index].any() for cut in cuts):
        return cuts
    places = np.argwhere(ordered)
    nearest = places[np.argmin(sum((places[:, cut.axis] - cut.index) ** 2 for cut in cuts))]
    return [replace(cut, index=int(nearest[cut.axis])) for cut in cuts]


def _cuts_at(image: Image, point: Sequence[float]) -> list[Cut]:
    if len(point) != 3:
        raise InputError("--point needs three numbers, as in 25,-10,30.")
    voxel = reorient(Image(image.data, image.grid), "RAS").grid.voxel_at(point, "--point")
    return [replace(cut, index=voxel[cut.axis]) for cut in cuts_through(image.grid)]


def _sheet(rows: Sequence[Row], focus: Image) -> Picture:
    return draw(rows, _cuts(focus), letters=focus.grid.spacing_known)


def labelled(image: Image, labels: Image, caption: str) -> Picture:
    return _sheet([("Image", grey(image)), (caption, coloured(labels, grey(image)))], _marked(labels))


def traced(image: Image, edges: Image) -> Picture:
    under = grey(image)
    rows: list[Row] = [
        ("Image", under),
        ("Edges", lambda cut: np.where(cut.of(edges)[..., None] > 0.4, RED, under(cut))),
    ]
    return _sheet(rows, edges)


def filtered(image: Image, result: Image, caption: str) -> Picture:
    low, high = sheet.window(result)
    rows = [("Image", plain(image)), (f"{caption}: black {low:.3g}, white {high:.3g}", grey(result))]
    return _sheet(rows, bulk(image))


def projections(image: Image, response: Image) -> Picture:
    """The largest value along each line of sight, which is how vessels are read."""

    def projected(source: Image, limits: tuple[float, float]) -> Paint:
        ordered = reorient(source.volumes()[-1], "RAS")

        def paint(cut: Cut) -> Array:
            brightest = np.fmax.reduce(np.atleast_3d(ordered.data), axis=cut.axis, keepdims=True)
            return grey(ordered.with_data(np.broadcast_to(brightest, ordered.grid.shape3)), limits)(cut)

        return paint

    rows = [
        ("Image", grey(image)),
        ("Vesselness", _heat(response, grey(image), 0.7)),
        ("Largest vesselness along each line of sight", projected(response, (0, 1))),
    ]
    return _sheet(rows[: 3 - image.grid.is_slice], response.with_data(response.data > 0.2))


def reshaped(before: Image, after: Image) -> Picture:
    gained = after.with_data(_marked(after).data.astype(np.int8) - (before.data > 0.5))
    rows = [
        ("Before", coloured(before)),
        ("After", coloured(after)),
        ("Added (red) and removed (blue)", signed(gained, 1)),
    ]
    return _sheet(rows, _marked(gained if gained.data.any() else after))


def distances(distance: Image) -> Picture:
    inside = distance.with_data(distance.data < 0)
    depth = -float(distance.data.min())
    return _sheet([(f"Blue inside, to {depth:.3g} mm; red outside", signed(distance, 1.5 * depth))], inside)


def one_above_another(images: Sequence[tuple[str, Image]]) -> Picture:
    """Images that need not share a grid, each captioned with its own."""
    parts = []
    for caption, image in images:
        sizes = " x ".join(f"{each:.3g}" for each in image.grid.spacing_mm[: len(image.grid.shape)])
        parts.append(
            overview(image, f"{caption}: {' x '.join(map(str, image.grid.shape))} voxels of {sizes} mm")
        )
    whole = PIL.Image.new(
        "RGB", (max(each.width for each in parts), sum(each.height + _GAP for each in parts))
    )
    for number, part in enumerate(parts):
        whole.paste(part, (0, sum(each.height + _GAP for each in parts[:number])))
    return whole


def before_and_after(before: Image, after: Image) -> Picture:
    return one_above_another([("Before", before), ("After", after)])


def ends_of(volumes: Sequence[Image]) -> Picture:
    numbers = sorted({0, len(volumes) // 2, len(volumes) - 1})
    return one_above_another([(f"Volume {number}", volumes[number]) for number in numbers])
