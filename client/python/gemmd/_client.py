"""A connection to the daemon, and all that can be asked of it."""

import contextlib
import json
import math
import operator
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from . import _dtypes, _matrix, _packing, _scheme, _top_k
from ._checkpoints import loading
from ._dtypes import Array
from ._errors import InvalidArgumentError, NotFoundError
from ._jobs import batches, future
from ._jobs.future import Future
from ._jobs.operands import Operand, as_input, as_output, check_axes, converted
from ._jobs.product import Options, Plan, Product, convert, following
from ._jobs.watcher import Watcher
from ._library import Connection, Job, Session
from ._matrix import Matrix
from ._scheme import Group, Loss, Quantize
from ._top_k import TopK

if TYPE_CHECKING:
    from typing_extensions import Unpack

Out = TypeVar("Out")


def connect(
    socket_path: str | os.PathLike[str] | None = None,
    *,
    device: int | None = None,
    timeout: float | None = None,
) -> "Client":
    """Connects to the daemon at `socket_path`, else GEMMD_SOCKET, else the default places.

    `device` is an index into the daemon's devices; by default the least loaded one is taken.
    `timeout` is how many seconds the daemon may stay silent; a long job is no silence.
    """
    if timeout is not None and not timeout > 0:
        raise InvalidArgumentError(f"timeout: it must be a positive time, not {timeout}")
    if device is not None and not 0 <= device < 2**32:
        raise InvalidArgumentError(f"device: it must be an index, from 0, not {device}")
    path = None if socket_path is None else _c_string(socket_path, "socket_path")
    timeout_ms = math.ceil(min(1000 * (timeout or 0), 2**40))
    return Client(Connection(path, device is not None, device or 0, timeout_ms))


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


def _taken(answer: Any) -> Any:
    """The extension's answer to arguments that were converted for it."""
    if answer is NotImplemented:  # Another thread has closed the client meanwhile.
        raise InvalidArgumentError("the matrix's client is closed")
    return answer


class Client:
    """Made by connect(). Threads may share it; its jobs take effect in the order submitted."""

    def __init__(self, connection: Connection) -> None:
        self._session = Session(connection)
        self._watcher = Watcher(self._session)
        self._process = os.getpid()
        #: "cpu" or "cuda:N"
        self.device = connection.home_device()
        #: where the daemon was found
        self.socket_path = os.path.abspath(connection.socket_path())
        self.closed = False

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"on {self.device}"
        return f"<gemmd.Client of {self.socket_path}, {state}>"

    def __reduce__(self) -> Any:
        raise TypeError("a gemmd.Client cannot be pickled; pass its socket_path, or a named Matrix")

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if exception_type is not None:
            self._session.cancel()
        self._close(None if exception_type is None else future.GRACE_S)

    def close(self) -> None:
        """Waits for the jobs and releases the matrices. Arrays from empty() stay valid."""
        self._close(None)

    def _close(self, timeout: float | None) -> None:
        try:
            self._session.wait(self._session.newest(), timeout)
        finally:
            self._session.close()
            self.closed = True
            self._watcher.stop()

    # Products

    @overload
    def matmul(
        self, a: Any, b: Any, *, out: None = None, **options: "Unpack[Options]"
    ) -> Array: ...
    @overload
    def matmul(self, a: Any, b: Any, *, out: Out, **options: "Unpack[Options]") -> Out: ...
    def matmul(self, a: Any, b: Any, *, out: Any = None, **options: "Unpack[Options]") -> Any:
        """a @ b, in a new array or in `out`. See Options for the rest of the product."""
        d = self._session.multiply(a, b, out, options, False)
        if d is not NotImplemented:
            return d
        product = convert(self, a, b, out, options)
        if batches.is_one_job(product):
            d = _taken(self._session.multiply(*product, True))
        else:
            jobs, d = self._submit_batches(product)
            try:
                Future(jobs, d, self._watcher).result()
            finally:
                future.withdraw(jobs)
        return d if out is None else out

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
        started = self._session.submit(a, b, out, options, False)
        if started is NotImplemented:
            product = convert(self, a, b, out, options)
            if not batches.is_one_job(product):
                jobs, d = self._submit_batches(product)
                return Future(jobs, d if out is None else out, self._watcher)
            started = _taken(self._session.submit(*product, True))
        job, d = started
        return Future((job,), d if out is None else out, self._watcher)

    def _submit_batches(self, product: Product) -> tuple[list[Job], Any]:
        if product.out is None:
            product = product._replace(out=np.empty(batches.result_shape(product), product.dtype))
        jobs: list[Job] = []
        try:
            for part in batches.split(product):
                jobs.append(_taken(self._session.submit(*part, True))[0])
        except BaseException:
            future.withdraw(jobs)
            raise
        return jobs, product.out

    def top_k(self, a: Any, b: Any, k: int, **options: "Unpack[Options]") -> TopK:
        """The k largest in each row of a @ b, and their columns, with matmul's options."""
        found = self._session.top_k(a, b, k, options, False)
        if found is NotImplemented:
            product = convert(self, a, b, None, options)
            if not batches.is_one_job(product):
                raise InvalidArgumentError("top_k: its operands may have 3 axes at most")
            found = _taken(self._session.top_k(product.a, product.b, k, product.options, True))
        return _top_k.of_pairs(*found)

    def explain(self, a: Any, b: Any, *, out: Any = None, **options: "Unpack[Options]") -> Plan:
        """How matmul would run this product, and why. Nothing is run."""
        product = convert(self, a, b, out, options)
        parts = iter([product]) if batches.is_one_job(product) else batches.split(product)
        plan: Plan = _taken(self._session.explain(*next(parts), True))
        plan["predicted_us"] *= 1 + sum(1 for _ in parts)
        plan["shape"] = batches.result_shape(product)
        return plan

    # Memory

    def copy(self, to: Any, source: Any) -> None:
        """Copies between matrices and arrays of one type and shape."""
        to, source = as_output(self, to, "to"), as_input(self, source, "source")
        check_axes(to, "to")
        check_axes(source, "source")
        _taken(self._session.copy(to, converted(self, source, source.dtype, "source")))

    def clear(self, operand: Any) -> None:
        """Lets jobs read a Matrix, or an array from empty(), that a failed job was to write."""
        operand = as_input(self, operand, "operand")
        if isinstance(operand, Matrix):
            operand._open_buffer().clear()
            return
        self._session.wait_for_writers(operand)
        if (buffer := self._session.connection().buffer_under(operand)) is not None:
            buffer.clear()

    def empty(self, shape: int | Sequence[int], dtype: Any = np.float64) -> Array:
        """An array in memory that the device reads and writes with no copy on the host."""
        extents, dtype = _extents(shape), _dtypes.known(dtype, "dtype")
        size = max(math.prod(extents) * dtype.itemsize, 1)
        buffer: Any = self._session.connection().allocate_host(size)
        return np.ndarray(extents, dtype, buffer)

    def zeros(
        self, shape: int | Sequence[int], dtype: Any = np.float64, *, exportable: bool = False
    ) -> Matrix:
        """A matrix on the device. PyTorch and CuPy can wrap an exportable one, by DLPack."""
        extents, number = _extents(shape), _dtypes.number_of(dtype, "dtype")
        if not 1 <= len(extents) <= 3:
            raise InvalidArgumentError(f"shape: it must have 1 to 3 axes, not {len(extents)}")
        buffer = self._session.connection().allocate_matrix(number, exportable, *extents)
        return _matrix.of_buffer(self, buffer, is_exportable=exportable)

    def _retry(self, attempt: Callable[[bool], Out]) -> Out:
        """Work on device buffers that the caller never sees, by the rules of gemmd_retry."""
        return self._session.connection().retry(attempt)

    # Names

    def put(
        self,
        name: str,
        value: Any,
        *,
        shared: bool = False,
        replace: bool = True,
        quantize: Quantize | None = None,
        group: Group = 128,
    ) -> Matrix:
        """Keeps a read-only copy on the device under `name`, beyond the life of this client.

        Without `replace`, a matrix that has the name already keeps it, and is returned.
        With `quantize`, a weight of [n, k] is packed, with a scale for each `group` along k, and
        is used as w.T. The result's `loss` tells how far its values have moved.
        """
        encoded, source = _c_string(name, "name"), as_input(self, value, "value")
        check_axes(source, "value")
        packing = _scheme.parse(quantize, group)

        def attempt(_anew: bool) -> Matrix:
            if packing:
                matrix = _packing.quantized(self, packing, source, "value")
            else:
                matrix = self._uploaded(source)
            try:
                matrix._open_buffer().publish(encoded, shared, not replace)
            except InvalidArgumentError:
                if not replace:
                    with contextlib.suppress(NotFoundError):
                        return self.get(name)
                raise
            matrix._whole.name = name
            return matrix

        return self._retry(attempt)

    def _uploaded(self, source: Operand) -> Matrix:
        matrix = self.zeros(source.shape, source.dtype.newbyteorder("="))
        self.copy(matrix, source)
        return matrix

    def append(self, name: str, rows: Any) -> Matrix:
        """Adds rows to a named matrix, or elements to a vector, and gives the longer one.

        Floats are converted as they are for a product with it, or quantised if it is packed.
        A Matrix from before keeps its rows.
        """
        source = as_input(self, rows, "rows")
        check_axes(source, "rows")

        def attempt(_anew: bool) -> Loss | None:
            added = self._rows_for(self.get(name), source)
            added._open_buffer().append_to(_c_string(name, "name"))
            return added.loss

        loss, longer = self._retry(attempt), self.get(name)
        longer._whole.loss = loss
        return longer

    def _rows_for(self, table: Matrix, rows: Operand) -> Matrix:
        if table.packing is not None:
            rows = np.asarray(rows)[np.newaxis] if rows.ndim == 1 else rows
            return _packing.quantized(self, table.packing, rows, "rows")
        if not isinstance(rows, Matrix):
            rows = following(self, rows, table, "rows")
        return self._uploaded(rows)

    def load(
        self,
        prefix: str,
        path: str | os.PathLike[str],
        *,
        dtype: Any = None,
        only: str | None = None,
        shared: bool = False,
        quantize: Quantize | None = None,
        group: Group = 128,
    ) -> dict[str, Matrix]:
        """Names a checkpoint's tensors PREFIX.tensor, all or none, and gives them by tensor.

        `path` is a .safetensors file, an index of shards or a model's folder. The layers of a
        GPTQ, AWQ, compressed-tensors or FP8 checkpoint become packed weights, with the same values.
        `quantize` packs every 2-D tensor of real floats, each with its `loss`, and `dtype` converts
        the real floats that are not packed. `only` is a shell's pattern for the result's keys.
        """
        wanted = None if dtype is None else _dtypes.known(dtype, "dtype")
        packing = _scheme.parse(quantize, group)
        return loading.load(
            self, prefix, Path(path), pattern=only, dtype=wanted, packing=packing, shared=shared
        )

    def get(self, name: str) -> Matrix:
        """The matrix that has this name now; "user/name" for another user's shared one."""
        buffer = self._session.connection().open(_c_string(name, "name"))
        return _matrix.of_buffer(self, buffer, name)

    def remove(self, name: str) -> None:
        self._session.connection().remove(_c_string(name, "name"))

    def names(self) -> list[dict[str, Any]]:
        """The named matrices that this user can read, each with name, owner, dtype and shape."""
        return list(json.loads(self._session.connection().list())["names"])

    def status(self) -> dict[str, Any]:
        """What `gemmctl status --json` prints."""
        return dict(json.loads(self._session.connection().status()))
