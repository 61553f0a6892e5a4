"""What `mva info` and the reports say of a file."""

from typing import Any

import numpy as np

from mvatools.core.image import Image
from mvatools.core.kspace import KSpace
from mvatools.core.mesh import Mesh
from mvatools.core.points import Points
from mvatools.core.stack import Stack
from mvatools.core.tensors import Tensors
from mvatools.transforms.chain import Chain
from mvatools.transforms.linear import Linear
from mvatools.transforms.warp import Warp


def geometry(content: object) -> dict[str, Any]:
    if isinstance(content, Points):
        return {"points": len(content.ras)}
    if isinstance(content, KSpace):
        return {"shape": list(content.samples.shape)}
    if not isinstance(content, Image | Stack | Tensors | Warp):
        return {}
    grid = content.grid
    facts: dict[str, Any] = {
        "shape": list(content.data.shape if isinstance(content, Image) else grid.shape),
        "spacing_mm": grid.spacing_mm[: len(grid.shape)].round(6).tolist(),
        "orientation": grid.orientation,
    }
    if not grid.spacing_known:
        facts["spacing_known"] = False
    is_float = isinstance(content, Image) and content.data.dtype.kind == "f"
    if is_float and (missing := np.count_nonzero(~np.isfinite(content.data))):  # type: ignore[union-attr]
        facts["non_finite_voxels"] = int(missing)
    return facts


def mesh_facts(mesh: Mesh) -> dict[str, Any]:
    return {
        "vertices": len(mesh.ras),
        "triangles": len(mesh.triangles),
        "area_mm2": mesh.area_mm2,
        "volume_ml": abs(mesh.volume_ml) if mesh.is_closed else None,
    }


def describe(content: object, file_format: str) -> dict[str, Any]:
    facts = {"format": file_format, **geometry(content)}
    if isinstance(content, Linear):
        return facts | {
            "kind": "linear transform",
            "matrix_ras": content.matrix.tolist(),
            "rotation_degrees": content.rotation_degrees,
        }
    if isinstance(content, KSpace):
        return facts | {"kind": "k-space"}
    if isinstance(content, Tensors):
        return facts | {"kind": "tensors", "affine_ras": content.grid.affine.tolist()}
    if isinstance(content, Points):
        bounds = [content.ras.min(axis=0).tolist(), content.ras.max(axis=0).tolist()]
        facts |= {"kind": "points", "bounds_ras": bounds}
        return facts | {"kind": "mesh", **mesh_facts(content)} if isinstance(content, Mesh) else facts
    if not isinstance(content, Image | Warp):
        return facts | {
            "kind": "chain of transforms" if isinstance(content, Chain) else "greedy or FLIRT matrix"
        }
    facts["affine_ras"] = content.grid.affine.tolist()
    if isinstance(content, Warp):
        return facts | {"kind": "warp", "linear_start_ras": content.start.matrix.tolist()}
    values = content.data[np.isfinite(content.data)] if "non_finite_voxels" in facts else content.data
    facts |= {"kind": "image", "dtype": values.dtype.name}
    facts["range"] = [values.min().item(), values.max().item()] if values.size else None
    if content.labels is not None:
        facts |= {"kind": "labels", "labels": {str(number): name for number, name in content.labels.items()}}
    if scan := content.acquisition:
        angles = scan.angles_degrees
        ends = None if angles is None else angles[[0, -1]].tolist()
        facts |= {
            "kind": "sinogram",
            "first_and_last_degrees": ends,
            "centre": scan.centre,
            "fan_mm": scan.fan_mm,
        }
    return facts
