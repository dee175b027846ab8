"""A job that is under way, and the memory that must stay until it is done."""

import contextlib
import threading
import time
from ctypes import c_void_p
from typing import Generic, TypeVar

from ._dtypes import Array
from ._errors import Error
from ._handles import release_with
from ._library import lib

T_co = TypeVar("T_co", covariant=True)

# Python runs a signal's handler only between calls, so a wait is a series of short ones.
_SLICE_S = 0.05


def _abandon(job: c_void_p, _in_use: list[object]) -> None:
    if job:
        lib.gemmd_cancel(job)
        with contextlib.suppress(Error):
            lib.gemmd_finish(job, None)


class Future(Generic[T_co]):
    """The result of Client.submit. Any thread may use it."""

    def __init__(
        self, job: c_void_p, value: T_co, in_use: list[object], writes: Array | None = None
    ) -> None:
        self._job = job
        self._value = value
        self._in_use = in_use
        self._writes = writes
        self._error: Error | None = None
        self._waiter = threading.Lock()  # held by the one thread that may release the job
        self._releasing = threading.Lock()  # keeps cancel away from a job that is being released
        release_with(self, _abandon, job, in_use)

    def done(self) -> bool:
        return self._wait_briefly(0)

    def cancel(self) -> None:
        """Asks the job to end early, with CancelledError. It may still succeed."""
        with self._releasing:
            if self._job:
                lib.gemmd_cancel(self._job)

    def result(self, timeout: float | None = None) -> T_co:
        """Waits for D, or raises the job's error. Ctrl-C cancels the job; TimeoutError does not."""
        self._wait(timeout)
        if self._error is not None:
            raise self._error
        return self._value

    def _wait(self, timeout: float | None = None) -> None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        try:
            while not self._wait_briefly(min(max(deadline - time.monotonic(), 0), _SLICE_S)):
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"the job is not done after {timeout} s")
        except KeyboardInterrupt:
            self.cancel()
            raise

    def _wait_briefly(self, seconds: float) -> bool:
        if self._job and self._waiter.acquire(timeout=seconds):
            try:
                if self._job and lib.gemmd_wait(self._job, round(seconds * 1000)):
                    self._finish()
            finally:
                self._waiter.release()
        with self._releasing:
            return not self._job

    def _finish(self) -> None:
        with self._releasing:
            job, self._job.value = self._job.value, None
            try:
                lib.gemmd_finish(job, None)
            except Error as error:
                self._error = error.with_traceback(None)
            self._in_use.clear()
