"""Progress of long steps. The library only reports it; the command line decides what to show."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

display: ContextVar[Display] = ContextVar("display", default=lambda *_: nullcontext(lambda _: None))


def task(title: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Give a function to call with each amount of work done."""
    return display.get()(title, total)


def counted(title: str, total: int) -> Iterator[int]:
    """`range(total)`, as a task."""
    stride = total // 100 + 1
    with task(title, total) as advance:
        for begin in range(0, total, stride):
            yield from range(begin, min(begin + stride, total))
            advance(stride)
