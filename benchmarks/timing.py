"""Wall-clock timing of rivals in one run, and Markdown tables."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median
    result: Any  # of the warm-up call


def race(rivals: Mapping[str, Callable[[], Any]], repeats: int = 5) -> dict[str, Timing]:
    """Call each rival once untimed, which leaves out compilation, and then time them in turns."""
    results = {name: rival() for name, rival in rivals.items()}
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(repeats):
        for name, rival in rivals.items():
            begin = time.perf_counter()
            rival()
            times[name].append(time.perf_counter() - begin)
    return {name: Timing(statistics.median(times[name]), results[name]) for name in rivals}


def once(work: Callable[[], Any]) -> Timing:
    begin = time.perf_counter()
    result = work()
    return Timing(time.perf_counter() - begin, result)


def fastest(rivals: Mapping[str, Callable[[], Any]], repeats: int = 1) -> str:
    """Pick a peer's best method in a race of its own, where its methods share warm caches."""
    timings = race(rivals, repeats)
    return min(timings, key=lambda name: timings[name].seconds)


def require(agreed: bool, complaint: str) -> None:
    """Stop rather than report the time of a wrong answer."""
    if not agreed:
        raise SystemExit(f"benchmark failed: {complaint}")


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
