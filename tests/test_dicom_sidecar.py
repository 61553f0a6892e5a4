"""What is told of a DICOM series, in its sidecar and reports, and what is hidden."""

import json
import os
from pathlib import Path

import pytest
from dicom_cases import SERIES, STACK, TILTED
from foreign import save, slices

import mvatools as mva


def test_the_sidecar_is_in_bids_units_and_spares_a_strangers(cli, report):
    save("s", slices(STACK, RepetitionTime=2300, EchoTime=2.98, FlipAngle=9, MagneticFieldStrength=3))
    for _ in range(2):
        cli("convert s -o x.nii.gz")
    expected = {"Modality": "MR", "RepetitionTime": 2.3, "EchoTime": 0.00298, "FlipAngle": 9}
    assert expected.items() <= json.loads(Path("x.json").read_text()).items()
    assert report("x.mva.json")["outputs"]["image_sidecar"]["path"] == "x.json"
    assert "Two outputs" in cli("convert s -o y.nii --report y.json", status=2).err
    Path("x.json").write_text('{"TaskName": "rest"}')
    with pytest.warns(mva.MvaWarning, match="left as it is"):
        mva.convert("s", "x.nii.gz")
    assert Path("x.json").read_text() == '{"TaskName": "rest"}'


def test_planted_identifiers_reach_no_output(cli):
    planted = {"PatientName": "Surnamex^Forenamex", "PatientID": "ID998877", "PatientBirthDate": "19010203"}
    for keyword in (
        "SeriesDescription",
        "ProtocolName",
        "ImageComments",
        "SequenceName",
        "ManufacturerModelName",
    ):
        planted[keyword] = "t1_Surnamex"
    folder = "SURNAMEX_FORENAMEX_1901-02-03/ID998877"
    for number in (1, 2):
        save(folder, slices(STACK, TILTED, SeriesNumber=number, **planted), f"Surnamex.{number}.{{}}.IMA")
    said = cli(f"convert {folder} --series 1 -o out/Surnamex_ID998877.nii --qc out/a.png").err
    said += cli(
        f"denoise {os.path.abspath(folder)}::2 --mask={folder}/::1 -o {folder}/../x.nii --report out/b.json"
    ).err
    said += cli(f"info {folder} --report out/c.json").out.replace(folder, "")
    damaged = Path(folder, "Surnamex.1.0.IMA")
    damaged.write_bytes(damaged.read_bytes()[:-9])
    said += cli(f"convert {folder}::1 -o x.nii", status=2).err.replace(folder, "")
    cli(f"info {folder} --report out/d.json")
    assert len(os.listdir("out")) == 7
    for content in (said.encode(), *(file.read_bytes() for file in Path("out").iterdir())):
        assert not [
            word
            for word in (b"surnamex", b"forenamex", b"998877", b"19010203", b"1901-")
            if word in content.lower()
        ]


def test_the_sidecar_lists_what_changes_and_never_outlives_its_image(cli):
    save("s", slices(SERIES, RepetitionTime=20, each=lambda _, volume: {"FlipAngle": 5 + 10 * volume}))
    cli("convert s -o x.nii")
    cli("convert x.nii -o x.nii.gz")
    assert json.loads(Path("x.json").read_text())["FlipAngle"] == [5, 15, 25]
    cli("edit crop x.nii --box 0:3,0:3,0:3 -o other.nii")
    cli("convert other.nii -o x.nii")
    assert "FlipAngle" not in Path("x.json").read_text()


def test_a_short_name_is_hidden_too(cli):
    save("s", slices(STACK, PatientName="Xx^Yy", Manufacturer="Yy Xx"))
    cli("convert s -o Xx_Yy.nii")
    assert not any("Xx" in Path(name).read_text() for name in ("Xx_Yy.json", "Xx_Yy.mva.json"))
