"""gemmctl load and client.load, on quantised checkpoints and quantising ordinary ones."""

import json
import math

import numpy as np
import pytest
from quantized_layers import BF16, Weight, reader, save, under, words

__all__ = ["reader"]

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False, "desc_act": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM", "zero_point": True}
FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
INT4 = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 32}
INT8 = INT4 | {"num_bits": 8}
FLOAT = INT8 | {"type": "float", "group_size": None}
BIAS = np.arange(3, dtype="f2")


def compressed(*weights, **settings):
    groups = {f"group_{i}": {"targets": ["Linear"], "weights": w} for i, w in enumerate(weights)}
    top = {"quant_method": "compressed-tensors", "format": "pack-quantized", "transform_config": {}}
    return top | {"config_groups": groups} | settings


def sound_layers():
    """Each one's settings, tensors, values and packing."""
    w = Weight(21, 77, 32, zeros=True)
    yield "gptq", GPTQ, w.gptq(), w, ("int4", 32)
    for key in "checkpoint_format", "format":
        yield f"gptq-v2-{key}", GPTQ | {key: "gptq_v2"}, w.gptq(lowered=False), w, ("int4", 32)
    w = Weight(8, 64, 32, zeros=True)
    yield "gptq-no-g_idx", GPTQ, w.gptq() | {"g_idx": None}, w, ("int4", 32)
    for size, group in (64, 64), (256, 128), (96, 32), (-1, "row"):
        w = Weight(9, 601, max(size, 0), zeros=True, shuffled=True)
        settings = GPTQ | {"desc_act": True, "group_size": size}
        yield f"gptq-reordered-{size}", settings, w.gptq(), w, ("int4", group)
    w = Weight(7, 70, 32, bits=8, shuffled=True)
    yield "gptq-8", GPTQ | {"bits": 8, "sym": True}, w.gptq(), w, ("int8", 32)
    w = Weight(24, 77, 32, zeros=True)
    yield "awq", AWQ, w.awq(), w, ("int4", 32)

    w = Weight(21, 77, 32, scales=BF16)
    yield "packed", compressed(INT4), w.packed(), w, ("int4", 32)
    w = Weight(21, 77, 32, zeros=True, shuffled=True)
    settings = compressed(INT4 | {"symmetric": False, "actorder": "group"})
    for name, zeros in ("words", words(w.zeros.T, 4).T), ("bytes", (w.zeros - 8).astype("i1")):
        tensors = w.packed() | {"weight_zero_point": zeros, "weight_g_idx": w.groups}
        yield f"packed-zeros-in-{name}", settings, tensors, w, ("int4", 32)
    w = Weight(5, 77, 0, bits=8)
    settings = compressed(INT8 | {"strategy": "channel"})
    yield "packed-8", settings, w.packed(), w, ("int8", "row")
    tensors = w.int8() | {"weight_zero_point": np.zeros((5, 1), "i1")}
    yield "int8", settings | {"format": "int-quantized"}, tensors, w, ("int8", "row")
    w = Weight(70, 77, 64, bits=8, rows=32)
    settings = compressed(FLOAT | {"strategy": "block", "block_structure": [32, 64]})
    yield "float-blocks", settings, w.fp8("weight_scale"), w, ("fp8", 64)
    w = Weight(5, 77, 0, bits=8, rows=0)
    tensors = w.fp8("weight_scale") | {"weight_scale": w.scales.reshape(())}
    yield "float-tensor", compressed(FLOAT | {"strategy": "tensor"}), tensors, w, ("fp8", "row")
    yield "fp8-tensor", {"quant_method": "fp8"}, tensors, w, ("fp8", "row")
    w = Weight(131, 257, 128, bits=8, rows=128, scales="f4")
    yield "fp8", FP8, w.fp8(), w, ("fp8", "128x128")


def cases(rows):
    return [pytest.param(*rest, id=name) for name, *rest in rows]


@pytest.mark.parametrize(("settings", "tensors", "weight", "packing"), cases(sound_layers()))
def test_a_layer_keeps_its_values(reader, settings, tensors, weight, packing):
    others = {"fc.bias": BIAS, "fc.input_scale": BIAS, "act.scales": BIAS, "head.weight": BIAS}
    reader.write(settings, under("fc", tensors) | others)
    reader.load(dtype=BF16)
    assert reader.names() == sorted([*others, "fc.weight"])
    reader.check("fc.weight", weight.values, packing)
    reader.check("fc.bias", BIAS.astype(BF16), None)


@pytest.mark.parametrize("method", ["gptq", "awq", "fp8"])
def test_a_layer_of_several_blocks_of_rows(reader, method):
    if method == "fp8":
        weight = Weight(136, 32801, 128, bits=8, rows=128)
    else:
        weight = Weight(136, 32801, 32, zeros=True)
    reader.write(globals()[method.upper()], under("fc", getattr(weight, method)()))
    reader.load()
    np.testing.assert_array_equal(reader.client.get("m.fc.weight").numpy(), weight.values)


def test_a_layer_is_the_b_of_a_product(reader):
    weight = Weight(21, 77, 32, zeros=True, shuffled=True)
    reader.write(GPTQ, under("fc", weight.gptq()))
    reader.load()
    rows = reader.gemmctl.save("rows.npy", np.eye(77))
    flags = "--transpose-b", "--dtype", "f16", "-o", "d.npy"
    reader.gemmctl("submit", rows, "@m.fc.weight", *flags)
    np.testing.assert_array_equal(reader.gemmctl.load("d.npy"), weight.values.T.astype("f2"))


def test_each_layer_has_the_scheme_that_it_fits(reader):
    four, eight = Weight(8, 128, 32), Weight(8, 128, 64, bits=8)
    dynamic = {"-:.*head": {}, "+:.*b": {"bits": 8, "group_size": 64, "sym": True}}
    for settings, method in [
        (compressed(INT4, None, INT8 | {"group_size": 64}, ignore=["head"]), Weight.packed),
        (GPTQ | {"dynamic": dynamic}, Weight.gptq),
    ]:
        reader.write(settings, under("a", method(four)) | under("b", method(eight)))
        reader.load()
        reader.check("a.weight", four.values, ("int4", 32))
        reader.check("b.weight", eight.values, ("int8", 64))


def test_a_pattern_matches_the_resulting_names_in_any_shards(reader):
    weight = Weight(8, 64, 32, zeros=True)
    tensors = under("a", weight.awq()) | under("b", weight.awq()) | {"a.act.scales": BIAS}
    reader.write(AWQ, {})
    homes = {name: f"{name}.safetensors" for name in tensors}
    (reader.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    for name in [name for name in tensors if name.startswith("a.")]:
        save(reader.folder / homes[name], {name: tensors[name]})
    reader.load(only="a*.scales")
    assert reader.names() == ["a.act.scales"]
    said = reader.load("model.safetensors.index.json", only="a.weight")
    assert reader.names() == ["a.act.scales", "a.weight"]
    reader.check("a.weight", weight.values, ("int4", 32))
    assert list(said) == ["a.weight"] or "loaded 3 of 7 tensors" in said
    assert "matches '*.qweight'" in reader.refusal(only="*.qweight")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("config.json", {"text_config": {"quantization_config": AWQ}}),
        ("config.json", {"limits": [-math.inf, math.nan, 10**30], "quantization_config": AWQ}),
        ("quant_config.json", {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}),
        ("quantize_config.json", {"bits": 4, "group_size": 32}),
    ],
)
def test_the_settings_are_found_where_tools_put_them(reader, file, content):
    weight = Weight(8, 64, 32, zeros=True)
    reader.write(None, under("fc", weight.gptq() if "quantize" in file else weight.awq()))
    (reader.folder / file).write_text(json.dumps(content), encoding="utf-8-sig")
    reader.load("model.safetensors")
    reader.check("fc.weight", weight.values, ("int4", 32))


def test_a_checkpoint_that_was_saved_dense_is_an_ordinary_one(reader):
    reader.write(compressed(INT4, format="dense"), {"fc.weight": BIAS, "fc.weight_scale": BIAS})
    reader.load()
    assert reader.names() == ["fc.weight", "fc.weight_scale"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"quant_method": "bitsandbytes"}, "bitsandbytes, only gptq, awq, compressed-tensors and"),
        ({"quant_method": "mxfp4"}, "mxfp4,"),
        ({"bits": 4, "group_size": 64}, "a scheme with no quant_method"),
        (GPTQ | {"bits": 3}, "gptq with bits 3"),
        (GPTQ | {"dynamic": {"+:x": {"bits": 2}}}, "gptq with bits 2"),
        (GPTQ | {"bits": 8}, "gptq with zero points for 8 bits"),
        (GPTQ | {"checkpoint_format": "marlin"}, "gptq with checkpoint_format marlin"),
        (GPTQ | {"checkpoint_format": "gptq", "format": "gptq_v2"}, "gptq with a format that is"),
        (GPTQ | {"group_size": 16}, "gptq with group_size 16"),
        (GPTQ | {"group_size": 32.5}, "gptq with group_size 32.5"),
        (GPTQ | {"group_size": "32"}, "gptq with group_size in quotes"),
        (GPTQ | {"group_size": None}, "gptq with no group_size"),
        (AWQ | {"version": "GEMV"}, "awq with version gemv"),
        (FP8 | {"weight_block_size": [128]}, "fp8 with weight_block_size [...]"),
        (compressed(INT4, format="nvfp4-pack-quantized"), "compressed-tensors with format nvfp4"),
        (compressed(INT4, INT4 | {"num_bits": 2}), "compressed-tensors with weights.num_bits 2"),
        (compressed(INT4 | {"type": "float"}), "compressed-tensors with floats of 4 bits"),
        (compressed(INT8 | {"symmetric": False}), "compressed-tensors with zero points for 8"),
        (compressed(sparsity_config={"format": "x"}), "compressed-tensors with sparsity_config"),
        (compressed(INT4, transform_config={"u": 1}), "compressed-tensors with transform_config"),
    ],
)
def test_another_scheme_is_refused_by_name(reader, settings, cause):
    reader.write(settings, {"bias": BIAS})
    assert f"config.json: gemmd cannot read {cause}" in reader.refusal()


def test_settings_that_are_cut_short_are_refused(reader):
    reader.write(None, {"bias": BIAS})
    for text in '{"quantization_config": {', "":
        (reader.folder / "config.json").write_text(text)
        assert "config.json: it is not JSON" in reader.refusal()


def damaged_layers():
    w = Weight(16, 96, 32, zeros=True)
    for suffix in "qweight", "qzeros", "scales":
        yield f"no-{suffix}", GPTQ, w.gptq() | {suffix: None}, f"lacks the tensor 'fc.{suffix}'"
    tensors = w.gptq() | {"g_idx": None}
    yield "no-g_idx", GPTQ | {"desc_act": True}, tensors, "lacks the tensor 'fc.g_idx'"
    yield "group", GPTQ | {"group_size": 64}, w.gptq(), "'fc.scales' is 3x16, but must be 2x16"
    yield "method", AWQ, w.gptq(), "'fc.scales' is 3x16, but must be 1x128"
    for name, change, cause in [
        ("short-g_idx", {"g_idx": w.groups[:80]}, "'fc.g_idx' is 80x1, but must be 96x1"),
        ("high-g_idx", {"g_idx": w.groups + 1}, "'fc.g_idx' does not divide the columns into"),
        ("low-g_idx", {"g_idx": w.groups - 1}, "'fc.g_idx' does not divide the columns into"),
        ("uneven-g_idx", {"g_idx": w.groups // 2}, "'fc.g_idx' does not divide the columns into"),
        ("qzeros", {"qzeros": np.ones((3, 1), "i4")}, "'fc.qzeros' is 3x1, but must be 3x2"),
        ("type", {"qweight": np.ones((12, 16), "u2")}, "'fc.qweight' is U16, but must be I32"),
        ("batch", {"qweight": np.ones((2, 12, 16), "i4")}, "'fc.qweight' is damaged or empty, or"),
        ("empty", {"scales": np.ones((0, 16), "f2")}, "'fc.scales' is damaged or empty, or"),
        ("nan", {"scales": w.scales.T * np.nan}, "fc.weight: scales: element [0, 0] is not finite"),
        ("namesake", {"weight": BIAS}, "'fc.weight' is one too many"),
    ]:
        yield name, GPTQ, w.gptq() | change, cause
    settings = compressed(INT4 | {"symmetric": False})
    yield "no-scheme", compressed(), w.packed(), "its settings have no scheme for 'fc.weight'"
    yield "no-zeros", settings, w.packed(), "lacks the tensor 'fc.weight_zero_point'"
    for name, shape, cause in [
        ("no-shape", None, "lacks the tensor 'fc.weight_shape'"),
        ("shape", np.array([16, 97]), "'fc.weight_packed' is 16x12, but must be 16x13"),
        ("negative-shape", np.array([-16, 96]), "'fc.weight_shape' holds no shape"),
    ]:
        yield name, compressed(INT4), w.packed() | {"weight_shape": shape}, cause
    settings = compressed(INT4 | {"group_size": 96}, INT4 | {"group_size": 64})
    yield "ambiguous", settings, Weight(2, 100, 64).packed(), "'fc.weight' fit two of its schemes"
    w = Weight(4, 32, 32, bits=8, zeros=True)
    yield "8-bit-zeros", GPTQ | {"bits": 8, "sym": True}, w.gptq(), "'fc.qzeros' holds zero points"
    tensors = Weight(4, 32, 128, bits=8, rows=128).fp8()
    yield "no-scale", FP8, tensors | {"weight_scale_inv": None}, "tensor 'fc.weight_scale_inv'"
    yield "widened", FP8, tensors | {"weight": BIAS}, "'fc.weight' is F16, but must be F8_E4M3"


@pytest.mark.parametrize(("settings", "tensors", "cause"), cases(damaged_layers()))
def test_a_damaged_layer_is_named_and_nothing_is_loaded(reader, settings, tensors, cause):
    reader.write(settings, {"bias": BIAS} | under("fc", tensors))
    assert cause in reader.refusal()


# Quantising


@pytest.mark.parametrize(("quantize", "group"), [("int4", 32), ("int8", "row"), ("fp8", "128x128")])
def test_matrices_of_real_floats_are_quantised_as_by_put(reader, quantize, group):
    random = np.random.default_rng(1)
    weights = {
        "a": random.normal(size=(130, 77)).astype("f4"),
        "b": random.normal(size=(130, 32801) if quantize == "fp8" else (1, 3)).astype("f2"),
    }
    others = {"bias": BIAS, "batch": np.ones((2, 2, 2), "f2"), "none": np.ones((2, 0), "f2")}
    reader.write(None, weights | others | {"ids": np.eye(2, dtype="i4")})
    said = reader.load(quantize=quantize, group=group, dtype=BF16)
    losses = {}
    for name, value in weights.items():
        expected = reader.client.put("expected", value, quantize=quantize, group=group)
        reader.check(name, expected.numpy(), (quantize, group))
        losses[name] = expected.loss
    for name, value in others.items():
        reader.check(name, value.astype(BF16), None)
    reader.check("ids", np.eye(2, dtype="i4"), None)
    if reader.kind == "python":
        assert {name: said[name].loss for name in weights} == losses
    else:
        _, errors, values = np.sum(list(losses.values()), axis=0)
        assert f"quantised 2 of them to {quantize}" in said
        assert f"relative RMS error {math.sqrt(errors / values):.3g}," in said


def test_nan_is_not_quantised(reader):
    reader.write(None, {"a": np.eye(2, dtype="f4"), "fc.weight": np.array([[1, np.nan]], "f4")})
    message = reader.refusal(quantize="int4")
    assert "fc.weight: " in message
    assert "nan" in message.lower()


def test_of_a_quantised_checkpoint_only_the_rest_can_be_quantised(reader):
    head = np.eye(2, dtype="f4") * 127
    reader.write(AWQ, under("fc", Weight(8, 32, 32).awq()) | {"head.weight": head})
    assert "'fc.weight' is quantised already" in reader.refusal(quantize="int8")
    reader.load(quantize="int8", only="head.*")
    reader.check("head.weight", head, ("int8", 128))
