"""A connection to the daemon, and all that can be asked of it."""

import ctypes
import math
import operator
import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from ctypes import byref, c_uint64, c_void_p
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from . import _dtypes, _library, _product
from ._dtypes import Array
from ._errors import InvalidArgumentError
from ._future import Future
from ._handles import Buffer, Connection, Mapping
from ._library import lib
from ._matrix import Matrix
from ._operands import Views, as_input, as_output
from ._product import Options

if TYPE_CHECKING:
    from typing_extensions import Unpack

Out = TypeVar("Out")


def connect(
    socket_path: str | os.PathLike[str] | None = None, *, device: int | None = None
) -> "Client":
    """Connects to the daemon at `socket_path`, else GEMMD_SOCKET, else the default places.

    `device` is an index into the daemon's devices; by default the least loaded one is taken.
    """
    options = _library.ConnectOptions(size=ctypes.sizeof(_library.ConnectOptions))
    if socket_path is not None:
        options.socket_path = _c_string(socket_path, "socket_path")
    if device is not None:
        options.flags, options.device = _library.CHOOSE_DEVICE, device
    connection = Connection()
    lib.gemmd_connect(byref(options), byref(connection.handle))
    return Client(connection)


def _c_string(text: str | os.PathLike[str], name: str) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise InvalidArgumentError(f"{name}: it must not hold a NUL")
    return encoded


def _extents(shape: int | Sequence[int]) -> tuple[int, ...]:
    extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    if min(extents, default=0) < 0 or math.prod(max(extent, 1) for extent in extents) > 2**48:
        raise InvalidArgumentError(f"shape: {extents} must be from 0 to 2^48 elements")
    return extents


class Client:
    """Made by connect(). Threads may share it; its jobs take effect in the order submitted."""

    def __init__(self, connection: Connection) -> None:
        self._connection: Connection | None = connection
        self._matrices: weakref.WeakSet[Matrix] = weakref.WeakSet()
        # A job goes on when its future is dropped, since the next job may read its result.
        self._started: deque[Future[Any]] = deque()
        self._started_lock = threading.Lock()
        #: "cpu" or "cuda:N"
        self.device = connection.device

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if exception_type is not None:
            for future in self._started.copy():
                future.cancel()
        self.close()

    def close(self) -> None:
        """Waits for the jobs and releases the matrices. Arrays from empty() stay valid."""
        self._connection = None
        for future in self._started.copy():
            future._wait()
        self._started.clear()
        for matrix in list(self._matrices):
            matrix._buffer = None

    @overload
    def matmul(
        self, a: Any, b: Any, *, out: None = None, **options: "Unpack[Options]"
    ) -> Array: ...
    @overload
    def matmul(self, a: Any, b: Any, *, out: Out, **options: "Unpack[Options]") -> Out: ...
    def matmul(self, a: Any, b: Any, *, out: Any = None, **options: "Unpack[Options]") -> Any:
        """a @ b, in a new array or in `out`. See Options for the rest of the product."""
        return self._complete(self._start_product(a, b, out, options))

    @overload
    def submit(
        self, a: Any, b: Any, *, out: None = None, **options: "Unpack[Options]"
    ) -> Future[Array]: ...
    @overload
    def submit(self, a: Any, b: Any, *, out: Out, **options: "Unpack[Options]") -> Future[Out]: ...
    def submit(
        self, a: Any, b: Any, *, out: Any = None, **options: "Unpack[Options]"
    ) -> Future[Any]:
        """Starts matmul and returns. The operands must stay unchanged until the job is done."""
        future = self._start_product(a, b, out, options)
        with self._started_lock:
            while self._started and self._started[0].done():
                self._started.popleft()
            self._started.append(future)
        return future

    def copy(self, to: Any, source: Any) -> None:
        """Copies between matrices and arrays of one type and shape."""
        connection = self._open_connection()
        views, job = Views(connection, self._await_writers), c_void_p()
        to_view = views.writing(as_output(to, "to"), "to")
        source_view = views.reading(as_input(source, "source"), "source")
        future = Future(job, None, views.in_use)
        lib.gemmd_submit_copy(connection.handle, byref(to_view), byref(source_view), byref(job))
        self._complete(future)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float64) -> Array:
        """An array in memory that the device reads and writes with no copy on the host."""
        _dtypes.number_of(dtype, "dtype")
        extents, dtype = _extents(shape), np.dtype(dtype)
        size = max(math.prod(extents) * dtype.itemsize, 1)
        buffer = Buffer(self._open_connection())
        lib.gemmd_allocate_host(buffer.connection.handle, size, byref(buffer.handle))
        return Mapping(buffer, lib.gemmd_buffer_data(buffer.handle), size).array(extents, dtype)

    def zeros(
        self, shape: int | Sequence[int], dtype: DTypeLike = np.float64, *, exportable: bool = False
    ) -> Matrix:
        """A matrix on the device. PyTorch and CuPy can wrap an exportable one, by DLPack."""
        extents = _extents(shape)
        if not 1 <= len(extents) <= 3:
            raise InvalidArgumentError(f"shape: it must have 1 to 3 axes, not {len(extents)}")
        buffer = Buffer(self._open_connection())
        lib.gemmd_allocate_matrix(
            buffer.connection.handle,
            _dtypes.number_of(dtype, "dtype"),
            len(extents),
            (c_uint64 * 3)(*extents),
            _library.EXPORTABLE if exportable else 0,
            byref(buffer.handle),
        )
        return Matrix(self, buffer)

    def put(self, name: str, value: Any, *, shared: bool = False) -> Matrix:
        """Keeps a read-only copy on the device under `name`, beyond the life of this client."""
        source = as_input(value, "value")
        matrix = self.zeros(source.shape, source.dtype.newbyteorder("="))
        self.copy(matrix, source)
        buffer = matrix._open_buffer()
        lib.gemmd_publish(buffer.handle, _c_string(name, "name"), _library.SHARED if shared else 0)
        return matrix

    def get(self, name: str) -> Matrix:
        """The matrix that has this name now; "user/name" for another user's shared one."""
        buffer = Buffer(self._open_connection())
        lib.gemmd_open(buffer.connection.handle, _c_string(name, "name"), byref(buffer.handle))
        return Matrix(self, buffer)

    def remove(self, name: str) -> None:
        connection = self._open_connection()
        lib.gemmd_remove(connection.handle, _c_string(name, "name"))

    def names(self) -> list[dict[str, Any]]:
        """The named matrices that this user can read, each with name, owner, dtype and shape."""
        connection = self._open_connection()
        return list(_library.read_report(lib.gemmd_list, connection.handle)["names"])

    def status(self) -> dict[str, Any]:
        """What `gemmctl status --json` prints."""
        connection = self._open_connection()
        return dict(_library.read_report(lib.gemmd_status, connection.handle))

    def _open_connection(self) -> Connection:
        if (connection := self._connection) is None:
            raise InvalidArgumentError("the client is closed")
        return connection

    def _await_writers(self, array: Array) -> None:
        """The library keeps a chain of jobs in order, but knows nothing of a copy made here."""
        for future in self._started.copy():
            if future._writes is not None and np.may_share_memory(future._writes, array):
                future._wait()

    def _start_product(self, a: Any, b: Any, out: Any, options: Options) -> Future[Any]:
        connection = self._open_connection()
        views, job = Views(connection, self._await_writers), c_void_p()
        product, d = _product.describe(views, a, b, out, options)
        # The future comes first: Ctrl-C must not find a job whose operands nothing holds.
        writes = d if isinstance(d, np.ndarray) else None
        future = Future(job, d if out is None else out, views.in_use, writes)
        lib.gemmd_submit(connection.handle, byref(product), byref(job))
        return future

    @staticmethod
    def _complete(future: Future[Out]) -> Out:
        """Even when interrupted, a blocking call returns only once its job writes no more."""
        try:
            return future.result()
        finally:
            future.cancel()
            future._wait()
