"""The deformation of a labelled body under loads, by linear finite elements."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from scipy.ndimage import maximum_filter

from mvatools.biophysics.body import Body, Deformation, shown_by_apply
from mvatools.biophysics.coarsening import element_labels
from mvatools.biophysics.drift import Drift
from mvatools.biophysics.edge_pull import EdgePull
from mvatools.biophysics.elements import moduli, smoothed_steps
from mvatools.biophysics.loads import opened_nodes, pressure_forces, touching_nodes, weight_forces
from mvatools.biophysics.materials import FLUID, Label, Material, label_number, materials_of
from mvatools.biophysics.multigrid import Equilibrium
from mvatools.biophysics.ties import Ties
from mvatools.core import options
from mvatools.core.errors import InputError, ResultError, check_positive, check_range
from mvatools.core.grid import Array
from mvatools.core.image import Image
from mvatools.core.labels import label_values, looks_like_labels
from mvatools.core.points import Points
from mvatools.transforms.chain import Transform, apply_to_points
from mvatools.transforms.warp import Warp

_MOST_LABELS = 1000
_LEAST_SHARE = 0.03  # of a voxel, that an element fills


@dataclass(frozen=True)
class ElasticResult:
    warp: Warp  # with which `apply` shows the deformed anatomy
    forward: Warp  # where each place goes
    largest_displacement_mm: float
    mean_displacement_mm: float
    strain: float  # the size that 99% of the elements stay under
    materials: dict[int, Material]
    fixed: list[Label]
    drained_mm: float | None
    elements: int
    element_mm: list[float]
    iterations: int
    point_error_mm: float | None  # the farthest that a point ended from its target
    edge_distance_mm: float | None  # the mean that was left, from a boundary to its edge
    edge_share: float | None  # of the boundary that found an edge


def elastic(
    tissue: Image,
    *,
    material: Material | None = None,
    materials: Mapping[Label, Material] | None = None,
    fixed: Label | Sequence[Label] | None = None,
    opening: Image | None = None,
    move: Mapping[Label, Sequence[float]] | None = None,
    points: tuple[Points, Points] | None = None,
    surface: Transform | None = None,
    gravity: Sequence[float] | None = None,
    drained_mm: float | None = None,
    pressure: Mapping[Label, float] | None = None,
    image: Image | None = None,
    pull: float = options.EDGE_PULL,
    reach_mm: float = options.EDGE_REACH_MM,
    element_mm: float | None = None,
) -> ElasticResult:
    """Deform the non-zero labels of `tissue`. Each is of `material`, unless `materials` names it.

    `fixed` lists the labels that stay put, 'none', or 'surface': the outer one, less the mask `opening`.
    By default that surface is held against gravity and pressure, if nothing else drives the body.
    The loads add up: `move` shifts labels by RAS mm; `points` takes one set to another; `surface` maps the
    outer surface to its new place; `gravity` is in RAS m/s^2, with CSF bearing all but the top `drained_mm`
    (by default all, if a label is CSF);
    `pressure` makes labels cavities at so many kPa; the edges of `image` pull the labels' boundaries.
    """
    tissue.require_single("tissue image")
    for name, value in (("--pull", pull), ("--reach", reach_mm), ("--element", element_mm)):
        check_positive(name, value)
    check_range("--reach", reach_mm, 0, 100 * (image or tissue).grid.finest_mm)
    check_range("--drained", drained_mm, 0)
    driven = bool(move) or any(each is not None for each in (points, surface, image))
    if not (driven or pressure or gravity is not None):
        raise InputError(
            "Nothing loads the body. Give --gravity, --pressure, --move, --points, --surface or --image."
        )
    if drained_mm is not None and gravity is None:
        raise InputError("--drained needs --gravity, to say which way is down.")
    if image is None and (pull, reach_mm) != (options.EDGE_PULL, options.EDGE_REACH_MM):
        raise InputError("--pull and --reach need --image.")
    pressed = [0 if str(each).strip() == "0" else each for each in pressure or ()]
    if fixed is None:
        fixed = [] if driven or 0 in pressed else ["surface"]
    holds: list[Label] = [
        each for each in ([fixed] if isinstance(fixed, int | str) else fixed) if each != "none"
    ]
    if opening is not None and "surface" not in holds and surface is None:
        raise InputError("--opening frees a part of the outer surface, so it needs --fixed surface.")

    values = label_values(tissue, "tissue image")
    present = [number for number in np.unique(values[values != 0]).tolist() if number]
    if not 0 < len(present) <= _MOST_LABELS or not looks_like_labels(tissue):
        raise InputError(f"The tissue image has {len(present)} non-zero values; give a mask or a label map.")
    shifts = {
        label_number(each, tissue, present, "--move"): _vector(by, "--move")
        for each, by in (move or {}).items()
    }
    still = [label_number(each, tissue, present, "--fixed") for each in holds if each != "surface"]
    cavities = {
        label_number(each, tissue, present, "--pressure"): kpa for each, kpa in (pressure or {}).items()
    }
    roles = [*shifts, *set(still), *cavities]
    if len(set(roles)) < len(roles) or not np.isfinite([*cavities.values()]).all():
        raise InputError("A label can be fixed, moved or under a finite pressure, but only one of these.")
    shifts |= dict.fromkeys(still, np.zeros(3))
    made_of = materials_of(tissue, present, material or Material(), materials or {})
    made_of = {number: each for number, each in made_of.items() if number not in roles}

    if drained_mm is None and FLUID in made_of.values():
        drained_mm = 0.0

    labels, grid = element_labels(Image(values, tissue.grid, {}), list(made_of), element_mm)
    skinned = "surface" in holds or surface is not None
    solid, void = np.isin(labels, list(made_of)), np.isin(labels, [*cavities, *[0] * (not skinned)])
    empty = void.astype(np.float32) if image else smoothed_steps(void)
    kinds = np.where(solid, np.searchsorted(list(made_of), labels), -1)
    kinds = np.where(void & (empty < 1 - _LEAST_SHARE), maximum_filter(kinds, 3), kinds)
    body = Body(kinds >= 0, grid)
    table = np.array([astuple(each) for each in made_of.values()], float)
    young, poisson, density = table[kinds[body.solid]].T
    share = np.maximum(1 - empty[body.solid], _LEAST_SHARE)
    young, density = share * young, share * density
    shear, bulk = moduli(young, poisson)

    moves, held = np.zeros((body.node_count, 3)), np.zeros(body.node_count, bool)
    if skinned:
        held = body.outer_nodes(labels != 0)
        if opening is not None:
            held &= ~opened_nodes(opening, tissue.grid, body, held)
        if surface is not None:
            places = body.node_places()[held]
            moves[held] = body.in_frame(apply_to_points(Points(places), surface).ras - places, "--surface")
    for number, shift in shifts.items():
        shifts[number] = body.frame @ (shift := body.in_frame(shift, "--move"))
        nodes = touching_nodes(body, labels, number)
        moves[nodes], held[nodes] = shift, True
    if element_mm and held.all() and not moves.any():
        raise InputError("Every element touches what is held, so none can move. Lower --element.")

    load = np.zeros_like(moves)
    for number, kpa in cavities.items():
        touching_nodes(body, labels, number)
        load += kpa * pressure_forces(body, labels == number, solid, empty)
    tethered = points is not None or image is not None
    if cavities and not tethered:
        load = body.balanced(load * body.freedoms(), held)
    if gravity is not None:
        load += weight_forces(
            body, density, _vector(gravity, "--gravity"), drained_mm, None if tethered else held
        )

    ties = None if points is None else Ties(body, *points, shear)
    edges = None if image is None else EdgePull(body, labels, young, image, reach_mm, pull)
    drift = None if edges else Drift(body, held, ties.probes if ties else None)
    if drift and ties:
        load = drift.balanced(load * body.freedoms())
    springs = [each.springs for each in (ties, edges) if each]
    solver = Equilibrium(
        body, shear, bulk, body.freedoms() & ~held[:, None], sum(springs) if springs else None
    )
    if ties:
        moves = ties.settle(solver, load, moves)
    elif not edges:
        moves = solver.solve(load, moves)
    if edges:
        moves = edges.settle(solver, load + (ties.load if ties else 0), moves)
    if drift:
        moves = drift.removed(moves)

    deformation = Deformation.of(body, moves)
    for number, shift in shifts.items():
        deformation.shifts[:, labels == number], deformation.known[labels == number] = shift[:, None], True
    fault = deformation.fault("Check the units (kPa, mm, m/s^2), and what holds the body.")
    if not solver.converged:
        fault = (
            "The solver did not converge. Bring the moduli closer together, or use --fixed for rigid parts."
        )
    if edges and edges.found_share < 0.1:
        fault = "Hardly any boundary found an edge. Register the image first, or raise --reach."
    forward = deformation.forward(tissue.grid)
    spacing = dict(zip(np.abs(tissue.grid.inverse[:3, :3] @ grid.affine[:3, :3]).argmax(0), grid.spacing_mm))
    result = ElasticResult(
        shown_by_apply(forward),
        forward,
        deformation.largest_mm,
        deformation.mean_mm,
        deformation.strain,
        made_of,
        holds,
        drained_mm,
        len(young),
        [round(float(each), 4) for _, each in sorted(spacing.items())],
        solver.iterations,
        ties.error_mm(moves) if ties else None,
        edges.distance_mm if edges else None,
        edges.found_share if edges else None,
    )
    if fault:
        raise ResultError(fault, result)
    return result


def _vector(values: Sequence[float], option: str) -> Array:
    vector = np.asarray(values, np.float64)
    if vector.shape != (3,) or not np.isfinite(vector).all():
        raise InputError(f"{option} needs a vector of three numbers: X,Y,Z in RAS.")
    return vector
