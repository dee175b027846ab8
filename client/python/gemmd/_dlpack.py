"""DLPack, in and out, for the types and devices that NumPy alone does not cover.

NumPy makes and consumes every capsule, so its C code owns the lifetimes. This module only relabels
the tensor inside a capsule on its way.
"""

import ctypes
from typing import Any

import numpy as np

from ._dtypes import BFLOAT16, E4M3, E5M2, Array
from ._errors import InvalidArgumentError

CPU, CUDA, CUDA_HOST = 1, 2, 3
_UNSIGNED = 1
_FOREIGN_CODES = {BFLOAT16: 4, E4M3: 10, E5M2: 12}


class _TensorHead(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: object) -> _TensorHead:
    name = _capsule_name(capsule)
    # A versioned tensor follows its version, context, deleter and flags.
    offset = 32 if name == b"dltensor_versioned" else 0
    return _TensorHead.from_address(_capsule_pointer(capsule, name) + offset)


class _Relabelled:
    """A tensor that offers bfloat16 or FP8 elements as unsigned integers of their width."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.dtype: np.dtype[Any] | None = None

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        head = _tensor_in(capsule)
        self.dtype = next((t for t, code in _FOREIGN_CODES.items() if code == head.type_code), None)
        if self.dtype is not None:
            head.type_code = _UNSIGNED
        return capsule


def to_array(tensor: Any, operand: str) -> Array:
    """The tensor's own memory, as an array."""
    if tensor.__dlpack_device__()[0] not in (CPU, CUDA_HOST):
        raise InvalidArgumentError(
            f"{operand}: the tensor is not on the CPU; move it there, or write it into a matrix "
            "from client.zeros(..., exportable=True)"
        )
    # PyTorch negates some views lazily, such as z.conj().imag, and exports them without the sign.
    if hasattr(tensor, "is_neg") and tensor.is_neg():
        raise InvalidArgumentError(
            f"{operand}: DLPack would lose its sign; use resolve_neg() first"
        )
    relabelled = _Relabelled(tensor)
    array: Array = np.from_dlpack(relabelled)
    return array if relabelled.dtype is None else array.view(relabelled.dtype)


def to_capsule(array: Array, device: tuple[int, int], max_version: tuple[int, int] | None) -> Any:
    """A capsule that says `array` is on `device`. No element is touched."""
    code = _FOREIGN_CODES.get(array.dtype)
    if code is not None:
        array = array.view(f"u{array.itemsize}")
    try:
        capsule = array.__dlpack__(max_version=max_version)
    except TypeError:  # NumPy before 2.1
        capsule = array.__dlpack__()
    head = _tensor_in(capsule)
    head.device_type, head.device_id = device
    if code is not None:
        head.type_code = code
    return capsule
