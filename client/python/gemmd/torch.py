"""PyTorch models on the CPU whose linear layers run in the daemon, for inference.

model = gemmd.torch.offload(model, "my-model")
"""

import contextlib
import copy
import math
import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from . import _dtypes, _gating, _packing, _scheme
from ._client import Client, connect
from ._dtypes import Array
from ._errors import Error, InvalidArgumentError, NotFoundError, UnavailableError
from ._matrix import Matrix
from ._scheme import Group, Packing, Quantize

__all__ = ["GradientError", "Linear", "as_tensor", "offload"]

Model = TypeVar("Model", bound=nn.Module)

# NumPy and PyTorch both have these types, but exchange them only as integers.
_CARRIERS = {_dtypes.BFLOAT16: "int16", _dtypes.E4M3: "int8", _dtypes.E5M2: "int8"}
_INTO_TORCH = {
    own: (np.dtype(carrier), getattr(torch, own.name)) for own, carrier in _CARRIERS.items()
}
_INTO_NUMPY = {
    getattr(torch, own.name): (getattr(torch, carrier), own) for own, carrier in _CARRIERS.items()
}

_COMPARED_BYTES = 64 << 20  # at a time
_SENT_TWICE_BYTES = 64 << 10  # A larger input of a gated layer is uploaded, once.


class GradientError(Error, RuntimeError):
    """A gradient would have to pass through an offloaded layer."""

    code = "unsupported"


_FOR_INFERENCE = (
    "gemmd.torch is for inference, and its layers have no gradients: run the model under "
    "torch.no_grad(), or train it before offloading it"
)


def as_tensor(array: Array) -> Tensor:
    """The array's own memory, as a tensor. Unlike torch.from_numpy, it takes bfloat16 and FP8."""
    if (types := _INTO_TORCH.get(array.dtype)) is None:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(types[0])).view(types[1])


def _as_array(tensor: Tensor) -> Any:
    if (types := _INTO_NUMPY.get(tensor.dtype)) is None:
        return tensor.numpy()
    return tensor.view(types[0]).numpy().view(types[1])


def _values(matrix: Matrix, dtype: np.dtype[Any]) -> Tensor:
    return as_tensor(matrix.numpy().astype(dtype, copy=False))


# The layers


class _StandIn(Tensor):
    """A layer's weight or bias, for code that looks at it. It has no memory of its own."""

    matrix: Matrix
    own_dtype: np.dtype[Any]

    def __new__(cls, matrix: Matrix, own_dtype: np.dtype[Any]) -> Any:
        dtype = getattr(torch, own_dtype.name)
        self = Tensor._make_wrapper_subclass(cls, matrix.shape, dtype=dtype, device="cpu")
        self.matrix, self.own_dtype = matrix, own_dtype
        return self

    def __repr__(self) -> str:
        return repr(self.matrix)

    # That this exists turns nn.TransformerEncoderLayer from its fused path, which skips the layers.
    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.is_mutable and isinstance(args[0], cls):
            raise InvalidArgumentError(f"{args[0].matrix.name!r} is offloaded, and so is read-only")
        args, kwargs = tree_map_only(cls, cls._fetch, (args, kwargs or {}))
        return func(*args, **kwargs)

    def _fetch(self) -> Tensor:
        warnings.warn(
            f"{self.matrix.name!r} is used outside its layer, so each use copies it to the CPU",
            stacklevel=1,
        )
        return _values(self.matrix, self.own_dtype)


class _NoGradient(torch.autograd.Function):
    """Fails only in backward: a model's other parameters need gradients, asked for or not."""

    @staticmethod
    def forward(_context: Any, x: Tensor, forward: Callable[[Tensor], Tensor]) -> Tensor:
        return forward(x)

    @staticmethod
    def backward(_context: Any, *_gradients: Tensor) -> None:
        raise GradientError(_FOR_INFERENCE)


def _on_rows(x: Tensor, compute: Callable[[Array], Array], *layers: "Linear") -> Tensor:
    """Applies what these layers compute for a matrix to the last axis of any tensor."""
    if x.requires_grad and torch.is_grad_enabled():
        if x.is_leaf:
            raise GradientError(_FOR_INFERENCE)
        return _NoGradient.apply(x, lambda same: _on_rows(same, compute, *layers))
    array = _as_array(x)
    *leading, k = array.shape
    rows = array.reshape(math.prod(leading), k)
    try:
        d = compute(rows)
    except UnavailableError:
        # A name may have come to mean other weights, so only a forked child, which has no handles,
        # opens it again. A deep copy does that, as unpickling does.
        if all(layer._weight.client._process == os.getpid() for layer in layers):
            raise
        for layer in layers:
            layer._weight, layer._bias = copy.deepcopy((layer._weight, layer._bias))
        d = compute(rows)
    y = as_tensor(d.reshape(*leading, d.shape[1]))
    return y if d.dtype == rows.dtype else y.to(x.dtype)


class Linear(nn.Module):
    """A linear layer whose weight and bias are named matrices. offload makes them."""

    in_features: int
    out_features: int
    _weight: Matrix  # as the layer that this replaces stored it
    _bias: Matrix | None
    _is_transposed: bool
    _packed_from: np.dtype[Any] | None = None  # the model's type, if the weight is packed

    @property
    def weight(self) -> Tensor:
        return _StandIn(self._weight, self._dtype)

    @property
    def bias(self) -> Tensor | None:
        return None if self._bias is None else _StandIn(self._bias, self._bias.dtype)

    def extra_repr(self) -> str:
        return f"{self._weight!r}, bias={self._bias is not None}"

    def forward(self, x: Tensor) -> Tensor:
        return _on_rows(x, self._multiply, self)

    @property
    def _b(self) -> Matrix:
        return self._weight.T if self._is_transposed else self._weight

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._weight.dtype if self._packed_from is None else self._packed_from

    @property
    def _rows_dtype(self) -> np.dtype[Any]:
        is_narrowed = self._packed_from is not None and self._packed_from.itemsize > 2
        return _dtypes.BFLOAT16 if is_narrowed else self._dtype

    def _narrowed(self, rows: Any) -> Any:
        """With no warning: to quantise a model is to ask for that."""
        if self._packed_from is not None and rows.dtype in (np.float32, np.float64):
            return rows.astype(_dtypes.BFLOAT16)
        return rows

    def _multiply(self, rows: Any) -> Array:
        client, x = self._weight.client, self._narrowed(rows)
        return client.matmul(x, self._b, bias=self._bias, out_dtype=self._packed_from)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[prefix + "weight"] = _values(self._weight, self._dtype)
        if self._bias is not None:
            destination[prefix + "bias"] = as_tensor(self._bias.numpy())

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        others = dict(state_dict)
        for name, matrix in ("weight", self._weight), ("bias", self._bias):
            if matrix is None or (tensor := others.pop(prefix + name, None)) is None:
                continue
            array = _as_array(tensor.detach().cpu())
            if matrix.packing and not self._is_transposed:
                matrix, array = matrix.T, array.T
            if not _holds(matrix, array):
                raise InvalidArgumentError(
                    f"{matrix.name!r} is offloaded, and so is read-only; load other weights first"
                )
        super()._load_from_state_dict(others, prefix, *rest)


class _Spares:
    """The intermediates that a model's gated layers take turns with. A copy starts with none."""

    def __init__(self) -> None:
        self.free: list[list[Matrix]] = []

    def __reduce__(self) -> Any:
        return _Spares, ()

    def take(self, layer: Linear, rows: int, anew: bool) -> list[Matrix]:
        """For the input and the two products with it. Each may have more rows than that."""
        client, k, n = layer._weight.client, layer.in_features, layer.out_features
        wanted = [(k, layer._rows_dtype), (n, layer._dtype), (n, layer._rows_dtype)]
        with contextlib.suppress(IndexError):
            x, *_ = spare = self.free.pop()
            is_alike = [(matrix.shape[1], matrix.dtype) for matrix in spare] == wanted
            if not anew and is_alike and x.client is client and len(x) >= rows:
                return spare
        return [client.zeros((rows, width), dtype) for width, dtype in wanted]


class _GatedForward:
    """Stands for a gated module's own forward, with three jobs and one wait."""

    def __init__(self, module: nn.Module, gating: _gating.Gating, spares: _Spares) -> None:
        self._module, self._gating, self._spares = module, gating, spares
        self._children = dict(module._modules)  # as they were traced
        self._layers: list[Linear] = [self._children[name] for name in gating[:3]]
        self._dtype = self._layers[0].weight.dtype

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        module = self._module
        if keywords or len(arguments) != 1 or not self._may_stand_in(arguments[0]):
            return type(module).forward(module, *arguments, **keywords)
        return _on_rows(arguments[0], self._compute, *self._layers)

    def _may_stand_in(self, x: Tensor) -> bool:
        children = self._module._modules
        return (
            x.dtype == self._dtype
            and x.shape[-1:] == (self._layers[0].in_features,)
            and children == self._children
            and not any(c._forward_hooks or c._forward_pre_hooks for c in children.values() if c)
        )

    def _compute(self, rows: Array) -> Array:
        return self._layers[-1]._weight.client._retry(lambda anew: self._attempt(rows, anew))

    def _attempt(self, rows: Array, anew: bool) -> Array:
        gate, up, down = self._layers
        client, count = down._weight.client, len(rows)
        spare, rows = self._spares.take(gate, count, anew), gate._narrowed(rows)
        uploaded, activated, hidden = (m if len(m) == count else m[:count] for m in spare)
        x: Array | Matrix = rows
        if rows.nbytes > _SENT_TWICE_BYTES:
            client.copy(x := uploaded, rows)
        activation = self._gating.activation
        ahead = (
            client.submit(x, gate._b, out=activated, bias=gate._bias, activation=activation),
            client.submit(x, up._b, out=hidden, bias=up._bias, gate=activated),
        )
        try:
            d = down._multiply(hidden)
        except Error:
            for future in ahead:  # The first failure is the cause of the others.
                future.result()
            raise
        self._spares.free.append(spare)
        return d


def _fuse_gated(model: nn.Module) -> None:
    spares = _Spares()
    for module in model.modules():
        layers = {name: c for name, c in module.named_children() if isinstance(c, Linear)}
        if not (gating := _gating.find(module, list(layers))):
            continue
        gate, up, _ = three = [layers[name] for name in gating[:3]]
        types = {(layer._dtype, layer._rows_dtype) for layer in three}
        has_one_type = types == {(_dtypes.default_output(up._dtype), up._rows_dtype)}
        if has_one_type and gate._b.shape == up._b.shape:
            module.forward = _GatedForward(module, gating, spares)


def _is_linear(module: nn.Module) -> bool:
    """A subclass may compute something else, and so may a layer whose weight a hook makes."""
    kind = type(module)
    is_conv1d = kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")
    is_plain = "forward" not in vars(module) and {"weight"} <= module._parameters.keys() <= {
        "weight",
        "bias",
    }
    return (kind is nn.Linear or is_conv1d) and is_plain


def _replacement(layer: nn.Module, matrices: dict[int, Matrix]) -> Linear:
    new = Linear()
    # With the old layer's hooks and mode.
    new.__dict__.update(
        {key: copy.copy(value) for key, value in vars(layer).items()}, _parameters={}
    )
    new._weight = matrices[id(layer.weight)]
    new._bias = None if layer.bias is None else matrices[id(layer.bias)]
    new._is_transposed = isinstance(layer, nn.Linear)
    if new._weight.packing:
        new._packed_from = _dtypes.known(layer.weight.dtype, "weight")
    new.in_features, new.out_features = new._b.shape
    return new


# Their weights


def _holds_packed(matrix: Matrix, packing: Packing, array: Array) -> bool:
    """Either the weights that were quantised, or what they became, as in a state_dict."""

    def rounded(given: Array) -> Array:
        return _packing.quantized(matrix.client, packing, given, str(matrix.name)).numpy()

    def is_same(kept: Array, given: Array) -> bool:
        return np.array_equal(kept.astype(given.dtype, copy=False), given) or np.array_equal(
            kept, matrix.client._retry(lambda _: rounded(given))
        )

    return matrix.shape == array.shape and all(
        is_same(matrix[rows].numpy(), array[rows]) for rows in _packing.row_blocks(matrix.shape)
    )


def _holds(matrix: Matrix, array: Array) -> bool:
    if matrix.packing:
        return _holds_packed(matrix, matrix.packing, array)
    if (matrix.dtype, matrix.shape) != (array.dtype, array.shape):
        return False
    step = max(_COMPARED_BYTES * len(array) // max(array.nbytes, 1), 1)
    return all(
        matrix[first : first + step].numpy().tobytes() == array[first : first + step].tobytes()
        for first in range(0, len(array), step)
    )


class _Parameter(NamedTuple):
    name: str
    tensor: Tensor
    packing: Packing | None
    is_turned: bool  # It is [k, n], and a packed matrix is [n, k].


def _parameters(model: nn.Module, prefix: str, packing: Packing | None) -> list[_Parameter]:
    """Those of the linear layers, each once.

    A weight that is tied to a module of another kind, as an output layer's is to the embedding,
    stays dense: the model must not have two values for it.
    """
    kinds: dict[int, set[type | None]] = {}
    for module in model.modules():
        for tensor in module.parameters(recurse=False):
            kinds.setdefault(id(tensor), set()).add(type(module) if _is_linear(module) else None)
    found: dict[int, _Parameter] = {}
    for path, layer in model.named_modules():
        if not _is_linear(layer):
            continue
        for name, tensor in layer.named_parameters(f"{prefix}.{path}" if path else prefix):
            own = packing if tensor is layer.weight and len(kinds[id(tensor)]) == 1 else None
            is_turned = own is not None and not isinstance(layer, nn.Linear)
            found.setdefault(id(tensor), _Parameter(name, tensor, own, is_turned))
    return list(found.values())


def _put(client: Client, name: str, array: Array, packing: Packing | None, shared: bool) -> Matrix:
    if packing is None:
        return client.put(name, array, shared=shared, replace=False)
    try:
        return client.put(
            name, array, shared=shared, replace=False, quantize=packing.type, group=packing.group
        )
    except InvalidArgumentError as error:  # such as for a NaN
        raise InvalidArgumentError(f"{name}: {error}") from None


def _resident(client: Client, parameter: _Parameter, shared: bool) -> Matrix:
    """In the tensor's own shape."""
    name, tensor, packing, is_turned = parameter
    if tensor.device.type != "cpu":
        raise InvalidArgumentError(f"{name}: it is on {tensor.device}; move the model to the CPU")
    if packing and tensor.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise InvalidArgumentError(
            f"{name}: it is {tensor.dtype}, and a quantised model is float32, float16 or bfloat16; "
            "convert it with model.float()"
        )
    array = _as_array(tensor.detach().T if is_turned else tensor.detach())
    try:
        matrix = client.get(name)
    except NotFoundError:
        matrix = _put(client, name, array, packing, shared)
    mend = "choose another prefix, or remove the names that have this one"
    if matrix.packing != packing:
        raise InvalidArgumentError(
            f"{name}: the daemon has it as {matrix.packing or matrix.dtype}, "
            f"not as {packing or array.dtype}; {mend}"
        )
    # Only the call that has just quantised it knows the loss.
    if matrix.loss is None and not _holds(matrix, array):
        raise InvalidArgumentError(
            f"{name}: the daemon has different weights under this name; {mend}"
        )
    return matrix.T if is_turned else matrix


def offload(
    model: Model,
    prefix: str,
    *,
    socket_path: str | os.PathLike[str] | None = None,
    shared: bool = False,
    quantize: Quantize | None = None,
    group: Group = 128,
) -> Model:
    """Replaces the model's nn.Linear and Conv1D layers by ones that the daemon computes.

    Each weight is the named matrix PREFIX.parameter. It is put unless it is there, and if it is it
    must be the same. With `shared` other users can read it, as "you/PREFIX". Returns the model,
    which is unchanged after an error; for a model that is itself such a layer, the new one.

    `quantize` and `group` pack the weights as in Client.put, except one that is tied to an
    embedding. The layers of a float32 model then round their inputs to bfloat16.
    """
    places = [item for item in model.named_modules(remove_duplicate=False) if _is_linear(item[1])]
    parameters = _parameters(model, prefix, _scheme.parse(quantize, group))

    client = connect(socket_path)  # which lasts as long as its matrices
    # Those that are there come first, so that another model's prefix gains no names.
    present = {entry["name"] for entry in client.names()}
    ordered = sorted(parameters, key=lambda parameter: parameter.name not in present)
    matrices = {id(each.tensor): _resident(client, each, shared) for each in ordered}

    replacements = {id(layer): _replacement(layer, matrices) for _, layer in places}
    for path, layer in places:
        if path:
            parent, _, name = path.rpartition(".")
            setattr(model.get_submodule(parent), name, replacements[id(layer)])
    _fuse_gated(model)
    offloaded: Model = replacements.get(id(model), model)
    return offloaded
