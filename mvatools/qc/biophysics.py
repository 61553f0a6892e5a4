"""Pictures of growth, deformation and activation."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
from PIL import ImageDraw

from mvatools.biophysics.activation import EikonalResult, SpeedFit
from mvatools.biophysics.fit_landscape import Landscape
from mvatools.biophysics.personalisation import TumourFit
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.intensity import subsample
from mvatools.kernels.separable import fill_gaps
from mvatools.qc.paints import CYAN, RED, Paint, outlined
from mvatools.qc.sheet import Cut, Picture, Row, cuts_through, draw, font, grey
from mvatools.transforms.resample import resample
from mvatools.transforms.warp import Warp

_YELLOW, _GREEN, _WHITE = (255, 235, 60), (80, 255, 110), (255, 255, 255)
_RAMP = np.array([(30, 20, 90), (30, 110, 190), (40, 190, 150), (230, 220, 60), (230, 60, 40)])
_PLOT, _LEFT, _TOP = (480, 300), 70, 26
_ISOCHRONES = 10


def _ramp(levels: Array) -> Array:
    """Dark blue at 0, through green and yellow, to red at 1."""
    return np.stack([np.interp(levels, np.linspace(0, 1, len(_RAMP)), each) for each in _RAMP.T], -1)


def _shades(tissue: Image) -> Image:
    data = tissue.data
    return Image(data[..., :3] @ np.arange(1, 4)[: data.shape[3]] if tissue.is_series else data, tissue.grid)


def _anatomy(shades: Image) -> Paint:
    return grey(shades, (0, 1.3 * float(np.nanmax(subsample(shades.data))) or 1))


def _lines(
    under: Paint, image: Image, levels: Sequence[float], colours: Sequence[tuple[int, int, int]]
) -> Paint:
    for level, colour in zip(levels, colours):
        under = outlined(under, lambda cut, level=level: cut.of(image) >= level, colour)  # type: ignore[misc]
    return under


def _cells(under: Paint, density: Image, thresholds: Sequence[float]) -> Paint:
    def heat(cut: Cut) -> Array:
        level = np.sqrt(cut.of(density).clip(0, 1))[..., None]
        return (1 - level) * under(cut) + level * np.array([255, 140, 0])

    return _lines(heat, density, thresholds, (RED, CYAN))


def _pushed_rows(shades: Image, warp: Warp) -> list[Row]:
    moved = resample(shades.with_data(shades.data), [warp], shades.grid, "linear").image
    sizes = Image(np.linalg.norm(warp.displacement, axis=3) * np.atleast_3d(moved.data != 0), shades.grid)
    top, anatomy = float(sizes.data.max()) or 1.0, _anatomy(moved)
    return [
        (
            "Deformed tissue, with its former boundaries in yellow",
            outlined(anatomy, lambda cut: cut.of(shades, smooth=False).round(), _YELLOW),
        ),
        (
            f"Displacement, from 0 (dark blue) to {top:.3g} mm (red)",
            lambda cut: (
                (0.8 * _ramp(cut.of(sizes) / top) + 0.3 * anatomy(cut)) * (cut.of(moved) != 0)[..., None]
            ),
        ),
    ]


def growth(tissue: Image, density: Image, thresholds: Sequence[float], pushed: Warp | None) -> Picture:
    shades = _shades(tissue)
    caption = f"Cell density on the last day; outlines at {thresholds[0]} (red) and {thresholds[1]} (cyan)"
    rows = [(caption, _cells(_anatomy(shades), density, thresholds))]
    if pushed is not None:
        rows += _pushed_rows(shades, pushed)
    return draw(rows, cuts_through(density.grid, density), letters=density.grid.spacing_known)


def tumour_fit(fit: TumourFit) -> Picture:
    under = _anatomy(fit.tissue)
    rows = [
        (
            "Last scan. Core: fitted red, drawn yellow. Whole tumour: fitted cyan, drawn green",
            _lines(_cells(under, fit.density, fit.thresholds), fit.seen, (0.5, 1.5), (_GREEN, _YELLOW)),
        ),
        (
            "Forecast, and the target in white",
            _lines(_cells(under, fit.forecast, fit.thresholds), fit.target, [0.5], [_WHITE]),
        ),
    ]
    slices = draw(rows, cuts_through(fit.seen.grid, fit.seen), letters=fit.seen.grid.spacing_known)
    return _stacked(slices, _landscape(fit.landscape()))


def _landscape(found: Landscape) -> Picture:
    top = float(np.percentile(np.append(found.misfit[np.isfinite(found.misfit)], 2), 90).clip(2))
    levels = np.log(found.misfit.clip(1, top)) / np.log(top)
    centres = 0.5, 0.5, levels.shape[1] - 0.5, len(levels) - 0.5
    picture = PIL.Image.fromarray(levels[::-1].astype(np.float32))
    smooth = picture.resize(_PLOT, PIL.Image.Resampling.BILINEAR, centres)
    caption = (
        f"Misfit, least in blue and {top:.0f} times that in red. A long valley is what scans cannot tell"
    )
    across, up = (np.geomspace(each[0], each[-1], 5) for each in (found.widths_mm, found.heights))
    sheet, pen = _axes(caption, "front width, mm", across, found.height_name, up)
    sheet.paste(PIL.Image.fromarray(_ramp(np.asarray(smooth)).astype(np.uint8)), (_LEFT, _TOP))
    x, y = (np.log(at / each[0]) / np.log(each[-1] / each[0]) for at, each in zip(found.best, (across, up)))
    pen.circle((_LEFT + x * _PLOT[0], _TOP + (1 - y) * _PLOT[1]), 4, outline="white", width=2)
    return sheet


def _axes(
    caption: str, x_name: str, across: Array, y_name: str, up: Array
) -> tuple[Picture, ImageDraw.ImageDraw]:
    """An empty plot, with evenly spaced ticks of these values."""
    sheet = PIL.Image.new("RGB", (_LEFT + _PLOT[0] + 200, _TOP + _PLOT[1] + 26))
    pen, right, bottom = ImageDraw.Draw(sheet), _LEFT + _PLOT[0], _TOP + _PLOT[1]
    pen.text((4, 3), caption, "white", font())
    pen.rectangle((_LEFT, _TOP, right, bottom), outline="grey")
    for share, x, y in zip(np.linspace(0, 1, len(across)).tolist(), across, up):
        pen.text((_LEFT + share * _PLOT[0], bottom + 12), f"{x:.3g}", "white", font(), "mm")
        pen.text((_LEFT - 6, bottom - 6 - share * (_PLOT[1] - 12)), f"{y:.3g}", "white", font(), "rm")
    pen.text((right + 10, _TOP), f"Up: {y_name}\nAcross: {x_name}", "white", font())
    return sheet, pen


def _stacked(top: Picture, bottom: Picture) -> Picture:
    whole = PIL.Image.new("RGB", (max(top.width, bottom.width), top.height + bottom.height))
    whole.paste(top)
    whole.paste(bottom, (0, top.height))
    return whole


def deformation(tissue: Image, warp: Warp, image: Image | None) -> Picture:
    def bounded(under: Paint, labels: Image) -> Paint:
        return outlined(under, lambda cut: cut.of(labels, smooth=False), RED)

    rows = _pushed_rows(tissue, warp)
    if image is not None:
        moved = resample(tissue.with_data(tissue.data, labels={}), [warp], tissue.grid, "labels").image
        scan = grey(resample(image.with_data(image.data), [], tissue.grid, "linear").image)
        rows += [
            ("Before", bounded(scan, tissue)),
            ("After: the boundaries should follow the edges", bounded(scan, moved)),
        ]
    focus = Image((warp.displacement**2).sum(axis=3) * np.atleast_3d(tissue.data != 0), tissue.grid)
    return draw(rows, cuts_through(tissue.grid, focus), letters=tissue.grid.spacing_known)


def activation(result: EikonalResult) -> Picture:
    times = result.times
    reached, first = times.with_data(np.isfinite(times.data)), float(np.nanmin(times.data))
    levels = (np.atleast_3d(times.data) - first) / (result.latest - first or 1)
    smooth = times.with_data(fill_gaps(np.nan_to_num(levels), np.isfinite(levels)))
    bands = outlined(
        lambda cut: _ramp(cut.of(smooth)), lambda cut: (cut.of(smooth) * _ISOCHRONES).astype(int), _WHITE
    )
    caption = f"Activation time, from {first:.4g} (dark blue) to {result.latest:.4g} (red)"
    rows: list[Row] = [(caption, lambda cut: bands(cut) * (cut.of(reached) > 0.5)[..., None])]
    cuts = cuts_through(times.grid, times.with_data(levels <= 0.05))
    slices = draw(rows, cuts, letters=times.grid.spacing_known)
    return _stacked(slices, _scatter(result.fit)) if result.fit else slices


def _scatter(fit: SpeedFit) -> Picture:
    both = np.stack([fit.measured, fit.predicted], 1)
    ticks = np.linspace(both.min(), both.max(), 5)
    sheet, pen = _axes(
        "Times at the measured points: they should lie on the line", "measured", ticks, "model", ticks
    )
    pen.line((_LEFT, _TOP + _PLOT[1], _LEFT + _PLOT[0], _TOP), "grey")
    for x, y in ((both - ticks[0]) / (np.ptp(ticks) or 1)).tolist():
        pen.circle((_LEFT + x * _PLOT[0], _TOP + (1 - y) * _PLOT[1]), 2.5, fill=_GREEN)
    return sheet
