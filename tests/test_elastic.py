import numpy as np
import pytest
from helpers import dice, image, pose, world_points
from hypothesis import given, settings
from hypothesis import strategies as st

import mvatools as mva

pytestmark = pytest.mark.filterwarnings("ignore:Strains reach")


def ball(radius, size, spacing=1.0, stretch=(1, 1, 1)):
    grid = mva.Grid.centred((size,) * 3, spacing)
    return mva.Image((np.linalg.norm(world_points(grid) / stretch, axis=3) < radius).astype(np.uint8), grid)


@pytest.mark.parametrize("shape", [(9, 2, 2), (9, 3)])
def test_a_clamped_bar_under_a_uniform_load(shape):
    labels = np.ones(shape, np.uint8)
    labels[0] = 2
    result = mva.elastic(image(labels, 1 / 8), material=mva.Material(2, 0, 1e6), fixed=[2], gravity=(1, 0, 0))
    nodes = np.linspace(0, 1, 9)
    exact = (nodes - nodes**2 / 2) / 2
    assert result.largest_displacement_mm == pytest.approx(0.25, rel=1e-4)
    assert result.forward.displacement[1:, 0, 0, 0] == pytest.approx((exact[1:] + exact[:-1]) / 2, rel=1e-3)


@pytest.mark.parametrize("poisson", [0.3, 0.49])
def test_a_pressurised_sphere_matches_lame_without_locking(poisson):
    shell = ball(20, 44).with_data(ball(20, 44).data + ball(10, 44).data)
    result = mva.elastic(shell, material=mva.Material(3, poisson), fixed=[], pressure={2: 0.1})
    places = world_points(shell.grid)[shell.data == 1]
    radii = np.linalg.norm(places, axis=1, keepdims=True)
    exact = 0.1 / (3 * 7) * ((1 - 2 * poisson) + (1 + poisson) * 20**3 / (2 * radii**3)) * places
    assert np.linalg.norm(result.forward.displacement[shell.data == 1] - exact) < 0.02 * np.linalg.norm(exact)


def test_materials_in_series_share_a_stretch_by_their_compliance():
    labels = np.repeat([3, 1, 2, 4], [1, 10, 10, 1])[:, None, None] * np.ones((1, 3, 3), int)
    materials = {1: mva.Material(1, 0), 2: mva.Material(3, 0)}
    result = mva.elastic(image(labels, (1, 2, 3)), materials=materials, fixed=[3], move={4: (0.4, 0, 0)})
    assert result.forward.displacement[[10, 11, 21], 1, 1, 0] == pytest.approx([0.285, 0.305, 0.4], rel=1e-3)


@settings(max_examples=5)
@given(st.tuples(*[st.integers(-3, 3)] * 3), st.floats(0.95, 1.05), st.floats(0, 0.49))
def test_an_affine_map_of_the_surface_carries_through_the_body(degrees, scale, poisson):
    body, matrix = ball(14, 18, 2), mva.Linear(pose(degrees, (1, -0.5, 0), scale))
    result = mva.elastic(body, surface=matrix, material=mva.Material(poisson=poisson))
    places = world_points(body.grid)[body.data > 0]
    assert np.abs(result.forward.displacement[body.data > 0] - (matrix.map(places) - places)).max() < 1e-3


def test_points_reach_their_targets_and_apply_shows_the_moved_body():
    body = ball(10, 32)
    before = np.random.default_rng(0).uniform(-5, 5, (8, 3))
    shift = np.array([3, 0, -2])
    result = mva.elastic(body, points=(mva.Points(before), mva.Points(before + shift)))
    assert dice(mva.apply(body, result.warp).image.data, np.roll(body.data, shift, (0, 1, 2))) > 0.999
    after = before + np.random.default_rng(1).normal(0, 0.2, before.shape)
    assert mva.elastic(body, points=(mva.Points(before), mva.Points(after))).point_error_mm < 0.01


def test_edges_pull_a_ball_onto_an_ellipsoid_in_noise():
    start, truth = ball(12, 44), ball(12, 44, stretch=(1.25, 1, 0.8))
    scan = truth.with_data(np.random.default_rng(0).normal(-1.0 * truth.data, 0.2))
    found = mva.apply(start, mva.elastic(start, image=scan).warp).image
    assert dice(start.data, truth.data) < 0.88 and dice(found.data, truth.data) > 0.96


def test_the_brain_sinks_as_csf_drains_and_more_under_an_opening(head):
    brain = mva.resample(
        head.labels.with_data(head.labels.data * head.mask.data, labels=head.labels.labels), spacing_mm=6
    ).image
    sag = lambda **more: mva.elastic(brain, gravity=(0, 0, -9.81), **more)  # noqa: E731
    opening = brain.with_data(world_points(brain.grid)[..., 2] > 40)
    afloat, drained, opened = sag(drained_mm=0), sag(drained_mm=50), sag(drained_mm=50, opening=opening)
    assert 3 * afloat.mean_displacement_mm < drained.mean_displacement_mm < opened.mean_displacement_mm
    assert np.abs(opened.forward.displacement.mean(axis=(0, 1, 2))).argmax() == 2
    assert opened.forward.displacement[..., 2].mean() < 0


def test_larger_elements_give_nearly_the_same_sag():
    fine, coarse = (mva.elastic(ball(22, 48), gravity=(0, 9.81, 0), element_mm=each) for each in (1, 2))
    assert coarse.elements < fine.elements / 7
    assert coarse.largest_displacement_mm == pytest.approx(fine.largest_displacement_mm, rel=0.08)


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("", 2, "Nothing loads"),
        ("--gravity 0,0,-9.81 --fixed none", 2, "Nothing holds"),
        ("--gravity 0,0,-9.81 --poisson 0.5", 2, "Poisson"),
        ("--pressure 7,1", 2, "lacks"),
        ("--move 1,2", 2, "4,0,0,-5"),
        ("--pressure 1,1", 2, "nothing is left"),
        ("--gravity 0,0,-9810", 3, "inside out"),
    ],
)
def test_bad_loads_are_named(options, status, cause, cli):
    mva.write("ball.nii", ball(20, 12, 4))
    assert cause in cli(f"elastic ball.nii -o warp.nii {options}", status=status).err


def test_a_pressure_on_one_side_needs_a_support_and_then_compresses_as_hooke_says():
    labels = image(np.repeat([3, 1, 2], [1, 10, 1])[:, None, None] * np.ones((1, 4, 4), int))
    settings = {"material": mva.Material(2, 0), "pressure": {2: 0.1}}
    with pytest.raises(mva.InputError, match="nothing holds"):
        mva.elastic(labels, fixed=[], **settings)
    assert mva.elastic(labels, fixed=[3], **settings).largest_displacement_mm == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize("shape", [(31, 21, 11), (31, 21, 1)])
def test_a_free_body_does_not_spin_on_an_oblique_grid(shape):
    square = mva.Grid.centred(shape, (1.3, 2, 4))
    body = (np.linalg.norm(world_points(square), axis=3) < 18).astype(np.uint8)
    oblique = mva.Grid(shape, (pose([20, 30, 40]) @ square.affine).astype(np.float32))  # as a header holds it
    plain, turned = (mva.elastic(mva.Image(body, each), pressure={0: 0.1}) for each in (square, oblique))
    assert turned.largest_displacement_mm == pytest.approx(plain.largest_displacement_mm, rel=1e-3)


@pytest.mark.parametrize("places", [[[9, 0, 0]], [[9, 5, 0], [-7, 5, 0]]])
def test_points_that_shift_alike_carry_the_body_without_turning_it(places):
    body, before = ball(14, 18, 2), np.array(places, float)
    points = mva.Points(before), mva.Points(before + np.array([1, 2, -1]))
    moves = mva.elastic(body, points=points).forward.displacement[body.data > 0]
    assert np.abs(moves - [1, 2, -1]).max() < 0.01
    with pytest.raises(mva.InputError, match="swing"):
        mva.elastic(body, points=points, gravity=(0, 0, -9.81))


def test_loads_that_cannot_act_are_not_dropped_silently():
    disc = image(np.pad(np.full((4, 4), 2), 6, constant_values=1), 1)
    with pytest.raises(mva.InputError, match="across the slice"):
        mva.elastic(disc, gravity=(0, 0, -9.81), fixed="surface")
    with pytest.warns(mva.MvaWarning, match="across the slice"):
        moves = mva.elastic(disc, move={2: (1, 0, 3)}, fixed="none").forward.displacement
    assert np.abs(moves - [1, 0, 0]).max() < 0.01
    with pytest.raises(mva.InputError, match="Lower --element"):
        mva.elastic(ball(14, 18, 2), gravity=(0, 0, -9.81), element_mm=100)
