"""Work on device buffers that the caller never sees, which a restart of the daemon takes away."""

from collections.abc import Callable
from typing import TypeVar

from ._errors import NotFoundError

T = TypeVar("T")

_ATTEMPTS = 4
_LOST = "lost when the daemon restarted"  # A missing name or user has the same code.


def starting_over(attempt: Callable[[bool], T]) -> T:
    """An attempt is told if it follows another, and must then use no buffer that was kept.

    A request that meets a lost buffer has no effect, so an attempt may end with one that must not
    be applied twice. What the caller has lost fails every attempt, and so keeps its error.
    """
    for number in range(_ATTEMPTS - 1):
        try:
            return attempt(number > 0)
        except NotFoundError as error:
            if _LOST not in str(error):
                raise
    return attempt(True)
