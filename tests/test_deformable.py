import numpy as np
import pytest
from helpers import image, moved, pose, smooth_warp
from scipy import ndimage

import mvatools as mva
from mvatools.registration.correlation import LocalCorrelation
from mvatools.registration.folds import unfold
from mvatools.registration.level import Level
from mvatools.registration.pyramid import prepare
from mvatools.transforms.determinant import determinants


@pytest.fixture(scope="module")
def known(head):
    """A warp of about 4.7 mm, and the T1 scan seen through it."""
    truth = smooth_warp(head.t1.grid, 3, 8)
    return truth, mva.apply(head.t1, truth, interp="cubic").image


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *[("demons", {"metric": each}) for each in ("auto", "ssd", "mi", "mind")],
        *[("demons", {"regulariser": each}) for each in ("diffusion", "elastic", "curvature")],
        *[("demons", {"variant": each}) for each in ("log-symmetric", "additive")],
        ("ffd", {}),
        ("ffd", {"metric": "mi", "knot_spacing_mm": 20}),
        *[("fluid", {"metric": each}) for each in ("mi", "lncc", "ssd", "mind")],
    ],
    ids=str,
)
def test_a_known_warp_is_recovered(method, settings, head, known):
    result = getattr(mva, method)(known[1], head.t1, init="identity", **settings)
    assert mva.compare(known[0], result.warp, mask=head.mask).mean_error_mm < 1.5
    assert result.folded_fraction == 0 and result.similarity_after > result.similarity_before
    assert result.inverse_consistency_mm < 0.02


@pytest.mark.parametrize("metric", ["auto", "mi", "mind"])
def test_across_modalities(metric, head, known):
    result = mva.demons(known[1], head.t2, init="identity", metric=metric)
    assert mva.compare(known[0], result.warp, mask=head.mask).mean_error_mm < (
        1.5 if metric == "auto" else 2.5
    )


def test_labels_transfer_between_distant_heads_with_nan(head):
    far, values = pose([10, 40, -70], [250, 0, -90]), head.other_t1.data.copy()
    values[28:31, 30:33, 30:33] = np.nan
    result = mva.demons(head.t1, moved(head.t1.with_data(values), far))
    before, after = (
        mva.compare(head.labels, mva.apply(moved(head.other_labels, far), each, like=head.t1).image).mean_dice
        for each in (result.warp.start, result.warp)
    )
    assert after > max(before + 0.04, 0.78) and result.jacobian_min > 0


def test_ssd_survives_another_gain(head, known):
    result = mva.demons(known[1], head.t1.with_data(1.5 * head.t1.data), init="identity", metric="ssd")
    assert mva.compare(known[0], result.warp, mask=head.mask).mean_error_mm < 1.5


def test_an_image_against_itself_stays_still(head):
    assert np.abs(mva.demons(head.t1, head.t1).warp.displacement[head.mask.data > 0]).mean() < 0.1


def test_a_masked_lesion_does_not_pull(head, known):
    values, ball = (
        head.t1.data.copy(),
        np.linalg.norm(np.indices(head.t1.grid.shape).T - [40, 36, 35], axis=-1).T < 6,
    )
    values[ball] = 0
    lesioned, around = (
        head.t1.with_data(values),
        head.t1.with_data(ndimage.binary_dilation(ball, iterations=3)),
    )
    plain, masked = (
        mva.compare(
            known[0], mva.demons(known[1], lesioned, init="identity", moving_mask=mask).warp, mask=around
        )
        for mask in (None, head.t1.with_data(~ndimage.binary_dilation(ball)))
    )
    assert masked.mean_error_mm < min(0.8 * plain.mean_error_mm, 1.5)


def texture(shape, sigma, seed=0):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma, mode="wrap")
    return field / field.std()


def test_the_discrete_start_finds_motion_wider_than_the_texture():
    moving = image(texture((256, 256), 2.5))
    vectors = np.zeros((192, 192, 1, 3))
    vectors[..., 0, 0] = 20 + 6 * np.sin(np.linspace(0, np.pi, 192))
    truth = mva.Warp(vectors, mva.Grid.centred((192, 192)))
    inner = image(np.pad(np.ones((130, 130)), 31))
    result = mva.demons(mva.apply(moving, truth).image, moving, init="identity")
    assert result.discrete_start and mva.compare(truth, result.warp, mask=inner).mean_error_mm < 0.5


@pytest.mark.filterwarnings("ignore:.*weakly")
def test_additive_demons_folds_where_the_diffeomorphic_one_does_not():
    moving = image(texture((128, 128), 3))
    truth = smooth_warp(moving.grid, 2.5, 11)
    fixed = mva.apply(moving, truth, interp="cubic").image
    fixed = fixed.with_data(fixed.data + 0.1 * texture((128, 128), 0, seed=1))
    settings = {"init": "identity", "metric": "ssd", "smoothness": 0.5}
    with pytest.warns(mva.MvaWarning, match="folds"):
        additive = mva.demons(fixed, moving, variant="additive", **settings)
    smooth = mva.demons(fixed, moving, **settings)
    errors = [mva.compare(truth, each.warp).mean_error_mm for each in (additive, smooth)]
    assert additive.folded_fraction > 0 == smooth.folded_fraction and errors[1] < 1.2 * errors[0]
    assert additive.inverse_consistency_max_mm > 3 * smooth.inverse_consistency_max_mm


def test_the_symmetric_variant_gives_the_inverse_when_the_scans_swap(head, known):
    settings = {"init": "identity", "variant": "log-symmetric", "smoothness": 1}
    forward, backward = mva.demons(known[1], head.t1, **settings), mva.demons(head.t1, known[1], **settings)
    assert mva.compare(forward.warp, backward.warp.inverse(), mask=head.mask).mean_error_mm < 0.3


@pytest.mark.parametrize("variant", ["diffeomorphic", "log-symmetric"])
def test_the_velocity_flows_into_the_warp_less_its_start(variant, head, known, tmp_path):
    start = mva.Linear(pose([0, 0, 30], [50, 0, 0]))
    result = mva.demons(known[1], moved(head.t1, start.matrix), init=start, variant=variant, velocity=True)
    small = mva.Warp(result.velocity.displacement / 16, result.velocity.grid)
    assert mva.compare(result.warp, mva.compose([*[small] * 16, start]), mask=head.mask).mean_error_mm < 0.2
    mva.write(tmp_path / "velocity.nii", result.velocity)
    with pytest.raises(mva.InputError, match="velocity, not a warp"):
        mva.apply(head.t1, mva.read_transform(tmp_path / "velocity.nii"))


def blob_case(seed):
    """A textured disc with two inclusions, in two contrasts. Only the moving image has the blob."""
    x, y = np.indices((96, 96)) - 47.5
    disc, blob = np.hypot(x, y) < 40, np.hypot(x - 5, y - 18) < 6
    inclusions = (np.hypot(x + 17, y + 12) < 9) | (np.hypot(x - 16, y + 16) < 7)
    tissue = np.where(inclusions, 0.9, 0.5 + 0.025 * texture(x.shape, 3, seed))
    stream = np.gradient(texture(x.shape, 16, seed + 1))  # its curl keeps areas
    vectors = np.stack([stream[1], -stream[0], 0 * x], axis=-1)[:, :, None]
    truth = mva.Warp(vectors * 3 / np.linalg.norm(vectors, axis=-1)[disc].mean(), image(x).grid)
    noise = np.random.default_rng(seed).normal(0, 0.02, (2, 96, 96))
    fixed = mva.apply(image((1.2 - tissue) * disc), truth).image.data + noise[0]
    moving = ndimage.gaussian_filter(np.where(blob, 0.9, tissue) * disc, 0.4) + noise[1]
    return (
        image(fixed),
        image(moving),
        truth,
        image(blob),
        image(disc & ~ndimage.binary_dilation(blob, iterations=3)),
    )


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_fluid_keeps_a_one_sided_blob_and_aligns_the_rest(seed):
    fixed, moving, truth, blob, around = blob_case(seed)
    split, whole = (mva.fluid(fixed, moving, init="identity", split=each) for each in (True, False))
    kept, squeezed = (mva.apply(blob, each.warp).image.data for each in (split, whole))
    assert kept.sum() == pytest.approx(blob.data.sum(), rel=0.1) and squeezed.sum() < 0.7 * blob.data.sum()
    assert split.one_sided.data[kept > 0].all() and split.one_sided.data.sum() < 6 * blob.data.sum()
    before, after = (
        mva.compare(truth, each, mask=around).mean_error_mm for each in (mva.Linear(), split.warp)
    )
    assert after < before / 2


@pytest.mark.parametrize("metric", ["lncc", "mind"])
def test_fluid_keeps_the_blob_under_other_metrics(metric):
    fixed, moving, _, blob, _ = blob_case(0)
    kept = mva.apply(blob, mva.fluid(fixed, moving, init="identity", metric=metric).warp).image.data
    assert kept.sum() == pytest.approx(blob.data.sum(), rel=0.1)


def test_the_correlation_force_matches_finite_differences():
    pair = prepare(
        image(texture((24, 26, 28), 3)),
        image(texture((24, 26, 28), 3) + texture((24, 26, 28), 3, 1)),
        None,
        None,
    )
    level = Level(pair.fixed, pair.moving, pair.local(mva.Linear()))
    measure, force, scratch = LocalCorrelation(level), level.vectors(), level.vectors()
    nudge = np.pad(np.full((3, 14, 16, 18), 0.05, np.float32), [(0, 0), (5, 5), (5, 5), (5, 5)])
    change = (measure(nudge, force, scratch) - measure(-nudge, force, scratch)) * measure.textured / 2
    measure(0 * nudge, force, scratch)
    assert 2 * (force * nudge).sum() == pytest.approx(change, rel=0.03)


def test_unfolding_repairs_a_fold_and_leaves_the_rest():
    shifts = np.zeros((3, 40, 40, 40), np.float32)
    shifts[0, 18:21, 18:21, 18:21], shifts[1, 3] = 5, 0.3
    assert determinants(shifts, np.eye(3)).min() < 0
    unfold(shifts)
    assert determinants(shifts, np.eye(3)).min() > 0 and np.allclose(shifts[1, 3], 0.3)
