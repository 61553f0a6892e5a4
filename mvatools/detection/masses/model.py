"""A trained mass detector, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, get_args

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.options import MassPart
from mvatools.core.trained import Trained
from mvatools.detection.masses.candidates import CROP, Candidates
from mvatools.detection.masses.eigenmasses import Eigenmasses
from mvatools.detection.masses.gallery import AXES, Gallery
from mvatools.detection.masses.ranking import Ranking, probability

_OF_THE_TEMPLATE = ("direction", "deformation")


def measure_names(without: Sequence[str]) -> list[str]:
    """The measures that the ranking weighs, in its order. 2DPCA is the last."""
    return [each for each in get_args(MassPart) if each not in (*without, *_OF_THE_TEMPLATE)]


def first_measures(found: Candidates, template: Eigenmasses, without: Sequence[str]) -> Array:
    """(candidates, measures): all but 2DPCA, which learns from the false alarms that these leave."""
    measures = dict(found.measures)
    if "template" not in without:
        directed, deform = (each not in without for each in _OF_THE_TEMPLATE)
        energy = template.match(found.potential, found.centres, found.radii, directed=directed, deform=deform)
        # Busy tissue fits any template, and chance varies as one over the root of the contour's length.
        chance = found.potential.by_chance(found.centres, found.radii, directed)
        measures["template"] = (chance - energy) * np.sqrt(found.radii)
    return np.stack([measures[name] for name in measure_names([*without, "2dpca"])], axis=1)


@dataclass(frozen=True, eq=False)
class MassModel(Trained):
    """What `masses_train` learns, and `masses_detect` uses."""

    KIND, VERSION, MADE_BY = "mva mass detector", 1, "mva masses train"

    without: tuple[str, ...]
    checksums: tuple[int, ...]  # of the training films, so that a test on one of them can be pointed out
    masses: int
    masses_proposed: int  # those that had a candidate, and so were learned from
    template: Eigenmasses = field(repr=False)
    gallery: Gallery = field(repr=False)
    ranking: Ranking = field(repr=False)

    def __post_init__(self) -> None:
        template, gallery, ranking = self.template, self.gallery, self.ranking
        numbers = [each for part in (template, gallery, ranking) for each in vars(part).values()]
        if not (
            set(self.without) <= set(get_args(MassPart))
            and measure_names([*self.without, "2dpca"])
            and template.images.shape == (*template.shares.shape, CROP, CROP)
            and template.shares.shape == (max(template.shares.size, 1),)
            and (template.shares > 0).all()
            and gallery.axes.shape == (CROP, AXES)
            and gallery.examples.shape == (gallery.is_mass.size, CROP, AXES)
            and gallery.is_mass.dtype == bool
            and gallery.is_mass.ndim == 1
            and ranking.weights.shape == ranking.means.shape == ranking.deviations.shape
            and ranking.weights.shape == (len(measure_names(self.without)),)
            and (ranking.deviations > 0).all()
            and all(np.isfinite(each).all() for each in numbers if not isinstance(each, tuple))
        ):
            raise InputError("the model's parts do not fit together; train it again.")

    @property
    def weights(self) -> dict[str, float]:
        """The log odds that one deviation of each measure adds."""
        return dict(zip(measure_names(self.without), self.ranking.weights.tolist()))

    def scores(self, found: Candidates) -> Array:
        measures = first_measures(found, self.template, self.without)
        if "2dpca" not in self.without:
            measures = np.c_[measures, self.gallery.likeness(found.crops)]
        return probability(self.ranking.log_odds(measures))

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        facts = {key: getattr(self, key) for key in ("without", "checksums", "masses", "masses_proposed")}
        template = {"eigenmasses": self.template.images, "shares": self.template.shares}
        return facts, template | vars(self.gallery) | vars(self.ranking)

    @classmethod
    def restored(cls, facts: dict[str, Any], arrays: Mapping[str, Array]) -> Self:
        scales = arrays["means"], arrays["deviations"], arrays["weights"]
        return cls(
            tuple(map(str, facts["without"])),
            tuple(map(int, facts["checksums"])),
            int(facts["masses"]),
            int(facts["masses_proposed"]),
            Eigenmasses(arrays["eigenmasses"], arrays["shares"]),
            Gallery(arrays["axes"], arrays["examples"], arrays["is_mass"]),
            Ranking(*scales, arrays["offset"].item(), arrays["penalty"].item()),
        )
