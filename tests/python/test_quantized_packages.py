"""Layers that the formats' own packages have written, against the values that those read back.

Each test skips without its package. They need no GPU, and `pip install --no-deps` is enough for
auto-gptq and autoawq.
"""

import importlib.util
import types
from pathlib import Path

import pytest
from quantized_layers import reader, under

__all__ = ["reader"]
pytestmark = pytest.mark.filterwarnings("ignore")
torch = pytest.importorskip("torch")


def check(reader, settings, tensors, values):
    reader.write(settings, {})
    tensors = {name: tensor.contiguous() for name, tensor in under("fc", tensors).items()}
    pytest.importorskip("safetensors.torch").save_file(tensors, reader.folder / "model.safetensors")
    reader.load()
    assert set(reader.names()) - {"fc.bias"} == {"fc.weight"}
    assert values.dtype == torch.float32
    assert torch.equal(torch.from_numpy(reader.client.get("m.fc.weight").numpy()), values)


def on_a_grid(n, k, group, bits, *, sym, shuffled=False, lowest_zero=0):
    """A layer that quantises exactly, with its scales, zero points and groups."""
    torch.manual_seed(n * k)
    groups = torch.arange(k, dtype=torch.int32) // (k if group == -1 else group)
    shape = n, int(groups[-1]) + 1
    groups = groups[torch.randperm(k)] if shuffled else groups
    scales = (torch.rand(shape) + 0.1).half().float()
    zeros = torch.full(shape, 2.0 ** (bits - 1)) if sym else torch.randint(lowest_zero, 16, shape)
    linear = torch.nn.Linear(k, n)
    linear.weight.data = scales[:, groups] * (torch.randint(1 << bits, (n, k)) - zeros[:, groups])
    return linear, scales, zeros.float(), groups


GPTQ = [(4, 32, False, False), (4, 64, False, True), (4, 256, True, True), (4, -1, False, False)]
GPTQ += [(8, 128, True, True)]


@pytest.mark.parametrize("form", ["gptq", "gptq_v2"])
@pytest.mark.parametrize(("bits", "group", "sym", "shuffled"), GPTQ)
def test_gptqmodel(reader, form, bits, group, sym, shuffled):
    package = pytest.importorskip("gptqmodel")
    kernel = pytest.importorskip("gptqmodel.nn_modules.qlinear.torch").TorchLinear
    linear, *grid = on_a_grid(43, 301, group, bits, sym=sym, shuffled=shuffled)
    settings = {"bits": bits, "group_size": group, "sym": sym, "desc_act": shuffled}
    config = package.QuantizeConfig(**settings, format=package.quantization.FORMAT(form))
    layer = kernel(**settings, in_features=301, out_features=43, bias=True)
    layer.pack_original(linear, *grid)
    tensors = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
    layer.scales = layer.scales.float()
    values = layer.dequantize_weight().T
    assert torch.equal(values, linear.weight)
    if form == "gptq":
        package.utils.model.convert_gptq_v2_to_v1_format_module(layer, config)
    check(reader, config.to_dict(), tensors | {"qzeros": layer.qzeros}, values)


@pytest.mark.parametrize(("bits", "group", "sym", "shuffled"), GPTQ)
def test_auto_gptq(reader, bits, group, sym, shuffled):
    pytest.importorskip("transformers.pytorch_utils")
    if not (package := importlib.util.find_spec("auto_gptq")):
        pytest.skip("auto_gptq is not installed")
    # The package as a whole needs an old transformers, but this module stands alone.
    path = Path(package.origin).parent / "nn_modules/qlinear/qlinear_cuda.py"
    spec = importlib.util.spec_from_file_location("qlinear", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    # Its packer overwrites the neighbours of a zero point of 0.
    linear, *grid = on_a_grid(96, 288, group, bits, sym=sym, shuffled=shuffled, lowest_zero=1)
    linear.bias = None
    layer = module.QuantLinear(bits, group, 288, 96, False, weight_dtype=torch.float32)
    layer.pack(linear, *grid)
    settings = {"bits": bits, "group_size": group, "sym": sym, "desc_act": shuffled}
    check(reader, settings | {"quant_method": "gptq"}, layer.state_dict(), layer(torch.eye(288)).T)


@pytest.mark.parametrize(("group", "size"), [(32, 32), (128, 128), (-1, 384)])
def test_autoawq(reader, group, size):
    gemm = pytest.importorskip("awq.modules.linear.gemm")
    config = pytest.importorskip("awq.models._config").AwqConfig(q_group_size=group)
    linear, scales, zeros, _ = on_a_grid(96, 384, group, 4, sym=False)
    layer = gemm.WQLinear_GEMM.from_linear(linear, 4, size, scales=scales.T, zeros=zeros.T)
    values = gemm.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, size).T
    check(reader, config.to_transformers_dict(), layer.state_dict(), values)


@pytest.mark.parametrize(
    ("form", "k", "weights"),
    [
        ("pack", 96, {"num_bits": 4, "group_size": 32}),
        ("pack", 512, {"num_bits": 4, "group_size": 256, "symmetric": False}),
        ("pack", 77, {"num_bits": 4, "strategy": "channel", "symmetric": False}),
        ("pack", 77, {"num_bits": 4, "strategy": "tensor", "symmetric": False}),
        ("pack", 77, {"num_bits": 8, "strategy": "channel"}),
        ("int", 77, {"num_bits": 8, "strategy": "channel"}),
        ("naive", 128, {"num_bits": 4, "group_size": 64}),
        ("float", 77, {"type": "float", "strategy": "tensor"}),
        ("float", 77, {"type": "float", "strategy": "channel"}),
        ("float", 300, {"type": "float", "strategy": "block", "block_structure": [128, 128]}),
    ],
)
def test_compressed_tensors(reader, form, k, weights):
    pytest.importorskip("compressed_tensors", "0.21")
    package = pytest.importorskip("compressed_tensors.quantization")
    compressors = pytest.importorskip("compressed_tensors.compressors")
    torch.manual_seed(k)
    model = torch.nn.Sequential(torch.nn.Linear(k, 131))
    scheme = package.QuantizationScheme(targets=["Linear"], weights=weights)
    form = f"{form}-quantized"
    config = package.QuantizationConfig(config_groups={"all": scheme}, format=form)
    package.apply_quantization_config(model, config)
    tensors = model[0].state_dict()
    tensors["weight_scale"].uniform_(0.001, 0.02)
    if not scheme.weights.symmetric:
        tensors["weight_zero_point"].random_(-8, 8)
    compressor = compressors.BaseCompressor.get_value_from_registry(form)
    tensors = compressor.compress(tensors, scheme)
    values = compressor.decompress(tensors, scheme)["weight"]
    check(reader, config.model_dump(mode="json"), tensors, values)


def test_compressed_tensors_with_the_reordered_groups_that_it_once_had(reader):
    package = pytest.importorskip("compressed_tensors.quantization")
    compressor = pytest.importorskip(
        "compressed_tensors.compressors"
    ).PackedQuantizationCompressor()
    if not hasattr(compressor, "compress_weight"):
        pytest.skip("this needs an old compressed-tensors, such as 0.10")
    arguments = package.QuantizationArgs(num_bits=4, group_size=32, actorder="group")
    linear, scales, _, groups = on_a_grid(43, 96, 32, 4, sym=True, shuffled=True)
    tensors = compressor.compress_weight(linear.weight.data, scales, arguments, g_idx=groups)
    tensors |= {"weight_scale": scales, "weight_g_idx": groups}
    scheme = package.QuantizationScheme(targets=["Linear"], weights=arguments)
    config = package.QuantizationConfig(config_groups={"all": scheme}, format="pack-quantized")
    values = compressor.decompress_weight(tensors, arguments)
    check(reader, config.model_dump(mode="json"), tensors, values)


@pytest.mark.parametrize("block", [(128, 128), (64, 256)])
def test_the_fp8_of_transformers(reader, block):
    package = pytest.importorskip("transformers", "5")
    fp8 = pytest.importorskip("transformers.integrations.finegrained_fp8")
    config = package.FineGrainedFP8Config(weight_block_size=block)
    quantizer = types.SimpleNamespace(quantization_config=config)
    torch.manual_seed(0)
    tensors = fp8.Fp8Quantize(quantizer).convert({"fc.weight": [torch.randn(384, 256)]})
    values = fp8.Fp8Dequantize(quantizer)._dequantize_one(*tensors.values(), torch.float32)
    tensors = {name.removeprefix("fc."): tensor for name, tensor in tensors.items()}
    check(reader, config.to_dict(), tensors, values)
