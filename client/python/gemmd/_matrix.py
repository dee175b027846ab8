"""A matrix on the device."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike

from . import _dlpack, _dtypes, _operator, _scheme
from ._dtypes import Array
from ._errors import InvalidArgumentError, NotExportableError
from ._layout import Layout
from ._library import Buffer, View
from ._scheme import Loss, Packing

if TYPE_CHECKING:
    from ._client import Client


@dataclass
class Whole:
    """What the views of one matrix share."""

    client: "Client"
    dtype: np.dtype[Any]
    layout: Layout
    name: str | None = None
    is_exportable: bool = False
    packing: Packing | None = None
    packed_bytes: int = 0
    loss: Loss | None = None
    has_warned: bool = False  # of narrowing
    # It was unpickled, so it is the name that counts, and any client of the daemon may use it.
    has_travelled: bool = False
    reopened: "Matrix | None" = None  # by the last other client that did
    widened: "tuple[Layout, Matrix] | None" = None  # the last view that @ had to widen


class Matrix(View):
    """A matrix, or a batch of them, in the daemon's device memory.

    Client.put, get and zeros make one. It lasts until it is dropped or its client is closed.
    """

    def __init__(self, buffer: Buffer, whole: Whole, layout: Layout) -> None:
        super().__init__(buffer, layout.offset * whole.dtype.itemsize, layout.shape, layout.strides)
        self._whole = whole
        self._layout = layout
        self._transposed: Matrix | None = None
        self.dtype = whole.dtype
        self.shape = layout.shape

    def __repr__(self) -> str:
        kind = str(self.packing or self.dtype)
        words = ["x".join(map(str, self.shape)), kind, "on", self.client.device]
        if self.name is not None:
            is_all = self._layout == self._whole.layout
            words.insert(0, repr(self.name) if is_all else f"view of {self.name!r}")
        return f"<gemmd.Matrix {' '.join(words)}{'' if self.loss is None else f', {self.loss}'}>"

    @property
    def client(self) -> "Client":
        return self._whole.client

    @property
    def name(self) -> str | None:
        """The name under which it, or the matrix that it is a view of, was put or got."""
        return self._whole.name

    @property
    def packing(self) -> Packing | None:
        """None for a dense matrix. A packed one reads as float32."""
        return self._whole.packing

    @property
    def loss(self) -> Loss | None:
        """The error that the call which returned it made in quantising; otherwise None."""
        return self._whole.loss

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Of its elements, without the device's padding; if packed, its share of all the bytes."""
        if self.packing is not None:
            return (
                self._whole.packed_bytes * self.size // max(math.prod(self._whole.layout.shape), 1)
            )
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return True  # whatever its length

    # Views

    @property
    def T(self) -> "Matrix":
        """The same memory, with the last two axes swapped."""
        if self._transposed is None:
            self._transposed = self._view(self._layout.transposed())
        return self._transposed

    def __getitem__(self, index: Any) -> Any:
        """A view, or the value of one element."""
        layout = self._layout.select(index)
        if layout.shape:
            return self._view(layout)
        return self._view(Layout(layout.offset, (1,), (1,))).numpy()[0]

    def __copy__(self) -> "Matrix":
        return self._view(self._layout)

    def _view(self, layout: Layout) -> "Matrix":
        return Matrix(self._open_buffer(), self._whole, layout)

    # NumPy

    def numpy(self) -> Array:
        """A copy in ordinary memory."""
        array = np.empty(self.shape, self.dtype)
        self.client.copy(array, self)
        return array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a gemmd.Matrix is on the device: it cannot be an array uncopied")
        return np.asarray(self.numpy(), dtype)

    def __matmul__(self, other: Any) -> Any:
        return _operator.multiply(self.client, self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _operator.multiply(self.client, other, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _operator.apply(self.client, ufunc, method, inputs, options)

    # Other processes

    def __reduce__(self) -> tuple[Any, ...]:
        from ._sharing import reopen  # which connects, and so comes after this module

        if self.name is None:
            raise TypeError("only a named gemmd.Matrix can be pickled; client.put gives a name")
        whole = self._whole
        place = self.client.socket_path, self.name
        return reopen, (*place, whole.dtype, whole.layout, self._layout, whole.packing)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, _, ordinal = self.client.device.partition(":")
        if kind != "cuda":
            return _dlpack.CPU, 0
        # Only a mapping tells what this process calls the device.
        if self._whole.is_exportable:
            return _dlpack.CUDA, self._open_buffer().map()
        return _dlpack.CUDA, int(ordinal) if ordinal.isdigit() else 0

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The device memory itself, once the jobs that were submitted on it are done."""
        if not self._whole.is_exportable:
            raise NotExportableError(
                "only a matrix from client.zeros(..., exportable=True) can be wrapped; "
                "numpy() makes a copy"
            )
        device = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError("a gemmd.Matrix is exported only in place; numpy() makes a copy")
        buffer, size = self._open_buffer(), self.dtype.itemsize
        self.client._session.wait(buffer.last_job(), None)
        buffer.map()
        offset, strides = size * self._layout.offset, [size * s for s in self._layout.strides]
        array: Array = np.ndarray(self.shape, self.dtype, cast(Any, buffer), offset, strides)
        return _dlpack.to_capsule(array, device, max_version)


def of_buffer(
    client: "Client", buffer: Buffer, name: str | None = None, *, is_exportable: bool = False
) -> Matrix:
    dtype, rank, shape, strides, scheme, size = buffer.layout()
    layout = Layout(0, shape[:rank], strides[:rank])
    whole = Whole(client, _dtypes.BY_NUMBER[dtype], layout, name, is_exportable)
    if packing := _scheme.of_numbers(*scheme):
        whole.packing, whole.packed_bytes = packing, size
    return Matrix(buffer, whole, layout)


def view_of_name(
    whole: Matrix, dtype: np.dtype[Any], was: Layout, view: Layout, packing: Packing | None
) -> Matrix:
    """A view that was made of another handle on the name. Rows may have been appended since."""
    first_rows = whole._layout.select(slice(was.shape[0]))
    if (whole.dtype, whole.packing, first_rows) != (dtype, packing, was):
        raise InvalidArgumentError(
            f"{whole.name!r} has been replaced: it was {packing or dtype} {was.shape}, "
            f"and is {whole.packing or whole.dtype} {whole.shape}, or is laid out otherwise"
        )
    whole._whole.has_travelled = True
    return whole._view(view)
