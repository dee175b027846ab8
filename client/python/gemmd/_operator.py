"""The @ operator and NumPy's ufuncs on a Matrix, whose results are those of its numpy()."""

import functools
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from . import _dlpack, _dtypes
from ._errors import Error, InvalidArgumentError
from ._jobs.chain import copied_as
from ._library import View

if TYPE_CHECKING:
    from ._client import Client
    from ._matrix import Matrix


@functools.cache
def _types(a: np.dtype[Any], b: np.dtype[Any]) -> tuple[Any, Any, Any]:
    """Those of a job's inputs and D, and of NumPy's result. The first is None if no job can do."""
    result = np.matmul(np.empty((0, 0), a), np.empty((0, 0), b)).dtype
    inputs = a if a == b else result
    if not _dtypes.is_known(inputs) or inputs == np.int32:
        return None, None, result
    return inputs, np.dtype(np.int32) if inputs == np.int8 else result, result


def _operand(value: Any) -> Any:
    """None for a type that has a product of its own, such as a masked array or a data frame."""
    if type(value) is np.ndarray or isinstance(value, View):
        return value
    if isinstance(value, list | tuple | np.memmap):
        return np.asarray(value)
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return _dlpack.to_array(value, "an operand of @")
    return None


def _widen(to: "Matrix", matrix: "Matrix") -> None:
    """The device converts only as it adds C, from 16 bits. Other types go by way of the host."""
    client = matrix.client
    if to.dtype == np.float32 and matrix.dtype in (np.float16, _dtypes.BFLOAT16):
        a = np.empty((*matrix.shape[:-1], 0), matrix.dtype)
        client.matmul(a, np.empty((0, matrix.shape[-1]), matrix.dtype), c=matrix, out=to)
    else:
        client.copy(to, matrix.numpy().astype(to.dtype))


def _widened(matrix: "Matrix", dtype: np.dtype[Any], anew: bool) -> Any:
    """A named matrix never changes, so it is widened once."""
    whole = matrix._whole
    if not anew and (kept := whole.widened) and kept[1].dtype == dtype:
        if kept[0] == matrix._layout:
            return kept[1]
        if kept[0] == matrix._layout.transposed():
            return kept[1].T
    try:
        whole.widened = kept = None
        wide = whole.client.zeros(matrix.shape, dtype)
    except Error as error:
        if error.code not in ("out_of_memory", "limit_exceeded"):
            raise
        return matrix.numpy().astype(dtype)
    _widen(wide, matrix)
    if whole.name is not None:
        whole.widened = matrix._layout, wide
    return wide


def _converted(client: "Client", operand: Any, dtype: np.dtype[Any], anew: bool) -> Any:
    if operand.dtype == dtype:
        return operand
    if not isinstance(operand, np.ndarray):
        return _widened(operand, dtype, anew)
    return copied_as(client, operand, dtype, "an operand of @")


def _multiply_converted(client: "Client", a: Any, b: Any, inputs: Any, sums: Any) -> Any:
    def attempt(anew: bool) -> Any:
        return client.matmul(*(_converted(client, x, inputs, anew) for x in (a, b)), out_dtype=sums)

    return client._retry(attempt)


def _is_packed(operand: Any) -> bool:
    return isinstance(operand, View) and cast("Matrix", operand).packing is not None


def _multiply_packed(client: "Client", a: Any, b: Any) -> Any:
    """Widening the weight would undo its packing, so the rows must fit it as they are."""
    if isinstance(a, np.ndarray) and a.dtype.kind == "f" and a.itemsize > 2:
        raise InvalidArgumentError(
            f"a: a packed matrix takes rows of float16 or bfloat16, and @ never narrows {a.dtype}; "
            "write x.astype(ml_dtypes.bfloat16) @ w.T, or use client.matmul, which converts"
        )
    return client.matmul(a, b, out_dtype=np.float32)


def multiply(client: "Client", a: Any, b: Any) -> Any:
    a, b = _operand(a), _operand(b)
    if a is None or b is None:
        return NotImplemented
    if _is_packed(a) or _is_packed(b):
        return _multiply_packed(client, a, b)
    inputs, sums, result = _types(a.dtype, b.dtype)
    if inputs is None:
        return np.matmul(np.asarray(a), np.asarray(b))
    if a.dtype == b.dtype:
        d = client.matmul(a, b, out_dtype=sums)
    else:
        d = _multiply_converted(client, a, b, inputs, sums)
    if sums is not result:
        d = d.astype(result, copy=False)
    return d if d.ndim else d[()]


def _is_plain_product(inputs: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """`x @= w` names the axes, but only those that are multiplied anyway."""
    if "axes" in options:
        own = (-1,) if np.ndim(inputs[0]) == 1 else (-2, -1)
        if np.ndim(inputs[1]) < 2 or options["axes"] != [own, (-2, -1), own]:
            return False
    return options.keys() <= {"out", "axes"}


def _stored(d: Any, out: Any, inputs: tuple[Any, ...]) -> Any:
    """Only batch axes are broadcast to `out`."""
    core = sum(np.ndim(operand) > 1 for operand in inputs)
    if core and out.shape[-core:] != d.shape[-core:]:
        raise InvalidArgumentError(f"out: its shape is {out.shape}, but the product's is {d.shape}")
    return np.positive(d, out=out)


def apply(
    client: "Client", ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    outs = options.get("out", ())
    if any(isinstance(out, View) for out in outs):
        return NotImplemented
    if ufunc is np.matmul and method == "__call__" and _is_plain_product(inputs, options):
        d = multiply(client, *inputs)
        if d is not NotImplemented:
            return _stored(d, outs[0], inputs) if outs else d
    if ufunc is np.matmul and any(map(_is_packed, inputs)):
        raise InvalidArgumentError(
            "np.matmul: with a packed matrix it takes plain arrays, and no option but out; "
            "use client.matmul, or w.numpy() for NumPy's own product"
        )
    if isinstance(options.get("where"), View):
        options["where"] = np.asarray(options["where"])
    arrays = (np.asarray(x) if isinstance(x, View) else x for x in inputs)
    return getattr(ufunc, method)(*arrays, **options)
