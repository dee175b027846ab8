"""gemmd.torch.offload with quantize, against PyTorch's own layers with the values read back."""

import copy
import pickle

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
nn = torch.nn

import gemmd.torch  # noqa: E402


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(70, 45), nn.Linear(70, 45), nn.Linear(45, 70)

    def forward(self, x):
        return self.down(nn.functional.relu(self.gate(x)) * self.up(x))


@pytest.fixture
def offload(daemon, request):
    """Of a copy."""
    torch.manual_seed(0)
    prefix, socket = request.node.name, daemon.socket
    return lambda model, **options: gemmd.torch.offload(
        copy.deepcopy(model), prefix, socket_path=socket, **options
    )


def assert_linear(y, x, values, bias):
    rows = (x.bfloat16() if x.dtype == torch.float32 else x).double()
    values, bias = torch.from_numpy(values).double(), bias.detach().double()
    exact = rows @ values.T + bias
    bound = (x.shape[-1] + 2) * 2.0**-24 * (rows.abs() @ values.abs().T + bias.abs())
    bound += torch.finfo(x.dtype).eps / 2 * (exact.abs() + bound) + 2.0**-25
    assert (y.dtype, y.shape) == (x.dtype, exact.shape)
    assert ((y - exact).abs() <= bound).all()


@pytest.mark.filterwarnings("error::gemmd.NarrowingWarning")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", ["Linear", "Conv1D"])
def test_a_layer_computes_with_its_packed_weight(client, offload, request, kind, dtype):
    own = nn.Linear(70, 45).to(dtype)
    weight = own.weight
    if kind == "Conv1D":
        layers = pytest.importorskip("transformers.pytorch_utils", reason="it is not installed")
        bias, own = own.bias, layers.Conv1D(45, 70)
        own.weight, own.bias = nn.Parameter(weight.T.contiguous()), bias
    layer = offload(own, quantize="int4", group=32)
    values = client.put("expected", weight, quantize="int4", group=32).numpy()
    assert (client.get(f"{request.node.name}.weight").numpy() == values).all()
    for same in layer, pickle.loads(pickle.dumps(layer)), offload(own, quantize="int4", group=32):
        for shape in (70,), (2, 3, 70), (0, 70):
            x = torch.randn(shape).to(dtype)
            assert_linear(same(x), x, values, own.bias)

    state, kept = layer.state_dict(), torch.from_numpy(values).to(dtype)
    assert (layer.weight.shape, layer.weight.dtype) == (own.weight.shape, dtype)
    torch.testing.assert_close(
        state["weight"], kept if kind == "Linear" else kept.T, rtol=0, atol=0
    )
    layer.load_state_dict(state)
    layer.load_state_dict(own.state_dict())
    with pytest.raises(gemmd.InvalidArgumentError, match="read-only"):
        layer.load_state_dict(state | {"weight": state["weight"] + 1})


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_gated_layer_keeps_its_intermediates_on_the_device(offload, monkeypatch, dtype):
    own = Gated().to(dtype)
    with torch.no_grad():  # Whole numbers that int4 keeps, so that every sum is exact.
        for parameter in own.parameters():
            parameter.copy_(torch.randint(-1, 2, parameter.shape))
        for layer in own.children():
            layer.weight[:, :2] = torch.tensor([-7, 8])
        own.down.weight /= 256
    model, widths, matmul = offload(own, quantize="int4"), [], gemmd.Client.matmul
    monkeypatch.setattr(
        gemmd.Client, "matmul", lambda *a, **k: widths.append(a[2].shape[1]) or matmul(*a, **k)
    )
    own.double()
    for rows in 3, 600, 2:  # So many are uploaded.
        x = torch.randint(-1, 2, (rows, 70)).double()
        hidden = own.gate(x).relu() * own.up(x)
        hidden = hidden.to(torch.bfloat16 if dtype == torch.float32 else dtype).double()
        torch.testing.assert_close(model(x.to(dtype)), own.down(hidden).to(dtype), rtol=0, atol=0)
    assert widths == [70] * 3


def test_a_prefix_is_shared_only_for_the_same_weights_packed_alike(client, offload):
    own, x = nn.Sequential(nn.Linear(70, 45), nn.Linear(45, 3)), torch.randn(70)
    first, names = offload(own, quantize="int8"), client.names()
    assert torch.equal(offload(own, quantize="int8")(x), first(x))
    for options, wanted in [
        ({}, "float32"),
        ({"quantize": "fp8"}, "fp8"),
        ({"quantize": "int8", "group": 64}, "int8 in groups of 64"),
    ]:
        with pytest.raises(gemmd.InvalidArgumentError, match=f"groups of 128, not as {wanted}"):
            offload(own, **options)
    with torch.no_grad():
        own[1].weight[-1, -1] += 0.1
    with pytest.raises(gemmd.InvalidArgumentError, match=r"1\.weight: .* different weights"):
        offload(own, quantize="int8")
    assert client.names() == names


def test_a_weight_that_is_tied_to_an_embedding_stays_dense(client, offload, request):
    own = nn.Sequential(nn.Embedding(11, 40), nn.Linear(40, 40), nn.Linear(40, 11))
    own[2].weight = own[0].weight
    model = offload(own, quantize="int4")
    packings = [client.get(f"{request.node.name}.{i}.weight").packing for i in (1, 2)]
    assert packings == [("int4", 128), None]
    state = model.state_dict()
    assert torch.equal(state["0.weight"], own[0].weight)
    assert torch.equal(state["2.weight"], own[0].weight)


def test_what_cannot_be_quantised_is_refused_by_name(offload):
    own = nn.Sequential(nn.Linear(4, 3))
    with pytest.raises(gemmd.InvalidArgumentError, match=r"0\.weight: .* model\.float\(\)"):
        offload(own.double(), quantize="int8")
    with torch.no_grad():
        own[0].weight[2, 1] = torch.nan
    with pytest.raises(gemmd.InvalidArgumentError, match=r"0\.weight: .*\[2, 1\] is NaN"):
        offload(own.float(), quantize="int8")
