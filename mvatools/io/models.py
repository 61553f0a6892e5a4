"""Trained models as .npz files: plain arrays and a JSON description, never pickles."""

import io
import json
import zipfile
from typing import BinaryIO, TypeVar

import numpy as np

from mvatools.core.classifier import Classifier
from mvatools.core.errors import InputError
from mvatools.core.trained import Trained
from mvatools.io.loaded import PathLike, reading

MAX_BYTES = 2**31
Model = TypeVar("Model", bound=Trained)


def write_model(stream: BinaryIO, model: Trained) -> None:
    facts, arrays = model.stored()
    description = json.dumps({"kind": model.KIND, "version": model.VERSION, **facts})
    held = io.BytesIO()
    np.savez_compressed(held, description=description, **arrays)  # type: ignore[arg-type]
    stream.write(held.getbuffer())


def read_model(path: PathLike, kind: type[Model]) -> Model:
    """Read a trained model of the given class."""
    foreign = InputError(f"it is not a model from '{kind.MADE_BY}', or it is cut short.")
    with reading(path), open(path, "rb") as stream:
        if not zipfile.is_zipfile(stream):
            raise foreign
        if sum(entry.file_size for entry in zipfile.ZipFile(stream).infolist()) > MAX_BYTES:
            raise InputError(f"it unpacks to over {MAX_BYTES >> 30} GB, the limit for a model.")
        with np.lib.npyio.NpzFile(stream, allow_pickle=False) as arrays:
            facts = json.loads(str(arrays["description"])) if "description" in arrays else {}
            if facts.get("kind") != kind.KIND:
                raise foreign
            if facts["version"] > kind.VERSION:
                raise InputError(f"it holds version {facts['version']} of the model format; upgrade mva.")
            return kind.restored(
                facts, {name: np.require(arrays[name], requirements=["C", "W"]) for name in arrays}
            )


def read_classifier(path: PathLike) -> Classifier:
    """Read a model that `mva classify train` wrote."""
    return read_model(path, Classifier)
