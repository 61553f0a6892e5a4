"""What Siemens keeps in its private CSA header."""

from typing import Any

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.io.dicom.tags import Tags


def csa(tags: Tags) -> dict[str, list[Any]]:
    """The CSA image header's values by name. Anonymisers often remove or garble it."""
    from nibabel.nicom import csareader

    try:
        header = csareader.get_csa_header(tags.dataset, "image")
    except (csareader.CSAError, ValueError, TypeError, AssertionError):
        return {}
    return (
        {name: entry["items"] for name, entry in header["tags"].items() if entry["items"]} if header else {}
    )


def mosaic_layout(tags: Tags, normal: Array) -> tuple[int, Array]:
    """The number of slices in a mosaic, and which way along its normal they run."""
    said = csa(tags)
    count = int(said.get("NumberOfImagesInMosaic", [0])[0] or tags.number("SiemensMosaicCount"))
    if count < 1:
        raise InputError(
            "is a Siemens mosaic that has lost its private tags, and so its number of slices. "
            "Export it again with them."
        )
    if len(said.get("SliceNormalVector", ())) == 3:
        return count, normal * np.sign(normal @ np.array(said["SliceNormalVector"], np.float64))
    return count, normal * np.sign(normal[np.abs(normal).argmax()])  # Siemens' default order
