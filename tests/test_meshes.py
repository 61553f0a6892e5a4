from pathlib import Path

import nibabel
import numpy as np
import pytest
import trimesh
from helpers import image, pose, smooth_warp, world_points
from hypothesis import given
from hypothesis import strategies as st

import mvatools as mva
from mvatools.segmentation.contours.meshing import TAUBIN, enclosed, smooth

CORNERS = np.array([[10.0, 20, 30], [14, 20, 30], [10, 25, 30], [10, 20, 36]])
TETRAHEDRON = mva.Mesh(CORNERS, triangles=np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]))
SUFFIXES = [".gii", ".stl", ".ply", ".vtk"]


def ball(radius, spacing, matrix):
    grid = mva.Grid.centred([int(2.5 * radius / each) for each in spacing], spacing)
    grid = mva.Grid(grid.shape, matrix @ grid.affine)
    return mva.Image(np.linalg.norm(world_points(grid) - matrix[:3, 3] - 0.3, axis=-1) < radius, grid)


@given(
    st.tuples(*[st.floats(0.8, 2.5)] * 3), st.tuples(*[st.integers(-180, 180)] * 3), st.sampled_from([1, -1])
)
def test_a_sphere_has_its_area_and_volume_on_any_grid(spacing, degrees, hand):
    found = mva.mesh(ball(22, spacing, pose(degrees, [40, -7, 3], hand)))
    assert found.is_closed
    assert (found.area_mm2, 1000 * found.volume_ml) == pytest.approx(
        (4 * np.pi * 22**2, 4 / 3 * np.pi * 22**3), rel=0.01
    )
    assert np.linalg.norm(found.ras - [40.3, -6.7, 3.3], axis=1) == pytest.approx(22, abs=0.5 * max(spacing))


def test_the_umbrella_shrinks_and_taubin_does_not():
    angles, ring = np.arange(100) * np.pi / 50, np.arange(100)
    circle = np.c_[np.cos(angles), np.sin(angles), 0 * angles]
    edges = np.r_[np.c_[ring, np.roll(ring, 1)], np.c_[ring, np.roll(ring, -1)]]
    assert np.linalg.norm(smooth(circle, edges, [0.5] * 1000), axis=1) == pytest.approx(0.37, abs=0.005)
    assert np.linalg.norm(smooth(circle, edges, TAUBIN * 500), axis=1) ** 2 == pytest.approx(1, abs=0.01)
    rough = mva.mesh(ball(12, (1, 1, 1), np.eye(4)), smoothing=0)
    umbrella, taubin = (
        rough.moved(smooth(rough.ras, rough.edges(), each * 50)) for each in ((0.5, 0.5), TAUBIN)
    )
    assert (
        taubin.volume_ml == pytest.approx(rough.volume_ml, rel=0.01)
        and umbrella.volume_ml < 0.8 * rough.volume_ml
    )


@given(st.integers(0, 999), st.floats(0.05, 0.9))
def test_any_mask_gives_a_closed_surface_around_exactly_its_voxels(seed, share):
    mask = np.pad(np.random.default_rng(seed).random((7, 6, 5)) < share, 1)
    source = mva.Image(mask, mva.Grid(mask.shape, np.eye(4)))
    rough, smoothed = mva.mesh(source, smoothing=0), mva.mesh(source)
    assert rough.is_closed and np.array_equal(enclosed(rough, mask.shape), mask)
    assert 1000 * smoothed.volume_ml == pytest.approx(mask.sum(), rel=0.01)


def test_labels_are_chosen_and_scans_refused(head):
    white = np.count_nonzero(head.labels.data == 3) * head.labels.grid.voxel_ml
    assert mva.mesh(head.labels, label=3).volume_ml == pytest.approx(white, rel=0.001)
    for source, label, cause in (
        (head.labels, 9, "no label 9"),
        (head.t1, None, "scan"),
        (image(np.eye(5)), None, "slice"),
    ):
        with pytest.raises(mva.InputError, match=cause):
            mva.mesh(source, label=label)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_files_hold_the_frame_that_their_readers_expect(suffix, tmp_path):
    mva.write(path := tmp_path / f"a{suffix}", TETRAHEDRON)
    if suffix == ".gii":
        points = nibabel.load(path).darrays[0]
        assert np.array_equal(points.data, CORNERS) and points.coordsys.dataspace == 1
    elif suffix == ".vtk":
        assert (CORNERS * [-1, -1, 1]).astype(">f4").tobytes() in path.read_bytes()
    else:
        theirs = trimesh.load_mesh(path)
        assert np.allclose(theirs.center_mass, [-11, -21.25, 31.5]) and theirs.volume == pytest.approx(20)
    assert suffix == ".gii" or b"SPACE=LPS" in path.read_bytes()[:80]
    found = mva.read_mesh(path)
    assert np.array_equal(found.ras[found.triangles], CORNERS[TETRAHEDRON.triangles])
    assert mva.info(path)["volume_ml"] == pytest.approx(0.02)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_cut_file_is_refused(suffix, tmp_path):
    mva.write(path := tmp_path / f"a{suffix}", TETRAHEDRON)
    whole = path.read_bytes()
    for length in range(1, len(whole) - 2, 7):
        path.write_bytes(whole[:length])
        with pytest.raises(mva.InputError, match="Cannot read"):
            mva.read_mesh(path, frame="lps")


@pytest.mark.parametrize(
    "cells",
    [
        "POLYGONS 1 5\n4 0 1 3 2\n",
        "TRIANGLE_STRIPS 1 5\n4 0 1 2 3\n",
        "METADATA\nINFORMATION 0\n\nPOLYGONS 3 6\n"
        "OFFSETS vtktypeint64\n0 3 6\nCONNECTIVITY vtktypeint64\n0 1 2 2 1 3\n",
    ],
)
def test_text_vtk_needs_a_frame_unless_it_states_one(cells, tmp_path):
    body = f"ASCII\nDATASET POLYDATA\nPOINTS 4 double\n1 1 0 3 1 0\n1 4 0 3 4 0\n{cells}"
    (path := tmp_path / "a.vtk").write_text(f"# vtk DataFile Version 4.2\nvtk output\n{body}")
    with pytest.raises(mva.InputError, match="--frame"):
        mva.read_mesh(path)
    assert mva.read_mesh(path, frame="lps").ras[0].tolist() == [-1, -1, 0]
    path.write_text(f"# vtk DataFile Version 4.2\n3D Slicer output. SPACE=RAS\n{body}")
    found = mva.read_mesh(path, frame="lps")
    assert found.ras[0].tolist() == [1, 1, 0] and found.area_vectors().tolist() == [[0, 0, 3]] * 2


def test_freesurfer_coordinates_come_back_to_the_scanner(tmp_path):
    volume = nibabel.MGHImage(np.zeros((8, 9, 10), "f4"), pose([10, 20, 30], [5, -9, 14]))
    header = volume.header
    stored = nibabel.affines.apply_affine(header.get_vox2ras_tkr() @ np.linalg.inv(volume.affine), CORNERS)
    rows = np.r_[header["Mdc"], [header["Pxyz_c"]]]
    notes = {
        f"VolGeom{axis}_{world}": str(each)
        for axis, row in zip("XYZC", rows)
        for world, each in zip("RAS", row)
    }
    arrays = [
        nibabel.gifti.GiftiDataArray(stored.astype("f4"), "pointset", meta=notes),
        nibabel.gifti.GiftiDataArray(TETRAHEDRON.triangles.astype("i4"), "triangle"),
    ]
    nibabel.save(nibabel.GiftiImage(darrays=arrays), tmp_path / "lh.gii")
    assert np.allclose(mva.read_mesh(tmp_path / "lh.gii").ras, CORNERS, atol=1e-3)


def test_apply_and_icp_take_meshes(cli, head):
    brain, turn = mva.mesh(head.mask), pose([8, -5, 12], [4, 2, -6])
    mva.write("brain.stl", brain)
    mva.write("turn.tfm", mva.Linear(turn))
    cli("apply brain.stl -t turn.tfm -o turned.gii")
    cli("icp brain.stl turned.gii -o found.tfm")
    assert np.allclose(mva.read_transform("found.tfm").matrix, turn, atol=0.02)
    mirrored = mva.apply_to_points(brain, mva.Linear(np.diag([-1.0, 1, 1, 1])))
    assert mirrored.volume_ml == pytest.approx(brain.volume_ml)
    warp = smooth_warp(head.t1.grid, 2)
    assert np.array_equal(
        mva.apply_to_points(brain, warp).ras, mva.apply_to_points(mva.Points(brain.ras), warp).ras
    )
    assert "must end in" in cli("apply brain.stl -t turn.tfm -o x.nii", 2).err and not Path("x.nii").exists()
