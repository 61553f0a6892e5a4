"""Retinal layers in OCT, on patients that the model has not seen."""

import time
import warnings
from dataclasses import dataclass

import numpy as np
from harness import Bench, header, row

import mvatools as mva

PATIENTS = range(1, 7)
COLUMNS = ("Error, pixels", "By patient", "Without search", "Within 2 sd", "Flagged", "Crossings", "Seconds")


@dataclass(frozen=True)
class Scan:
    patient: int
    image: mva.Image
    tracing: mva.Tracing


def scans(bench: Bench, folder: str) -> list[Scan]:
    ending = "_grader1.csv" if folder == "dme" else ".csv"
    return [
        Scan(int(file.name[1:3]), mva.read(file), mva.read_tracing(file.with_name(file.stem + ending)))
        for file in sorted((bench.data / "oct" / folder).glob("*.png"))
    ]


def trained(examples: list[Scan]) -> mva.OctModel:
    with warnings.catch_warnings(action="ignore"):  # the two sets name two boundaries differently
        return mva.oct_train([(each.image, each.tracing) for each in examples])


def measure(title: str, cases: list[tuple[Scan, mva.OctModel]]) -> None:
    errors: dict[int, list[np.ndarray]] = {}
    plain, covered, seconds, flagged, crossings = [], [], [], 0, 0
    for scan, model in cases:
        start = time.perf_counter()
        found = mva.oct_segment(scan.image, model)
        seconds.append(time.perf_counter() - start)
        traced = np.isfinite(scan.tracing.rows)
        error = np.abs(found.boundaries.rows - scan.tracing.rows)[traced]
        errors.setdefault(scan.patient, []).append(error)
        covered.append(error <= 2 * found.sd[traced])
        flagged += bool(found.windows)
        crossings += int((np.diff(found.boundaries.rows) < 0).sum())
        whole = mva.oct_segment(scan.image, model, search=False)
        plain.append(np.abs(whole.boundaries.rows - scan.tracing.rows)[traced])
    by_patient = [np.concatenate(each) for each in errors.values()]
    row(
        title,
        f"{np.concatenate(by_patient).mean():.2f}",
        " ".join(f"{each.mean():.2f}" for each in by_patient),
        f"{np.concatenate(plain).mean():.2f}",
        f"{np.concatenate(covered).mean():.0%}",
        f"{flagged} of {len(cases)}",
        crossings,
        f"{np.median(seconds):.2f}",
    )


def _leaving_one_out(bench: Bench, own: str, other: str) -> None:
    known = scans(bench, own)
    models = {out: trained([each for each in known if each.patient != out]) for out in PATIENTS}
    header("Scans, model", *COLUMNS)
    warnings.filterwarnings("ignore", "The layers are unclear")
    for name, tested in ((own, known), (other, scans(bench, other))):
        measure(f"{name}, {own}", [(each, models[each.patient]) for each in tested])


def oct_healthy(bench: Bench) -> None:
    _leaving_one_out(bench, "healthy", "dme")


def oct_oedema(bench: Bench) -> None:
    _leaving_one_out(bench, "dme", "healthy")


def oct_mixed(bench: Bench) -> None:
    """One model from the odd patients of both sets, and one from the even."""
    sets = {name: scans(bench, name) for name in ("healthy", "dme")}
    both = [each for known in sets.values() for each in known]
    models = [trained([each for each in both if each.patient % 2 != out]) for out in (0, 1)]
    header("Scans, model", *COLUMNS)
    for name, tested in sets.items():
        measure(f"{name}, mixed", [(each, models[each.patient % 2]) for each in tested])
