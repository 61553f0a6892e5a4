"""Small generated mammograms, and the files that the examples of `masses` start from."""

from functools import cache

import mvatools as mva
from mvatools.io.mass_tables import truth_table
from mvatools.io.tables import Table

SEEDS = (1, 2, 3, 4)


@cache
def drawn(seed, masses=2, contrast=4.0):
    return mva.mammogram_phantom(masses=masses, contrast=contrast, spacing_mm=0.5, seed=seed)


@cache
def small_model():
    return mva.masses_train(drawn(seed).film for seed in SEEDS)


def mass_examples():
    rows = [row for seed in SEEDS for row in truth_table(f"film{seed}", drawn(seed).film.masses).rows]
    films = {f"film{seed}.nii.gz": drawn(seed).film.image for seed in SEEDS}
    return {**films, "films.csv": Table.of(rows), "masses.npz": small_model()}
