"""morph, against SciPy and a search of every pair of voxels."""

import numpy as np
import pytest
from helpers import image
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

import mvatools as mva

pytestmark = pytest.mark.filterwarnings("ignore:.*empty")
NAMES = {1: "one", 2: "two", 300: "many"}
radii = st.sampled_from([1.5, 2.0, 3.0, 4.4])


@st.composite
def label_maps(draw):
    shape = draw(st.lists(st.integers(4, 11), min_size=2, max_size=3))
    spacing = [draw(st.sampled_from([0.75, 1.0, 1.5])) for _ in shape]
    noise = np.random.default_rng(draw(st.integers(0, 99))).normal(size=shape)
    field = ndimage.gaussian_filter(noise, draw(st.sampled_from([0, 1.5])))
    data = np.array([2, 0, 1, 300], np.int16)[np.digitize(field, np.quantile(field, [0.15, 0.5, 0.6]))]
    return mva.Image(data, mva.Grid.centred(shape, spacing), NAMES)


def spacing_of(labels):
    return labels.grid.spacing_mm[: labels.data.ndim]


def ball(labels, radius):
    offsets = np.meshgrid(*[np.arange(-6, 7) * each for each in spacing_of(labels)], indexing="ij")
    return np.linalg.norm(offsets, axis=0) <= radius


@given(label_maps(), radii)
def test_dilation_gives_the_nearest_label_and_the_lowest_on_a_tie(labels, radius):
    points, flat = np.argwhere(labels.data > -1) * spacing_of(labels), labels.data.ravel()
    gaps = np.array([cdist(points, points[flat == each]).min(axis=1) for each in NAMES]).round(9)
    expected = np.where(gaps.min(axis=0) <= radius, np.array([*NAMES])[gaps.argmin(axis=0)], 0)
    found = mva.dilate(labels, radius_mm=radius)
    assert np.array_equal(found.data.ravel(), expected)
    assert found.labels == NAMES and found.data.dtype == np.int16


@given(label_maps(), radii)
def test_each_label_is_eroded_and_opened_on_its_own(labels, radius):
    eroded, opened = (job(labels, radius_mm=radius).data for job in (mva.erode, mva.opening))
    element = ball(labels, radius)
    for value in NAMES:
        padded = np.pad(labels.data == value, 6, constant_values=True)
        inner = (slice(6, -6),) * padded.ndim
        core = ndimage.binary_erosion(padded, element)[inner]
        assert np.array_equal(eroded == value, core)
        assert np.array_equal(opened == value, ndimage.binary_dilation(np.pad(core, 6), element)[inner])


@given(label_maps(), radii)
def test_closing_keeps_every_label_and_does_not_stick_to_the_border(labels, radius):
    closed, inner = mva.closing(labels, radius_mm=radius).data, (slice(7, -7),) * labels.data.ndim
    assert np.array_equal(
        closed != 0, ndimage.binary_closing(np.pad(labels.data, 7), ball(labels, radius))[inner]
    )
    assert np.array_equal(closed * (labels.data != 0), labels.data)


@given(label_maps())
def test_distance_is_exact(labels):
    outside, inside = (
        ndimage.distance_transform_edt(each, spacing_of(labels)) for each in (labels.data == 0, labels.data)
    )
    found = mva.distance_map(labels)
    assert np.allclose(found.data, outside - inside, atol=1e-5) and found.labels is None


@given(label_maps(), st.sampled_from(["faces", "corners"]))
def test_components_and_the_largest(labels, connectivity):
    element = ndimage.generate_binary_structure(labels.data.ndim, 1 if connectivity == "faces" else 3)
    result = mva.components(labels, connectivity=connectivity)
    largest = mva.largest_component(labels, connectivity=connectivity).data
    sizes = []
    for value, name in NAMES.items():
        pieces, count = ndimage.label(labels.data == value, element)
        for piece in range(1, count + 1):
            (number,) = np.unique(result.labels.data[pieces == piece])
            assert result.labels.labels[number].startswith(name)
        sizes += np.bincount(pieces.ravel())[1:].tolist()
        assert np.count_nonzero(largest == value) == max(sizes[-count:])
    assert np.bincount(result.labels.data.ravel())[1:].tolist() == sorted(sizes, reverse=True)
    assert np.allclose(result.volumes_ml / labels.grid.voxel_ml, sorted(sizes, reverse=True))


@given(label_maps())
def test_filling(labels):
    for each in (labels, labels.with_data(labels.data != 0)):
        assert np.array_equal(mva.fill_holes(each).data != 0, ndimage.binary_fill_holes(labels.data))


def test_a_hole_takes_the_label_that_lines_most_of_it():
    data = np.full((7, 7, 7), 5)
    data[:3], data[2:5, 2:5, 2:5] = 2, 0
    assert (mva.fill_holes(image(data)).data[2:5, 2:5, 2:5] == 5).all()


def test_equal_pieces_are_numbered_by_place_and_small_ones_can_be_dropped():
    data = np.zeros((9, 9, 9), np.uint8)
    data[1, 1, 1] = data[7, 1, 1] = data[4, 4:6, 4] = 1
    expected = mva.components(image(data, 10)).labels
    assert expected.data[[4, 1, 7], [4, 1, 1], [4, 1, 1]].tolist() == [1, 2, 3]
    turned = mva.components(mva.reorient(image(data, 10), "SPL")).labels
    assert np.array_equal(mva.reorient(turned, "RAS").data, expected.data)
    assert mva.components(image(data, 10), min_ml=2).volumes_ml == pytest.approx([2])


def test_series_fractions_and_nan():
    data = np.zeros((7, 7, 7, 2), np.float32)
    data[2, 2, 2, 0], data[4, 4, 4, 1], data[0, 0, 0], data[6, 6, 6] = 0.8, 0.6, np.nan, 0.3
    grown = mva.dilate(image(data)).data
    assert grown.sum(axis=(0, 1, 2)).tolist() == [7, 7] and grown[2, 2, 3, 0] == grown[4, 4, 3, 1] == 1


def test_a_sheared_grid_is_warned_of(head):
    affine = head.mask.grid.affine.copy()
    affine[1, 2] = 1
    with pytest.warns(mva.MvaWarning, match="sheared by 18"):
        mva.distance_map(mva.Image(head.mask.data, mva.Grid(head.mask.grid.shape, affine)))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("dilate t1.nii.gz", "mva threshold"),
        ("dilate brain.nii.gz --radius 1", "at least 3 mm"),
        ("close brain.nii.gz --radius 1e9", "--radius"),
        ("erode brain.nii.gz --radius nan", "--radius"),
        ("distance empty.nii", "is empty"),
        ("components series.nii", "4D series"),
    ],
)
def test_bad_input_is_refused(line, cause, cli, scans):
    mva.write("empty.nii", image(np.zeros((4, 4, 4))))
    mva.write("series.nii", image(np.ones((4, 4, 4, 2))))
    assert cause in cli(f"morph {line} -o out.nii", 2).err
