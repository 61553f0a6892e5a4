"""MINC 1 (NetCDF) and MINC 2 (HDF5). The axes are reversed, so that the fastest comes first."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import MAX_VOXELS, Array, Grid
from mvatools.core.image import Image
from mvatools.core.messages import warn
from mvatools.io import voxels

_SPACES = ("xspace", "yspace", "zspace")
_MM_PER_UNIT = {"um": 1e-3, "micron": 1e-3, "cm": 10.0, "m": 1000.0}
_FEW_BYTES, _FEW_SHARE = 16, 1e-5


@dataclass(frozen=True)
class _Variable:
    values: Array
    dimensions: tuple[str, ...]
    attributes: dict[str, Any]


class _ShortAtTheEnd(io.BytesIO):
    """Repeats the last bytes of a large block that ends a few bytes early, as BrainWeb's fuzzy models do."""

    missing = block = 0

    def read(self, size: int | None = -1) -> bytes:
        found = super().read(size)
        short = (size or 0) - len(found)
        if 0 < short <= max(_FEW_BYTES, _FEW_SHARE * len(found)) and len(found) > 8 * short:
            self.missing, self.block = short, len(found) + short
            last = len(found) // 8 * 8
            return found + (found[last - 8 : last] * (short // 8 + 2))[len(found) - last :][:short]
        return found


def read(path: Path) -> Image:
    with path.open("rb") as stream:
        content, is_whole = voxels.read_all(stream, 8 * MAX_VOXELS)
    if content.startswith(b"CDF"):
        variables = _netcdf(content, is_whole, path)
    elif content.startswith(b"\x89HDF"):
        variables = _hdf5(content)
    else:
        raise InputError("it has no MINC header. It is cut short, or it is another kind of file.")
    del content
    image = variables["image"]
    if "vector_dimension" in image.dimensions:
        raise InputError("it holds vectors or colours; give a volume of single values.")
    spatial = [name for name in reversed(image.dimensions) if name in _SPACES]
    others = [name for name in image.dimensions if name not in _SPACES]
    if len(spatial) < 2 or (others and len(spatial) < 3):
        raise InputError("it needs two or three of the dimensions xspace, yspace and zspace.")
    data = _real_values(variables).transpose([image.dimensions.index(name) for name in spatial + others])
    data = voxels.without_singletons(np.asfortranarray(data))
    axes = {name: variables[name].attributes if name in variables else {} for name in (*_SPACES, "time")}
    grid = Grid(data.shape[:3], _affine(spatial, axes))
    if "time" in others and "step" in axes["time"] and _text(axes["time"].get("spacing")) != "irregular":
        return Image(data, grid, volume_step=_number(axes["time"]["step"]), volume_unit="sec")
    return Image(data, grid)


def _netcdf(content: bytes, is_whole: bool, path: Path) -> dict[str, _Variable]:
    from scipy.io import netcdf_file

    stream = _ShortAtTheEnd(content)
    with netcdf_file(stream, mmap=False) as file:
        variables = {
            name: _Variable(each.data, each.dimensions, each._attributes)
            for name, each in file.variables.items()
        }
    image = variables["image"]
    if stream.missing and stream.block != image.values.nbytes:
        raise InputError("it is truncated. Copy it again.")
    if stream.missing:
        warn(f"{path} ends {stream.missing} bytes early; its last voxels repeat the ones before them.")
    elif not is_whole:
        warn(f"{path} holds every voxel but lacks its gzip checksum, so it could not be checked.")
    kind, size = image.values.dtype.kind, image.values.dtype.itemsize
    sign = _text(image.attributes.get("signtype", "unsigned" if size == 1 else "signed"))
    if kind == "i" and sign == "unsigned":
        variables["image"] = _Variable(image.values.view(f">u{size}"), image.dimensions, image.attributes)
    return variables


def _hdf5(content: bytes) -> dict[str, _Variable]:
    import h5py

    variables = {}
    with h5py.File(io.BytesIO(content), "r") as file:
        for name in (*_SPACES, "time"):
            if (axis := file.get(f"minc-2.0/dimensions/{name}")) is not None:
                variables[name] = _Variable(np.empty(0), (), dict(axis.attrs))
        for name in ("image", "image-min", "image-max"):
            if (stored := file.get(f"minc-2.0/image/0/{name}")) is not None:
                values = voxels.allocate(stored.shape[::-1] or (1,), stored.dtype).T.reshape(stored.shape)
                stored.read_direct(values)
                order = _text(stored.attrs.get("dimorder", "")).split(",")[: stored.ndim]
                variables[name] = _Variable(values, tuple(order), dict(stored.attrs))
    return variables


def _text(value: Any) -> str:
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip("\0_ ")


def _number(value: Any) -> float:
    return float(np.ravel(value)[0])


def _affine(spatial: list[str], axes: dict[str, dict[str, Any]]) -> Array:
    affine = np.diag([0.0, 0, 0, 1])
    for column, name in enumerate(spatial + [each for each in _SPACES if each not in spatial]):
        axis = axes[name]
        if _text(axis.get("spacing")) == "irregular":
            raise InputError(f"its {name} is irregularly spaced; resample it with mincresample.")
        direction = np.array(axis.get("direction_cosines", np.eye(3)[_SPACES.index(name)]), np.float64)
        direction *= _MM_PER_UNIT.get(_text(axis.get("units")), 1.0) / np.linalg.norm(direction)
        affine[:3, column] = direction * _number(axis.get("step", 1))
        affine[:3, 3] += direction * _number(axis.get("start", 0))
    return affine


def _real_values(variables: dict[str, _Variable]) -> Array:
    """Stored integers span `valid_range`, which stands for image-min to image-max, often slice by slice."""
    image = variables["image"]
    stored = image.values.astype(image.values.dtype.newbyteorder("="), copy=False)
    if stored.dtype.kind == "f" or not {"image-min", "image-max"} <= set(variables):
        return stored
    limits, said = np.iinfo(stored.dtype), image.attributes
    bounds = said.get("valid_range", [said.get("valid_min", limits.min), said.get("valid_max", limits.max)])
    low, high = np.sort(np.ravel(bounds).astype(np.float64))
    ends = []
    for end in (variables["image-min"], variables["image-max"]):
        if end.values.size > 1 and end.dimensions != image.dimensions[: end.values.ndim]:
            raise InputError("its image-min and image-max do not follow its slowest dimensions.")
        ends.append(end.values.reshape(end.values.shape + (1,) * (stored.ndim - end.values.ndim)))
    slope = (ends[1] - ends[0]) / (high - low) if high > low else 0 * ends[0]
    intercept = ends[0] - low * slope
    if not np.isfinite(slope + intercept).all():
        raise InputError("its image-min or image-max is damaged.")
    if (slope == 1).all() and not intercept.any():
        return stored
    values = voxels.allocate(stored.shape[::-1], np.float32).T
    slope, intercept = (np.broadcast_to(each, (len(stored), *each.shape[1:])) for each in (slope, intercept))
    is_whole = True
    for index, plane in enumerate(stored):
        values[index] = real = plane.clip(low, high) * slope[index] + intercept[index]
        # Labels that were stretched over the stored range come back to within half a stored step.
        rounding = np.where(abs(slope[index]) < 0.1, abs(slope[index]) / 2, 0) + 1e-6
        is_whole = is_whole and bool((np.abs(real - np.rint(real)) <= rounding).all())
    if is_whole and values.min() > -0.5 and 1.5 < values.max() < 255.5:
        return np.rint(values).astype(np.uint8)
    return values
