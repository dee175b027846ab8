"""From whatever the caller passes to a gemmd_view, copying only what gemmd cannot address."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _dlpack, _dtypes
from ._dtypes import Array
from ._errors import InvalidArgumentError
from ._handles import Connection
from ._library import View
from ._matrix import Matrix

Operand = Array | Matrix


def _is_addressable(array: Array) -> bool:
    whole_elements = all(stride % array.itemsize == 0 for stride in array.strides)
    return array.dtype.isnative and array.flags.aligned and whole_elements


def _unwrap(value: Any, name: str) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidArgumentError(f"{name}: gemmd would ignore the mask; use filled() first")
    if isinstance(value, np.ndarray | Matrix) or not hasattr(value, "__dlpack__"):
        return value
    return _dlpack.to_array(value, name)


def as_input(value: Any, name: str) -> Operand:
    value = _unwrap(value, name)
    return value if isinstance(value, Matrix) else np.asarray(value)


def as_output(value: Any, name: str) -> Operand:
    value = _unwrap(value, name)
    if isinstance(value, Matrix):
        return value
    if not isinstance(value, np.ndarray) or not value.flags.writeable or not value.dtype.isnative:
        raise InvalidArgumentError(f"{name}: it must be a Matrix or a writable, native array")
    return np.asarray(value)


class Views:
    """Makes the views of one job, and lists in `in_use` what they point into."""

    def __init__(self, connection: Connection, await_writers: Callable[[Array], None]) -> None:
        self._connection = connection
        self._await_writers = await_writers
        self.in_use: list[object] = [connection]

    def converted(self, operand: Operand, dtype: np.dtype[Any]) -> Operand:
        """An array as `dtype`. A matrix stays as it is, for the daemon to judge."""
        if isinstance(operand, Matrix) or operand.dtype == dtype:
            return operand
        self._await_writers(operand)
        return operand.astype(dtype)

    def reading(self, operand: Operand, name: str) -> View:
        if isinstance(operand, np.ndarray) and operand.itemsize and not _is_addressable(operand):
            self._await_writers(operand)
            operand = operand.astype(operand.dtype.newbyteorder("="), order="C")
        return self.writing(operand, name)

    def writing(self, operand: Operand, name: str) -> View:
        if isinstance(operand, Matrix):
            return self._of_matrix(operand, name)
        if not 1 <= operand.ndim <= 3:
            raise InvalidArgumentError(f"{name}: it must have 1 to 3 axes, not {operand.ndim}")
        view = View(dtype=_dtypes.number_of(operand.dtype, name), rank=operand.ndim)
        if not _is_addressable(operand):
            raise InvalidArgumentError(f"{name}: its elements are not aligned")
        view.shape[: operand.ndim] = operand.shape
        view.strides[: operand.ndim] = [stride // operand.itemsize for stride in operand.strides]
        view.data = operand.ctypes.data  # The library knows an address in a host buffer.
        self.in_use.append(operand)
        return view

    def _of_matrix(self, matrix: Matrix, name: str) -> View:
        buffer = matrix._open_buffer()
        if buffer.connection is not self._connection:
            raise InvalidArgumentError(f"{name}: the matrix belongs to another client")
        self.in_use.append(buffer)
        return matrix._view(buffer)
