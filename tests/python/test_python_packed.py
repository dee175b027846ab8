"""Packed weights from Python. Every product is compared with NumPy's, of the values read back."""

import pickle

import numpy as np
import pytest
from conftest import wait_until
from whole_numbers import BF16, E4M3, assert_same

import gemmd
from gemmd import _packing

TYPES, GROUPS = ["int4", "int8", "fp8"], [32, 64, 128, "row", "128x128"]


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def assert_product(d, x, values):
    """d is x @ values.T, summed in float32 and then rounded to its own type."""
    x, values = x.astype("f8"), values.astype("f8")
    exact = x @ values.T
    bound = (x.shape[-1] + 1) * 2.0**-24 * (abs(x) @ abs(values.T))
    rounding = {np.dtype("f4"): 0, np.dtype("f2"): 2.0**-11, np.dtype(BF16): 2.0**-8}[d.dtype]
    bound += rounding * (abs(exact) + bound) + 2.0**-25
    assert d.shape == exact.shape
    assert (abs(d.astype("f8") - exact) <= bound).all()


def assert_loss(loss, kept, given):
    errors = kept.astype("f8") - given
    assert loss.largest == pytest.approx(abs(errors).max())
    assert loss.relative_rms == pytest.approx(np.linalg.norm(errors) / np.linalg.norm(given))


def refused(match):
    return pytest.raises(gemmd.InvalidArgumentError, match=match)


@pytest.fixture
def w(client):
    return client.put("w", normal(37, 75), quantize="int4", group=32)


@pytest.mark.parametrize("fault", [0.01, np.nan])
def test_the_comparison_fails_for_one_wrong_element(fault):
    x, values = normal(3, 75), normal(37, 75)
    assert_product(d := x @ values.T, x, values)
    d[-1, -1] += fault
    with pytest.raises(AssertionError):
        assert_product(d, x, values)


# Making them


def test_codes_are_kept_exactly_in_reordered_groups(client):
    rng = np.random.default_rng(1)
    groups = rng.permutation(np.arange(75) // 32)
    codes, zeros = rng.integers(0, 16, (9, 75), np.int8), rng.integers(0, 17, (9, 3), np.int8)
    scales = rng.uniform(0.5, 2, (9, 3)).astype(np.float16)
    w = _packing.allocate(client, gemmd.Packing("int4", 32), (9, 75), groups)
    for rows in slice(0, 4), slice(4, 9):
        _packing.pack(w, rows.start, codes[rows], scales[rows], zeros[rows])
    assert np.array_equal(w.numpy(), scales.astype("f4")[:, groups] * (codes - zeros[:, groups]))
    assert (w.packing, w.loss) == (("int4", 32), None)


def test_the_loss_adds_up_over_calls(client):
    values = np.random.default_rng(2).standard_normal((9, 75), np.float32)
    w = _packing.allocate(client, gemmd.Packing("int8", "row"), values.shape)
    _packing.quantize(w, 0, values[:4])
    _packing.quantize(w, 4, values[4:])
    assert_loss(w.loss, w.numpy(), values)


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("quantize", TYPES)
def test_put_rounds_to_near_values_and_products_use_those(client, quantize, group):
    step = {"int4": 2 / 15, "int8": 1 / 127, "fp8": 32 / 448}[quantize]  # over the largest value
    for n, k in (1, 1), (131, 1), (1, 33), (7, 127), (130, 259):
        given = normal(n, k)
        w = client.put("w", given, quantize=quantize, group=group)
        values = w.numpy()
        assert (w.packing, w.shape, values.dtype) == ((quantize, group), (n, k), np.float32)
        assert abs(values - given).max() <= 0.501 * step * abs(given).max()
        assert_loss(w.loss, values, given)
        for dtype in np.float16, BF16:
            x = normal(5, k, dtype=dtype)
            assert_product(client.matmul(x, w.T, out_dtype=np.float32), x, values)


def test_a_matrix_tells_its_packing_its_bytes_and_its_loss(client):
    w = client.put("told", normal(256, 1024), quantize="int4")
    (entry,) = (entry for entry in client.names() if entry["name"] == "told")
    assert entry["packing"] == {"type": "int4", "group": 128, "blocks": False, "reordered": False}
    assert w.nbytes == w.T.nbytes == 2 * w[:128].nbytes == entry["bytes"] < 0.7 * w.size
    start = "<gemmd.Matrix 'told' 256x1024 int4 in groups of 128 on cpu"
    figures = f"RMS error {100 * w.loss.relative_rms:.3g}%, largest {w.loss.largest:.3g}"
    assert repr(w) == f"{start}, {figures}>"
    assert repr(client.get("told")) == f"{start}>"
    assert client.append("told", normal(64, 1024)).nbytes == w.nbytes * 5 // 4
    dense = client.put("dense", normal(2, 3))
    assert (dense.packing, dense.loss, dense.nbytes) == (None, None, 24)


def test_put_takes_any_real_matrix_in_any_memory(client, monkeypatch):
    monkeypatch.setattr(_packing, "_BLOCK_ELEMENTS", 1)
    given = normal(300, 70, dtype=E4M3).astype("f4")
    whole = _packing.allocate(client, gemmd.Packing("int8", "128x128"), given.shape)
    _packing.quantize(whole, 0, given)
    pinned = client.empty(given.shape, np.float32)
    pinned[:] = given
    sources = [given.astype(dtype) for dtype in ("f8", ">f4", "f2", BF16, E4M3)]
    sources += [given.tolist(), np.asfortranarray(given), given[::-1].copy()[::-1], pinned]
    sources += [client.put("dense", given.astype(BF16)), client.put("turned", given.T).T]
    for source in sources:
        w = client.put("w", source, quantize="int8", group=(128, 128))
        assert_same(w.numpy(), whole.numpy())
        assert w.loss == pytest.approx(whole.loss)


def test_put_takes_a_packed_matrix_as_its_values(client, w):
    for view in w, w.T, w[3:9, 5:40]:
        again = client.put("again", view, quantize="fp8")
        assert_same(again.numpy(), client.put("host", view.numpy(), quantize="fp8").numpy())
        dense = client.put("dense", view)
        assert dense.packing is None
        assert_same(dense.numpy(), view.numpy())


def test_put_waits_for_the_job_that_writes_its_value(client):
    a, b, out = normal(300, 200), normal(200, 301), np.zeros((300, 301), np.float32)
    future = client.submit(a, b, out=out)
    w = client.put("w", out, quantize="int8")
    assert_loss(w.loss, w.numpy(), future.result())


def test_a_matrix_of_no_rows_can_grow(client):
    empty, x = client.put("t", np.empty((0, 40)), quantize="int4"), normal(2, 40, dtype=BF16)
    assert (empty.nbytes, empty.loss.relative_rms, (x @ empty.T).shape) == (0, 0, (2, 0))
    table = client.append("t", normal(3, 40))
    assert_product(x @ table.T, x, table.numpy())


@pytest.mark.parametrize("group", [None, 0, -1, "row"])
def test_a_whole_row_has_several_spellings(client, group):
    assert client.put("w", normal(2, 3), quantize="fp8", group=group).packing == ("fp8", "row")


@pytest.mark.parametrize(
    ("value", "options", "cause"),
    [
        (normal(2, 3), {"quantize": "int3"}, "quantize: .* not 'int3'"),
        (normal(2, 3), {"quantize": True}, "quantize: .* not True"),
        (normal(2, 3), {"quantize": "int4", "group": 48}, "group: .* not 48"),
        (normal(2, 3), {"group": 32}, "group: it needs quantize"),
        (normal(3), {"quantize": "int4"}, "2 axes, not 1"),
        (normal(2, 2, 3), {"quantize": "int4"}, "2 axes, not 3"),
        (normal(2, 0), {"quantize": "int4"}, "columns, not 0"),
        (normal(2, 3, dtype="c8"), {"quantize": "int4"}, "value: complex64"),
        ([[1, 2]], {"quantize": "int4"}, "value: gemmd has no type int64"),
        ([[1, 2], [np.nan, 3]], {"quantize": "int8"}, r"\[1, 0\] is NaN"),
        ([[1, np.inf]], {"quantize": "fp8"}, r"\[0, 1\] is infinite"),
    ],
)
def test_a_put_that_is_refused_leaves_the_name_as_it_was(client, w, value, options, cause):
    with refused(cause):
        client.put("w", value, **options)
    assert_same(client.get("w").numpy(), w.numpy())


# Using them


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_rows_of_16_bits_go_as_they_are_in_any_shape(client, w, dtype):
    values = w.numpy()
    for shape in (), (1,), (0,), (2, 3), (2, 3, 2, 4):
        x = normal(*shape, 75, dtype=dtype)
        for d in client.matmul(x, w.T), client.submit(x, w.T).result():
            assert d.dtype == dtype
            assert_product(d, x, values)
        assert (x @ w.T).dtype == (x @ values.T).dtype
        assert_product(x @ w.T, x, values)
        plan = client.explain(x, w.T)
        assert (plan["shape"], plan["dtype"]) == ((*shape, 37), dtype)
    x = normal(4, 75, dtype=dtype)
    rows = client.put("x", x)
    assert_product(rows @ w.T, x, values)
    assert_product(np.matmul(x, w.T, out=np.empty((4, 37), "f4")), x, values)
    for out in np.empty((4, 37), "f4"), client.empty((4, 37), dtype), client.zeros((4, 37), dtype):
        assert client.matmul(rows, w.T, out=out) is out
        assert_product(np.asarray(out), x, values)


def test_the_epilogue_and_top_k_work_on_the_same_sums(client, w):
    x, bias, c, gate = normal(4, 75, dtype=BF16), normal(37), normal(4, 37), normal(4, 37, seed=1)
    assert_product(sums := x @ w.T, x, w.numpy())
    options = {"alpha": 2, "bias": bias, "c": c, "gate": gate, "activation": "relu"}
    d = client.matmul(x, w.T, out_dtype=np.float32, **options)
    bound = 4 * 2.0**-24 * abs(gate) * (2 * abs(sums) + abs(c) + abs(bias))
    assert (abs(d - gate * np.maximum(2 * sums.astype("f8") + c + bias, 0)) <= bound).all()
    best, indices = client.top_k(x, w.T, 5)
    assert indices.tolist() == np.argsort(-sums)[:, :5].tolist()
    for row in range(4):
        assert_product(best[row], x[row], w.numpy()[indices[row]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wider_rows_become_bfloat16_with_one_warning(client, w, dtype):
    x = normal(4, 75, dtype=dtype)
    narrow = x.astype(BF16)
    with pytest.warns(gemmd.NarrowingWarning, match="converted to bfloat16") as warned:
        found, *products = (
            client.top_k(x, w.T, 3),
            client.matmul(x, w.T),
            client.submit(x, w.T).result(),
        )
    assert [warning.filename for warning in warned] == [__file__]
    for d in products:
        assert_same(d, client.matmul(narrow, w.T))
    assert_same(found.values, client.top_k(narrow, w.T, 3).values)
    with refused("too large for bfloat16"):
        client.matmul(np.full(75, np.finfo(dtype).max), w.T)


def test_any_other_use_names_the_mend_and_moves_nothing(client, w):
    x, square = normal(4, 75, dtype=BF16), client.put("square", normal(75, 75), quantize="int8")
    wide = client.put("wide", x.astype("f4"))
    uses = [
        (x, square, r"as 75x75: write x @ w\.T"),
        (x.astype("f4"), square, r"x @ w\.T|never narrows"),
        (x, w[:9].T, "slice the result"),
        (x[:, :9], w[:, :9].T, "whole and transposed"),
        (x, w[0], "whole and transposed"),
        (w, x.T, r"write \(x\.T @ w\.T\)\.T"),
        (w, wide.T, "can only be b"),
        (w, w.T, "can only be b"),
        (wide, w.T, "not float32; make the Matrix"),
        (x.astype("i1"), w.T, "not int8; use astype"),
        (x.astype("c8"), w.T, "not complex64; use astype"),
    ]
    before = client.status()["pool"]["used_bytes"]
    for a, b, mend in uses:
        for call in client.matmul, client.submit, client.explain, np.matmul:
            with refused(mend):
                call(a, b)
    for dtype in "f4", "f8":
        with refused(r"never narrows .* x\.astype\(ml_dtypes\.bfloat16\)"):
            x.astype(dtype) @ w.T
    with refused("use client.matmul"):
        np.matmul(x, w.T, dtype="f4")
    with refused("gate: a packed matrix can only be b"):
        client.matmul(normal(37, 2), normal(2, 75), gate=w)
    assert client.status()["pool"]["used_bytes"] == before


def test_of_a_matrix_that_has_grown_only_the_first_rows_are_multiplied(client, w):
    with refused("whole and transposed"):
        normal(4, 75, dtype=BF16) @ pickle.loads(pickle.dumps(w))[:9].T
    longer = pickle.loads(pickle.dumps(client.append("w", normal(3000, 75))))
    values = longer.numpy()
    for count in 1, 37, 2999:
        for x in normal(4, 75, dtype=BF16), normal(700, 75, dtype=BF16):  # merged, and cut
            assert_product(x @ longer[:count].T, x, values[:count])
    for block in longer[1:], longer[1:9], longer[:9:2], longer[:9, :74]:
        with refused("whole and transposed"):
            normal(4, block.shape[1], dtype=BF16) @ block.T


def test_a_pickle_carries_the_name_and_checks_the_packing(client, w):
    x, pickled = normal(4, 75, dtype=BF16), pickle.dumps(w.T)
    b = pickle.loads(pickled)
    assert b.packing == w.packing
    assert_product(x @ b, x, w.numpy())
    assert_product(client.matmul(x, b), x, w.numpy())
    client.append("w", normal(1, 75))
    assert_same(pickle.loads(pickled).numpy(), w.T.numpy())
    for shorter in pickle.loads(pickled), pickle.loads(pickle.dumps(pickle.loads(pickled))), b:
        assert_product(x @ shorter, x, w.numpy())
        assert_product(client.matmul(x, shorter), x, w.numpy())
    client.put("w", normal(37, 75), quantize="int8")
    with refused("it was int4 in groups of 32 .* and is int8"):
        pickle.loads(pickled)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("quantize", "group"), [("int4", 64), ("int8", "row"), ("fp8", "128x128")])
def test_append_quantises_as_the_name_is_packed(client, quantize, group):
    def alone(rows):
        return client.put("alone", np.atleast_2d(rows), quantize=quantize, group=group)

    first = client.put("t", normal(5, 150), quantize=quantize, group=group)
    parts, x = [first.numpy()], normal(2, 150, dtype=BF16)
    other = client.put("other", normal(4, 150), quantize="int8")
    for rows in normal(140, 150, dtype="f8"), normal(150), client.put("d", x), other, other[1]:
        table, expected = client.append("t", rows), alone(rows)
        parts.append(expected.numpy())
        assert (table.packing, table.loss) == (first.packing, expected.loss)
    with refused("rows of 150"):
        client.append("t", normal(2, 149))
    with refused("is NaN"):
        client.append("t", np.full(150, np.nan))
    assert_same(client.get("t").numpy(), np.concatenate(parts))
    assert_product(x @ table.T, x, np.concatenate(parts))
    assert_product(x @ first.T, x, parts[0])


# Reloads and replicas


def put_reordered(client, name, n, k):
    rng = np.random.default_rng(3)
    groups = rng.permutation(np.arange(k) // 64)
    codes = rng.integers(0, 16, (n, k), np.int8)
    scales = rng.uniform(0.5, 2, (n, groups.max() + 1)).astype(np.float16)
    w = _packing.allocate(client, gemmd.Packing("int4", 64), (n, k), groups)
    _packing.pack(w, 0, codes, scales)
    w._open_buffer().publish(name.encode(), False, False)
    return scales.astype("f4")[:, groups] * (codes - 8)


@pytest.mark.parametrize("devices", ["cpu", "cpu,cpu"])
def test_packed_names_survive_a_reload(start_daemon, devices):
    daemon = start_daemon("--device", devices, "--pool-size", "16M")
    x = normal(3, 203, dtype=BF16)
    with (
        gemmd.connect(daemon.socket, device=0) as near,
        gemmd.connect(daemon.socket, device=devices.count(",")) as far,
    ):
        values = {"reordered": put_reordered(far, "reordered", 41, 203)}
        old = near.put("grown", normal(9, 203), quantize="fp8", group=32)
        old_values = old.numpy()
        for turn in range(2):
            values["grown"] = near.append("grown", normal(30, 203, seed=turn)).numpy()
            handles, names = {name: near.get(name) for name in values}, near.names()
            daemon.reload()
            assert near.names() == names
            for name, expected in values.items():
                for w in handles[name], near.get(name), far.get(name):
                    assert w.packing == handles[name].packing
                    assert_same(w.numpy(), expected)
                    assert_product(x @ w.T, x, expected)
            assert_same(old.numpy(), old_values)
            assert_product(x @ old.T, x, old_values)
        with pytest.raises(gemmd.Error, match="reordered groups cannot be appended"):
            near.append("reordered", normal(1, 203))


@pytest.mark.parametrize("kind", ["reordered", "grown"])
def test_a_replica_of_a_packed_name_gives_right_results(start_daemon, kind):
    daemon = start_daemon("--device", "cpu,cpu", "--pool-size", "16M")
    x = normal(3, 1003, dtype=BF16)
    with (
        gemmd.connect(daemon.socket, device=0) as near,
        gemmd.connect(daemon.socket, device=1) as far,
    ):
        if kind == "reordered":
            values = put_reordered(near, "w", 501, 1003)
        else:
            values = near.put("w", normal(501, 1003), quantize="int8").numpy()

        def runs_on_a_replica():
            before = far.status()["workers"][0]["device_us"]
            assert_product(x @ far.get("w").T, x, values)
            owner, other = far.status()["workers"]
            return owner["device_us"] == before and other["pool"]["replica_bytes"] > 0

        wait_until(runs_on_a_replica, "the replica serves")
        if kind == "grown":
            old, old_values = far.get("w"), values
            values = near.append("w", normal(7, 1003)).numpy()
            wait_until(runs_on_a_replica, "a replica of all the rows serves")
        daemon.reload()
        wait_until(runs_on_a_replica, "a replica serves after the reload")
        assert_same(far.get("w").numpy(), values)
        if kind == "grown":
            assert_product(x @ old.T, x, old_values)
