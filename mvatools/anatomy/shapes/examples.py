"""Masks and landmark files as the examples of a shape model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mvatools.anatomy.shapes.correspondence import Body
from mvatools.anatomy.shapes.outlines import Outline, Space, crosses_itself
from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.layout import reorient
from mvatools.core.mesh import Mesh
from mvatools.core.points import Points
from mvatools.filters.editing import crop
from mvatools.transforms.regrid import any_onto_grid, mask_on_grid

Structures = Sequence[int | Sequence[int]]
_STRUCTURE_COLUMNS = ("structure", "contour", "part", "organ")
_INDEX_COLUMNS = ("index", "point", "number")
_MOST_POLYGON_POINTS = 3000


def structure_masks(mask: Image, labels: Structures | None, role: str) -> list[Array]:
    """The voxels of each structure: of one label or several, or by default all that are not 0."""
    mask.require_single(role)
    if labels:
        values = label_values(mask, role)
        return [np.isin(values, each) for each in labels]
    if not looks_like_labels(mask) and np.nanmax(mask.data) > 1.01:
        raise InputError(f"The {role} looks like a scan. Give a mask, or both as IMAGE,MASK.")
    return [mask_on_grid(mask, mask.grid, role)]


def structure_names(mask: Image, labels: Structures | None) -> dict[int, str]:
    """A structure of several labels takes the first."""
    numbers = [int(np.ravel(each)[0]) for each in labels or ()]
    if len(set(numbers)) < len(numbers) or not all(0 < each < 2**15 for each in numbers):
        raise InputError("Each --label must begin with its own number, from 1 to 32767.")
    return {each: (mask.labels or {}).get(each, f"label {each}") for each in numbers} or {1: "shape"}


def bodies_of(mask: Image, labels: Structures | None, space: Space, role: str) -> list[Body]:
    masks = structure_masks(mask, labels, role)
    if absent := [each for each, inside in zip(labels or (), masks) if not inside.any()]:
        raise InputError(f"The {role} has no label {np.ravel(absent[0])[0]}. 'mva stats' lists its labels.")
    return [Body.of(inside, mask.grid, space, role) for inside in masks]


def slices_of(
    scan: Image | None, mask: Image, labels: Structures | None, role: str
) -> list[tuple[Image | None, Image]]:
    """The slices across the thickest axis, or else the most axial one, that hold every structure."""
    if scan is not None:
        mask = any_onto_grid(mask, scan.grid, role)
    scan, mask = scan and reorient(scan, "RAS"), reorient(mask, "RAS")
    if mask.grid.is_slice:
        return [(scan, mask)]
    axis = int((mask.grid.spacing_mm * [1, 1, 1.2]).argmax())
    counts = [each.sum(axis=tuple(np.delete(range(3), axis))) for each in structure_masks(mask, labels, role)]
    boxes = [
        tuple(slice(at, at + 1) if each == axis else slice(None) for each in range(3))
        for at in np.flatnonzero(np.min(counts, axis=0) >= 25).tolist()
    ]
    if not boxes:
        raise InputError(f"No slice of the {role} has 25 pixels of every structure. Check --label.")
    return [(scan and crop(scan, box=box), crop(mask, box=box)) for box in boxes]


def landmark_names(points: Points) -> tuple[str, ...] | None:
    """STRUCTURE:INDEX if the table has a column of structures, else the points' own names if they differ."""
    header = [each.casefold() for each in getattr(points.stored, "header", ())]
    structures, indices = (
        next(
            ([row[header.index(name)] for row in points.stored.rows] for name in names if name in header),
            None,
        )
        for names in (_STRUCTURE_COLUMNS, _INDEX_COLUMNS)
    )
    if structures is None:
        return points.names if points.names and len(set(points.names)) == len(points.names) else None
    if not all(structures):
        raise InputError("A landmark's structure is empty; name it on every row.")
    seen: dict[str, int] = {}
    names = []
    for structure, index in zip(structures, indices or [""] * len(structures)):
        seen[structure] = seen.get(structure, -1) + 1
        names.append(f"{structure}:{int(index) if index.isdecimal() else seen[structure]}")
    return tuple(names)


def in_order(points: Points, names: tuple[str, ...] | None, count: int, role: str) -> Array:
    """The RAS points, paired with a model's by name, or by order if they share no name."""
    if len(points.ras) != count:
        raise InputError(
            f"The {role} has {len(points.ras)} points, where {count} are needed. Points must correspond; "
            "for shapes whose points do not, give masks."
        )
    rows = {name.casefold(): row for row, name in enumerate(landmark_names(points) or ())}
    wanted = [name.casefold() for name in names or ()]
    if not any(name in rows for name in wanted):
        return points.ras
    if missing := [name for name in wanted if name not in rows]:
        raise InputError(
            f"The {role} has no landmark {missing[0]!r}, though it has others of the same names."
        )
    return points.ras[[rows[name] for name in wanted]]


@dataclass(frozen=True)
class Scheme:
    """What the first landmark file says of all: their names, in order, and the structures that they form."""

    names: tuple[str, ...] | None
    parts: Array
    structures: Mapping[int, str]

    @classmethod
    def of(cls, points: Points) -> "Scheme":
        names = landmark_names(points)
        if names and len({name.casefold() for name in names}) < len(names):
            raise InputError("Two landmarks of example 1 have the same name, or structure and index.")
        split = [name.rpartition(":") for name in names or ()]
        if not split or not all(structure and index.isdecimal() for structure, _, index in split):
            return cls(names, np.zeros(len(points.ras), np.int64), {1: "shape"})
        kinds = list(dict.fromkeys(structure for structure, _, _ in split))
        split.sort(key=lambda each: (kinds.index(each[0]), int(each[2])))
        parts = np.array([kinds.index(each[0]) for each in split])
        return cls(tuple(map("".join, split)), parts, dict(enumerate(kinds, 1)))

    def outline(self, first: Points, mean: Array) -> Outline:
        """A closed mesh's triangles; in 2D, a polygon for each structure, unless one would cross itself."""
        if isinstance(first, Mesh) and first.is_closed:
            return Outline(first.triangles[:, :: 1 if first.volume_ml > 0 else -1], self.parts)
        polygons = [mean[self.parts == part] for part in range(len(self.structures))]
        if mean.shape[1] == 2 and all(
            2 < len(each) <= _MOST_POLYGON_POINTS and not crosses_itself(each) for each in polygons
        ):
            return Outline.joined([Outline.loop(each) for each in polygons])
        return Outline(np.empty((0, mean.shape[1]), np.int64), self.parts)
