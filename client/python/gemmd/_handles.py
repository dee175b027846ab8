"""Owners of libgemmd's handles. Each releases its own when the last reference to it goes.

A buffer refers to its connection and an array to its buffer, so no memory is ever unmapped under
an array, and no handle is released under a call on another thread.
"""

import weakref
from collections.abc import Callable
from ctypes import c_void_p
from typing import Any

import numpy as np

from ._dtypes import Array
from ._library import lib


def release_with(owner: object, release: Callable[..., object], *arguments: object) -> None:
    # Not at exit: other threads may still be in the library, and the daemon cleans up after us.
    weakref.finalize(owner, release, *arguments).atexit = False


def _disconnect(handle: c_void_p) -> None:
    if handle:
        lib.gemmd_disconnect(handle)


class Connection:
    """A gemmd_client, once gemmd_connect has filled in `handle`."""

    def __init__(self) -> None:
        self.handle = c_void_p()
        release_with(self, _disconnect, self.handle)

    @property
    def device(self) -> str:
        name: bytes = lib.gemmd_device_name(self.handle, lib.gemmd_home_device(self.handle))
        return name.decode()


def _free(handle: c_void_p, _connection: Connection) -> None:
    lib.gemmd_free(handle)


class Buffer:
    """A gemmd_buffer, once a call has filled in `handle`."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.handle = c_void_p()
        release_with(self, _free, self.handle, connection)


class Mapping:
    """A buffer's memory at an address: the base of the arrays that lie in it."""

    def __init__(self, buffer: Buffer, address: int, size: int) -> None:
        self.buffer = buffer
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "typestr": "|u1",
            "shape": (size,),
        }

    def array(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...] | None = None
    ) -> Array:
        return np.ndarray(shape, dtype, buffer=np.asarray(self), strides=strides)
