"""Checking every path of a command, derived ones too, before any work."""

import os

from mvatools.cli.arguments import Source, Target
from mvatools.core.errors import InputError
from mvatools.io import paths
from mvatools.io.paths import STREAM
from mvatools.io.staging import check_writable, is_device


def check_paths(sources: list[Source], targets: list[Target]) -> None:
    inputs = [paths.split_selector(source.path)[0] for source in sources if source.path is not None]
    if inputs.count(STREAM) > 1:
        raise InputError("Only one input can come from standard input.")
    for source in sources:
        if source.path not in (None, STREAM) and not os.path.exists(paths.split_selector(source.path)[0]):
            hint = f" {source.marker.flags[-1]} takes {source.marker.metavar}." if source.marker.words else ""
            raise InputError(f"Cannot read {source.path}: there is no such file or folder.{hint}")
    streamed = [target.marker.flags[0] for target in targets if target.path == STREAM]
    if len(streamed) > 1:
        raise InputError(f"{' and '.join(streamed)} cannot share standard output; name a file for one.")
    outputs = []
    for target in targets:
        if target.path != STREAM and not is_device(target.path):
            if target.marker.suffixes:
                paths.check_suffix(target.path, target.marker.suffixes)
            outputs.append(target.path)
            if target.marker.labels:
                outputs.append(paths.beside(target.path, ".tsv"))
        check_writable(target.path)
    paths.check_distinct(inputs, outputs)
