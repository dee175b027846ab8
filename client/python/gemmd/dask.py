"""Products of Dask arrays, each block product on the daemon of the node that Dask gives it to."""

import os
import threading
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from . import _dtypes
from ._client import Client, connect
from ._dtypes import Array
from ._errors import InvalidArgumentError, UnavailableError

__all__ = ["matmul"]

_thread = threading.local()


def _client(*, fresh: bool) -> Client:
    """One connection for each of a worker's threads, so that their copies and products overlap."""
    key = (os.getpid(), os.environ.get("GEMMD_SOCKET"))
    if fresh or getattr(_thread, "key", None) != key:
        _thread.client = connect()
        _thread.key = key
    client: Client = _thread.client
    return client


def _block_product(a: Array, b: Array, out_dtype: np.dtype[Any], tf32: bool) -> Array:
    try:
        d = _client(fresh=False).matmul(a, b, out_dtype=out_dtype, tf32=tf32)
    except UnavailableError:  # The daemon may have restarted since this thread's last block.
        d = _client(fresh=True).matmul(a, b, out_dtype=out_dtype, tf32=tf32)
    return d[:, np.newaxis, :]


def matmul(a: Any, b: Any, *, out_dtype: DTypeLike | None = None, tf32: bool = False) -> da.Array:
    """a @ b for two matrices, lazily. A worker finds its daemon as gemmd.connect() does."""
    a, b = da.asarray(a), da.asarray(b)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise InvalidArgumentError(
            f"a and b must be matrices, b with as many rows as a has columns, "
            f"but their shapes are {a.shape} and {b.shape}"
        )
    for name, operand in (("a", a), ("b", b)):
        _dtypes.number_of(operand.dtype, name)
    result_type = _dtypes.default_output(_dtypes.common_inputs(a.dtype, b.dtype)[0])
    # Sums along k are rounded to 16 bits once, at the end.
    sum_type = np.dtype(np.float32) if result_type.itemsize == 2 else result_type

    terms = da.blockwise(
        _block_product,
        "ikj",
        a,
        "ik",
        b,
        "kj",
        adjust_chunks={"k": 1},
        meta=np.empty((0, 0, 0), sum_type),
        token="gemmd-matmul",
        out_dtype=sum_type,
        tf32=tf32,
    )
    total = terms.sum(axis=1, dtype=sum_type)
    result: da.Array = total.astype(result_type if out_dtype is None else out_dtype)
    return result
