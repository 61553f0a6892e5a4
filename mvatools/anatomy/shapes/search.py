"""Active shape search: points seek their profiles along their normals, and the model holds them together."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mvatools.anatomy.shapes import locating
from mvatools.anatomy.shapes.appearance import Appearance
from mvatools.anatomy.shapes.model import ShapeModel
from mvatools.anatomy.shapes.profiles import HALF, Probe, match, profiles_at, radius_of, rays, standardised
from mvatools.anatomy.shapes.statistics import LIMIT_SD, Pose
from mvatools.core.grid import Array
from mvatools.core.rotations import nearest_rotation
from mvatools.core.threads import map_threads

_REACH = 3  # steps that a point looks, each way
_EXAMPLES, _STARTS = 8, (12, 6, 4)  # shapes tried at each place; those followed at each level
_SURROUNDINGS, _SURPRISE, _CLOSE = 0.3, 0.4, 0.05
_SHORTLIST = 4000
_ROUNDS = 10
_EVIDENCE = 60  # independent measurements that an outline is taken to give
_LEAST_SIZE_SD, _LEAST_TURN_SD = 0.1, 0.15
_TEMPERATURE = 2.0
_SHARING = 2
_FREE_ROUNDS, _FREE_BLUR = 3, 3


@dataclass(frozen=True, eq=False)
class State:
    scores: Array
    pose: Pose


class Search:
    def __init__(self, model: ShapeModel, look: Appearance, probe: Probe) -> None:
        self._model, self._look, self._probe, self._outline = model, look, probe, model.outline
        size = len(model.axes)
        units = np.eye(size)
        self._spins = np.array([np.outer(a, b) - np.outer(b, a) for a, b in itertools.combinations(units, 2)])
        self._size_sd = max(float(np.log(model.sizes).std()), _LEAST_SIZE_SD)
        self._turn_sd = max(
            float(np.square(model.turns - units).sum(axis=(1, 2)).mean() / 2) ** 0.5, _LEAST_TURN_SD
        )

    def points(self, state: State) -> Array:
        return state.pose.placed(self._model.shape(state.scores))

    def best(self, expected: locating.Expected) -> tuple[State, bool]:
        """Try the mean and unlike examples at each place, and follow the most promising.

        Also says whether another place is about as good.
        """

        def followed(state: State, level: int) -> tuple[float, State]:
            points = self.points(state := self._settled(state, level))
            doubt = self._doubt(state) + _SURPRISE * float(expected.surprise(state.pose.centre))
            return self.match(points) + _SURROUNDINGS * (self.likeness(points) - doubt), state

        def rivals() -> list[tuple[float, State]]:
            first = ranked[0][1]
            apart = radius_of(self.points(first))
            return [
                each for each in ranked if np.linalg.norm(each[1].pose.centre - first.pose.centre) > apart
            ]

        candidates = self._candidates()
        if len(expected.places) > _SHORTLIST:  # the mean shape alone rules most of a large scan out
            order = np.argsort(-self._scores(candidates[0], expected), kind="stable")
            expected = replace(expected, places=expected.places[order[:_SHORTLIST]])
        found = map_threads(lambda state: self._placed(state, expected), candidates)
        ranked = sorted(itertools.chain(*found), key=lambda each: -each[0])
        for level in range(len(self._look.steps)):
            states = dict.fromkeys(state for _, state in ranked[: _STARTS[min(level, 2)]] + rivals()[:2])
            ranked = sorted(map_threads(partial(followed, level=level), [*states]), key=lambda each: -each[0])
        return ranked[0][1], any(merit > ranked[0][0] - _CLOSE for merit, _ in rivals())

    def _doubt(self, state: State) -> float:
        """An unusual size needs better evidence."""
        deviations = np.log(state.pose.size / self._model.usual_pose.size) / self._size_sd
        return _SURPRISE * float(np.log1p(deviations**2 / 4))

    def likeness(self, points: Array) -> float:
        """Of the surroundings; 1 is usual for the right place."""
        still = np.zeros((1, points.shape[1]))
        return float(locating.scores(self._probe, points, self._outline, still, self._look.locator)[0])

    def match(self, points: Array) -> float:
        return match(profiles_at(self._probe, self._look.steps, points, self._outline), self._look.means)

    def freed(self, points: Array) -> Array:
        """Let the points leave the model a little, smoothly, for detail that its modes lack."""
        for _ in range(_FREE_ROUNDS):
            normals = self._outline.normals(points)
            moves, weights = self._moves(points, normals, len(self._look.steps) - 1)
            pulls, shares = (self._outline.blurred(each, _FREE_BLUR) for each in (moves * weights, weights))
            points = points + 0.7 * (pulls / shares)[:, None] * normals
        return points

    def _candidates(self) -> list[State]:
        model, origin = self._model, np.zeros(len(self._model.axes))
        states = [State(np.zeros(len(model.modes)), replace(model.usual_pose, centre=origin))]
        states += [
            State(*each)
            for each in zip(model.scores, map(Pose, itertools.repeat(origin), model.sizes, model.turns))
        ]
        shapes = np.array([self.points(each).ravel() for each in states])
        chosen, gaps = [0], np.full(len(states), np.inf)
        while len(chosen) < min(_EXAMPLES, len(states)):
            gaps = np.minimum(gaps, np.linalg.norm(shapes - shapes[chosen[-1]], axis=1))
            chosen.append(int(gaps.argmax()))
        return [states[at] for at in chosen]

    def _scores(self, state: State, expected: locating.Expected) -> Array:
        scores = locating.scores(
            self._probe, self.points(state), self._outline, expected.places, self._look.locator
        )
        return scores - self._doubt(state) - _SURPRISE * expected.surprise(expected.places)

    def _placed(self, state: State, expected: locating.Expected) -> list[tuple[float, State]]:
        """The two best places that lie apart, with their scores."""
        scores, places, found = self._scores(state, expected), expected.places, []
        radius = radius_of(self.points(state))
        for _ in range(2):
            at = int(scores.argmax())
            found.append((float(scores[at]), replace(state, pose=replace(state.pose, centre=places[at]))))
            scores[np.linalg.norm(places - places[at], axis=1) < 0.7 * radius] = -np.inf
        return [each for each in found if np.isfinite(each[0])]

    def _moves(self, points: Array, normals: Array, level: int) -> tuple[Array, Array]:
        """How far along its normal each point expects its profile, and the precision of that."""
        step, far = self._look.steps[level] * radius_of(points), 2 * (HALF + _REACH)
        values = self._probe.values(step, rays(points, normals, np.arange(-far, far + 1) * step / 2))
        values = standardised(values, values[:, 2 * _REACH : -2 * _REACH : 2])
        gaps = sliding_window_view(values, 4 * HALF + 1, axis=1)[..., ::2] - self._look.means[level, :, None]
        costs = np.square(gaps @ self._look.whiteners[level].swapaxes(1, 2)).sum(axis=2)
        costs = self._outline.blurred(np.log1p(costs / (2 * HALF + 1)), _SHARING) * (2 * HALF + 1)
        chances = np.exp((costs.min(axis=1, keepdims=True) - costs) * _TEMPERATURE)
        chances /= chances.sum(axis=1, keepdims=True)
        offsets = np.arange(-2 * _REACH, 2 * _REACH + 1) * step / 2
        moves = chances @ offsets
        return moves, 1 / (chances @ offsets**2 - moves**2 + (step / 2) ** 2)

    def _settled(self, state: State, level: int) -> State:
        for _ in range(_ROUNDS):
            points = self.points(state)
            normals = self._outline.normals(points)
            moves, weights = self._moves(points, normals, level)
            state = self._stepped(state, points, normals, moves, weights)
            if np.abs(self.points(state) - points).max() < 0.1 * self._look.steps[level] * radius_of(points):
                break
        return state

    def _stepped(self, state: State, points: Array, normals: Array, moves: Array, weights: Array) -> State:
        """One Gauss-Newton step towards the most probable scores, size, turn and centre."""
        model, pose, size, count = self._model, state.pose, points.shape[1], len(state.scores)
        arms = points - pose.centre
        bends = np.einsum("kpa,pa->pk", model.modes, normals @ pose.turn.T) * (pose.size * model.deviations)
        turning = np.einsum("kpa,pa->pk", arms @ self._spins, normals)
        slopes = np.c_[bends, (arms * normals).sum(axis=1), turning, normals]
        now = np.r_[
            state.scores,
            np.log(pose.size / model.usual_pose.size),
            np.tensordot(self._spins, pose.turn) / 2,
            np.zeros(size),
        ]
        priors = np.r_[
            np.ones(count),
            self._size_sd**-2,
            np.full(len(self._spins), self._turn_sd**-2),
            np.full(size, radius_of(points) ** -2),
        ]
        weighted = slopes.T * (weights * _EVIDENCE / len(points))
        step = np.linalg.solve(weighted @ slopes + np.diag(priors), weighted @ moves - priors * now)
        growth = np.clip(now[count] + step[count], -LIMIT_SD * self._size_sd, LIMIT_SD * self._size_sd)
        turn = pose.turn @ nearest_rotation(
            np.eye(size) + np.tensordot(step[count + 1 : -size], self._spins, 1)
        )
        moved = Pose(pose.centre + step[-size:], model.usual_pose.size * float(np.exp(growth)), turn)
        return State((state.scores + step[:count]).clip(-LIMIT_SD, LIMIT_SD), moved)
