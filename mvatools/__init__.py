"""Model-based medical image analysis. Each name is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from mvatools.biophysics.activation import eikonal as eikonal
    from mvatools.biophysics.elasticity import elastic as elastic
    from mvatools.biophysics.growth import tumour as tumour
    from mvatools.biophysics.materials import Material as Material
    from mvatools.biophysics.personalisation import tumour_fit as tumour_fit
    from mvatools.cli.batching import batch as batch
    from mvatools.cohort.clusters import Cluster as Cluster
    from mvatools.cohort.page import qc_page as qc_page
    from mvatools.cohort.tabulation import table as table
    from mvatools.core.errors import InputError as InputError
    from mvatools.core.errors import MvaWarning as MvaWarning
    from mvatools.core.errors import ResultError as ResultError
    from mvatools.core.grid import Grid as Grid
    from mvatools.core.image import Image as Image
    from mvatools.core.kspace import KSpace as KSpace
    from mvatools.core.layout import reorient as reorient
    from mvatools.core.mesh import Mesh as Mesh
    from mvatools.core.points import Points as Points
    from mvatools.core.stack import Stack as Stack
    from mvatools.core.tensors import Tensors as Tensors
    from mvatools.core.threads import set_threads as set_threads
    from mvatools.filters.arithmetic import calc as calc
    from mvatools.filters.denoising import denoise as denoise
    from mvatools.filters.edge_maps import edges as edges
    from mvatools.filters.editing import crop as crop
    from mvatools.filters.editing import edit_header as edit_header
    from mvatools.filters.editing import merge as merge
    from mvatools.filters.editing import pad as pad
    from mvatools.filters.editing import split as split
    from mvatools.filters.frangi import vesselness as vesselness
    from mvatools.filters.morphology import closing as closing
    from mvatools.filters.morphology import components as components
    from mvatools.filters.morphology import dilate as dilate
    from mvatools.filters.morphology import distance_map as distance_map
    from mvatools.filters.morphology import erode as erode
    from mvatools.filters.morphology import fill_holes as fill_holes
    from mvatools.filters.morphology import largest_component as largest_component
    from mvatools.filters.morphology import opening as opening
    from mvatools.filters.resampling import resample as resample
    from mvatools.filters.thresholds import threshold as threshold
    from mvatools.imaging.cartesian import kspace as kspace
    from mvatools.imaging.emission import mlem as mlem
    from mvatools.imaging.head import brain_phantom as brain_phantom
    from mvatools.imaging.mri import simulate_mri as simulate_mri
    from mvatools.imaging.projection import Projector as Projector
    from mvatools.imaging.projection import project as project
    from mvatools.imaging.reconstruction import fbp as fbp
    from mvatools.imaging.scanners import simulate_ct as simulate_ct
    from mvatools.imaging.scanners import simulate_pet as simulate_pet
    from mvatools.imaging.scanners import simulate_ultrasound as simulate_ultrasound
    from mvatools.imaging.shepp_logan import shepp_logan as shepp_logan
    from mvatools.io.files import info as info
    from mvatools.io.files import open_stack as open_stack
    from mvatools.io.files import read as read
    from mvatools.io.files import read_kspace as read_kspace
    from mvatools.io.files import read_mesh as read_mesh
    from mvatools.io.files import read_points as read_points
    from mvatools.io.files import read_tensors as read_tensors
    from mvatools.io.files import read_transform as read_transform
    from mvatools.io.models import read_classifier as read_classifier
    from mvatools.io.writing import convert as convert
    from mvatools.io.writing import write as write
    from mvatools.kernels.jit import warmup as warmup
    from mvatools.measures.comparison import compare as compare
    from mvatools.measures.statistics import stats as stats
    from mvatools.qc.views import view as view
    from mvatools.registration.closest_points import icp as icp
    from mvatools.registration.deformable import demons as demons
    from mvatools.registration.deformable import ffd as ffd
    from mvatools.registration.deformable import fluid as fluid
    from mvatools.registration.fiducials import landmarks as landmarks
    from mvatools.registration.linear import rigid as rigid
    from mvatools.registration.motion import motion_correct as motion_correct
    from mvatools.segmentation.bias_correction import bias_correct as bias_correct
    from mvatools.segmentation.classification import classify_apply as classify_apply
    from mvatools.segmentation.classification import classify_train as classify_train
    from mvatools.segmentation.contours.brain import brain_mask as brain_mask
    from mvatools.segmentation.contours.chan_vese import chanvese as chanvese
    from mvatools.segmentation.contours.geodesic import gac as gac
    from mvatools.segmentation.contours.meshing import mesh as mesh
    from mvatools.segmentation.contours.snakes import snake as snake
    from mvatools.segmentation.contours.surfaces import surface as surface
    from mvatools.segmentation.tissue import em_segment as em_segment
    from mvatools.transforms.chain import apply_to_points as apply_to_points
    from mvatools.transforms.chain import compose as compose
    from mvatools.transforms.chain import invert as invert
    from mvatools.transforms.determinant import jacobian as jacobian
    from mvatools.transforms.linear import Linear as Linear
    from mvatools.transforms.resample import apply as apply
    from mvatools.transforms.warp import Warp as Warp

_EXPORTS = {
    "biophysics.activation": ["eikonal"],
    "biophysics.elasticity": ["elastic"],
    "biophysics.growth": ["tumour"],
    "biophysics.materials": ["Material"],
    "biophysics.personalisation": ["tumour_fit"],
    "core.tensors": ["Tensors"],
    "core.errors": ["InputError", "MvaWarning", "ResultError"],
    "core.kspace": ["KSpace"],
    "core.stack": ["Stack"],
    "imaging.cartesian": ["kspace"],
    "imaging.emission": ["mlem"],
    "imaging.scanners": ["simulate_ct", "simulate_pet", "simulate_ultrasound"],
    "core.grid": ["Grid"],
    "core.image": ["Image"],
    "core.layout": ["reorient"],
    "core.threads": ["set_threads"],
    "filters.denoising": ["denoise"],
    "filters.arithmetic": ["calc"],
    "filters.edge_maps": ["edges"],
    "filters.editing": ["crop", "edit_header", "merge", "pad", "split"],
    "filters.frangi": ["vesselness"],
    "filters.morphology": [
        "closing",
        "components",
        "dilate",
        "distance_map",
        "erode",
        "fill_holes",
        "largest_component",
        "opening",
    ],
    "filters.resampling": ["resample"],
    "filters.thresholds": ["threshold"],
    "io.models": ["read_classifier"],
    "measures.statistics": ["stats"],
    "qc.views": ["view"],
    "segmentation.classification": ["classify_apply", "classify_train"],
    "imaging.head": ["brain_phantom"],
    "imaging.mri": ["simulate_mri"],
    "imaging.projection": ["Projector", "project"],
    "imaging.reconstruction": ["fbp"],
    "imaging.shepp_logan": ["shepp_logan"],
    "io.files": [
        "info",
        "open_stack",
        "read",
        "read_kspace",
        "read_mesh",
        "read_points",
        "read_tensors",
        "read_transform",
    ],
    "io.writing": ["convert", "write"],
    "cli.batching": ["batch"],
    "cohort.clusters": ["Cluster"],
    "cohort.tabulation": ["table"],
    "cohort.page": ["qc_page"],
    "core.points": ["Points"],
    "registration.closest_points": ["icp"],
    "registration.fiducials": ["landmarks"],
    "registration.motion": ["motion_correct"],
    "transforms.chain": ["apply_to_points", "compose", "invert"],
    "kernels.jit": ["warmup"],
    "measures.comparison": ["compare"],
    "registration.deformable": ["demons", "ffd", "fluid"],
    "registration.linear": ["rigid"],
    "segmentation.bias_correction": ["bias_correct"],
    "segmentation.contours.chan_vese": ["chanvese"],
    "core.mesh": ["Mesh"],
    "segmentation.contours.meshing": ["mesh"],
    "segmentation.contours.brain": ["brain_mask"],
    "segmentation.contours.geodesic": ["gac"],
    "segmentation.contours.snakes": ["snake"],
    "segmentation.contours.surfaces": ["surface"],
    "segmentation.tissue": ["em_segment"],
    "transforms.determinant": ["jacobian"],
    "transforms.linear": ["Linear"],
    "transforms.resample": ["apply"],
    "transforms.warp": ["Warp"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'mvatools' has no attribute {name!r}")
    return getattr(import_module(f"mvatools.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)
