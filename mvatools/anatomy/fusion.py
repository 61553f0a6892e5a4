"""Labelling a scan from several labelled ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mvatools.anatomy.shades import matched, standardised
from mvatools.anatomy.votes import ABSENT, Ballot, patch_ballot
from mvatools.core import options
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.intensity import bounding_box
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.layout import Layout, reorient
from mvatools.core.messages import warn
from mvatools.kernels.separable import finite_values
from mvatools.registration.deformable import demons
from mvatools.registration.linear import Start
from mvatools.registration.multilevel import DeformableResult
from mvatools.transforms.chain import Transform
from mvatools.transforms.resample import resample

MOST_ATLASES = 500
_LEAST_OVERLAP, _LEAST_AGREEMENT, _STRAY_SHARE = 0.1, 0.25, 0.5


@dataclass(frozen=True)
class FusionResult:
    labels: Image
    confidence: Image  # the winning label's share of the vote
    classes: list[dict[str, Any]]  # each label that was found, with its name and volume_ml
    mean_confidence: float  # over the labelled voxels
    agreement: list[
        float | None
    ]  # each atlas's Dice with the result, over all labels; None if it was left out


def fuse(
    target: Image,
    atlases: Iterable[tuple[Image, Image]],
    *,
    method: options.FusionMethod = options.FUSION_METHOD,
    registered: bool = False,
    init: Start = "auto",
    patch: int = options.PATCH_VOXELS,
    search: int = options.SEARCH_VOXELS,
    seed: int = options.SEED,
) -> FusionResult:
    """Register each (image, labels) to `target` by `demons`, unless they are `registered`, and let them vote.

    'weighted' trusts an atlas where its patches match the target's. 'joint' also discounts atlases that err
    alike. `patch` and `search` are radii in voxels. An atlas that cannot be aligned is left out, with a
    warning. Raises ResultError if most are, or if the rest hardly agree.
    """
    check_choice("method", method, options.FusionMethod)
    check_range("--patch", patch, 1, 5)
    check_range("--search", search, 0, 5)
    target.require_single("target")
    patches, searches = (
        np.ceil(each * Layout.of(target).grid.per_voxel - 0.4).astype(int) for each in (patch, search)
    )
    panel = _Panel(target, (patches + searches + 1) * (patches + searches > 0), method != "majority")
    used = [
        panel.add(*atlas, number, None if registered else init, seed)
        for number, atlas in enumerate(atlases, 1)
    ]
    if not used:
        raise InputError("Give at least one --atlas IMAGE,LABELS.")
    if 2 * sum(used) < len(used):
        raise ResultError(f"Only {sum(used)} of the {len(used)} atlases could be aligned with the target.")
    result = panel.decide(method, patches.tolist(), searches.tolist(), used)
    _judge(result, registered)
    return result


def register_atlas(
    target: Image, image: Image, init: Start = "auto", seed: int = options.SEED
) -> DeformableResult:
    """Smoother than for one atlas: a forced match would hide from the weights where an atlas is wrong."""
    return demons(
        target,
        image,
        init=init,
        seed=seed,
        smoothness=1.4,
        regulariser="diffusion",
        iterations=(40, 60, 40, 10),
    )


def _judge(result: FusionResult, registered: bool) -> None:
    usual = float(np.median([each for each in result.agreement if each is not None]))
    if usual < _LEAST_AGREEMENT:
        remedy = "are registered to the target" if registered else "show the target's anatomy"
        raise ResultError(
            f"The atlases hardly agree (Dice {usual:.2f}). "
            f"Check that they {remedy}, and number labels alike.",
            result,
        )
    for number, each in enumerate(result.agreement, 1):
        if each is not None and each < _STRAY_SHARE * usual:
            warn(f"Atlas {number} agrees with the result by Dice {each:.2f}, and most by {usual:.2f}.")


class _Panel:
    """The atlases on the target's grid. Labels are held as their places in `_values`."""

    def __init__(self, target: Image, margins: Array, with_images: bool) -> None:
        self._target, self._layout, self._margins = target, Layout.of(target), margins
        self._with_images = with_images
        self._images: list[Array] = []
        self._labels: list[Array] = []
        self._values, self._names = [0], dict[int, str]()

    def add(self, image: Image, labels: Image, number: int, init: Start | None, seed: int) -> bool:
        """Bring an atlas in, registering it unless `init` is None. Return whether it could be aligned."""
        check_range("The number of atlases", number, 1, MOST_ATLASES)
        places = self._numbered(image, labels, number)
        chain: list[Transform] = []
        if init is not None:
            try:
                found = register_atlas(self._target, image, init, seed)
            except ResultError as error:
                warn(f"Atlas {number} is left out. {error}")
                return False
            except InputError as error:
                raise InputError(f"Atlas {number}, the moving image: {error}") from error
            chain, image = [found.warp], found.image
        moved = resample(places, chain, self._target.grid, "labels", ABSENT)
        if (
            moved.overlap
            * max(
                1,
                self._target.grid.size
                * self._target.grid.voxel_ml
                / (labels.grid.size * labels.grid.voxel_ml),
            )
            < _LEAST_OVERLAP
        ):
            raise InputError(
                f"The labels of atlas {number} barely overlap the target; check them with 'mva info'."
            )
        self._labels.append(self._layout.pack(moved.image.data, np.uint16))
        if self._with_images:
            self._images.append(
                self._packed(resample(image.with_data(image.data), [], self._target.grid).image)
            )
        return True

    def _numbered(self, image: Image, labels: Image, number: int) -> Image:
        image.require_single(f"image of atlas {number}")
        labels.require_single(f"label map of atlas {number}")
        if not looks_like_labels(labels):
            raise InputError(
                f"The second file of atlas {number} is no label map. Write --atlas IMAGE,LABELS."
            )
        data = label_values(labels, f"label map of atlas {number}")
        runs = data.ravel("K")
        present = np.unique(runs[np.append(True, runs[1:] != runs[:-1])])
        if not present.any():
            raise InputError(f"The label map of atlas {number} is empty.")
        if len(self._values) > 1 and set(self._values[1:]).isdisjoint(present.tolist()):
            raise InputError(f"Atlas {number} shares no label with those before it; number the labels alike.")
        if not reorient(labels, image.grid.orientation).grid.matches(image.grid):
            warn(f"The labels of atlas {number} are not on its scan's grid. Check that they are that scan's.")
        for value, name in (labels.labels or {}).items():
            if name != f"label {value}" and self._names.setdefault(value, name).casefold() != name.casefold():
                raise InputError(
                    f"Label {value} is {name!r} in atlas {number}, "
                    f"and {self._names[value]!r} in an earlier one."
                )
        self._values += sorted(set(present.tolist()) - set(self._values))
        check_range("The number of labels", len(self._values), 1, ABSENT - 1)
        places = {value: place for place, value in enumerate(self._values)}
        table = np.array([places[value] for value in present.tolist()], np.int32)
        return Image(table[np.searchsorted(present, data.T)].T, labels.grid, {})

    def _packed(self, image: Image) -> Array:
        return finite_values(self._layout.pack(image.data), "image")[0]

    def decide(self, method: str, patch: list[int], search: list[int], used: list[bool]) -> FusionResult:
        winners, contested = self._labels[0].copy(), np.zeros(self._labels[0].shape, bool)
        for each in self._labels[1:]:
            np.copyto(winners, each, where=winners == ABSENT)
            contested |= (each != winners) & (each != ABSENT)
        shares = (winners != ABSENT).astype(np.float32)
        winners[winners == ABSENT] = 0
        if contested.any():
            winners[contested], shares[contested] = self._vote(contested, method, patch, search)
        scores = iter([_pooled_dice(winners, each) for each in self._labels])
        values, grid = np.array(self._values), self._target.grid
        labels = Image(self._layout.unpack(values.astype(np.int32)[winners]), grid)
        names = {value: self._names.get(value, f"label {value}") for value in sorted(self._values) if value}
        counts = dict(zip(self._values, np.bincount(winners.ravel(), minlength=len(values)).tolist()))
        return FusionResult(
            Image(label_values(labels, "result"), grid, names),
            Image(self._layout.unpack(shares), grid),
            [
                {"label": value, "name": name, "volume_ml": counts[value] * grid.voxel_ml}
                for value, name in names.items()
                if counts[value]
            ],
            float(shares[winners > 0].mean(dtype=np.float64)) if winners.any() else 0.0,
            [next(scores) if each else None for each in used],
        )

    def _vote(
        self, contested: Array, method: str, patch: list[int], search: list[int]
    ) -> tuple[Array, Array]:
        box = bounding_box(contested, self._margins)
        widths = [
            (margin - inner.start + outer.start, margin - outer.stop + inner.stop)
            for margin, inner, outer in zip(self._margins.tolist(), bounding_box(contested), box)
        ]

        def padded(volume: Array) -> Array:
            return np.pad(volume[box], widths, "edge")

        contested = np.pad(contested[box], widths)
        labels, places = np.stack([padded(each).ravel() for each in self._labels]), np.flatnonzero(contested)
        if method == "majority":
            ballot = Ballot.even(places, len(labels))
        else:
            target = standardised(padded(self._packed(self._target)), places)
            images = np.empty((len(labels), *target.shape), np.float32)
            for image in images:
                image[:] = matched(padded(self._images.pop(0)), target, places)
            ballot = patch_ballot(target, images, labels, contested, patch, search, joint=method == "joint")
        return ballot.count(labels, places, len(self._values))


def _pooled_dice(winners: Array, labels: Array) -> float:
    sizes = sum(int(np.count_nonzero((labels != ABSENT) & (each > 0))) for each in (winners, labels))
    return 2 * int(np.count_nonzero((winners == labels) & (winners > 0))) / max(sizes, 1)
