"""Convert seeded, damaged copies of a file of each format, each under a cap of 2 GB and 10 s.

A case passes if it exits with 2, one line and no output, or with 0 and an output that opens.
A file that was cut short must not pass for another image without a warning.
"""

import argparse
import gzip
import os
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS="1", MVA_THREADS="1")
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import foreign
import nibabel
import numpy as np
import PIL.Image
from pydicom import uid

import mvatools as mva
from mvatools.cli import app

MEMORY_CAP, SECONDS_CAP = 2 * 2**30, 10
SWOLLEN_BYTES = (
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\x7f\xff\xff\xf0",
    b"\xff\x7f",
    b"\x7f\xff",
    bytes(4),
)
SWOLLEN_NUMBERS = (b"0", b"-1", b"9999", b"99999999", b"4294967297", b"1e308", b"nan")


def samples(root: Path) -> list[str]:
    """Write each sample in a folder of its own, and return what to give `convert`."""
    series = np.random.default_rng(0).integers(0, 250, (36, 32, 5, 2)).astype(np.uint16)
    block, small = series[..., 0], series[:8, :6]
    tilted = foreign.AXIAL + np.outer([0, 1, 0, 0], [0, 0, 1, 0])

    def compressed(path: Path, kind: str) -> None:
        files = foreign.slices(block[..., :2])
        for file in files * (kind in ("rle", "jpegls")):
            file.compress(
                uid.RLELossless if kind == "rle" else uid.JPEGLSLossless, generate_instance_uid=False
            )
        foreign.save(path, files, "{}.dcm")
        for name in sorted(path.iterdir()) * (kind in ("jpeg", "j2k")):
            foreign.recompress(name, kind)

    def seg(path: Path) -> None:
        mva.write(root / "labels.nii", mva.Image(small[..., 0] % 3, mva.Grid((8, 6, 5), foreign.AXIAL), {}))
        mva.convert(root / "labels.nii", path, like=root / "4d/4d")

    def tiff(path: Path) -> None:
        first, *rest = map(PIL.Image.fromarray, small[..., 0].T.copy())
        first.save(path, save_all=True, append_images=rest, description="ImageJ=1\nimages=5\nslices=5\n")

    writers = {
        "4d": lambda path: foreign.save(
            path, foreign.slices(small, RescaleSlope=2, RescaleIntercept=-9), "{}.dcm"
        ),
        "tilted": lambda path: foreign.save(
            path, foreign.slices(small[..., 0], tilted, [0, 1, 2, 3.5, 5]), "{}.dcm"
        ),
        "enhanced": lambda path: foreign.save(path, [foreign.enhanced(small)]),
        "mosaic": lambda path: foreign.save(
            path, foreign.mosaics(small, MosaicRefAcqTimes=[0.5] * 5), "{}.dcm"
        ),
        **dict.fromkeys(["rle", "jpegls", "jpeg", "j2k"], lambda path: compressed(path, path.name)),
        "seg.dcm": seg,
        "a.tif": tiff,
        "a.rawb.gz": lambda path: path.write_bytes(gzip.compress(bytes(91 * 109 * 91), mtime=0)),
        **dict.fromkeys(
            ["a.nii", "a.nii.gz"],
            lambda path: mva.write(path, mva.Image(block, mva.Grid.centred(block.shape), {1: "a"})),
        ),
        "two.nii": lambda path: foreign.with_nibabel(path, small, kind=nibabel.Nifti2Image),
        "pair.hdr": lambda path: foreign.with_nibabel(path, small, kind=nibabel.Nifti1Pair),
        "old.hdr": lambda path: foreign.with_nibabel(path, small.astype("i2"), kind=nibabel.AnalyzeImage),
        "a.mgz": lambda path: foreign.with_nibabel(path, small.astype("i2"), kind=nibabel.MGHImage),
        "a.mnc.gz": lambda path: foreign.minc(path, small[..., 0], real_range=[0, 1]),
        "two.mnc": lambda path: foreign.minc(path, small[..., 0], version=2),
        **dict.fromkeys(["a.nrrd", "a.mhd"], lambda path: foreign.with_itk(path, small)),
        **dict.fromkeys(
            ["z.nhdr", "z.mha"], lambda path: foreign.with_itk(path, small[..., 0], compress=True)
        ),
    }
    for name, write in writers.items():
        (root / name).mkdir()
        write(root / name / name)
    return list(writers)


def damaged(content: bytes, kind: str, rng: np.random.Generator) -> bytes:
    if content.startswith(b"\x1f\x8b") and rng.random() < 0.7:
        return gzip.compress(damaged(gzip.decompress(content), kind, rng), 1, mtime=0)
    reach = min(len(content), int(rng.choice([400, 1500, len(content)])))
    if kind == "cut":
        return content[: rng.integers(reach)]
    changed = bytearray(content)
    for at in rng.integers(reach, size=rng.integers(1, 4)).tolist():
        numbers = list(re.finditer(rb"\d+(\.\d+)?", bytes(changed[:reach])))
        if kind == "flipped":
            changed[at] ^= 1 << int(rng.integers(8))
        elif numbers and rng.random() < 0.4:
            found, text = (
                numbers[rng.integers(len(numbers))],
                SWOLLEN_NUMBERS[rng.integers(len(SWOLLEN_NUMBERS))],
            )
            is_text = content.startswith((b"NRRD", b"ObjectType"))
            changed[found.start() : found.end()] = (
                text if is_text else text.ljust(len(found[0]))[: len(found[0])]
            )
        else:
            word = SWOLLEN_BYTES[rng.integers(len(SWOLLEN_BYTES))]
            changed[at // 2 * 2 : at // 2 * 2 + len(word)] = word
    return bytes(changed)


def capped_convert(source: Path, work: Path) -> tuple[int, str]:
    """The exit status and standard error of a child process."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            os.dup2(os.open(work / "errors", os.O_WRONLY | os.O_CREAT), 2)
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
            signal.alarm(SECONDS_CAP)
            status = app.run(["convert", str(source), "-o", str(work / "out/x.nii"), "--quiet"])
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stderr.flush()
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), (work / "errors").read_text(errors="replace")


def fault(status: int, said: str, output: Path, intact: np.ndarray | None) -> str | None:
    if status not in (0, 2):
        return "hang" if status == -signal.SIGALRM else f"exit status {status}"
    if any(not line.startswith("mva convert: ") for line in said.splitlines()):
        return "a message that is not mva's"
    if status == 2:
        return "partial output" if any(output.parent.glob("*")) else None
    found = np.asarray(nibabel.load(output).dataobj)
    return None if intact is None or said or np.array_equal(found, intact) else "a cut that went unnoticed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first case's seed")
    arguments = parser.parse_args()
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        root, intact = Path(folder), {}
        names, work = samples(root), root / "work"
        for name in names:
            assert app.run(["convert", f"{root}/{name}/{name}", "-o", f"{root}/x.nii", "--quiet"]) == 0
            intact[name] = np.asarray(nibabel.load(root / "x.nii", mmap=False).dataobj)
        for seed in range(arguments.first, arguments.first + arguments.cases):
            rng, name = np.random.default_rng(seed), names[seed % len(names)]
            shutil.copytree(root / name, work)
            files = sorted(file for file in work.rglob("*") if file.is_file())
            victim, kind = files[rng.integers(len(files))], str(rng.choice(["cut", "flipped", "swollen"]))
            victim.write_bytes(damaged(victim.read_bytes(), kind, rng))
            status, said = capped_convert(work / name, work)
            if problem := fault(status, said, work / "out/x.nii", intact[name] if kind == "cut" else None):
                print(f"seed {seed}, {name}, {kind}: {problem}: {said[-300:]!r}", flush=True)
            tally["failed" if problem else "read" if status == 0 else "refused"] += 1
            shutil.rmtree(work)
    print(
        f"{arguments.cases} cases: {tally['read']} read, {tally['refused']} refused, {tally['failed']} failed"
    )
    sys.exit(bool(tally["failed"]))


if __name__ == "__main__":
    main()
