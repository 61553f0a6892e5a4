"""Choices and defaults, written once for the commands and the Python API. Imports no NumPy."""

from typing import Final, Literal

ComparisonKind = Literal["auto", "labels", "images"]
Contrast = Literal["t1", "t2", "pd", "flair"]
DeformableMetric = Literal["auto", "lncc", "ssd"]
DenoiseMethod = Literal["nlm", "perona-malik", "gaussian"]
Foreground = Literal["bright", "dark"]
Interpolation = Literal["auto", "nearest", "linear", "cubic", "labels"]
LinearMetric = Literal["auto", "ssd", "ncc", "cr", "mi", "nmi"]
NoiseModel = Literal["auto", "rician", "gaussian"]
RampFilter = Literal["ramp", "shepp-logan", "cosine", "hann", "none"]

BIAS_PERCENT: Final = 20.0
CLASSES: Final = 3
DAYS: Final = 300.0
DEMONS_ITERATIONS: Final = (40, 30, 10)
DENOISE_METHOD: Final = "nlm"
DIFFUSION_MM2_PER_DAY: Final = 0.13
DOF: Final = 6
GREY_RATIO: Final = 0.1
PHANTOM_SPACING_MM: Final = 1.0
MRI_CONTRAST: Final = "t1"
NOISE_PERCENT: Final = 3.0
POTTS_WEIGHT: Final = 0.5
RAMP_FILTER: Final = "ramp"
RHO_PER_DAY: Final = 0.025
SEED: Final = 0
SHEPP_LOGAN_SIZE: Final = 256
SMOOTHNESS: Final = 1.0
