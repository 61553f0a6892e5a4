"""Retinal layers: the parts against brute force, and the whole against phantoms and public tracings."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oct_examples import sample_model
from scipy.stats import multivariate_normal

import mvatools as mva
from mvatools.detection.oct import network, windows
from mvatools.detection.oct.ordering import ordered_moments
from mvatools.detection.oct.phantom import speckled
from mvatools.detection.oct.shape import Shape, learn_shape

seeds = st.integers(0, 10**6)


def picture(data):
    return mva.Image(data, mva.Grid.centred(data.shape))


def error(found, truth, columns=np.s_[:]):
    return np.nanmean(np.abs(found.boundaries.rows - truth)[columns])


def small_eye(seed, **more):
    return mva.oct_phantom(columns=192, rows=160, seed=seed, **more)


@given(seeds, st.integers(1, 3))
def test_ordered_moments_equal_a_sum_over_all_orders(seed, count):
    rng = np.random.default_rng(seed)
    evidence, centre = rng.uniform(0.01, 1, (1, count, 7)).astype(np.float32), rng.uniform(0, 6, (1, count))
    orders = np.array(list(itertools.combinations_with_replacement(range(7), count)))
    chances = (evidence[0, range(count), orders] * np.exp(-0.25 * (orders - centre) ** 2)).prod(axis=1)
    mean, variance = ordered_moments(evidence, centre, np.full((1, count), 0.5))
    assert mean[0] == pytest.approx(np.average(orders, 0, chances))
    assert variance[0] == pytest.approx(np.average((orders - mean) ** 2, 0, chances))


@given(seeds)
def test_recursion_equals_brute_force_on_six_cuts(seed):
    rng = np.random.default_rng(seed)
    spans = {
        span: [windows.Window(*span, kind, rng.normal()) for kind in windows.KINDS]
        for span in itertools.combinations(range(8), 2)
    }
    best = max(
        sum(max(each.score for each in spans[span]) for span in itertools.pairwise((0, *cuts, 7)))
        for count in range(7)
        for cuts in itertools.combinations(range(1, 7), count)
    )
    chosen = windows.best_partition(itertools.chain(*spans.values()), 7)
    assert sum(each.score for each in chosen) == pytest.approx(best)
    assert [0, *(each.stop for each in chosen)] == [*(each.start for each in chosen), 7]


@pytest.mark.parametrize("kind", windows.KINDS, ids=lambda kind: kind.name)
def test_window_scores_are_gaussian_marginal_likelihoods(kind):
    rng = np.random.default_rng(0)
    shape = Shape(np.tile([0.0, 30, 40], (16, 1)), rng.normal(size=(16, 3, 2)), np.array([1.0, 2, 1.5]))
    rows, variance = shape.mean + rng.normal(size=(16, 3)) - [20, 12, 0], rng.uniform(0.5, 2, (16, 3))
    offsets = []
    for window in windows.scored(kind, shape, rows, variance):
        part, size = slice(window.start, window.stop), 3 * (window.stop - window.start)
        modes = np.dstack([shape.modes[part], windows.extra_modes(kind, size // 3, shape)]).reshape(size, -1)
        covariance = modes @ modes.T + np.diag(((kind.slack * shape.sd) ** 2 + variance[part]).ravel())
        expected = multivariate_normal(shape.mean[part].ravel(), covariance).logpdf(rows[part].ravel())
        offsets.append(expected + size / 2 * np.log(2 * np.pi) - window.score - kind.cost)
    assert len(offsets) > 2
    assert offsets == pytest.approx([5.0] * len(offsets))


def test_network_gradient_matches_differences():
    rng = np.random.default_rng(0)
    weights, image = network.first_weights(2, rng), rng.normal(size=(32, 32)).astype(np.float32)
    run = network.Pass(weights, image)
    for name, slope in run.gradient(run.edges, run.layers).items():
        step = 2e-3 * slope / np.linalg.norm(slope)
        runs = [network.Pass(weights | {name: weights[name] + each}, image) for each in (step, -step)]
        more, less = ((np.sum(each.edges**2.0) + np.sum(each.layers**2.0)) / 2 for each in runs)
        assert (more - less) / 2 == pytest.approx(np.vdot(slope, step), rel=0.03), name


def test_shape_prior_recovers_a_planted_mode_from_partial_tracings():
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 200)
    sizes, tracings = rng.normal(0, 4, 60), []
    for size in sizes:
        floor = 300 + rng.normal(0, 20) * x
        tracings.append(np.c_[floor - 200 + size * np.cos(x), floor])
        tracings[-1][rng.integers(10, 170) :][:20, 0] = np.nan
    shape = learn_shape(tracings, np.array([0, 200]), 3)
    profile = np.cos(np.linspace(-1, 1, len(shape.mean)))
    assert np.abs(shape.modes[:, 0, 0]) == pytest.approx(sizes.std() * profile, abs=0.2)
    assert np.diff(shape.mean)[:, 0] == pytest.approx(200 - sizes.mean() * profile, abs=0.1)


def test_scans_drawn_from_the_prior_are_recovered_and_not_flagged():
    model, rng, flagged = sample_model(), np.random.default_rng(0), 0
    prior = model.shape.across(np.linspace(0, 1, 384))
    for _ in range(20):
        weights = np.r_[0.4, rng.normal(0, 0.05, 4), rng.normal(size=model.shape.modes.shape[2])]
        truth = np.sort(prior.mean + prior.modes @ weights)
        found = mva.oct_segment(picture(speckled(truth, 192, rng)), model)
        assert error(found, truth) < 1
        assert (np.diff(found.boundaries.rows) >= 0).all()
        flagged += bool(found.windows)
    assert flagged <= 1


@pytest.mark.parametrize("seed", [21, 22, 23])
@pytest.mark.parametrize("lesion", [{"druse": 14}, {"oedema": 30}], ids=str)
def test_search_halves_the_error_in_a_lesion_and_flags_it(lesion, seed):
    eye = mva.oct_phantom(seed=seed, **lesion)
    (planted,), truth = eye.lesions, eye.boundaries.rows
    found, plain = (mva.oct_segment(eye.image, sample_model(), search=each) for each in (True, False))
    there = np.s_[planted.first_column - 1 : planted.last_column]
    assert error(found, truth, there) < error(plain, truth, there) / 2
    (window,) = found.windows
    assert window.kind == planted.kind
    assert window.first_column < (planted.first_column + planted.last_column) / 2 < window.last_column
    assert not plain.windows


@given(st.integers(32, 200), st.integers(0, 56))
def test_any_width_is_segmented(width, first):
    eye = mva.oct_phantom(columns=256, rows=160, seed=30)
    part = np.s_[first : first + width]
    assert (
        error(mva.oct_segment(picture(eye.image.data[part]), sample_model()), eye.boundaries.rows[part]) < 1
    )


def test_white_margins_missing_pixels_and_other_units_do_no_harm():
    eye = mva.oct_phantom(seed=31)
    column, row = np.indices(eye.image.data.shape)
    data = np.where(row < 40 - column / 10, 255, eye.image.data) * 1e-3 - 7
    data[:, -10:] = np.nan
    assert error(mva.oct_segment(picture(data), sample_model()), eye.boundaries.rows) < 0.4


def test_rows_of_another_size_are_resampled():
    eye = mva.oct_phantom(seed=32)
    fine = mva.Image(eye.image.data.repeat(3, axis=1), mva.Grid.centred((512, 768), (0.0113, 0.0013)))
    found = mva.oct_segment(fine, sample_model())
    assert error(found, 3 * eye.boundaries.rows + 1) < 1
    expected = np.diff(eye.boundaries.rows).mean(axis=0) * 0.0039
    assert [each.mean_thickness_mm for each in found.layers] == pytest.approx(expected, abs=0.0039 / 2)


def test_a_volume_gives_tables_in_its_own_directions(cli, report):
    eye = mva.oct_phantom(slices=3, druse=14, seed=33)
    mva.write("eye.nii.gz", eye.image.with_data(eye.image.data[::-1, ::-1]))
    mva.write("model.npz", sample_model())
    tables = "--boundaries b.csv --uncertainty u.csv --thickness t.csv --windows w.csv"
    cli(f"oct segment eye.nii.gz --model model.npz -o layers.nii.gz {tables} --qc qc.png")
    found, sd, thickness = (np.loadtxt(f"{name}.csv", delimiter=",", skiprows=1) for name in "but")
    assert Path("b.csv").read_text().startswith("slice,column,ILM,NFL_GCL,")
    assert found[[0, -1], :2].tolist() == [[1, 1], [3, 512]]
    truth = (256 - eye.boundaries.rows[:, ::-1]).reshape(-1, 8)
    assert np.abs(found[:, 2:] - truth).mean() < 0.3
    assert np.mean(np.abs(found[:, 2:] - truth) < 2 * sd[:, 2:]) > 0.95
    assert np.abs(thickness[:, 2:] + np.diff(truth) * 0.0039).mean() < 0.001
    labels = mva.read("layers.nii.gz")
    assert labels.labels[1] == "ILM to NFL_GCL"
    assert np.mean(labels.data[::-1, ::-1] == eye.labels.data) > 0.99
    flagged = report("layers.mva.json")["results"]["windows"]
    assert len(flagged) == len(Path("w.csv").read_text().splitlines()) - 1 == 3
    for window, planted in zip(flagged, eye.lesions):
        assert abs(window["first_column"] - (513 - planted.last_column)) <= 16


@pytest.mark.parametrize("kind", ["blank", "noise", "cut off"])
def test_a_scan_without_a_whole_retina_fails_its_check(kind, cli):
    scan = small_eye(34).image.data
    noise = np.random.default_rng(0).random(scan.shape)
    data = {"blank": 0 * scan, "noise": noise, "cut off": scan[:, 65:]}[kind]
    mva.write("scan.nii", picture(data))
    mva.write("model.npz", sample_model())
    assert "no clear layers" in cli("oct segment scan.nii --model model.npz -o l.nii --qc qc.png", 3).err
    assert not Path("l.nii").exists()


@pytest.mark.parametrize("chosen", [[0], [0, 4, 7]], ids=str)
def test_training_on_some_boundaries_partly_traced(chosen, tmp_path):
    examples = []
    for seed, columns in enumerate((128, 200, 260)):
        eye = mva.oct_phantom(columns=columns, rows=160, seed=seed)
        rows = eye.boundaries.rows[:-20, chosen]
        rows[:15] = rows[50:70, -1] = np.nan
        examples.append((eye.image, mva.Tracing([eye.boundaries.names[each] for each in chosen], rows)))
    model = mva.oct_train(examples, steps=80)
    mva.write(tmp_path / "model.npz", model)
    eye = small_eye(9)
    found, again = (
        mva.oct_segment(eye.image, each)
        for each in (model, mva.read_model(tmp_path / "model.npz", mva.OctModel))
    )
    assert error(found, eye.boundaries.rows[:, chosen]) < 1
    assert np.array_equal(found.boundaries.rows, again.boundaries.rows)
    assert found.labels.data.max() == max(len(chosen) - 1, 1)


def test_training_is_the_same_however_the_scans_and_tables_are_stored():
    eye, other = small_eye(1), small_eye(2, slices=2)
    names, rows = eye.boundaries.names, eye.boundaries.rows
    upright = picture(other.image.data), other.boundaries
    turned = picture(other.image.data[::-1, ::-1].transpose(2, 1, 0))
    shuffled = mva.Tracing([each.lower() for each in names[::-1]], 159 - other.boundaries.rows[:, ::-1, ::-1])
    models = []
    for second in (upright, (turned, shuffled)):
        with pytest.raises(mva.ResultError, match="more --steps") as failure:
            mva.oct_train([(eye.image, mva.Tracing(names, rows)), second], steps=1)
        models.append(failure.value.result)
    assert models[0].shape.mean == pytest.approx(models[1].shape.mean, abs=1e-4)
    assert models[0].weights["head"] == pytest.approx(models[1].weights["head"], abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows * 3.9, "do not fit a scan of 192x160"),
        (lambda rows: np.r_[rows, rows], "384 columns"),
        (lambda rows: rows / 4, "on the background"),
        (lambda rows: rows * np.nan, "nothing is traced"),
        (lambda rows: rows[:, [0, 2, 1, 3, 4, 5, 6, 7]], "out of order"),
        (lambda rows: rows[:, ::-1], "out of order"),
        (lambda rows: rows * [1, np.nan, 1, 1, 1, 1, 1, 1], "both ILM and NFL_GCL"),
    ],
)
def test_a_tracing_that_cannot_be_right_is_refused(change, message):
    eye = small_eye(1)
    with pytest.raises(mva.InputError, match=message):
        mva.oct_train([(eye.image, replace(eye.boundaries, rows=change(eye.boundaries.rows)))])


@pytest.mark.parametrize(
    "text",
    [
        "column,ILM,BM\n1,,\n2,10.5,20\n3,11,\n",
        "\ufeffLeft eye\r\n\r\nColumn;ILM;BM;\r\n3;11;NaN;\r\n;;;\r\n2;10,5;20;\r\n",
        'ILM\t"COLUMN"\tBM\n10.5\t2.0\t2e1\n11\t3\t\n',
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode())
    tracing = mva.read_tracing(tmp_path / "t.csv")
    assert tracing.names == ("ILM", "BM")
    np.testing.assert_equal(tracing.rows, [[np.nan, np.nan], [9.5, 19], [10, np.nan]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,10,20\n", "no column 'column'"),
        ("column,ILM\n0,10\n", "count from 1"),
        ("column,ILM\n1,0\n", "leave gaps empty"),
        ("column,ILM\n1,10\n1,11\n", "line 3 repeats"),
        ("column,ILM\n1,10,5\n", "more cells"),
        ("column,ILM,BM\n1,10\n", "2 cells"),
        ("column,ILM\n1,9\n2,ten\n", "'ten'"),
        ("column,ILM,ilm\n1,1,1\n", "name of its own"),
        ("column,ILM\n99999999999,1\n", "the limit"),
    ],
)
def test_bad_tables_name_the_cause(text, message, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(mva.InputError, match=f"t.csv: .*{message}"):
        mva.read_tracing(tmp_path / "t.csv")


def test_a_column_of_remarks_is_no_boundary(tmp_path):
    (tmp_path / "t.csv").write_text("column,ILM,note\n1,10,checked\n2,11,\n")
    with pytest.warns(mva.MvaWarning, match="holds words"):
        assert mva.read_tracing(tmp_path / "t.csv").names == ("ILM",)


def test_blank_columns_are_unclear_and_uncertain():
    scan = mva.oct_phantom(seed=35).image.data.copy()
    scan[:160] = 0
    with pytest.warns(mva.MvaWarning, match="unclear|no signal"):
        found = mva.oct_segment(picture(scan), sample_model())
    assert found.unclear[:120].all() and not found.unclear[170:].any()
    assert found.sd[:120].min() > 5 > found.sd[170:].max()


@pytest.mark.parametrize("fill", [0, 255, np.nan, "noise"])
def test_a_blink_is_bridged_and_gets_no_thickness(fill):
    eye = mva.oct_phantom(seed=35)
    scan = eye.image.data.copy()
    scan[100:150] = np.random.default_rng(0).uniform(0, 25, (50, 256)) if fill == "noise" else fill
    with pytest.warns(mva.MvaWarning, match="no signal"):
        found = mva.oct_segment(picture(scan), sample_model())
    assert np.isnan(found.thickness[100:150]).all() and np.isfinite(found.thickness[170:]).all()
    assert error(found, eye.boundaries.rows, np.s_[100:150]) < 2
    assert not found.windows


def test_a_negative_is_segmented_and_learned_from_as_its_positive():
    eye = small_eye(34)
    negative, weights = eye.image.with_data(255 - eye.image.data), []
    with pytest.warns(mva.MvaWarning, match="negative"):
        assert error(mva.oct_segment(negative, sample_model()), eye.boundaries.rows) < 0.4
        for image in (eye.image, negative):
            with pytest.raises(mva.ResultError) as failure:
                mva.oct_train([(image, eye.boundaries)], steps=1)
            weights.append(failure.value.result.weights["head"])
    assert weights[0] == pytest.approx(weights[1], abs=1e-3)


@pytest.mark.parametrize("factor", [0.5, 2])
def test_an_unstated_row_size_is_estimated(factor):
    eye = mva.oct_phantom(seed=32)
    scan = eye.image.data[:, (np.arange(256 * factor) / factor).astype(int)]
    with pytest.warns(mva.MvaWarning, match="resampled"):
        found = mva.oct_segment(picture(scan), sample_model())
    assert error(found, factor * eye.boundaries.rows) < max(1, factor) / 1.5


@pytest.mark.filterwarnings("ignore:PNG keeps")
def test_a_row_size_in_micrometres_is_not_passed_over(cli):
    eye = small_eye(1)
    mva.write("eye.png", eye.image)
    mva.write("eye.csv", eye.boundaries)
    mva.write("m.npz", sample_model())
    for line in ("segment eye.png --model m.npz -o l.nii", "train eye.png,eye.csv -o new.npz"):
        assert "0.0039" in cli(f"oct {line} --pixel-size 3.9", 2).err
    with pytest.warns(mva.MvaWarning, match="rows of 3.9 mm"):
        mva.oct_segment(mva.read("eye.png", pixel_size_mm=3.9), sample_model())


def test_a_series_of_single_slices_is_a_volume():
    eye = small_eye(2, slices=3)
    series = mva.Image(eye.image.data[:, :, None], mva.Grid.centred((192, 160), (0.0113, 0.0039)))
    found = mva.oct_segment(series, sample_model())
    assert error(found, eye.boundaries.rows) < 0.4
    assert (found.labels.data.shape, found.frame.row_mm) == ((192, 160, 3), 0.0039)


def test_a_scan_and_its_tracing_come_in_either_order(cli):
    cli("phantom oct --columns 128 --rows 160 -o eye.nii --boundaries eye.csv")
    assert "more --steps" in cli("oct train eye.csv,eye.nii --steps 1 -o m.npz", 3).err
    for pair in ("eye.csv,eye.csv", "eye.nii,eye.nii"):
        assert "scan.png,scan.csv" in cli(f"oct train {pair} -o m.npz", 2).err


def test_arguments_of_the_wrong_kind_are_named():
    image = small_eye(1).image
    for call, message in [
        (lambda: mva.oct_segment(image, "m.npz"), "str, where OctModel"),
        (lambda: mva.oct_segment(image.data, sample_model()), "ndarray, where Image"),
        (lambda: mva.oct_train([(image, "eye.csv")]), "read_tracing"),
        (lambda: mva.masses_detect(image, sample_model()), "OctModel, where MassModel"),
        (lambda: mva.masses_train([image]), "Image, where MarkedFilm"),
    ]:
        with pytest.raises(mva.InputError, match=message):
            call()


def test_a_model_with_parts_that_do_not_fit_is_refused():
    with pytest.raises(mva.InputError, match="do not fit"):
        replace(sample_model(), names=("ILM", "BM"))


def test_a_short_training_follows_the_tracings_of_an_unseen_patient(data):
    def pairs(pattern):
        files = sorted((data / "oct/healthy").glob(pattern))
        return [(mva.read(file), mva.read_tracing(file.with_suffix(".csv"))) for file in files]

    model = mva.oct_train(pairs("s0[1-5]_b0[15].png"), steps=300)
    errors = [error(mva.oct_segment(image, model), truth.rows) for image, truth in pairs("s06_b0[147].png")]
    assert np.mean(errors) < 1.15
