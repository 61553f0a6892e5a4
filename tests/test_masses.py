"""Masses in mammograms: the paper's tests, known answers, users' tables and real films."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mass_examples import drawn, mass_examples, small_model
from scipy import optimize, stats

import mvatools as mva
from mvatools.detection.masses import training
from mvatools.detection.masses.candidates import CROP
from mvatools.detection.masses.eigenmasses import _PRIOR, _deformation
from mvatools.detection.masses.gallery import Gallery
from mvatools.detection.masses.model import measure_names
from mvatools.detection.masses.outlines import RAYS
from mvatools.detection.masses.planes import blur, square
from mvatools.detection.masses.potential import Potential
from mvatools.detection.masses.truth import hits
from mvatools.io.mass_tables import read_truth

PLACES = square(201, 100)
CENTRE = 100 + 100j
ONLY_THE_PAPER = tuple(measure_names(["template", "2dpca"]))


@pytest.fixture
def files(cli):
    for name, content in mass_examples().items():
        mva.write(name, content)


def dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def potential_of(shape, usable=None):
    return Potential.of(blur(shape, 0.4), abs(PLACES) < 45 if usable is None else usable)


def test_energy_is_low_on_a_matching_circle_and_high_on_spokes():
    circle = CENTRE + 30 * RAYS
    assert potential_of(abs(PLACES) < 30).mismatch(circle, RAYS).mean() < 0.1
    spokes = potential_of(np.sin(8 * np.angle(PLACES)) > 0, abs(abs(PLACES) - 55) < 35)
    wide = CENTRE + 45 * RAYS
    assert spokes.mismatch(wide, RAYS).mean() > 0.8
    assert spokes.mismatch(wide, None).mean() < 0.6


def test_potential_falls_exponentially_from_an_edge():
    distances_mm = np.array([0, 2, 4])
    found = potential_of(np.tanh(PLACES.real)).mismatch(CENTRE + distances_mm / 0.4, np.exp(1j * np.pi / 3))
    assert found == pytest.approx(1 - 0.5 * np.exp(-0.7 * distances_mm), abs=0.01)


def test_search_recovers_from_a_wrong_place_and_size():
    template, disc = small_model().template, potential_of(abs(PLACES) < 25)
    starts = np.array([CENTRE, CENTRE + 2.5]), np.array([25.0, 27.0])
    rigid, searched = (template.match(disc, *starts, deform=each) for each in (False, True))
    assert rigid[1] > rigid[0] + 0.1
    assert searched[1] < rigid[0] + 0.03


@given(st.integers(0, 1000))
def test_deformation_reaches_the_minimum_under_its_prior(seed):
    rng = np.random.default_rng(seed)
    masses = rng.uniform(0.1, 1, 5)
    costs = masses * rng.random(5)

    def value(xi):
        return xi @ costs / (xi @ masses) + _PRIOR * np.sum((xi - 1) ** 2)

    best = optimize.minimize(value, np.ones(5), bounds=[(0.05, None)] * 5)
    assert value(_deformation(costs[None], masses, np.ones((1, 5)))[0]) < best.fun + 2e-3


def test_2dpca_knows_its_examples_in_any_turn():
    crops = np.random.default_rng(0).standard_normal((6, CROP, CROP), np.float32)
    is_mass = np.arange(6) < 3
    assert Gallery.of(crops, is_mass).likeness(np.rot90(crops, 1, (1, 2))) == pytest.approx(
        1.0 * is_mass, abs=0.01
    )


def test_direction_and_2dpca_each_lower_false_marks_at_80_percent():
    studied = training.study(drawn(seed, contrast=3.0).film for seed in range(20, 44))

    def false_marks(*without):
        result = training.cross_validate(studied, 4, without)
        curve = mva.masses_froc(result.marks, result.masses).curve
        return curve[curve[:, 2] >= 0.8, 1].min(initial=np.inf)

    template = false_marks(*ONLY_THE_PAPER, "2dpca")
    assert false_marks(*ONLY_THE_PAPER) < template < false_marks(*ONLY_THE_PAPER, "2dpca", "direction")
    assert false_marks() < 0.5


@pytest.mark.parametrize("seed", [11, 12, 13])
def test_marks_outlines_and_regions_match_the_phantom(seed):
    phantom = drawn(seed)
    result, truth = mva.masses_detect(phantom.film.image, small_model(), most=2), phantom.labels.data
    hit = hits(result.marks, phantom.film.masses)
    assert sorted(hit) == [0, 1]
    assert result.marks[:, 2] == pytest.approx(phantom.film.masses[hit, 2] / 1.3, abs=4)  # 2 mm
    assert result.outlines.mean(axis=1) == pytest.approx(result.marks[:, :2], abs=4)
    assert dice(result.labels().data > 0, truth == 3) > 0.75
    assert dice(result.regions().data > 0, truth > 0) > 0.98
    assert dice(result.regions().data == 2, truth == 2) > 0.95


def test_mass_over_the_muscle_is_found():
    phantom = drawn(11, masses=0)
    centre = np.argwhere(phantom.labels.data == 2).mean(axis=0)
    columns, rows = np.indices(phantom.labels.data.shape)
    ball = np.sqrt((1 - (np.hypot(columns - centre[0], rows - centre[1]) / 12) ** 2).clip(0))
    image = phantom.film.image.with_data(phantom.film.image.data + 50 * ball)
    assert mva.masses_detect(image, small_model()).marks[0, :2] == pytest.approx(centre, abs=3)


def test_view_without_a_muscle_gets_none():
    image = mva.crop(drawn(12).film.image, box=np.s_[:, 215:])
    assert mva.masses_detect(image, small_model()).film.muscle_mm2 == 0


def test_scale_polarity_and_gaps_do_not_matter():
    image = drawn(11).film.image
    expected = mva.masses_detect(image, small_model(), most=2).marks
    holed = 16 * image.data + 1000
    holed[100, 200] = np.nan
    assert mva.masses_detect(image.with_data(holed), small_model(), most=2).marks == pytest.approx(
        expected, 0.02
    )
    with pytest.warns(mva.MvaWarning, match="negative"):
        found = mva.masses_detect(image.with_data(255 - image.data), small_model(), most=2).marks
    assert found[:, :2] == pytest.approx(expected[:, :2], abs=3)


def test_froc_of_a_case_worked_by_hand():
    marks = [[[10, 10, 1, 0.9], [11, 10, 1, 0.8], [50, 50, 1, 0.7]], [[5, 5, 1, 0.6]], [[0, 3, 1, 0.5]], []]
    result = mva.masses_froc(marks, [[[10, 10, 3]], [], [[0, 0, 3], [40, 40, 3]], []])
    expected = [[0.9, 0, 1 / 3], [0.7, 0.25, 1 / 3], [0.6, 0.5, 1 / 3], [0.5, 0.5, 2 / 3]]
    assert result.curve[:, :3] == pytest.approx(np.array(expected))
    assert [each["sensitivity"] for each in result.points[:2]] == pytest.approx([1 / 3, 2 / 3])
    assert mva.masses_froc([[]], [[[1, 1, 1]]]).points[-1]["sensitivity"] == 0


@given(st.integers(0, 1000))
def test_curve_rises_and_its_interval_holds_the_exact_one(seed):
    rng = np.random.default_rng(seed)
    marks, masses = rng.uniform(0, 9, (6, 5, 4)).round(), rng.uniform(1, 5, (6, 2, 3))
    curve = mva.masses_froc(marks, masses, [0, 0, 1, 1, 2, 3]).curve
    assert (np.diff(curve[:, 0]) < 0).all() and (np.diff(curve[:, 1:3], axis=0) >= 0).all()
    for _, _, share, low, high in curve:
        exact = stats.binomtest(round(12 * share), 12).proportion_ci()
        assert low <= exact.low + 1e-9 and high >= exact.high - 1e-9


def test_folds_keep_a_patient_together(monkeypatch):
    films, fit, seen = [replace(drawn(n).film, patient="aabc"[n - 1]) for n in (1, 2, 3, 4)], training.fit, []
    monkeypatch.setattr(training, "fit", lambda some, without: seen.append(len(some)) or fit(some, without))
    assert mva.masses_cross_validate(films).folds == 3
    assert seen == [2, 3, 3]


def test_tables_as_people_save_them(tmp_path):
    (path := tmp_path / "truth.csv").write_text(
        "\ufeffOur films\n\nRadius;ID;Row;Column;Class\n5,5;mdb002;2;1;CIRC\n;;;;\n;mdb001;;;NORM\n"
        "NA;mdb003;NA;NA;\n9;mdb003;9;9;CALC\n"
    )
    first, second, third = read_truth([path])
    assert (first.masses, second.masses, third.masses) == ([], [[1, 2, 5.5]], [])
    assert first.patient == second.patient != third.patient


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x,y,radius\nfilm1,1,1,1", "no column 'column'"),
        ("id,column,row,radius\nfilm1,1,,1", "line 2 has '' as its row"),
        ("id;column;row;radius\nfilm1;1.500;1;1", "may mean thousands"),
        ("id,column,row,radius\nfilm1,1,1,0", "radius above 0"),
        ("id,column,row,radius\nfilm1,1,999,5", "film1: A mass is centred outside"),
        ("id,column,row,radius\nfilm9,1,1,1", "no file such as film9.png"),
        ("id,column,row,radius\nfilm1,,,\nfilm1.nii.gz,,,", "same image"),
        ("id,column,row,radius,patient\nfilm1,,,,a\nfilm1,,,,b", "another patient"),
        ("id,column,row,radius\nfilm1,,,", "at least 2 patients"),
    ],
)
def test_bad_tables_are_explained(cli, files, text, message):
    Path("bad.csv").write_text(text)
    assert message in " ".join(cli("masses train bad.csv -o m.npz", 2).err.split())


def test_truth_that_marks_no_masses_fails_the_check():
    films = [drawn(n).film for n in (1, 2)]
    wrong = [replace(each, masses=[*each.masses[:1], [2, 2, 5], [9, 2, 5]]) for each in films]
    with pytest.raises(mva.ResultError, match="Only 2 of the 6"):
        mva.masses_train(wrong)


@pytest.mark.parametrize(
    ("shape", "spacing", "message"),
    [((200, 200), 0.5, "No breast"), ((1024, 1024), 1, "check the pixel size"), ((9, 9, 9), 1, "one 2D")],
)
def test_what_is_no_mammogram_is_refused(shape, spacing, message):
    with pytest.raises(mva.InputError, match=message):
        mva.masses_detect(mva.Image(np.ones(shape), mva.Grid.centred(shape, spacing)), small_model())


def test_from_a_png_to_a_curve(cli, files, report):
    cli("phantom mammogram --seed 7 --contrast 4 --spacing 0.4 -o new/a.png --truth truth.csv")
    line = "masses detect new/a.png --model masses.npz -o marks/a.csv"
    assert "--pixel-size" in cli(line, 2).err
    cli(f"{line} --pixel-size 0.4")
    assert Path("marks/a.csv").read_text().startswith("column,row,radius,score\n")
    cli("masses froc truth.csv --marks marks -o scored.csv")
    assert "warning" not in cli("masses froc truth.csv --model masses.npz --pixel-size 0.4 -o tried.csv").err
    scored, tried = (report(f"{name}.mva.json")["results"] for name in ("scored", "tried"))
    assert scored == tried and scored["points"][0]["sensitivity"] == 1
    assert "trained on 4" in cli("masses froc films.csv --model masses.npz -o own.csv").err
    assert "input" in cli("masses froc truth.csv --marks marks -o marks/a.csv", 2).err


def test_both_of_two_breasts_are_searched():
    one, other = drawn(11).film, drawn(12).film
    pair = np.r_[one.image.data, other.image.data]
    masses = np.r_[one.masses, np.add(other.masses, [len(one.image.data), 0, 0])]
    pair = np.insert(pair, [len(one.image.data)] * 20, 0, axis=0)
    masses[2:, 0] += 20
    with pytest.warns(mva.MvaWarning, match="2 breasts"):
        found = mva.masses_detect(mva.Image(pair, mva.Grid.centred(pair.shape, 0.5)), small_model(), most=4)
    assert sorted(hits(found.marks, masses)) == [0, 1, 2, 3]


def test_each_film_has_its_own_marks_and_the_report_names_none(cli, report):
    Path("t.csv").write_text("id,column,row,radius\nA/left.png,9,9,2\nB/left.png,50,50,2\nC/MRN123.dcm,,,\n")
    for name, place in {"left": 9, "A/left": 9, "B/left": 50, "MRN123": 70}.items():
        (file := Path(f"marks/{name}.csv")).parent.mkdir(exist_ok=True)
        file.write_text(f"column,row,score\n{place},{place},{1 / place}\n")
    cli("masses froc t.csv --marks marks -o f.csv")
    assert report("f.mva.json")["results"]["points"][0]["sensitivity"] == 1
    assert "MRN123" not in Path("f.mva.json").read_text()
    Path("marks/B/left.csv").unlink()
    assert "B/left.png" in cli("masses froc t.csv --marks marks -o f.csv", 2).err
    Path("t.csv").write_text("id,column,row,radius\nleft.png,9,9,2\nleft.tif,9,9,2\n")
    assert "share" in cli("masses froc t.csv --marks marks -o f.csv", 2).err


def test_the_phantom_overwrites_its_own_truth_and_no_other_table(cli):
    line = "phantom mammogram --spacing 1 -o a.nii"
    cli(line)
    cli(f"{line} --masses 0")
    for text in ("id,column,row,radius\nb,1,1,1\n", "name,age\n"):
        Path("a.csv").write_text(text)
        assert "overwritten" in cli(line, 2).err
        assert Path("a.csv").read_text() == text


def test_stored_model_of_version_1_works_and_a_damaged_one_is_refused(tmp_path):
    path = Path(__file__).parents[1] / "testdata/masses1/detector.npz"
    film = drawn(12).film
    marks = mva.masses_detect(film.image, mva.read_model(path, mva.MassModel), most=2).marks
    assert sorted(hits(marks, film.masses)) == [0, 1]
    with np.load(path) as arrays:
        np.savez(tmp_path / "bad.npz", **{**arrays, "weights": arrays["weights"][1:]})
    with pytest.raises(mva.InputError, match="do not fit"):
        mva.read_model(tmp_path / "bad.npz", mva.MassModel)


@pytest.mark.filterwarnings("ignore:.*no candidate")
def test_real_films_of_unseen_patients(data):
    films = mva.read_marked_films(data / "mias/truth.csv", pixel_size_mm=0.2)
    held_out = mva.masses_cross_validate(films, folds=7)
    result = mva.masses_froc(held_out.marks, held_out.masses, held_out.patients)
    assert (result.films, result.patients, result.masses) == (22, 21, 17)
    assert {each["false_marks_per_film"]: each["sensitivity"] for each in result.points}[1.4] >= 0.8
