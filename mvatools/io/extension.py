"""mva's NIfTI extension: versioned JSON with what the next command must know."""

import json
from typing import Any

import numpy as np
from nibabel.nifti1 import Nifti1Extension

from mvatools.core.errors import InputError
from mvatools.core.grid import Grid
from mvatools.core.image import Acquisition, Image
from mvatools.core.stack import Stack

VERSION = 1
_COMMENT_CODE = 6
_MARK = b'{"mva":'


def attach(header: Any, facts: dict[str, Any]) -> None:
    facts = {key: value for key, value in facts.items() if value is not None}
    if facts:
        text = json.dumps({"mva": VERSION, **facts}, separators=(",", ":"))
        header.extensions.append(Nifti1Extension(_COMMENT_CODE, text.encode()))


def find(header: Any) -> dict[str, Any]:
    for extension in header.extensions:
        if extension.get_code() == _COMMENT_CODE and extension.content.startswith(_MARK):
            facts = json.loads(extension.content.rstrip(b"\0"))
            if facts["mva"] > VERSION:
                raise InputError(f"it holds version {facts['mva']} of mva's extension; upgrade mva.")
            return dict(facts)
    return {}


def describe_image(image: Image | Stack) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if isinstance(image, Image):
        facts["volume_names"] = image.volume_names
        facts["labels"] = {str(number): name for number, name in (image.labels or {}).items()} or None
    if scan := image.acquisition:
        facts["sinogram"] = {
            "angles_degrees": None if scan.angles_degrees is None else scan.angles_degrees.tolist(),
            "centre": scan.centre,
            "source": scan.source and {"shape": scan.source.shape, "affine": scan.source.affine.tolist()},
        } | ({"fan_mm": scan.fan_mm} if scan.fan_mm else {})
    if not image.grid.spacing_known:
        facts["spacing_known"] = False
    return facts


def label_names(facts: dict[str, Any]) -> dict[int, str]:
    return {int(number): str(name) for number, name in facts.get("labels", {}).items()}


def acquisition(facts: dict[str, Any]) -> Acquisition | None:
    if "sinogram" not in facts:
        return None
    angles, centre, source = (facts["sinogram"][key] for key in ("angles_degrees", "centre", "source"))
    return Acquisition(
        None if angles is None else np.array(angles, np.float64),
        None if centre is None else float(centre),
        source and Grid(tuple(source["shape"]), source["affine"]),
        (float(fan[0]), float(fan[1])) if (fan := facts["sinogram"].get("fan_mm")) else None,
    )
