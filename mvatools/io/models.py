"""Classifiers as .npz files: plain arrays and a JSON description, never pickles."""

import io
import json
import zipfile
from dataclasses import fields
from typing import BinaryIO

import numpy as np

from mvatools.core.classifier import Classifier, Forest, Neighbours, Recipe
from mvatools.core.errors import InputError
from mvatools.io.loaded import PathLike, reading

VERSION = 1
MAX_BYTES = 2**31
_KIND = "mva voxel classifier"
_RULES: dict[str, type[Forest | Neighbours]] = {"forest": Forest, "knn": Neighbours}


def write_classifier(stream: BinaryIO, model: Classifier) -> None:
    facts = {
        "kind": _KIND,
        "version": VERSION,
        "method": next(name for name, rule in _RULES.items() if isinstance(model.rule, rule)),
        "recipe": vars(model.recipe),
        "names": dict(model.names),
        **{key: getattr(model, key) for key in ("values", "samples", "masked", "planar", "regions_ml")},
    }
    held = io.BytesIO()
    np.savez_compressed(held, description=json.dumps(facts), signatures=model.signatures, **vars(model.rule))
    stream.write(held.getbuffer())


def read_classifier(path: PathLike) -> Classifier:
    """Read a model that `mva classify train` wrote."""
    foreign = InputError("it is not a model from 'mva classify train', or it is cut short.")
    with reading(path), open(path, "rb") as stream:
        if not zipfile.is_zipfile(stream):
            raise foreign
        if sum(entry.file_size for entry in zipfile.ZipFile(stream).infolist()) > MAX_BYTES:
            raise InputError(f"it unpacks to over {MAX_BYTES >> 30} GB, the limit for a model.")
        with np.lib.npyio.NpzFile(stream, allow_pickle=False) as arrays:
            facts = json.loads(str(arrays["description"])) if "description" in arrays else {}
            if facts.get("kind") != _KIND:
                raise foreign
            if facts["version"] > VERSION:
                raise InputError(f"it holds version {facts['version']} of the model format; upgrade mva.")
            rule, recipe = _RULES[facts["method"]], facts["recipe"]
            return Classifier(
                Recipe(
                    int(recipe["channels"]),
                    tuple(map(float, recipe["scales_mm"])),
                    bool(recipe["normalised"]),
                    bool(recipe["position"]),
                ),
                tuple(map(int, facts["values"])),
                {int(value): str(name) for value, name in facts["names"].items()},
                tuple(map(int, facts["samples"])),
                bool(facts["masked"]),
                bool(facts["planar"]),
                tuple(map(float, facts["regions_ml"])),
                arrays["signatures"],
                rule(*(np.require(arrays[each.name], requirements=["C", "W"]) for each in fields(rule))),
            )
