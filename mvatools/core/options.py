"""Choices and defaults, written once for the commands and the Python API. Imports no NumPy."""

from typing import Final, Literal

ComparisonKind = Literal["auto", "labels", "images"]
Contrast = Literal["t1", "t2", "pd", "flair"]
DeformableMetric = Literal["auto", "lncc", "ssd", "mi", "mind"]
DenoiseMethod = Literal["nlm", "gaussian", "median", "bilateral", "perona-malik"]
Foreground = Literal["bright", "dark"]
Interpolation = Literal["auto", "nearest", "linear", "cubic", "labels"]
Frame = Literal["ras", "lps"]
IcpMethod = Literal["plane", "point"]
MatrixFormat = Literal["itk", "flirt", "greedy"]
LinearMetric = Literal["auto", "ssd", "ncc", "lncc", "cr", "mi", "nmi", "robust"]
NoiseModel = Literal["auto", "rician", "gaussian"]
PottsSolver = Literal["mean-field", "icm", "graph-cut"]
RampFilter = Literal["ramp", "shepp-logan", "cosine", "hann", "none"]
Regulariser = Literal["auto", "diffusion", "elastic", "curvature"]
TissueModel = Literal["full", "em", "k-means"]
Variant = Literal["diffeomorphic", "log-symmetric", "additive"]

BIAS_PERCENT: Final = 20.0
CLASSES: Final = 3
DAYS: Final = 300.0
DEMONS_ITERATIONS: Final = (40, 30, 10)
DENOISE_METHOD: Final = "nlm"
DIFFUSION_MM2_PER_DAY: Final = 0.13
DOF: Final = 6
FFD_ITERATIONS: Final = (40, 40, 15)
FLUID_ITERATIONS: Final = (100, 100, 30)
FLUID_METRIC: Final = "mi"
GREY_RATIO: Final = 0.1
PHANTOM_SPACING_MM: Final = 1.0
ICP_KEEP: Final = 0.8
ICP_METHOD: Final = "plane"
KNOT_VOXELS: Final = 4.0
MRI_CONTRAST: Final = "t1"
NOISE_PERCENT: Final = 3.0
POTTS_SOLVER: Final = "mean-field"
POTTS_WEIGHT: Final = 0.5
RAMP_FILTER: Final = "ramp"
REGULARISER: Final = "auto"
RHO_PER_DAY: Final = 0.025
SEED: Final = 0
SHEPP_LOGAN_SIZE: Final = 256
SMOOTHNESS: Final = 1.0
TISSUE_MODEL: Final = "full"
VARIANT: Final = "diffeomorphic"
