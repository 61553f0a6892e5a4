"""A template from files, with its progress on disk and its registrations on a cluster."""

import hashlib
import itertools
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from mvatools import __version__
from mvatools.anatomy.templates import TemplateResult, build_template
from mvatools.anatomy.visits import Subject, image_of
from mvatools.cohort.checkpoints import Checkpoints, remove_work
from mvatools.cohort.clusters import Cluster, Workers, open_workers
from mvatools.cohort.running import DIED, on_worker
from mvatools.core import options
from mvatools.core.errors import InputError
from mvatools.core.image import Image
from mvatools.io.files import read
from mvatools.io.loaded import PathLike
from mvatools.registration.linear import Start
from mvatools.transforms.linear import Linear


def template(
    images: Sequence[Image | PathLike | Callable[[], Image]],
    *,
    hypertemplate: Image | None = None,
    prior_weight: float = options.HYPERTEMPLATE_WEIGHT,
    init: Start | Sequence[Linear] = "auto",
    rounds: int = options.TEMPLATE_ROUNDS,
    iterations: Sequence[int] | None = None,
    metric: options.TemplateMetric = options.TEMPLATE_METRIC,
    smoothness: float = options.SMOOTHNESS,
    seed: int = options.SEED,
    work: PathLike | None = None,
    cluster: Cluster | str | None = None,
) -> TemplateResult:
    """The mean anatomy of `images`, at which their deformations add up to nothing.

    With a `hypertemplate` it is that image, deformed along a geodesic, which counts as `prior_weight`
    subjects. `init` is as for `demons`, or a transform for each image. Files are read one at a time. Progress
    is kept in the folder `work`, which the result's warps are read from, and a later call goes on from it;
    by default it is a temporary one. A `cluster` needs a `work` that its workers see.
    Raises ResultError if an image cannot be aligned, or does not look like the rest.
    """
    subjects = [
        partial(read, os.fspath(each)) if isinstance(each, str | os.PathLike) else each for each in images
    ]
    settings: dict[str, Any] = {
        "prior_weight": prior_weight,
        "rounds": rounds,
        "iterations": iterations and tuple(iterations),
        "metric": metric,
        "smoothness": smoothness,
        "seed": seed,
    }
    cluster = Cluster(cluster) if isinstance(cluster, str) else cluster
    if cluster and cluster.kind != "local" and work is None:
        raise InputError("A cluster needs --work, a folder that all its workers see.")
    if work is None:
        store = Checkpoints(folder := tempfile.mkdtemp(prefix="mva-"), "temporary")
        weakref.finalize(store, remove_work, folder)
    else:
        store = Checkpoints(
            work,
            _fingerprint(
                [*subjects, *filter(None, [hypertemplate])],
                init,
                settings | {"bayesian": bool(hypertemplate)},
            ),
        )
    with ExitStack() as stack:
        spread: Any = itertools.starmap
        if cluster:
            spread = partial(_spread, stack.enter_context(open_workers(cluster, len(subjects))))
        return build_template(
            subjects, hypertemplate=hypertemplate, init=init, store=store, spread=spread, **settings
        )


def _fingerprint(subjects: Sequence[Subject], init: Any, settings: dict[str, Any]) -> str:
    starts = [
        each if isinstance(each, str) else each.matrix.tolist()
        for each in ([init] if isinstance(init, str | Linear) else init)
    ]
    digest = hashlib.sha256(repr((__version__, starts, settings)).encode())
    for image in map(image_of, subjects):
        digest.update(repr((image.data.shape, image.data.dtype, image.grid.affine.tolist())).encode())
        digest.update(np.ascontiguousarray(image.data.T).data)
    return digest.hexdigest()


def _spread(workers: Workers, function: Callable[..., Any], tasks: list[tuple[Any, ...]]) -> Iterator[Any]:
    settings = os.getcwd(), workers.threads, __version__
    for number, done in workers.run(on_worker, ((partial(function, *task), *settings) for task in tasks)):
        if done is None:
            raise InputError(f"{tasks[number][2]}: {DIED}")
        yield done
