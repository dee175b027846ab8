"""A checkpoint's tensors become named matrices, all of them or none."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _packing
from .._dtypes import Array
from .._errors import Error, InvalidArgumentError, NotFoundError, UnavailableError, warn
from .._matrix import Matrix
from .._scheme import Packing
from . import files, layer_upload, layers, settings
from .files import Tensor
from .layers import Layer

if TYPE_CHECKING:
    from .._client import Client

_BLOCK_ELEMENTS = 4 << 20  # are in host memory at a time
_LONGEST_NAME = 255


def _name_obstacle(name: str) -> str | None:
    if re.search("[/\0-\x1f\x7f-\x9f\ud800-\udfff]", name):
        return "a name has no slash, and is UTF-8 without control characters"
    if not 0 < len(name.encode()) <= _LONGEST_NAME:
        return f"a name must have 1 to {_LONGEST_NAME} bytes"
    return None


def _obstacle(tensor: Tensor) -> str | None:
    if len(tensor.shape) > 3:
        return f"it has {len(tensor.shape)} dimensions"
    return f"gemmd has no type {tensor.label}" if tensor.dtype is None else None


def _blocks(matrix: Matrix) -> Iterator[Matrix]:
    """Views that cover it, in the order of its elements."""
    each = math.prod(matrix.shape[1:])
    if each > _BLOCK_ELEMENTS:
        for index in range(len(matrix)):
            yield from _blocks(matrix[index])
    elif each > 0:
        step = _BLOCK_ELEMENTS // each
        yield from (matrix[first : first + step] for first in range(0, len(matrix), step))


class _Conversion:
    """Of one tensor, a block at a time."""

    def __init__(self, tensor: Tensor, dtype: np.dtype[Any]) -> None:
        self._name, self._dtype = tensor.name, dtype
        self._overflowed = self._nonzero = self._vanished = 0

    def apply(self, values: Array) -> Array:
        if values.dtype == self._dtype:
            return values
        wide = values.astype(np.float64 if values.itemsize == 8 else np.float32)
        if self._dtype.kind != "i":
            with np.errstate(over="ignore", invalid="ignore"):
                result = wide.astype(self._dtype)
                self._overflowed += int((np.isfinite(wide) & ~np.isfinite(result)).sum())
            return result
        if np.isnan(wide).any():
            raise InvalidArgumentError(f"{self._name}: {self._dtype} cannot hold NaN")
        whole = np.rint(wide)
        self._overflowed += int(((whole < -128) | (whole > 127)).sum())
        self._nonzero += int(np.count_nonzero(wide))
        self._vanished += int(np.count_nonzero(wide) - np.count_nonzero(whole))
        return np.asarray(np.clip(whole, -128, 127), self._dtype)

    def report(self) -> None:
        if self._vanished > self._nonzero // 2:
            raise InvalidArgumentError(
                f"{self._name}: {self._vanished} of its {self._nonzero} nonzero values would be "
                f"rounded to zero: {self._dtype} rounds, and does not scale; scale them first"
            )
        if self._overflowed:
            message = f"{self._name}: {self._overflowed} of its values overflow {self._dtype}"
            warn(message, RuntimeWarning)


def _is_real_float(tensor: Tensor) -> bool:
    """Integers are indices or packed bits, whose values must stay."""
    return np.dtype(tensor.dtype).kind not in "ic"


def _upload(client: "Client", tensor: Tensor, wanted: np.dtype[Any] | None) -> Matrix:
    dtype = wanted if wanted is not None and _is_real_float(tensor) else np.dtype(tensor.dtype)
    matrix, conversion = client.zeros(tensor.shape or 1, dtype), _Conversion(tensor, dtype)
    first = 0
    for block in _blocks(matrix):
        client.copy(block, conversion.apply(tensor.read(first, block.shape)))
        first += block.size
    conversion.report()
    return matrix


def _quantized(client: "Client", tensor: Tensor, packing: Packing) -> Matrix:
    matrix, (n, k) = _packing.allocate(client, packing, tensor.shape), tensor.shape
    for rows in _packing.row_blocks(tensor.shape):
        values = tensor.read(rows.start * k, (min(rows.stop, n) - rows.start, k))
        _packing.quantize(matrix, rows.start, values)
    return matrix


@contextlib.contextmanager
def _naming(tensor: str) -> Iterator[None]:
    try:
        yield
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{tensor}: {error}") from None


def _exists(client: "Client", name: str) -> bool:
    try:
        client.get(name)
    except NotFoundError:
        return False
    return True


def _publish(
    client: "Client", matrices: dict[str, Matrix], shared: bool, changed: set[str]
) -> None:
    """Only a new name can meet a limit, and only a new one can be taken back: so those go first.

    `changed` has the names that may not be as they were.
    """
    new = {name for name in matrices if not _exists(client, name)}
    try:
        for name in sorted(matrices, key=lambda name: name not in new):
            try:
                matrices[name]._open_buffer().publish(name.encode(), shared, False)
            except UnavailableError:  # It may have taken effect.
                changed.add(name)
                raise
            changed.add(name)
            matrices[name]._whole.name = name
    except BaseException:
        for name in new:
            with contextlib.suppress(Error):
                client.remove(name)
                changed.discard(name)
        raise


def _choose(prefix: str, path: Path, pattern: str | None) -> list[Tensor | Layer]:
    quantization = settings.read(path)
    found = files.tensors(path, lambda name: layers.is_needed(quantization, name, pattern))
    gathered = layers.gather(quantization, found)
    names = [name for name in gathered if files.matches(pattern, name)]
    if not names and pattern is not None:
        raise InvalidArgumentError(f"{path}: none of its tensors matches {pattern!r}")
    chosen: list[Tensor | Layer] = []
    for name in names:
        entry = gathered[name]
        obstacle = _obstacle(entry) if isinstance(entry, Tensor) else None
        if obstacle := obstacle or _name_obstacle(f"{prefix}.{name}"):
            warn(f"skipped {name!r}: {obstacle}", UserWarning)
        elif isinstance(entry, Tensor):
            chosen.append(entry)
        else:
            chosen.append(layers.settle(path, quantization, name, entry))
    if not chosen:
        raise InvalidArgumentError("path: it holds no tensor that can be loaded")
    return chosen


def load(
    client: "Client",
    prefix: str,
    path: Path,
    *,
    pattern: str | None,
    dtype: np.dtype[Any] | None,
    packing: Packing | None,
    shared: bool,
) -> dict[str, Matrix]:
    if obstacle := _name_obstacle(prefix):
        raise InvalidArgumentError(f"prefix: {obstacle}")
    if dtype == np.dtype(np.int32):
        raise InvalidArgumentError("dtype: int32 is a type of results, not of inputs")
    chosen = _choose(prefix, path, pattern)
    if packing and (packed := [entry.name for entry in chosen if isinstance(entry, Layer)]):
        raise InvalidArgumentError(
            f"{path}: {packed[0]!r} is quantised already; leave out quantize, or choose other "
            "tensors with only"
        )
    changed: set[str] = set()

    def attempt(_anew: bool) -> dict[str, Matrix]:
        matrices = {}
        for entry in chosen:
            if isinstance(entry, Layer):
                with _naming(entry.name):
                    matrices[entry.name] = layer_upload.upload(client, entry)
            elif packing and _is_real_float(entry) and len(entry.shape) == 2 and entry.size > 0:
                with _naming(entry.name):
                    matrices[entry.name] = _quantized(client, entry, packing)
            else:
                matrices[entry.name] = _upload(client, entry, dtype)
        _publish(client, {f"{prefix}.{name}": m for name, m in matrices.items()}, shared, changed)
        return matrices

    try:
        return client._retry(attempt)
    except Error as error:
        if changed:
            error.args = (
                f"it is partly loaded: up to {len(changed)} of the {len(chosen)} names have their "
                f"new tensors, so load it again; {error}",
            )
        raise
