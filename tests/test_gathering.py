"""table and qc, and the examples that end in them."""

import csv
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import sync_playwright

import mvatools as mva

ROOT = Path(__file__).parents[1]
MARKUP = '<img src=x onerror="document.title=1"><b>&amp;'


def save(path, command="em-segment", results=None, picture=None, **rest):
    (path := Path(f"{path}.mva.json")).parent.mkdir(parents=True, exist_ok=True)
    outputs = {}
    if picture:
        picture.save(png := path.with_name("qc.png"))
        outputs["qc"] = {"path": f"moved/{png}", "sha256": hashlib.sha256(png.read_bytes()).hexdigest()}
    content = {"schema": 1, "command": command, "status": "ok", "results": results or {}, "outputs": outputs}
    path.write_text(
        json.dumps(content | {"parameters": {"mrf": 0.3}, "warnings": [], "seconds": {"total": 1}} | rest)
    )


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_table_flattens_real_reports(cli, scans, report):
    cli("em-segment t1.nii.gz --mask brain.nii.gz --contrast t1 -o out/a/tissue.nii")
    cli("rigid t1.nii.gz t2.nii.gz -o out/a/rigid.nii")
    cli("table out -o out/all.csv --parameters")
    cli("table out -o out/wide.csv --by-subject")
    (rigid, tissue), (wide,) = rows("out/all.csv"), rows("out/wide.csv")
    results = report("out/a/tissue.mva.json")["results"]
    assert float(tissue["classes.white matter.volume_ml"]) == results["classes"][2]["volume_ml"]
    assert float(wide["tissue.log_likelihood.last"]) == results["log_likelihood"][-1]
    assert (
        float(wide["rigid.translation_mm.3"])
        == report("out/a/rigid.mva.json")["results"]["translation_mm"][2]
    )
    assert (rigid["parameters.dof"], rigid["classes.CSF.mean"], wide["subject"]) == ("6", "", "a")
    assert len(mva.qc_page("out").rows[0].pictures) == 1


def test_text_stays_text_and_numbers_stay_numbers(cli):
    for name in ("=1+1", "@x", "-a", "+b"):
        save(f"out/{name}/t", results={"shift": -1.5, "note": '\t=cmd,"x"\ny'})
    cli("table out -o t.csv")
    assert {row["subject"] for row in rows("t.csv")} == {"'=1+1", "'@x", "'-a", "'+b"}
    assert {(row["shift"], row["note"]) for row in rows("t.csv")} == {("-1.5", '\'\t=cmd,"x"\ny')}
    assert "would be overwritten" in cli("table out -o out/@x/t.csv", 2).err
    Path("other.json").write_text("[]")
    assert "not one of mva's reports" in cli("table other.json -o t.csv", 2).err


@pytest.mark.parametrize(
    "layout",
    [
        "{id}/{step}",
        "{step}/{id}",
        "{id}_{step}",
        "{step}_{id}",
        "{id}/anat/{id}_desc-{step}",
        "{id}/{id}_{step}",
    ],
)
@pytest.mark.parametrize("names", [["sub-1", "sub-2", "sub-10"], ["p_1", "q_2"]])
def test_subjects_are_recognised_in_the_usual_layouts(layout, names, cli):
    for name in names:
        for step in ("denoise", "rigid", "demons"):
            save("out/" + layout.format(id=name, step=step), step)
    os.remove("out/" + layout.format(id=names[0], step="demons") + ".mva.json")
    found = {row["subject"]: row["status"] for row in mva.table("out", by_subject=True).rows}
    assert found == dict.fromkeys(names, "ok") | {names[0]: "incomplete"}


def test_the_page_in_a_browser(cli):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    rng, picture = np.random.default_rng(0), PIL.Image.radial_gradient("L").resize((90, 40))
    for number in range(500):
        name = MARKUP if number == 7 else f"s{number}"
        volume = 150.0 if number == 333 else 600 + rng.uniform(-50, 50)
        special = {
            41: {"status": "failed", "error": MARKUP},
            7: {"warnings": ["</td><script>document.title=1</script>"]},
        }
        save(f"out/{name}/clean", "denoise", {"noise_sd": rng.uniform(9, 11)})
        if number != 90:
            save(
                f"out/{name}/tissue",
                results={"classes": [{"name": "grey", "volume_ml": volume}]},
                picture=picture,
                **special.get(number, {}),
            )
    cli("qc out -o index.html")
    shutil.rmtree("out")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=chromium, args=quiet).new_page()
        requests, errors = [], []
        page.on("request", lambda each: requests.append(each.url))
        page.on("pageerror", lambda each: errors.append(each))
        page.goto(Path("index.html").absolute().as_uri())

        def subjects():
            return page.locator("tbody tr:not([hidden]) th").all_text_contents()

        assert subjects()[:6] == ["s41", "s90", "s333", MARKUP, "s0", "s1"] and len(subjects()) == 500
        assert page.title() == "mva: 500 subjects" and page.locator("b").count() == 0
        page.get_by_role("button", name="grey volume_ml").click()
        assert (subjects()[0], subjects()[-1]) == ("s333", "s90")
        page.get_by_role("button", name="grey volume_ml").click()
        assert subjects()[-2:] == ["s333", "s90"]
        page.get_by_label("Filter").fill("the median")
        assert subjects() == ["s333"]
        page.get_by_alt_text("s333: tissue").click()
        page.wait_for_function("document.querySelector('dialog[open] img').naturalWidth === 90")
        assert not errors and [each for each in requests if not each.startswith("data:")] == [page.url]


def make(example, *settings):
    words = [
        "make",
        "-j3",
        "-f",
        ROOT / f"examples/{example}/Makefile",
        "OUT=out",
        f"PYTHON={sys.executable}",
        *settings,
    ]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_brainweb_example(cli):
    settings = "NOISE=3", "BIAS=40", "SPACING=3"
    make("brainweb", *settings)
    dice = {Path(row["report"]).name.split(".")[0]: float(row["mean_dice"]) for row in rows("out/dice.csv")}
    assert dice["potts"] > dice["k-means"] + 0.03
    assert PIL.Image.open("out/dice.png").width > 500 and "Nothing to be done" in make("brainweb", *settings)


def test_brainweb_example_on_downloads(cli, data):
    os.mkdir("downloads")
    os.symlink(data / "brain/brainweb/phantom_1mm_crisp.nii.gz", "downloads/phantom_crisp.nii.gz")
    os.symlink(data / "brain/brainweb/t1.rawb.gz", "downloads/t1_icbm_normal_2mm_pn7_rf20.rawb.gz")
    make("brainweb", "BRAINWEB=downloads", "NOISE=3 7", "BIAS=20", "SPACING=2", "METHODS=potts")
    assert min(float(row["mean_dice"]) for row in rows("out/dice.csv")) > 0.8
    assert json.loads(Path("out/pn7_rf20/scan.mva.json").read_text())["command"] == "convert"


def test_registration_example(cli):
    make("registration", "PEOPLE=1 2", "SPACING=3")
    row, _ = rows("out/dice.csv")
    assert float(row["demons.score.mean_dice"]) > float(row["rigid.score.mean_dice"])


def test_tumour_example(cli):
    make("tumour", "SPACING=3")
    (row,) = rows("out/parameters.csv")
    assert (float(row["diffusion"]), float(row["rho"])) == pytest.approx((0.4, 0.04), rel=0.15)
