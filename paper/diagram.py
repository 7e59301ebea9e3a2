"""A small Markov chain, drawn as circles and arrows."""

from collections.abc import Hashable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path
from numpy.typing import NDArray

from returnci.output.figures import style

Point = tuple[float, float]
Edges = Mapping[tuple[Hashable, Hashable], float]

_RADIUS = 0.22  # Only looks rest on the numbers in this file.
_BEND = 0.6  # radians between an arrow and the straight line


def draw_chain(axes: Axes, places: Mapping[Hashable, Point], edges: Edges) -> None:
    """`edges` maps (state, next state) to a probability."""
    where = {state: complex(*place) for state, place in places.items()}
    middle = sum(where.values()) / len(where)
    for state, centre in where.items():
        axes.add_patch(Circle(_xy(centre), _RADIUS, facecolor="#E8F1F8", edgecolor=style.BLUE))
        name = str(state).replace("-", "\N{MINUS SIGN}")
        axes.text(*_xy(centre), name, ha="center", va="center_baseline", parse_math=False)
    for (source, target), probability in edges.items():
        a, b = where[source], where[target]
        curve, outward = _loop(a, a - middle) if source == target else _arc(a, b)
        path = Path([_xy(point) for point in curve], [Path.MOVETO, *[Path.CURVE4] * 3])
        arrow = FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=9, linewidth=0.9)
        arrow.set_color("#333333")
        axes.add_patch(arrow)
        apex = curve @ np.array([1, 3, 3, 1]) / 8
        gap = 0.11 + 0.08 * abs(outward.real)
        axes.text(*_xy(apex + gap * outward), f"{probability:g}", ha="center", va="center", size=8)
    x, y = np.array(list(places.values())).T
    axes.set(xlim=(x.min() - 0.9, x.max() + 0.9), ylim=(y.min() - 0.45, y.max() + 0.75))
    axes.set_aspect("equal")
    axes.set_axis_off()


def _xy(point: complex) -> Point:
    return point.real, point.imag


def _arc(a: complex, b: complex) -> tuple[NDArray[np.complex128], complex]:
    """A curve that bends to its left, so that the way back is a separate one."""
    along, turn = (b - a) / abs(b - a), np.exp(1j * _BEND)
    reach = _RADIUS + (abs(b - a) - 2 * _RADIUS) / 3
    leave, enter = along * turn, -along / turn
    curve = [a + _RADIUS * leave, a + reach * leave, b + reach * enter, b + _RADIUS * enter]
    return np.array(curve), 1j * along


def _loop(centre: complex, away: complex) -> tuple[NDArray[np.complex128], complex]:
    outward = away / abs(away) if abs(away) > 1e-9 else 1j
    leave, enter = outward * np.exp(0.45j), outward * np.exp(-0.45j)
    return centre + _RADIUS * np.array([leave, 3 * leave, 3 * enter, enter]), outward
