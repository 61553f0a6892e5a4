"""Learning a mass detector from marked films, and trying it on patients whom it has not seen."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from mvatools.core import options
from mvatools.core.blas import one_blas_thread
from mvatools.core.errors import InputError, ResultError, check_choice, check_range
from mvatools.core.grid import Array
from mvatools.core.messages import track, warn
from mvatools.core.threads import map_threads
from mvatools.detection.checks import check_kind
from mvatools.detection.masses.candidates import Candidates, find_candidates
from mvatools.detection.masses.detecting import best_marks
from mvatools.detection.masses.eigenmasses import Eigenmasses
from mvatools.detection.masses.film import pixel_mm, prepare
from mvatools.detection.masses.gallery import Gallery
from mvatools.detection.masses.model import MassModel, first_measures, measure_names
from mvatools.detection.masses.planes import PIXEL_MM
from mvatools.detection.masses.ranking import Ranking
from mvatools.detection.masses.truth import MarkedFilm, checksum, hits

_FILL = 0.75  # a mass's radius over that of the circle drawn around it
_LEAST_PROPOSED = 0.6
_ALARMS_A_FILM, _MOST_EXAMPLES = 5, 200  # in the gallery; the limit is for each kind
_MOST_SINGLE_FOLDS, _FOLDS = 25, 10


@dataclass(frozen=True, eq=False)
class Studied:
    """What training needs of a film. None of it depends on another film, so folds can share it."""

    found: Candidates
    masses: Array
    matches: Array  # the candidate that fits each mass best, for those that have one
    false: Array  # the candidates that lie in no mass
    patient: int
    checksum: int
    pixel_mm: float


@contextmanager
def naming(film: MarkedFilm, number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{film.name or f'Film {number + 1}'}: {error}") from error


@one_blas_thread()
def study(films: Iterable[MarkedFilm]) -> list[Studied]:
    """Only one image is held at a time."""
    studied: list[Studied] = []
    patients: dict[object, int] = {}
    for number, film in enumerate(films):
        check_kind("film", film, MarkedFilm, "read_marked_films")
        with naming(film, number):
            found, grid, own = find_candidates(prepare(film.image)), film.image.grid, checksum(film.image)
            if (np.abs(film.masses[:, :2] / np.array(grid.shape3)[grid.extended] - 0.5) > 0.5).any():
                raise InputError("A mass is centred outside the image; give columns and rows in its pixels.")
            if any(each.checksum == own for each in studied):
                raise InputError("It is the same image as an earlier film; list each film under one id.")
        patient = patients.setdefault(film.patient or number, len(patients))
        hit, size = hits(found.pixels, film.masses), pixel_mm(grid)
        matches = []
        for index in np.unique(hit[hit >= 0]):
            centre, radius = film.masses[index, :2], film.masses[index, 2]
            misfit = np.linalg.norm(found.pixels - centre, axis=1) / radius
            misfit += np.abs(np.log(found.radii * PIXEL_MM / (_FILL * radius * size)))
            matches.append(np.where(hit == index, misfit, np.inf).argmin())
        false = np.flatnonzero(hit < 0)
        studied.append(Studied(found, film.masses, np.array(matches, int), false, patient, own, size))
    return studied


def masses_train(films: Iterable[MarkedFilm], *, without: Sequence[str] = ()) -> MassModel:
    """Learn eigenmasses, a 2DPCA gallery and the weight of each measure. `without` leaves parts out."""
    _check_parts(without)
    studied = study(films)
    _check_patients(studied, 2, "Training")
    model = fit(studied, without)
    _check_proposed(studied, model)
    return model


@dataclass(frozen=True, eq=False)
class HeldOut:
    """For each film, its marks from a model that never saw its patient, its masses and its patient."""

    marks: list[Array]
    masses: list[Array]
    patients: list[int]
    folds: int


def masses_cross_validate(
    films: Iterable[MarkedFilm], *, folds: int | None = None, without: Sequence[str] = ()
) -> HeldOut:
    """Train and detect in folds of whole patients: by default one patient each, or 10 folds if over 25."""
    _check_parts(without)
    check_range("--folds", folds, 2)
    return cross_validate(study(films), folds, without)


@one_blas_thread()
def cross_validate(studied: list[Studied], folds: int | None, without: Sequence[str]) -> HeldOut:
    _check_patients(studied, 3, "Cross-validation")
    _check_proposed(studied, None)
    order = list(dict.fromkeys(each.patient for each in sorted(studied, key=lambda it: not it.matches.size)))
    count = min(folds or (_FOLDS if len(order) > _MOST_SINGLE_FOLDS else len(order)), len(order))
    marks: dict[Studied, Array] = {}
    for fold in track(range(count), "Leaving patients out"):
        out = set(order[fold::count])
        training = [each for each in studied if each.patient not in out]
        _check_patients(training, 2, f"Training in each of {count} folds")
        model = fit(training, without)
        marks |= {each: _marks(each, model) for each in studied if each.patient in out}
    patients = [each.patient for each in studied]
    return HeldOut([marks[each] for each in studied], [each.masses for each in studied], patients, count)


def try_model(films: Iterable[MarkedFilm], model: MassModel) -> list[Array]:
    """The marks of each film."""
    check_kind("model", model, MassModel)
    studied = study(films)
    if seen := sum(each.checksum in model.checksums for each in studied):
        warn(f"The model was trained on {seen} of these films, which flatters it. Leave out --model.")
    return [_marks(each, model) for each in studied]


@one_blas_thread()
def _marks(film: Studied, model: MassModel) -> Array:
    return best_marks(film.found, model.scores(film.found), film.pixel_mm, options.MASS_MARKS)[1]


@one_blas_thread()
def fit(studied: list[Studied], without: Sequence[str]) -> MassModel:
    """Each mass counts once, by its best candidate; the others within its circle count as nothing."""
    chosen = [np.r_[each.matches, each.false] for each in studied]
    is_mass = np.concatenate([np.arange(len(own)) < len(each.matches) for each, own in zip(studied, chosen)])
    patients = np.repeat([each.patient for each in studied], list(map(len, chosen)))
    crops = np.concatenate([each.found.crops[own] for each, own in zip(studied, chosen)])
    masses = np.flatnonzero(is_mass)
    masses = masses[:: -(-len(masses) // _MOST_EXAMPLES)]
    template = Eigenmasses.of(crops[masses])
    parts = map_threads(lambda each: first_measures(each.found, template, without), studied)
    measures = np.concatenate([part[own] for part, own in zip(parts, chosen)])
    ranking = Ranking.of(measures, is_mass, patients)

    worst = np.argsort(-ranking.log_odds(measures), kind="stable")
    examples = np.r_[masses, worst[~is_mass[worst]][: min(_ALARMS_A_FILM * len(studied), _MOST_EXAMPLES)]]
    gallery = Gallery.of(crops[examples], is_mass[examples])
    if "2dpca" not in without:
        # A patient's own examples are hidden from her candidates, as they will be for a new patient.
        likeness = np.empty(len(crops))
        for patient in np.unique(patients):
            own = patients == patient
            likeness[own] = gallery.likeness(crops[own], ~own[examples])
        ranking = Ranking.of(np.c_[measures, likeness], is_mass, patients)
    checksums, total = tuple(each.checksum for each in studied), sum(len(each.masses) for each in studied)
    return MassModel(tuple(without), checksums, total, int(is_mass.sum()), template, gallery, ranking)


def _check_parts(without: Sequence[str]) -> None:
    for part in without:
        check_choice("--without", part, options.MassPart)
    if not measure_names([*without, "2dpca"]):
        raise InputError("--without leaves nothing to rank by; keep a measure besides 2dpca.")


def _check_patients(studied: list[Studied], least: int, job: str) -> None:
    if (count := len({each.patient for each in studied if each.matches.size})) < least:
        raise InputError(
            f"{job} needs masses from at least {least} patients, and the search found them in {count}. "
            "Add films, and check that columns and rows count from the top left."
        )


def _check_proposed(studied: list[Studied], result: MassModel | None) -> None:
    total, proposed = sum(len(each.masses) for each in studied), sum(len(each.matches) for each in studied)
    if proposed < _LEAST_PROPOSED * total:
        raise ResultError(
            f"Only {proposed} of the {total} marked masses look like one. Check the pixel size, and that "
            "columns and rows count from the top left; MIAS's own y counts from the bottom.",
            result,
        )
    if proposed < total:
        warn(f"{total - proposed} of the {total} marked masses have no candidate, and so teach nothing.")
