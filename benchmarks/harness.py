"""Timing whole commands, and the inputs that several benchmarks share."""

from __future__ import annotations

import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

import mvatools as mva
from mvatools.core.threads import thread_count

PEER = Path(__file__).resolve().parent / "peers" / "peer.py"


@dataclass(frozen=True)
class Bench:
    data: Path
    peers: Path

    def timed(self, *words: object) -> float:
        names = (
            "MVA_THREADS",
            "OMP_NUM_THREADS",
            "NUMBA_NUM_THREADS",
            "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
        )
        env = os.environ | dict.fromkeys(names, str(thread_count()))
        start = time.perf_counter()
        done = subprocess.run(list(map(str, words)), env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, words))}\n{done.stdout}{done.stderr}")
        return time.perf_counter() - start

    def mva(self, line: str) -> float:
        return self.timed(Path(sys.executable).with_name("mva"), *line.split())

    def peer(self, line: str) -> float:
        return self.timed(self.peers / "bin" / "python", PEER, *line.split())

    def greedy(self, line: str) -> float:
        return self.peer(f"greedy -d 3 -float -V 0 -threads {thread_count()} {line}")

    def read(self, name: str, suffix: str = ".nii.gz") -> mva.Image:
        return mva.read(self.data / f"{name}{suffix}")

    def model(self, number: int) -> mva.Image:
        """A BrainWeb subject as tissue fractions at 1 mm."""
        return _model(self.data / f"brain/brainweb/subject{number:02}_crisp_v.mnc.gz")

    @property
    def anatomy(self) -> mva.Image:
        return self.model(4)

    @property
    def brain(self) -> mva.Image:
        return self.anatomy.with_data((self.anatomy.data[..., :3].sum(axis=3) == 1).astype(np.uint8))


@cache
def _model(path: Path) -> mva.Image:
    return mva.simulate_mri(mva.read(path), tissues="brainweb", spacing_mm=1).fractions()


def best_of(task: Callable[[], object]) -> float:
    return min(timeit.repeat(task, number=1, repeat=3))


def rician(image: mva.Image, sd: float, rng: np.random.Generator) -> mva.Image:
    real, imaginary = sd * rng.standard_normal((2, *image.data.shape), np.float32)
    return image.with_data(np.hypot(image.data + real, imaginary))


def row(*cells: object) -> None:
    print(
        "| "
        + " | ".join(f"{cell:.4g}" if isinstance(cell, float | np.floating) else str(cell) for cell in cells)
        + " |",
        flush=True,
    )


def header(*cells: str) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")
