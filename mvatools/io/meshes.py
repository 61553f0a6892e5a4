"""Surfaces in GIFTI, which is RAS, and in STL, PLY and VTK, which Slicer reads as LPS."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.mesh import Mesh
from mvatools.core.options import Frame
from mvatools.io import polydata
from mvatools.io.conventions import LPS

MAX_BYTES = 2**31
_SCANNER = 1  # GIFTI's code for scanner coordinates
_TITLE = "mva surface. SPACE=LPS"
_CONFORMED = np.array([[-1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # the axes of FreeSurfer's own volumes
_KEPT_NOTES = ("AnatomicalStructurePrimary", "AnatomicalStructureSecondary", "GeometricType")


def read(path: Path, suffix: str, frame: Frame | None) -> Mesh:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is over the limit of {MAX_BYTES >> 30} GB for a mesh.")
    if suffix == ".gii":
        return _read_gifti(path)
    with path.open("rb") as stream:
        stated = re.search(rb"SPACE=(RAS|LPS)", stream.read(2000))
        stream.seek(0)
        vertices, triangles = polydata.read(stream) if suffix == ".vtk" else _read_facets(stream, suffix)
    if not (space := stated[1].decode().lower() if stated else frame):
        raise InputError("it does not state its frame; give --frame lps (as Slicer assumes) or --frame ras.")
    found = Mesh(vertices, triangles=triangles)
    return found.mapped(LPS) if space == "lps" else found


def _read_facets(stream: BinaryIO, suffix: str) -> tuple[Array, Array]:
    import trimesh

    # STL lists each corner anew, so its vertices must be joined.
    found = None
    with suppress(ImportError):  # it seeks a text decoder for a binary file of the wrong length
        found = trimesh.load_mesh(stream, suffix[1:], process=False)
    if found is None or not len(found.faces):
        raise InputError("it holds no triangles, or is truncated.")
    if suffix != ".stl":
        return np.asarray(found.vertices), np.asarray(found.faces)
    vertices, numbers = np.unique(found.vertices + 0.0, axis=0, return_inverse=True)
    return vertices, numbers.ravel()[found.faces]


def _read_gifti(path: Path) -> Mesh:
    from nibabel.gifti import GiftiImage

    file = (
        GiftiImage.from_filename(path) if path.suffix == ".gii" else GiftiImage.from_bytes(path.read_bytes())
    )
    points, triangles = (file.get_arrays_from_intent(each) for each in ("pointset", "triangle"))
    if len(points) != 1 or len(triangles) != 1:
        raise InputError("it holds no single surface; a file of values at vertices has none.")
    notes, system = points[0].meta, points[0].coordsys
    matrix = np.eye(4)
    if system.dataspace != _SCANNER and "VolGeomC_R" in notes:  # FreeSurfer's tkregister coordinates
        matrix[:3, 3] = [float(notes[f"VolGeomC_{world}"]) for world in "RAS"]
        if "VolGeomX_R" in notes:
            axes = [[float(notes[f"VolGeom{axis}_{world}"]) for axis in "XYZ"] for world in "RAS"]
            matrix[:3, :3] = axes @ _CONFORMED.T
    elif system.dataspace != _SCANNER and system.xformspace == _SCANNER:
        matrix = np.reshape(system.xform, (4, 4))
    kept = {key: notes[key] for key in _KEPT_NOTES if key in notes}
    return Mesh(points[0].data, stored=kept, triangles=triangles[0].data).mapped(matrix)


def write(stream: BinaryIO, mesh: Mesh, suffix: str) -> None:
    if suffix == ".gii":
        stream.write(_gifti(mesh))
        return
    mesh = mesh.mapped(LPS)
    vertices, count = mesh.ras.astype("<f4"), len(mesh.triangles)
    if suffix == ".vtk":
        polydata.write(stream, _TITLE, vertices, mesh.triangles)
    elif suffix == ".stl":
        records: Any = np.zeros(count, [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
        vectors = mesh.area_vectors()
        records["normal"] = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300)
        records["corners"] = vertices[mesh.triangles]
        stream.write(_TITLE.encode().ljust(80) + count.to_bytes(4, "little") + records.tobytes())
    else:
        records = np.zeros(count, [("sides", "u1"), ("corners", "<i4", 3)])
        records["sides"], records["corners"] = 3, mesh.triangles
        header = (
            f"ply\nformat binary_little_endian 1.0\ncomment SPACE=LPS\nelement vertex {len(vertices)}\n"
            "property float x\nproperty float y\nproperty float z\n"
            f"element face {count}\nproperty list uchar int vertex_indices\nend_header\n"
        )
        stream.write(header.encode() + vertices.tobytes() + records.tobytes())


def _gifti(mesh: Mesh) -> bytes:
    """Under a conformed volume centred on the origin, FreeSurfer's coordinates are the scanner's too."""
    from nibabel.gifti import GiftiCoordSystem, GiftiDataArray, GiftiImage

    volume = dict.fromkeys(["Width", "Height", "Depth"], 256) | {f"{axis}size": 1 for axis in "XYZ"}
    for world, row in zip("RAS", _CONFORMED):
        volume |= {f"{axis}_{world}": int(each) for axis, each in zip("XYZC", [*row, 0])}
    notes = {"GeometricType": "Anatomical"} | (mesh.stored or {})
    notes |= {f"VolGeom{key}": str(value) for key, value in volume.items()}
    points = GiftiDataArray(
        mesh.ras.astype(np.float32), "pointset", coordsys=GiftiCoordSystem(_SCANNER, _SCANNER), meta=notes
    )
    return bytes(
        GiftiImage(darrays=[points, GiftiDataArray(mesh.triangles.astype(np.int32), "triangle")]).to_bytes()
    )
