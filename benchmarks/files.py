"""Converting DICOM beside dcm2niix, and .nii.gz beside nibabel."""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pydicom
from harness import Bench, best_of, header, row

import mvatools as mva

_COPY = "import sys, nibabel; nibabel.save(nibabel.load(sys.argv[1]), sys.argv[2])"


def _ct_series(bench: Bench, folder: Path, count: int) -> None:
    """A real CT slice's header, over an abdomen at 512 x 512 with the noise of thin slices."""
    file = pydicom.dcmread(min((bench.data / "dicom/ct_tilt").iterdir()))
    file.ImageOrientationPatient, file.GantryDetectorTilt, file.SliceThickness = [1, 0, 0, 0, 1, 0], 0, 1
    file.RescaleIntercept, file.PixelRepresentation = -1024, 0
    del file.PixelPaddingValue
    body, rng = bench.read("body/liver_ct").data.T, np.random.default_rng(0)
    folder.mkdir()
    for index in range(count):
        plane = body[index * len(body) // count].repeat(2, 0).repeat(2, 1) + rng.normal(1024, 12, (512, 512))
        file.PixelData = plane.clip(0, 4095).astype("<u2").tobytes()
        file.ImagePositionPatient, file.InstanceNumber = [-125, -125, index], index + 1
        file.SOPInstanceUID = file.file_meta.MediaStorageSOPInstanceUID = pydicom.uid.generate_uid()
        file.save_as(folder / f"{index:05}.dcm")


def _megabytes(path: str) -> int:
    return round(Path(path).stat().st_size / 2**20)


def _dicom(bench: Bench) -> None:
    header("Slices", "mva s", "MB", "Peak MB", "dcm2niix's options", "Its s", "MB", "Same voxels")
    # With -z y, dcm2niix compresses on all threads if pigz is on the PATH.
    packer = "pigz" if shutil.which("pigz") else "no pigz"
    for count, settings in ((50, ["-z y"]), (500, ["-z y", "-z y -1"])):
        _ct_series(bench, folder := Path(f"ct{count}"), count)
        ours = best_of(lambda: bench.mva(f"convert {folder} -o ct.nii.gz"))
        peak = json.loads(Path("ct.mva.json").read_text())["peak_memory_mb"]
        for options in settings:
            theirs = bench.timed(
                bench.peers / "bin/dcm2niix", *f"{options} -w 1 -f peer -o . {folder}".split()
            )
            reference = mva.read("peer.nii.gz")
            found = mva.reorient(mva.read("ct.nii.gz"), reference.grid.orientation)
            same = found.grid.matches(reference.grid) and np.array_equal(found.data, reference.data)
            row(
                count,
                ours,
                _megabytes("ct.nii.gz"),
                peak,
                f"{options} ({packer})",
                theirs,
                _megabytes("peer.nii.gz"),
                same,
            )


def _in_process(name: str, image: mva.Image) -> None:
    def theirs(path: str) -> float:
        return best_of(lambda: np.asarray(nibabel.load(path).dataobj))

    held = nibabel.Nifti1Image(image.data, image.grid.affine)
    for step, *seconds in (
        (
            "write",
            best_of(lambda: mva.write("m.nii.gz", image)),
            best_of(lambda: nibabel.save(held, "n.nii.gz")),
        ),
        ("read mva's file", best_of(lambda: mva.read("m.nii.gz")), theirs("m.nii.gz")),
        ("read nibabel's file", best_of(lambda: mva.read("n.nii.gz")), theirs("n.nii.gz")),
    ):
        row(name, step, *seconds, seconds[1] / seconds[0])


def files(bench: Bench) -> None:
    _dicom(bench)
    print()
    header("Image", "Step", "mva s", "nibabel s", "Ratio")
    _in_process("1 mm T1, float32", mva.simulate_mri(bench.anatomy).image)
    _in_process("500-slice CT", mva.read("ct.nii.gz"))
    ours = bench.mva("convert n.nii.gz -o copy.nii.gz")
    theirs = bench.timed(bench.peers / "bin/python", "-c", _COPY, "n.nii.gz", "copy.nii.gz")
    row("500-slice CT", "whole command: read nibabel's file, and write", ours, theirs, theirs / ours)
