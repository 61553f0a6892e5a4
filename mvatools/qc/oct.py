"""B-scans with their boundaries."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
from PIL import ImageDraw

from mvatools.core.grid import Array
from mvatools.detection.oct.segmentation import Finding, OctResult
from mvatools.qc.sheet import Picture, font, stacked

_COLOURS = ("red", "lime", "cyan", "yellow", "magenta", "orange", "deepskyblue", "salmon")
_WIDTH, _CAPTION, _MARGIN_ROWS = 1100, 40, 30


def b_scan(
    scan: Array, rows: Array, caption: str, windows: Sequence[Finding] = (), unclear: Array | None = None
) -> Picture:
    """The retina in a (columns, rows) scan, under bars for the flagged windows and the unclear columns."""
    top = int(np.clip(np.nanmin(rows) - _MARGIN_ROWS, 0, scan.shape[1] - 1))
    shown = np.nan_to_num(
        scan[:, top : int(np.nanmax(rows)) + _MARGIN_ROWS].T.astype(float), posinf=0, neginf=0
    )
    low, high = np.percentile(shown, [1, 99.7])
    grey = PIL.Image.fromarray((255 * np.clip((shown - low) / (high - low or 1), 0, 1)).astype(np.uint8))
    across = _WIDTH / len(scan)
    height = round(len(shown) * np.clip(across, 1, 2))
    sheet = PIL.Image.new("RGB", (_WIDTH, height + _CAPTION))
    sheet.paste(grey.resize((_WIDTH, height), PIL.Image.Resampling.BILINEAR), (0, _CAPTION))
    pen = ImageDraw.Draw(sheet)
    pen.text((4, 3), caption, "white", font())
    x = (np.arange(len(scan)) + 0.5) * across
    for number, boundary in enumerate(rows.T):
        y = (boundary - top + 0.5) * height / len(shown) + _CAPTION
        pen.line(list(zip(x.tolist(), y.tolist())), _COLOURS[number % len(_COLOURS)])
    for each in windows:
        left = (each.first_column - 1) * across
        pen.rectangle((left, _CAPTION - 18, each.last_column * across - 1, _CAPTION - 1), "darkred")
        pen.text((left + 3, _CAPTION - 18), each.kind, "white", font())
    for column in np.flatnonzero([] if unclear is None else unclear).tolist():
        pen.rectangle((column * across, _CAPTION, (column + 1) * across, _CAPTION + 5), "gold")
    return sheet


def segmented(result: OctResult, title: str = "Boundaries") -> Picture:
    """Of a volume: the middle B-scan, the least clear one, and the one with the widest flagged window."""
    frame = result.frame
    scans, unclear = frame.turned(frame.scans), np.atleast_2d(result.unclear)
    rows = frame.turned(frame.turned_rows(result.boundaries.rows.reshape(*unclear.shape, -1)))
    widest = sorted(result.windows, key=lambda each: each.first_column - each.last_column)[:1]
    chosen = {len(scans) // 2, int(unclear.sum(axis=1).argmax()), *(each.slice - 1 for each in widest)}
    return stacked(
        *(
            b_scan(
                scans[index],
                rows[index],
                f"{title}{f', B-scan {index + 1}' * (len(scans) > 1)}. Red: flagged. Yellow: unclear.",
                [each for each in result.windows if each.slice == index + 1],
                unclear[index],
            )
            for index in sorted(chosen)
        )
    )
