"""Reading a series as an image. Tilted and uneven stacks are resampled onto their regular grid."""

import math

import numpy as np

from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.core.threads import map_threads
from mvatools.io import voxels
from mvatools.io.dicom import pixels, segments, siemens
from mvatools.io.dicom.frames import Frame
from mvatools.io.dicom.placement import Placement, place
from mvatools.io.dicom.series import Series, Study
from mvatools.io.dicom.tags import quietly

_EVEN_SHARE = 0.1


def read(study: Study) -> Image:
    series = study.one()
    with quietly():
        placed = place(series.frames, sparse=series.modality == "SEG")
        _announce(series, placed)
        if series.modality == "SEG":
            return segments.read(series, placed, study.identifiers)
        frames = [frame for volume in placed.volumes for frame in volume]
        data = pixels.values(frames).reshape(*frames[0].size, -1, len(placed.volumes), order="F")
        if placed.tilt_degrees or placed.uneven_mm:
            data = _resampled(data, placed)
        step = seconds_per_volume(series, placed)
    if step is None and len(placed.volumes) > 1 and np.ptp(volume_times(placed)) > 0:
        warn("The DICOM volumes are not evenly spaced in time, so the image has no time step.")
    return Image(data, placed.grid, volume_step=step or 1.0, volume_unit="sec" if step else "unknown")


def _announce(series: Series, placed: Placement) -> None:
    first = series.frames[0]
    if placed.tilt_degrees:
        warn(
            f"The DICOM series has a gantry tilt of {placed.tilt_degrees:.1f} degrees; "
            "it was resampled onto a square grid."
        )
    if placed.uneven_mm:
        warn(
            "The DICOM series has uneven steps, {:.2f} to {:.2f} mm; it was resampled to {:.2f} mm.".format(
                *placed.uneven_mm, placed.grid.spacing_mm[2]
            )
        )
    if first.file.photometric == "MONOCHROME1":
        warn("The DICOM series is MONOCHROME1: viewers show high values dark. The values are kept.")
    if first.file.photometric == "colour":
        warn("The DICOM series is in colour; its luminance was read.")
    if not first.cosines and len(series.frames) > 1:
        warn("The DICOM frames state no position, so they were read as a series in time.")
    if first.size != first.file.shape[:0:-1] and "SliceNormalVector" not in siemens.csa(series.tags):
        warn(
            "The Siemens mosaic has lost its CSA header. Its slices were taken to run the default way; "
            "if they did not, the image is mirrored."
        )


def volume_times(placed: Placement) -> Array:
    """Each volume's start in seconds after the first: by the heartbeat in a cine, else by the clock."""
    firsts: list[Frame] = [volume[0] for volume in placed.volumes]
    triggers, clock = np.array([(frame.trigger, frame.seconds) for frame in firsts]).T
    times = triggers if (np.diff(triggers) > 0).all() else clock
    return (times - times[0]).round(4)


def seconds_per_volume(series: Series, placed: Placement) -> float | None:
    if len(placed.volumes) == 1:
        return None
    is_steady = len({volume[0].settings for volume in placed.volumes}) == 1
    repetition = is_steady * series.tags.number("RepetitionTime") / 1000
    steps = np.diff(volume_times(placed))
    if steps.min() <= 0:  # no times, or ones too coarse to tell the volumes apart
        return repetition or None
    if repetition and abs(steps.sum() - repetition * steps.size) < max(
        0.02 * steps.sum(), min(repetition / 2, 1)
    ):
        return repetition
    return float(steps.mean()) if np.ptp(steps) <= 2 * _EVEN_SHARE * steps.mean() else None


def _resampled(data: Array, placed: Placement) -> Array:
    """Linear interpolation. Beyond a slice lies the series' least value, as in the corners of a CT."""
    out = voxels.allocate((*placed.grid.shape3, data.shape[3]), data.dtype)
    fill, levels = np.fmin.reduce(data, axis=None), placed.corners[:, 2]
    work = np.result_type(data.dtype, np.float32)

    def shifted(index: int, volume: int) -> Array:
        plane = np.full(out.shape[1::-1], fill, work)
        part = data[:, :, index, volume].T.astype(work)
        starts = []
        for axis, shift in enumerate(placed.corners[index, 1::-1]):
            starts.append(math.floor(shift + 0.5))
            if share := work.type(shift - starts[-1]):
                size = part.shape[axis]
                nearby = np.take(part, np.clip(np.arange(size) - int(np.sign(share)), 0, size - 1), axis)
                part += abs(share) * (nearby - part)
        plane[starts[0] : starts[0] + part.shape[0], starts[1] : starts[1] + part.shape[1]] = part
        return plane

    def fill_slice(task: int) -> None:
        volume, level = divmod(task, out.shape[2])
        below, share = divmod(float(np.interp(level, levels, np.arange(len(levels)))), 1)
        plane = shifted(int(below), volume)
        if share:
            plane += work.type(share) * (shifted(int(below) + 1, volume) - plane)
        out[:, :, level, volume] = (plane if out.dtype.kind == "f" else np.rint(plane)).T

    map_threads(fill_slice, range(out.shape[2] * out.shape[3]))
    return out
