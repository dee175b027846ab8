"""A matrix on the device."""

from ctypes import byref, c_void_p
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from . import _dlpack, _dtypes
from ._dtypes import Array
from ._errors import InvalidArgumentError
from ._handles import Buffer, Mapping
from ._library import TRANSPOSE, View, lib

if TYPE_CHECKING:
    from ._client import Client


class Matrix:
    """A matrix, or a batch of them, in the daemon's device memory.

    Client.put, get and zeros make one. It lasts until it is dropped or its client is closed.
    """

    def __init__(self, client: "Client", buffer: Buffer, transposed: bool = False) -> None:
        self._client = client
        self._buffer: Buffer | None = buffer
        self._transposed = transposed
        layout = lib.gemmd_buffer_view(buffer.handle)
        self.dtype: np.dtype[Any] = _dtypes.BY_NUMBER[layout.dtype]
        self.shape: tuple[int, ...] = self._oriented(layout.shape[: layout.rank])
        self._strides = self._oriented(layout.strides[: layout.rank])
        client._matrices.add(self)

    def __repr__(self) -> str:
        return f"<gemmd.Matrix {'x'.join(map(str, self.shape))} {self.dtype}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "Matrix":
        """The same memory, with the last two axes swapped."""
        return Matrix(self._client, self._open_buffer(), self.ndim > 1 and not self._transposed)

    def numpy(self) -> Array:
        """A copy in ordinary memory."""
        array = np.empty(self.shape, self.dtype)
        self._client.copy(array, self)
        return array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a gemmd.Matrix is on the device: it cannot be an array uncopied")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, _, ordinal = self._open_buffer().connection.device.partition(":")
        return (_dlpack.CUDA, int(ordinal)) if kind == "cuda" else (_dlpack.CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The device memory itself, if the matrix was made exportable."""
        device = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError("a gemmd.Matrix is exported only in place; numpy() makes a copy")
        buffer, address = self._open_buffer(), c_void_p()
        lib.gemmd_map(buffer.handle, byref(address))
        strides = tuple(stride * self.dtype.itemsize for stride in self._strides)
        size = max(extent * stride for extent, stride in zip(self.shape, strides, strict=True))
        array = Mapping(buffer, address.value or 0, size).array(self.shape, self.dtype, strides)
        return _dlpack.to_capsule(array, device, max_version)

    def _oriented(self, axes: list[int]) -> tuple[int, ...]:
        return (*axes[:-2], axes[-1], axes[-2]) if self._transposed else tuple(axes)

    def _open_buffer(self) -> Buffer:
        if (buffer := self._buffer) is None:
            raise InvalidArgumentError("the matrix's client is closed")
        return buffer

    def _view(self, buffer: Buffer) -> View:
        view: View = lib.gemmd_buffer_view(buffer.handle)
        view.flags = TRANSPOSE if self._transposed else 0
        return view
