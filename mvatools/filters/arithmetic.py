"""Arithmetic on images. The expression is parsed and checked here; Python never runs it."""

import ast
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from mvatools.core.errors import InputError
from mvatools.core.grid import Array
from mvatools.core.image import Image, stack_volumes
from mvatools.core.labels import label_values
from mvatools.core.messages import warn
from mvatools.core.threads import map_threads
from mvatools.transforms.regrid import any_onto_grid

MOST_CHARACTERS = 2000
MOST_DEPTH = 100
_CHUNK = 1 << 16

Term = Callable[[slice], Any]  # a part of the expression, as a function of a range of voxels


def _true(values: Any) -> Any:
    return np.abs(values) > 0  # NaN is false


def _both(first: Any, second: Any) -> Any:
    return _true(first) & _true(second)


def _either(first: Any, second: Any) -> Any:
    return _true(first) | _true(second)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: lambda first, second: (first < second) | (first > second),
    **dict.fromkeys([ast.And, ast.BitAnd], _both),
    **dict.fromkeys([ast.Or, ast.BitOr], _either),
    **dict.fromkeys([ast.Not, ast.Invert], lambda values: ~_true(values)),
}
_OF_ONE_VALUE = "abs sqrt exp log log2 log10 sin cos tan tanh floor ceil round sign isnan isfinite"
# By name and number of arguments.
_FUNCTIONS: dict[tuple[str, int], Callable[..., Any]] = {
    **{(name, 1): getattr(np, name) for name in _OF_ONE_VALUE.split()},
    ("atan2", 2): np.arctan2,
    ("min", 2): np.minimum,
    ("max", 2): np.maximum,
    ("clip", 3): np.clip,
    ("where", 3): lambda test, first, second: np.where(_true(test), first, second),
}
_SUMMARIES = {name: getattr(np, name) for name in ("min", "max", "mean", "median", "std", "sum")}
_CONSTANTS = {"pi": math.pi, "nan": math.nan, "inf": math.inf}


def calc(expression: str, images: Mapping[str, Image]) -> Image:
    """Evaluate an expression, such as '(a - b) * (mask > 0)', at each voxel of the named images.

    The result is on the first image's grid. It is worked out in float64 and stored as float32,
    unless it is a condition (a mask) or keeps to labels. Series go volume by volume.
    """
    tree = _parse(expression)
    if not images:
        raise InputError("Name at least one image, as in a=t1.nii.gz.")
    grid = next(iter(images.values())).grid
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    placed = {}
    for number, (name, image) in enumerate(images.items()):
        if name not in used:
            if number:
                warn(f"The expression does not use the image {name}.")
            continue
        placed[name] = any_onto_grid(image, grid, f"image {name}")
    series = [each for each in placed.values() if each.is_series]
    counts = sorted({each.data.shape[3] for each in series}) or [1]
    if len(counts) > 1:
        raise InputError(f"The series have {counts[0]} and {counts[1]} volumes; they need the same number.")
    of_labels = bool(placed) and all(each.labels is not None for each in placed.values())
    volumes = []
    for index in range(counts[0]):
        arrays = {
            name: (each.data[..., index] if each.is_series else each.data).ravel(order="F")
            for name, each in placed.items()
        }
        values = _Evaluator(arrays, grid.size).values(tree)
        volumes.append(values.reshape(grid.shape, order="F"))
    result = replace(series[0] if series else Image(volumes[0], grid), data=stack_volumes(volumes))
    return _stored(result, list(placed.values()), of_labels)


def _stored(result: Image, inputs: list[Image], of_labels: bool) -> Image:
    """The result as a mask, as labels or as float32."""
    values = result.data
    if values.dtype == bool:
        return replace(result, data=values.view(np.uint8), labels={1: "mask"})
    maps = [each for each in inputs if each.labels is not None]
    if maps and np.abs(values).max() < 2**31 and (values == np.rint(values)).all():
        for each in sorted(maps, key=lambda each: -len(each.labels or ())):
            # A selection from a label map keeps its names.
            if (of_labels or values.any()) and ((values == 0).T | (values.T == each.data.T)).all():
                return replace(result, data=label_values(result, "result"), labels=each.labels)
        if of_labels:
            return replace(result, data=label_values(result, "result"), labels={})
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    missing = ~np.isfinite(values.T)
    for each in inputs if missing.any() else ():
        missing &= np.isfinite(each.data.T)
    if count := np.count_nonzero(missing):
        warn(f"The expression made {count:,} voxels NaN or infinite; where(TEST, A, B) can avoid that.")
    return replace(result, data=values, labels=None)


def _parse(expression: str) -> ast.expr:
    if len(expression) > MOST_CHARACTERS:
        raise InputError(f"The expression is over {MOST_CHARACTERS} characters long; split it into steps.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(" ".join(expression.split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", "it is nested too deeply")
        raise InputError(f"Cannot read the expression: {cause}. Write it as in '(a - b) / 2'.") from error
    level: list[ast.AST] = [tree]
    for _ in range(MOST_DEPTH):
        level = [
            child for node in level for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)
        ]
    if level:
        raise InputError(f"The expression is nested over {MOST_DEPTH} deep; split it into steps.")
    return tree


class _Evaluator:
    """Turns a tree into functions, and runs them on a few voxels at a time so that memory stays small."""

    def __init__(self, arrays: Mapping[str, Array], size: int) -> None:
        self._arrays, self._size = arrays, size

    def values(self, node: ast.expr) -> Array:
        term = self._term(node)
        with np.errstate(all="ignore"):
            out = np.empty(self._size, np.asarray(term(slice(1))).dtype)
            parts = [slice(first, first + _CHUNK) for first in range(0, self._size, _CHUNK)]
            map_threads(lambda part: np.copyto(out[part], term(part)), parts)
        return out

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value=int() | float() as number):
                return lambda _: float(number) if abs(number) < 1e308 else math.inf
            case ast.Name(id=name) if name in self._arrays:
                return lambda part: self._arrays[name][part].astype(np.float64)
            case ast.Name(id=name) if name in _CONSTANTS:
                return lambda _: _CONSTANTS[name]
            case ast.Name(id=name):
                raise InputError(f"The expression uses {name}, but no image has that name; add {name}=FILE.")
            case ast.BinOp(op=ast.BitXor()):
                raise InputError("The expression uses ^; write a power as a ** b.")
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _applied(_OPERATORS[type(operator)], self._term(left), self._term(right))
            case ast.UnaryOp(operator, operand):
                return _applied(_OPERATORS[type(operator)], self._term(operand))
            case ast.BoolOp(operator, operands):
                return _applied(
                    lambda *each: reduce(_OPERATORS[type(operator)], each), *map(self._term, operands)
                )
            case ast.Compare(left, operators, rest) if all(type(each) in _OPERATORS for each in operators):
                return self._comparison([left, *rest], [_OPERATORS[type(each)] for each in operators])
            case ast.Call(ast.Name(id=name), arguments, []):
                return self._call(name, arguments)
        raise InputError(
            f"The expression may not hold {ast.unparse(node)[:40]!r}; "
            "use numbers, the images' names, arithmetic, comparisons and functions."
        )

    def _comparison(self, operands: list[ast.expr], tests: list[Callable[..., Any]]) -> Term:
        if any(isinstance(getattr(each, "op", None), ast.BitAnd | ast.BitOr) for each in operands):
            raise InputError(
                "& and | bind tighter than comparisons; write (a > 1) & (b > 2), or use and, or."
            )

        def compare(*values: Any) -> Any:
            return reduce(np.logical_and, [test(*pair) for test, *pair in zip(tests, values, values[1:])])

        return _applied(compare, *map(self._term, operands))

    def _call(self, name: str, arguments: list[ast.expr]) -> Term:
        if (name, len(arguments)) in _FUNCTIONS:
            return _applied(_FUNCTIONS[name, len(arguments)], *map(self._term, arguments))
        if name in _SUMMARIES and len(arguments) == 1:
            values = self.values(arguments[0])
            values = values[np.isfinite(values)].astype(np.float64, copy=False)
            summary = float(_SUMMARIES[name](values)) if values.size else math.nan
            return lambda _: summary
        known = sorted({*_SUMMARIES, *(each for each, _ in _FUNCTIONS)})
        if name in known:
            raise InputError(f"The expression gives {name} the wrong number of arguments ({len(arguments)}).")
        raise InputError(f"The expression calls {name}; the functions are {', '.join(known)}.")


def _applied(function: Callable[..., Any], *terms: Term) -> Term:
    """Conditions enter as 0 and 1, so that they can be added and subtracted."""
    return lambda part: function(*(np.asarray(term(part), np.float64) for term in terms))
