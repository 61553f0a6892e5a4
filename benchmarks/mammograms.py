"""Masses in mini-MIAS, leaving one patient out; masses planted in those films; the worth of each part."""

import time
from typing import get_args

import numpy as np
from harness import Bench, best_of, header, row

import mvatools as mva
from mvatools.core.options import MassPart
from mvatools.detection.masses.film import prepare
from mvatools.detection.masses.froc import Froc
from mvatools.detection.masses.phantom import mass_thickness
from mvatools.detection.masses.training import Studied, cross_validate, fit, study, try_model

PIXEL_MM = 0.2
PARTS = get_args(MassPart)
MEASURED = PARTS[: PARTS.index("template")]
PLANTINGS = 6


def _films(bench: Bench) -> list[mva.MarkedFilm]:
    return list(mva.read_marked_films(bench.data / "mias/truth.csv", pixel_size_mm=PIXEL_MM))


def _held_out(studied: list[Studied], without: tuple[str, ...] = (), folds: int | None = None) -> Froc:
    result = cross_validate(studied, folds, without)
    return mva.masses_froc(result.marks, result.masses, result.patients)


def _cells(froc: Froc) -> list[str]:
    return [f"{each['sensitivity']:.0%} ({each['low']:.0%}-{each['high']:.0%})" for each in froc.points]


def _planted(film: mva.MarkedFilm, levels_per_mm: float, rng: np.random.Generator) -> list[mva.MarkedFilm]:
    """Copies with one more mass each, 9 to 24 mm wide, anywhere in the breast clear of the muscle."""
    prepared, data = prepare(film.image), film.image.data
    places = np.arange(data.shape[0])[:, None] + 1j * np.arange(data.shape[1])
    searched, copies = prepared.on_image(prepared.usable & ~prepared.muscle), []
    while len(copies) < PLANTINGS:
        radius_mm, centre = np.exp(rng.uniform(*np.log([4.5, 12]))), rng.choice(places[searched])
        thickness = mass_thickness((places - centre) * PIXEL_MM, radius_mm, rng)
        if searched[thickness > 0].all():
            image = film.image.with_data(np.minimum(data + 2 * radius_mm * levels_per_mm * thickness, 255))
            copies.append(mva.MarkedFilm(image, [[centre.real, centre.imag, 1.3 * radius_mm / PIXEL_MM]]))
    return copies


def masses(bench: Bench) -> None:
    films = _films(bench)
    studied = study(films)
    real = _held_out(studied)
    header("False marks a film", *(f"{each['false_marks_per_film']:g}" for each in real.points))
    row(f"{real.masses} real masses", *_cells(real))
    normal = [(film, own.patient) for film, own in zip(films, studied) if not film.masses.size]
    for levels_per_mm in (1, 2):
        rng, marks, truth, patients = np.random.default_rng(0), [], [], []
        for film, patient in normal:
            copies = _planted(film, levels_per_mm, rng)
            marks += try_model(copies, fit([each for each in studied if each.patient != patient], ()))
            truth += [each.masses for each in copies]
            patients += [patient] * len(copies)
        row(f"{len(truth)} planted, {levels_per_mm} a mm", *_cells(mva.masses_froc(marks, truth, patients)))

    print()
    header("Training, s", "Slowest film in Python, s", "Whole command, s")
    mias, start = bench.data / "mias", time.perf_counter()
    bench.mva(f"masses train {mias}/truth.csv --pixel-size {PIXEL_MM} -o model.npz")
    training, model = time.perf_counter() - start, mva.read_model("model.npz", mva.MassModel)
    seconds = {film.name: best_of(lambda film=film: mva.masses_detect(film.image, model)) for film in films}
    slowest = max(seconds, key=seconds.__getitem__)
    line = f"masses detect {mias}/{slowest}.png --pixel-size {PIXEL_MM} --model model.npz -o marks.csv"
    row(training, seconds[slowest], min(bench.mva(line) for _ in range(3)))


def _worth(froc: Froc) -> list[str]:
    """The mean sensitivity over the six rates, and the false marks a film at 80%."""
    rates = froc.curve[froc.curve[:, 2] >= 0.8, 1]
    mean = np.mean([each["sensitivity"] for each in froc.points])
    return [f"{mean:.0%}", f"{rates[0]:.2f}" if rates.size else "not reached"]


def mass_parts(bench: Bench) -> None:
    real = study(_films(bench))
    drawn = study(mva.mammogram_phantom(masses=2, spacing_mm=0.4, seed=seed).film for seed in range(100, 140))
    header("Parts", "MIAS: mean sensitivity", "False marks at 80%", "Phantoms: mean", "False marks at 80%")
    cases = {
        "all": (),
        **{f"without {part}": (part,) for part in PARTS},
        "template and 2DPCA alone": MEASURED,
        "template alone": (*MEASURED, "2dpca"),
        "template alone, without direction": (*MEASURED, "2dpca", "direction"),
        "template alone, without deformation": (*MEASURED, "2dpca", "deformation"),
    }
    for name, without in cases.items():
        row(name, *_worth(_held_out(real, without)), *_worth(_held_out(drawn, without, 4)))
