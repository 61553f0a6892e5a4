import numpy as np
import pytest
from helpers import image, smooth_warp
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import mvatools as mva
from mvatools.registration.shooting import Lattice
from mvatools.transforms.determinant import determinants


def momentum(lattice, seed, speed):
    """A random one whose fastest particle starts at `speed` cells."""
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(3, *lattice.shape)), (0, 2, 2, 2))
    noise *= (np.array(lattice.shape) > 1)[:, None, None, None]
    return (noise * speed / np.abs(lattice.shoot(noise.astype(np.float32), 1).shifts).max()).astype(
        np.float32
    )


@given(
    st.integers(0, 99),
    st.sampled_from([(1, 40, 36), (18, 20, 22)]),
    st.sampled_from([(2, 2, 2), (3, 2, 1.5)]),
)
def test_a_geodesic_keeps_its_energy_and_does_not_fold(seed, shape, cell):
    lattice = Lattice(shape, np.array(cell, float))
    start = momentum(lattice, seed, 3)
    rough, fine = (lattice.shoot(start, steps, to_the_end=True) for steps in (6, 24))
    assert rough.drift < 0.05
    assert fine.drift < 0.004
    assert determinants(fine.shifts, np.eye(3)).min() > 0


def test_the_first_velocity_is_the_kernel_applied_to_the_momentum():
    lattice, wave = Lattice((1, 200, 200), np.ones(3)), 2 * np.pi / 40
    start = np.zeros((3, 1, 200, 200), np.float32)
    start[1] = 1e-2 * np.cos(wave * np.arange(200))  # a shear, so that nothing else moves
    gain = 1 / ((1 + 100 * wave**2) * (1 + 0.25 * wave**2) ** 2)
    found = lattice.shoot(start, 4).shifts[1, 0, 100, 60:140]
    np.testing.assert_allclose(found, gain * start[1, 0, 100, 60:140], atol=0.02 * gain * 1e-2)


def test_a_lone_particle_goes_straight_at_a_steady_speed():
    lattice = Lattice((1, 60, 60), np.ones(3))
    start = np.zeros((3, 1, 60, 60), np.float32)
    start[1:, 0, 30, 30] = 900, 1200
    first, last = (lattice.shoot(start, steps).shifts[1:, 0, 30, 30] for steps in (1, 64))
    assert np.linalg.norm(last) > 5
    np.testing.assert_allclose(last, first, rtol=0.03)


def test_a_known_warp_is_found(head):
    truth = smooth_warp(head.t1.grid, 4)
    result = mva.lddmm(mva.apply(head.t1, truth, interp="cubic").image, head.t1, init="identity")
    assert mva.compare(truth, result.warp, mask=head.mask).mean_error_mm < 1.5  # of 6.4, in voxels of 3
    assert result.energy_drift < 0.05
    assert result.jacobian_min > 0


@pytest.mark.parametrize(("fixed", "moving"), [(24, 14), (14, 24)])
def test_a_disc_keeps_its_edge_through_a_large_change(fixed, moving):
    radii = np.hypot(*(np.indices((96, 96)) - 47.5))
    first, second = (image(np.clip(each - radii + 0.5, 0, 1)) for each in (fixed, moving))
    found = mva.lddmm(first, second, init="identity").image
    assert np.abs(found.data - first.data).sum() < 0.3 * 2 * np.pi * fixed


def test_the_momentum_alone_gives_the_warp_again(cli, scans, report):
    cli("lddmm t1.nii.gz atlas.nii.gz --iterations 10x5x2 -o a.nii.gz")
    cli("convert a_momentum.nii.gz --orient PSL -o m.nii.gz")
    cli("lddmm t1.nii.gz atlas.nii.gz --from-momentum m.nii.gz --iterations 0 -o b.nii.gz")
    first, second = (mva.read_transform(f"{each}_warp.nii.gz") for each in "ab")
    assert np.abs(first.residual()).max() > 3
    np.testing.assert_allclose(first.displacement, second.displacement, atol=1e-2)
    assert report("b.mva.json")["results"]["energy"] == pytest.approx(
        report("a.mva.json")["results"]["energy"], 1e-3
    )
    assert (
        "that 'mva lddmm' wrote" in cli("lddmm t1.nii.gz t2.nii.gz --from-momentum t2.nii.gz -o c.nii", 2).err
    )
    cli("edit crop t1.nii.gz --mask brain.nii.gz -o small.nii")
    assert "another fixed image" in cli("lddmm small.nii t2.nii.gz --from-momentum m.nii.gz -o c.nii", 2).err
