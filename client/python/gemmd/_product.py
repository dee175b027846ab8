"""From the arguments of matmul to a gemmd_product."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from . import _dtypes, _library
from ._errors import InvalidArgumentError
from ._matrix import Matrix
from ._operands import Operand, Views, as_input, as_output


class Options(TypedDict, total=False):
    """D = activation(alpha * scale_a[i] * scale_b[j] * A @ B + beta * C + bias[j])"""

    alpha: complex
    beta: complex  # 1 if there is a C
    c: Any
    bias: Any
    activation: Literal["relu", "gelu"] | None
    scale_a: Any
    scale_b: Any
    out_dtype: DTypeLike | None
    tf32: bool
    reproducible: bool
    route: str
    priority: int
    deadline: float | None  # in seconds from now


def _choose(value: object, choices: Sequence[object], name: str) -> int:
    if value not in choices:
        raise InvalidArgumentError(f"{name}: it must be one of {choices}, not {value!r}")
    return choices.index(value)


def _settings(options: Options) -> _library.Product:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    alpha = complex(options.get("alpha", 1))
    beta = complex(options.get("beta", options.get("c") is not None))
    priority, deadline = options.get("priority", 0), options.get("deadline")
    if not -10 <= priority <= 10:
        raise InvalidArgumentError(f"priority: it must be from -10 to 10, not {priority}")
    if deadline is not None and not 0 < deadline < 1e9:
        raise InvalidArgumentError(f"deadline: it must be a positive time, not {deadline}")
    return _library.Product(
        size=ctypes.sizeof(_library.Product),
        alpha=alpha.real,
        alpha_imaginary=alpha.imag,
        beta=beta.real,
        beta_imaginary=beta.imag,
        activation=_choose(options.get("activation"), _library.ACTIVATIONS, "activation"),
        route=_choose(options.get("route", "auto"), _library.ROUTES, "route"),
        flags=(_library.TF32 if options.get("tf32") else 0)
        | (_library.REPRODUCIBLE if options.get("reproducible") else 0),
        priority=priority,
        deadline_us=math.ceil((deadline or 0) * 1e6),
    )


def _promoted(views: Views, a: Operand, b: Operand) -> tuple[Operand, Operand]:
    a_type, b_type = _dtypes.common_inputs(a.dtype, b.dtype)
    if any(isinstance(x, Matrix) and x.dtype != dtype for x, dtype in ((a, a_type), (b, b_type))):
        return a, b  # A matrix cannot be widened, and the daemon says so.
    return views.converted(a, a_type), views.converted(b, b_type)


def _addend(views: Views, value: Any, name: str, a: Operand) -> Operand:
    addend = as_input(value, name)
    return views.converted(addend, _dtypes.addend_for(a.dtype, addend.dtype))


def _output(a: Operand, b: Operand, out: Any, out_dtype: DTypeLike | None) -> Operand:
    """D in NumPy's shape, which lacks the axis of an operand that is a vector."""
    if out is not None:
        d = as_output(out, "out")
        if out_dtype is not None and d.dtype != np.dtype(out_dtype):
            raise InvalidArgumentError(f"out: it is {d.dtype}, but out_dtype is {out_dtype}")
        return d
    batch = max(a.shape[:-2], b.shape[:-2], key=lambda axes: (axes not in ((), (1,)), len(axes)))
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    default = _dtypes.default_output(a.dtype.newbyteorder("="))
    return np.empty(shape, default if out_dtype is None else out_dtype)


def _as_result(operand: Operand, a: Operand, b: Operand) -> Operand:
    """C or D, with the axes put back that vectors among A and B leave out."""
    if isinstance(operand, np.ndarray):
        if b.ndim == 1:
            operand = operand[..., np.newaxis]
        if a.ndim == 1 and operand.ndim > 0:
            operand = operand[..., np.newaxis, :]
    return operand


def describe(
    views: Views, a: Any, b: Any, out: Any, options: Options
) -> tuple[_library.Product, Operand]:
    """The product, and the array or matrix that it writes."""
    product = _settings(options)
    a, b = _promoted(views, as_input(a, "a"), as_input(b, "b"))
    product.a = views.reading(a, "a")
    product.b = views.reading(b, "b")
    if b.ndim == 1:
        product.b.flags ^= _library.TRANSPOSE  # To gemmd a vector is a row.

    d = _output(a, b, out, options.get("out_dtype"))
    product.d = views.writing(_as_result(d, a, b), "out")
    if (c := options.get("c")) is not None:
        product.c = views.reading(_as_result(_addend(views, c, "c", a), a, b), "c")
    if (bias := options.get("bias")) is not None:
        product.bias = views.reading(_addend(views, bias, "bias", a), "bias")
    for name in ("scale_a", "scale_b"):
        if (scale := options.get(name)) is not None:
            scale = views.converted(as_input(scale, name), np.dtype(np.float32))
            if not isinstance(scale, Matrix):
                scale = np.atleast_1d(scale)
            setattr(product, name, views.reading(scale, name))
    return product, d
