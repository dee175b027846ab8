"""Packed weights on the command line. service-packed_* have the library's side."""

import json
import re

import numpy as np
import pytest
from gemmctl_driver import Gemmctl, assert_same
from safetensors.numpy import load_file, save_file
from whole_numbers import BF16

GROUPS = {"32": (1, 32), "64": (1, 64), "128": (1, 128), "row": (1, 2**31), "128x128": (128, 128)}


@pytest.fixture
def gemmctl(daemon, tmp_path):
    return Gemmctl(daemon, tmp_path)


def normal(*shape, dtype="f4", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "f4").astype(dtype)


def quantize(gemmctl, weight, packing, *flags):
    """Names it w. Returns the values that it then has, and what put said."""
    said = gemmctl("put", "w", gemmctl.save("w.npy", weight), "--quantize", packing, *flags).stderr
    return gemmctl.fetch("w"), said


def assert_nearest(values, weight, packing, group):
    """Each value is within half a step of the grid that spans its group and zero."""
    assert (values.dtype, values.shape) == (np.float32, weight.shape)
    height, width = GROUPS[group]
    for row in range(0, weight.shape[0], height):
        for col in range(0, weight.shape[1], width):
            at = np.s_[row : row + height, col : col + width]
            was = weight[at].astype("f8")
            peak = np.abs(was).max()
            step = {
                "int4": (was.max(initial=0) - was.min(initial=0)) / 15,
                "int8": peak / 127,
                "fp8": np.maximum(np.abs(was) / 8, peak / 448 / 512),
            }[packing]
            assert np.all(np.abs(values[at] - was) <= step / 2 + peak * 2**-21), (row, col)


def assert_reported(said, values, weight):
    errors = values.astype("f8") - weight
    rms, largest = re.search(r"relative RMS error (\S+), largest error (\S+)\n", said).groups()
    relative = np.linalg.norm(errors) / np.linalg.norm(weight.astype("f8"))
    assert float(rms) == pytest.approx(relative, rel=0.005)  # it prints three digits
    assert float(largest) == pytest.approx(np.abs(errors).max(), rel=0.005)


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("packing", ["int4", "int8", "fp8"])
def test_put_rounds_to_the_nearest_and_reports_its_error(gemmctl, packing, group):
    # Rows and columns of unlike sizes, so that a scale from the wrong group shows.
    weight = normal(131, 197) * np.geomspace(1, 9, 197, dtype="f4")
    weight[128:] /= 50
    values, said = quantize(gemmctl, weight, packing, "--group", group)
    assert_nearest(values, weight, packing, group)
    assert_reported(said, values, weight)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8", "i8", "i1"])
def test_the_layout_and_type_of_a_file_make_no_difference(gemmctl, dtype, order):
    weight = np.rint(normal(5, 141) * 20)
    expected, _ = quantize(gemmctl, weight, "int4", "--group", "128")
    assert_same(quantize(gemmctl, weight.astype(dtype, order), "int4")[0], expected)


@pytest.mark.parametrize("order", "CF")
def test_blocks_stay_aligned_in_a_file_that_is_sent_in_parts(gemmctl, order):
    weight = normal(1300, 3500, dtype="f8").copy(order)  # over 32 MiB
    weight *= 8.0 ** (np.arange(1300) // 128 % 2)[:, None]
    values, said = quantize(gemmctl, weight, "int8", "--group", "128x128")
    assert_nearest(values, weight, "int8", "128x128")
    assert_reported(said, values, weight)

    weight[1299, 7] = np.nan
    message = gemmctl.refusal(gemmctl.save("w.npy", weight), "--quantize", "int8")
    assert "w.npy: row 1300, column 8: nan cannot be quantised" in message


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("value", ["nan", "-inf", "1e+300"])
def test_what_cannot_be_quantised_is_named_and_the_old_matrix_stays(gemmctl, value, order):
    weight = normal(4, 40, dtype="f8").copy(order)
    before, _ = quantize(gemmctl, weight, "int8")
    weight[2, 33] = float(value)
    for flags in ["--quantize", "int4"], ["--append"]:
        message = gemmctl.fails("put", "w", gemmctl.save("bad.npy", weight), *flags)
        assert f"bad.npy: row 3, column 34: {value} cannot be quantised" in message
    assert_same(gemmctl.fetch("w"), before)


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        (np.ones((2, 3, 4)), "it is 2x3x4, and only a single matrix"),
        (np.ones((2, 0)), "it is 2x0, and only a single matrix with columns"),
        (np.ones((2, 3), "c8"), "it is c64, and only real values"),
    ],
)
def test_only_a_real_matrix_is_quantised(gemmctl, weight, cause):
    assert cause in gemmctl.refusal(gemmctl.save("w.npy", weight), "--quantize", "fp8")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--quantize int3", "int4, int8 or fp8"),
        ("--quantize none", "int4, int8 or fp8"),
        ("--quantize int4 --group 0", "32, 64 or 128"),
        ("--quantize int4 --group 48", "32, 64 or 128"),
        ("--group 64", "--group needs --quantize"),
    ],
)
def test_wrong_options_are_wrong_usage(gemmctl, flags, cause):
    assert cause in gemmctl.fails("put", "w", "w.npy", *flags.split(), status=2)


def test_dtype_does_not_round_behind_the_report(gemmctl):
    weight = normal(3, 40) * 1e6
    values, said = quantize(gemmctl, weight, "int8", "--dtype", "f16")
    assert_nearest(values, weight, "int8", "128")
    assert_reported(said, values, weight)


def test_zeros_lose_nothing(gemmctl):
    values, said = quantize(gemmctl, np.zeros((3, 5), "f4"), "int4")
    assert_same(values, np.zeros((3, 5), "f4"))
    assert "relative RMS error 0, largest error 0\n" in said


@pytest.mark.parametrize(
    ("packing", "group"), [("int4", "32"), ("fp8", "128x128"), ("int8", "row")]
)
def test_appended_rows_are_packed_as_the_name_is(gemmctl, packing, group):
    parts = [normal(0, 77), normal(5, 77), normal(77), normal(130, 77, dtype="f2")]
    alone = [quantize(gemmctl, part, packing, "--group", group)[0] for part in parts[::-1]][::-1]
    for part, values in zip(parts[1:], alone[1:], strict=True):
        said = gemmctl("put", "--append", "w", gemmctl.save("rows.npy", part)).stderr
        assert_reported(said, values, part)
        assert "converted" not in said
    assert_same(gemmctl.fetch("w"), np.vstack(alone))


def test_an_append_cannot_change_the_packing_or_the_width(gemmctl):
    before, _ = quantize(gemmctl, normal(2, 40), "int4", "--group", "32")
    gemmctl("put", "dense", "w.npy")
    for name, state in ("w", "int4 in groups of 32"), ("dense", "not packed"):
        message = gemmctl.fails("put", "--append", name, "w.npy", "--quantize", "int4")
        assert f"{name} is {state}, and new rows cannot be int4 in groups of 128; leave" in message
    assert "rows of 40" in gemmctl.fails("put", "--append", "w", gemmctl.save("x.npy", normal(41)))
    gemmctl("put", "--append", "w", "w.npy", "--quantize", "int4", "--group", "32")
    assert_same(gemmctl.fetch("w"), np.vstack([before, before]))


@pytest.mark.parametrize(
    ("packing", "group", "fields", "bits"),
    [
        ("int4", "64", {"group": 64, "blocks": False}, 4 + (32 + 8) / 64),
        ("int8", "row", {"group": 0, "blocks": False}, 8 + 32 / 4096),
        ("fp8", "128x128", {"group": 128, "blocks": True}, 8 + 32 / 128),
    ],
)
def test_ls_shows_the_packing_and_the_true_bytes(gemmctl, packing, group, fields, bits):
    quantize(gemmctl, normal(64, 4096), packing, "--group", group)
    (entry,) = json.loads(gemmctl("ls", "w", "--json").stdout)["names"]
    assert (entry["dtype"], entry["shape"]) == ("f32", [64, 4096])
    assert entry["packing"] == {"type": packing, "reordered": False, **fields}
    assert 0 <= entry["bytes"] / 64 - 4096 * bits / 8 < 128  # a row is padded

    gemmctl("put", "dense", "w.npy")
    text = gemmctl("ls").stdout
    assert re.search(
        rf"^w +\S+ +no +{packing} +{group} +64x4096 +{entry['bytes'] // 1024} KiB", text, re.M
    )
    assert re.search(r"^dense +\S+ +no +f32 +- +64x4096 ", text, re.M)
    assert "GROUP" not in gemmctl("ls", "dense").stdout


def rows_file(gemmctl, rows):
    save_file({"x": rows}, gemmctl.folder / "x.safetensors")
    return "x.safetensors"


def submit(gemmctl, operand, *flags):
    """The product with w, and what was said."""
    said = gemmctl("submit", operand, "@w", "--transpose-b", "-o", "d.safetensors", *flags).stderr
    (d,) = load_file(gemmctl.folder / "d.safetensors").values()
    return d, said


def product(rows, values):
    """The exact product, and the most that sums in f32 can be off."""
    rows, values = rows.astype("f8"), values.astype("f8")
    return rows @ values.T, (rows.shape[-1] + 1) * 2**-24 * (np.abs(rows) @ np.abs(values).T)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize(
    ("packing", "group", "shape"),
    [("int4", "32", (5, 197)), ("int8", "row", (197,)), ("fp8", "128x128", (2, 3, 197))],
)
def test_a_product_is_that_of_the_dequantised_values(gemmctl, packing, group, shape, dtype):
    values, _ = quantize(gemmctl, normal(131, 197), packing, "--group", group)
    rows = normal(*shape, dtype=dtype)
    exact, bound = product(rows, values)
    d, said = submit(gemmctl, rows_file(gemmctl, rows), "--check", "--out-dtype", "f32")
    assert said == "gemmctl: the check passed\n"
    assert d.shape == exact.shape
    assert np.all(np.abs(d - exact) <= bound)

    gemmctl("put", "x", "x.safetensors")
    assert_same(submit(gemmctl, "@x", "--check")[0], d.astype(dtype))


def test_wider_rows_become_bf16_unless_f16_is_asked_for(gemmctl):
    quantize(gemmctl, normal(9, 70), "int4")
    rows = normal(3, 70)
    d, said = submit(gemmctl, gemmctl.save("x.npy", rows), "--check")
    assert "x.npy: its f32 is converted to bf16" in said
    assert_same(d, submit(gemmctl, rows_file(gemmctl, rows.astype(BF16)))[0])

    d, said = submit(gemmctl, "x.npy", "--dtype", "f16")
    assert said == ""
    assert_same(d, submit(gemmctl, rows_file(gemmctl, rows.astype("f2")))[0])


def test_every_option_of_a_product_applies(gemmctl):
    values, _ = quantize(gemmctl, normal(37, 70), "int4", "--group", "32")
    rows, c, gate, bias = (
        normal(3, 70, dtype="f2"),
        normal(3, 37),
        normal(3, 37, seed=1),
        normal(37),
    )
    for name, array in {"x": rows.T, "c": c, "gate": gate, "bias": bias}.items():
        gemmctl.save(f"{name}.npy", array)
    flags = "--transpose-a --alpha 2 --beta -1 --c c.npy --bias bias.npy --activation relu"
    flags = [*flags.split(), "--gate", "gate.npy"]
    exact, bound = product(rows, values)
    bound = np.abs(gate) * (2 * bound + 2**-22 * (2 * np.abs(exact) + np.abs(c) + np.abs(bias)))
    exact = gate * np.maximum(2 * exact - c + bias, 0)
    for more in [], ["--reproducible"]:
        d, _ = submit(gemmctl, "x.npy", *flags, *more, "--check", "--out-dtype", "f32")
        assert np.all(np.abs(d - exact) <= bound)

    top, _ = submit(gemmctl, "x.npy", *flags, "--top-k", "4")
    best = np.argsort(-exact)[:, :4]
    assert_same(top[:, 4:], best.astype("f8"))
    assert np.all(
        np.abs(top[:, :4] - np.take_along_axis(exact, best, 1))
        <= np.take_along_axis(bound, best, 1)
    )


def test_explain_takes_a_packed_weight(gemmctl):
    quantize(gemmctl, normal(9, 70), "int4")
    text = gemmctl("explain", "3x70", "@w", "--transpose-b").stdout
    assert "product    3x9x70 bf16 by int4\nresult     3x9 bf16\n" in text
    rows = rows_file(gemmctl, normal(3, 70, dtype="f2"))
    plan = json.loads(gemmctl("explain", rows, "@w", "--transpose-b", "--json").stdout)
    assert (plan["shape"], plan["dtype"]) == ([3, 9], "f16")


@pytest.mark.parametrize("command", ["submit", "explain"])
def test_any_other_use_is_refused_with_its_mend(gemmctl, command):
    quantize(gemmctl, normal(4, 6), "int8")
    gemmctl("put", "dense", "w.npy")
    gemmctl.save("t.npy", normal(6, 4))
    only_b = "(@w) is packed, and so can only be B, with --transpose-b; for any other use, write"
    for line, mend in {
        "@w t.npy": f"A {only_b}",
        "@w @w --transpose-b": f"A {only_b}",
        "w.npy t.npy --beta 1 --c @w": f"C {only_b}",
        "w.npy t.npy --gate @w": f"gate {only_b}",
        "w.npy t.npy --bias @w": f"bias {only_b}",
        "w.npy @w": "B (@w) is packed, and so needs --transpose-b",
        "t.npy @w": "if it is kxn, quantise its transpose",
        "t.npy @w --transpose-b": "it would fit if the transpose of B had been quantised",
        "w.npy @w --transpose-b --dtype f32": "cannot be f32; use --dtype f16 or --dtype bf16",
        "@dense @w --transpose-b": "to bf16; put it again with --dtype bf16",
    }.items():
        assert mend in gemmctl.fails(command, *line.split())
