"""Shaded views of a mesh."""

import numpy as np
import PIL.Image
from PIL import ImageDraw

from mvatools.core.mesh import Mesh
from mvatools.qc.sheet import Picture, font

_SIDE, _CAPTION = 360, 22
# The RAS directions to the right, upwards and towards the viewer.
_VIEWS = {
    "From above": np.eye(3),
    "From behind": np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]),
    "From the right": np.array([[0, 1, 0], [0, 0, 1], [1, 0, 0]]),
}


def shaded(mesh: Mesh) -> Picture:
    """Triangles are painted from the back to the front, at twice the size."""
    sheet = PIL.Image.new("RGB", (6 * _SIDE, 2 * (_SIDE + _CAPTION)))
    pen = ImageDraw.Draw(sheet)
    low, high = mesh.ras.min(axis=0), mesh.ras.max(axis=0)
    corners = ((mesh.ras - (low + high) / 2) * 1.9 * _SIDE / max((high - low).max(), 1e-9))[mesh.triangles]
    normals = mesh.area_vectors()
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300
    for panel, (caption, axes) in enumerate(_VIEWS.items()):
        facing = normals @ axes[2] > 0
        seen, light = corners[facing] @ axes.T, (normals[facing] @ axes.T @ [-0.3, 0.4, 0.866]).clip(0, 1)
        order = np.argsort(seen[..., 2].sum(axis=1))
        pixels = seen[order, :, :2] * [1, -1] + [(2 * panel + 1) * _SIDE, _SIDE + 2 * _CAPTION]
        colours = ((0.2 + 0.8 * light[order, None]) * [255, 225, 190]).astype(int)
        for triangle, colour in zip(pixels.reshape(-1, 6).tolist(), map(tuple, colours.tolist())):
            pen.polygon(triangle, colour)
        pen.text((2 * panel * _SIDE + 8, 6), caption, "white", font(28))
    return sheet.reduce(2)
