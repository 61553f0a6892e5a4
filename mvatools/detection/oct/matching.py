"""The direction, polarity and row size in which a scan is most like a model's training scans."""

from functools import cache

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.detection.oct.appearance import evidence, likeness
from mvatools.detection.oct.frames import Frame, background_level, possible_frames
from mvatools.detection.oct.model import OctModel

_SURELY_DARK = 0.4  # a background's level
_STEPS_AN_OCTAVE = 4
_SHARPENING = 0.6  # fewer rows make any edge look surer, by about this power of the zoom
_RIVAL = 0.4  # of the best frame's likeness
# Another row size needs a clear gain in likeness and a retina that is somewhat too thick or thin, or any
# gain and one that is far so. Oedema alone thickens a retina, but does not make it more like the model.
_CLEAR_GAIN, _SOMEWHAT, _FAR = 1.6, 1.2, 1.55


def _likeness(frame: Frame, model: OctModel, zoom: float) -> float:
    count = len(frame.scans)
    tried = {count // 4, count // 2, 3 * count // 4}
    return max(likeness(model.weights, model.profile, frame.scan(index, zoom)) for index in tried)


def matched(image: Image, model: OctModel) -> tuple[Frame, float]:
    """The scan's frame, and the model's rows to one of the scan's."""
    frames = possible_frames(image)
    if background_level(image) > _SURELY_DARK:
        frames += possible_frames(image, negative=True)
    scores = {
        each: _likeness(each, model, zoom)
        for each in frames
        if each.is_usable(zoom := each.zoom(model.row_mm))
    }
    if not scores:
        raise InputError(
            f"The scan's pixels are too far in size from the model's rows of {model.row_mm} mm. "
            "Correct them with 'mva edit header', or train on scans like this one."
        )
    frame = max(scores, key=scores.__getitem__)
    if frame.row_mm and model.row_mm:
        frame.announce()
        return frame, frame.zoom(model.row_mm)
    # At the wrong size, the right frame may not stand out.
    rivals = [each for each in scores if scores[each] >= _RIVAL * scores[frame]]
    sized = {each: _best_size(each, model, scores[each]) for each in rivals}
    frame = max(sized, key=sized.__getitem__)
    frame.announce()
    if (zoom := sized[frame][1]) != 1:
        warn(
            f"The scan's rows look about {zoom:.2g} times the size of the training scans', so it was "
            "resampled to match. To be exact, give --pixel-size both in training and here."
        )
    return frame, zoom


def _best_size(frame: Frame, model: OctModel, as_it_is: float) -> tuple[float, float]:
    """A likeness and its zoom, which is 1 unless the scan is clearly more like the model's at another."""

    @cache
    def score(step: int) -> float:
        zoom = 2 ** (step / _STEPS_AN_OCTAVE)
        return _likeness(frame, model, zoom) * zoom**_SHARPENING if frame.is_usable(zoom) else 0

    first = max(-3, 3, key=score)
    if not score(first) > as_it_is > 0:
        return as_it_is, 1.0
    steps = range(1, 8) if first > 0 else range(-7, 0)
    best = max(steps, key=lambda step: score(step - 1) + score(step) + score(step + 1))
    zoom, gain = 2 ** (best / _STEPS_AN_OCTAVE), score(best) / as_it_is
    if gain > 1 and _misfit(frame, model, zoom) > (_SOMEWHAT if gain > _CLEAR_GAIN else _FAR):
        return score(best), zoom
    return as_it_is, 1.0


def _misfit(frame: Frame, model: OctModel, zoom: float) -> float:
    """The factor by which the retina's thinner parts are off the prior's, in the way that the zoom mends."""
    rows = evidence(model.weights, frame.scan(len(frame.scans) // 2, zoom)).argmax(axis=2) / zoom
    found, usual = (np.percentile(np.ptp(each, axis=1), 30) for each in (rows, model.shape.mean))
    if not (found and usual):  # one boundary has no thickness
        return _FAR
    return float(found / usual if zoom < 1 else usual / found)
