"""Run the benchmarks of docs/benchmarks.md, or those named, and print their tables."""

import argparse
import contextlib
import tempfile
from pathlib import Path

import atlases
import biophysics
import cohorts
import commands
import contours
import core
import exchange
import files
import filters
import imaging
import mammograms
import registration
import retina
import shapes
import tissues
from harness import Bench

import mvatools as mva

SECTIONS = {
    section.__name__: section
    for section in (
        registration.oasis,
        registration.raw_oasis,
        registration.elsewhere,
        registration.rigid,
        registration.slabs,
        registration.ffd,
        registration.lddmm,
        atlases.fuse_brains,
        atlases.fuse_hippocampi,
        atlases.fuse_speed,
        atlases.template,
        atlases.template_labels,
        atlases.hypertemplates,
        exchange.exchange,
        tissues.simulated,
        tissues.labelled,
        tissues.denoising,
        contours.shapes,
        contours.organs,
        contours.brain_masks,
        filters.filters,
        filters.classifier,
        files.files,
        imaging.fbp,
        imaging.mlem,
        biophysics.growth,
        biophysics.fronts,
        biophysics.patients_a,
        biophysics.patients_b,
        biophysics.brats,
        biophysics.elastic,
        biophysics.eikonal,
        mammograms.masses,
        mammograms.mass_parts,
        retina.oct_healthy,
        retina.oct_oedema,
        retina.oct_mixed,
        shapes.shape_models,
        shapes.tensors,
        cohorts.cohort,
        core.pipeline,
        commands.commands,
        commands.first_runs,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--peers", type=Path, required=True, help="the peers' Python environment")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(
            f"there is no folder {arguments.data}; docs/benchmarks.md lists the data that it must hold"
        )
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    bench = Bench(arguments.data.resolve(), arguments.peers.resolve())
    mva.warmup()
    for name in arguments.sections or SECTIONS:
        print(f"\n## {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            SECTIONS[name](bench)


if __name__ == "__main__":  # the workers of batch import this file
    main()
