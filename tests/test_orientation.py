"""However a scan is stored, and however its header is turned, the result is the same in the world."""

import itertools

import numpy as np
import pytest
from helpers import moved, pose, smooth_warp, world_points
from hypothesis import given, settings
from hypothesis import strategies as st
from mass_examples import drawn, small_model
from oct_examples import sample_model
from populations import GRADIENTS, fibres, organ, signals

import mvatools as mva
from mvatools.core.tensors import transformed

ORDERS = [
    "".join(codes)
    for pairs in itertools.permutations(["LR", "PA", "IS"])
    for codes in itertools.product(*pairs)
]
triples = lambda limit: st.tuples(*[st.integers(-limit, limit)] * 3)  # noqa: E731
SLANT = np.diag([1, 1.1, 1.4, 1])  # anisotropic voxels, so that a swapped spacing shows
OFFSET = pose([4, -6, 9], [5, 3, -4])


class Storage:
    """Stores each image it is given in the next axis order, under one turned header."""

    def __init__(self, orders, turn):
        self.orders, self.turn = itertools.cycle(orders), turn

    def __call__(self, source, first=None):
        source = moved(source, SLANT if first is None else first @ SLANT)
        return moved(mva.reorient(source, next(self.orders)), self.turn)

    def back(self, result):
        return mva.reorient(moved(result, np.linalg.inv(self.turn)), "RAS").data

    def vectors(self, warp):
        return self.back(mva.Image(warp.displacement @ self.turn[:3, :3], warp.grid))

    def warp(self, source):
        turned = self(mva.Image(source.displacement @ self.turn[:3, :3].T, source.grid))
        return mva.Warp(turned.data, turned.grid)


def em_segment(head, store):
    result = mva.em_segment([store(head.t1), store(head.t2)], mask=store(head.mask), contrast="t1")
    return {"labels": store.back(result.labels), "image": store.back(result.corrected())}


def rigid(head, store, moving=None):
    result = mva.rigid(store(head.t1), store(moving or head.t2, OFFSET))
    matrix = np.linalg.inv(store.turn) @ result.transform.matrix @ store.turn
    corners = head.t1.grid.to_world(head.t1.grid.corners())
    return {"image": store.back(result.image), "mm": mva.Linear(matrix).map(corners)}


def deformable(method, **settings):
    def case(head, store):
        result = getattr(mva, method)(store(head.t1), store(head.other_t1, OFFSET), **settings)
        return {"image": store.back(result.image), "mm": store.vectors(result.warp)}

    return case


def motion_correct(head, store):
    series = mva.Image(np.stack([head.t1.data, np.roll(head.t1.data, 1, 0) * 1.1], 3), head.t1.grid)
    return {"image": store.back(mva.motion_correct(store(series), reference=0).series)}


def apply(head, store):
    warp = store.warp(smooth_warp(head.t1.grid, 3))
    image, labels = (mva.apply(store(each, OFFSET), warp).image for each in (head.t1, head.labels))
    return {"image": store.back(image), "labels": store.back(labels)}


def tumour(head, store):
    point = mva.Linear(store.turn).map([25, -25, 30])
    return {"image": store.back(mva.tumour(store(head.labels), point=point, days=200).density)}


def tumour_with_tensors(head, store):
    axis = store.turn[:3, :3] @ [0.6, 0.48, 0.64]
    grid, components = store(head.t1).grid, (np.eye(3) + 2 * np.outer(axis, axis))[np.tril_indices(3)]
    tensors = mva.Tensors(np.broadcast_to(components, (*grid.shape, 6)), grid)
    point = mva.Linear(store.turn).map([25, -25, 30])
    result = mva.tumour(store(head.labels), point=point, days=60, rho=0.001, tensors=tensors)
    return {"image": store.back(result.density)}


def tumour_fit(head, store):
    distances = np.linalg.norm(world_points(head.t1.grid) - [25, -25, 25], axis=3) + 3.0 * head.labels.data
    masks = [store(head.t1.with_data(distances < each)) for each in (20, 26)]
    fit = mva.tumour_fit(store(head.labels), [(0, *masks)], speed=0.1, fill="mirror", uniform=True)
    return {"image": store.back(fit.forecast), "mm": mva.Linear(store.turn).inverse().map(fit.point)}


def elastic(head, store):
    gravity = store.turn[:3, :3] @ [2, -9, 3]
    return {"mm": 20 * store.vectors(mva.elastic(store(head.labels), gravity=gravity, element_mm=7).warp)}


def eikonal(head, store):
    times = mva.eikonal(store(head.mask), point=mva.Linear(store.turn).map([25, -25, 30])).times
    return {"image": np.nan_to_num(store.back(times))}


def compare(head, store):
    scores = mva.compare(store(head.labels), store(head.other_labels)).labels
    return {"mm": np.array([[each.hd95_mm, each.mean_surface_mm, 100 * each.dice] for each in scores])}


def denoise(method):
    return lambda head, store: {"image": store.back(mva.denoise(store(head.t1), method=method).image)}


def morph(function, **settings):
    return lambda head, store: {"labels": store.back(function(store(head.labels), **settings))}


def resample(head, store):
    images = [mva.resample(store(head.t1), spacing_mm=5, interp=each).image for each in ("cubic", "nearest")]
    labels = [mva.resample(store(head.labels), spacing_mm=each).image for each in (2, 6, 9)]
    return {
        "image": np.stack([store.back(each) for each in images]),
        "labels": np.concatenate([store.back(each).ravel() for each in labels]),
    }


def components(head, store):
    result = mva.components(store(head.labels))
    return {"image": store.back(result.labels.with_data(np.append(0, result.volumes_ml)[result.labels.data]))}


def stats(head, store):
    rows = mva.stats(store(head.t1), labels=store(head.labels))
    centres = mva.Linear(store.turn).inverse().map([[each.x_ras, each.y_ras, each.z_ras] for each in rows])
    return {"mm": centres, "image": np.array([[each.mean, each.sd, each.median] for each in rows])}


def classify(head, store):
    pair = store(head.other_t1), store(head.other_labels)
    model = mva.classify_train([pair], position=False, samples=2000, trees=2)
    return {"labels": store.back(mva.classify_apply(store(head.t1), model).labels)}


def oct_segment(_, store):
    eye = mva.oct_phantom(columns=130, rows=160, slices=2).image
    scan = mva.Image(eye.data, mva.Grid.centred(eye.grid.shape))
    return {"labels": store.back(mva.oct_segment(store(scan), sample_model()).labels)}


def from_point(method):
    def case(head, store):
        point = mva.Linear(store.turn @ SLANT).map([8.2, -4.3, 14.1])
        return {"labels": store.back(method(store(head.t2), point=point).mask)}

    return case


def snake(head, store):
    plane, start = (store(mva.crop(each, box=np.s_[:, :, 34:35])) for each in (head.t2, head.mask))
    return {"labels": store.back(mva.snake(plane, init=start).mask)}


def mesh(head, store):
    found = mva.mesh(store(head.mask)).mapped(np.linalg.inv(store.turn))
    return {"mm": np.r_[found.ras.mean(axis=0), found.ras.max(axis=0), found.volume_ml, found.area_mm2 / 100]}


def fuse(head, store):
    rolled = [each.with_data(np.roll(each.data, 1, 1), labels=each.labels) for each in (head.t2, head.labels)]
    atlases = [(head.other_t1, head.other_labels), rolled, (head.t1, head.other_labels)]
    result = mva.fuse(store(head.t1), [tuple(map(store, each)) for each in atlases], registered=True)
    return {"labels": store.back(result.labels)}


def template(head, store):
    """Without deformation, whose optimiser would amplify the rounding in the first mean."""
    scans = [store(head.t1), store(head.t1.with_data(head.t1.data + np.roll(head.t1.data, 1, 0)))]
    result = mva.template(scans, init="identity", rounds=1, iterations=[0])
    return {"image": store.back(result.image)}


def tensors(head, store):
    source = fibres()
    dwi, turn = store(signals(source)), store.turn[:3, :3]
    fitted = mva.tensor_fit(dwi, GRADIENTS[:, 3], GRADIENTS[:, :3] @ turn.T, bvec_frame="mrtrix").tensors
    smooth = mva.tensor_smooth(fitted, metric="affine-invariant")
    bent = mva.apply_to_tensors(smooth, store.warp(smooth_warp(source.grid, 1, 3))).tensors
    found = mva.mean([bent, mva.tensor_resample(fitted, like=bent)]).mean
    return {"image": store.back(mva.Image(transformed(found.components, turn.T), found.grid))}


def mean_warp(head, store):
    warps = [store.warp(smooth_warp(fibres().grid, 1, 3, seed)) for seed in (1, 2)]
    return {"mm": 20 * store.vectors(mva.mean(warps).mean)}


def shape(dimensions):
    def case(head, store):
        *examples, (scan, _) = [[store(each) for each in organ(seed, dimensions)] for seed in range(4)]
        model = mva.shape_train([tuple(each) for each in examples], points=100).model
        return {"labels": store.back(mva.shape_fit(scan, model).labels).ravel()}

    return case


CASES = {
    "tensors": tensors,
    "mean of warps": mean_warp,
    "shape in 2D": shape(2),
    "shape in 3D": shape(3),
    "chanvese from a point": from_point(mva.chanvese),
    "local chanvese": lambda head, store: {
        "labels": store.back(mva.chanvese([store(head.t2), store(head.t1)], local=True).mask)
    },
    "gac": from_point(mva.gac),
    "snake": snake,
    "surface": lambda head, store: {
        "labels": store.back(mva.surface(store(head.t2), init=store(head.mask)).mask)
    },
    "mesh": mesh,
    "brain-mask": lambda head, store: {"labels": store.back(mva.brain_mask(store(head.t2)).mask)},
    "canny": lambda head, store: {"labels": store.back(mva.edges(store(head.t1)).image)},
    "gradient": lambda head, store: {"image": store.back(mva.edges(store(head.t1), method="gradient").image)},
    "vesselness": lambda head, store: {
        "image": store.back(mva.vesselness(store(head.t2), scales_mm=[3, 6]).image)
    },
    "threshold": lambda head, store: {
        "labels": store.back(mva.threshold(store(head.t1), classes=3, mask=store(head.mask)).labels)
    },
    "dilate": morph(mva.dilate, radius_mm=7),
    "open": morph(mva.opening, radius_mm=4.2),
    "close": morph(mva.closing, radius_mm=7),
    "largest": morph(mva.largest_component),
    "components": components,
    "distance": lambda head, store: {"image": store.back(mva.distance_map(store(head.mask)))},
    "resample": resample,
    "calc": lambda head, store: {
        "image": store.back(mva.calc("a - b", {"a": store(head.t1), "b": store(head.t2)}))
    },
    "crop and pad": lambda head, store: {
        "image": store.back(mva.pad(mva.crop(store(head.t1), mask=store(head.mask)), margin_mm=7))
    },
    "masses": lambda head, store: {
        "labels": store.back(mva.masses_detect(store(drawn(9).film.image), small_model()).labels())
    },
    "stats": stats,
    "classify": classify,
    "oct segment": oct_segment,
    "nlm": denoise("nlm"),
    "perona-malik": denoise("perona-malik"),
    "median": denoise("median"),
    "bilateral": denoise("bilateral"),
    "bias-correct": lambda head, store: {"image": store.back(mva.bias_correct(store(head.t1)).image)},
    "priors": lambda head, store: {
        "labels": store.back(
            mva.em_segment(store(head.t1), priors=store(head.other_labels), solver="graph-cut").labels
        )
    },
    "em-segment": em_segment,
    "chanvese": lambda head, store: {"labels": store.back(mva.chanvese(store(head.t2)).mask)},
    "rigid": rigid,
    "demons": deformable("demons"),
    "demons from the headers": deformable("demons", init="identity"),
    "ffd": deformable("ffd", iterations=(10, 10, 3)),
    "fluid": deformable("fluid", iterations=(10, 10, 3)),
    "lddmm": deformable("lddmm", iterations=(5, 5, 2)),
    "fuse": fuse,
    "template": template,
    "motion-correct": motion_correct,
    "rigid in one modality": lambda head, store: rigid(
        head, store, head.t1.with_data(np.roll(head.t1.data, 2, 1))
    ),
    "apply": apply,
    "jacobian": lambda head, store: {
        "image": store.back(mva.jacobian(store.warp(smooth_warp(head.t1.grid, 3))))
    },
    "tumour": tumour,
    "tumour with tensors": tumour_with_tensors,
    "tumour-fit": tumour_fit,
    "elastic": elastic,
    "eikonal": eikonal,
    "simulate": lambda head, store: {"image": store.back(mva.simulate_mri(store(head.labels)).image)},
    "compare": compare,
}


@pytest.mark.filterwarnings("ignore:.*another axis order")
@pytest.mark.parametrize("name", CASES)
def test_result_is_the_same_in_world_space(name, head):
    expected = CASES[name](head, Storage(["RAS"], np.eye(4)))

    @settings(max_examples=5)
    @given(st.lists(st.sampled_from(ORDERS), min_size=3, max_size=3), triples(180), triples(200))
    def check(orders, degrees, shift):
        for kind, found in CASES[name](head, Storage(orders, pose(degrees, shift))).items():
            if kind == "labels":
                assert np.mean((found == expected[kind])[expected[kind] > 0]) >= 0.999
            else:
                limit = 0.05 * 3 if kind == "mm" else 1e-3 * np.ptp(expected[kind])
                assert np.abs(found - expected[kind]).max() <= limit

    check()
