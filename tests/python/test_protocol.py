"""A client written from docs/protocol.md alone, with none of the project's codec."""

import fcntl
import mmap
import os
import re
import socket
import struct

import msgpack
import numpy as np
import pytest
from conftest import PATIENCE_S, ROOT

PAGE = (ROOT / "docs/protocol.md").read_text()


class Wire:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE_S)
        self.socket.connect(path)
        self.last_id = 0
        self.replies = {}
        self.descriptors = []
        self.hello = self.call("hello", version=1)

    def send(self, op, descriptors=(), **keys):
        self.last_id += 1
        body = msgpack.packb({"op": op, "id": self.last_id, **keys})
        header = struct.pack("<II", len(body), len(descriptors))
        socket.send_fds(self.socket, [header], descriptors)
        self.socket.sendall(body)
        self.replies[self.last_id] = {"chunks": b"", "panels": []}
        return self.last_id

    def _read(self, size):
        data = b""
        while len(data) < size:
            more, descriptors, _, _ = socket.recv_fds(self.socket, size - len(data), 1)
            assert more, "the daemon hung up"
            data += more
            self.descriptors += descriptors
        return data

    def finish(self, request):
        while not {"ok", "error"} & self.replies[request].keys():
            frame = msgpack.unpackb(self._read(struct.unpack("<II", self._read(8))[0]))
            reply = self.replies[frame["id"]]
            if "chunk" in frame:
                assert frame["chunk"]["offset"] == len(reply["chunks"])
                reply["chunks"] += frame["chunk"]["data"]
            elif "panel" in frame:
                reply["panels"].append(frame["panel"])
            else:
                reply.update(frame)
        return self.replies.pop(request)

    def call(self, op, **keys):
        reply = self.finish(self.send(op, **keys))
        assert reply.get("ok"), reply
        return reply

    def fetch(self, op, **keys):
        reply = self.call(op, **keys)
        assert reply["dtype"] == "f32"
        return np.frombuffer(reply["chunks"], "<f4").reshape(reply["shape"])


@pytest.fixture
def wire(daemon):
    connection = Wire(daemon.socket)
    yield connection
    connection.socket.close()


def matrix(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype("<f4")


def inline(array):
    return {"dtype": "f32", "shape": list(array.shape), "data": array.tobytes()}


def documented(heading):
    """The keys in the first column of the first table under a heading."""
    table = re.search(rf"^#+ {heading}\n.*?^\|---.*?\n(.*?\|)\n(?!\|)", PAGE, re.M | re.S)[1]
    return {key for row in table.splitlines() for key in re.findall(r"`(\w+)`", row.split("|")[1])}


def test_the_reports_have_the_documented_keys(wire):
    options = {"precision", "gate", "silu", "gelu_erf", "packing", "publish_once"}
    assert set(wire.hello["features"]) == documented("Operations") | options
    assert wire.hello.keys() - {"id", "ok", "chunks", "panels"} == documented("hello")
    assert wire.call("status")["report"].keys() == documented("status")


def test_inline_products(wire):
    a, b, c, bias = matrix(5, 2, 3), matrix(4, 3), matrix(5, 2, 4), matrix(4)
    columns = {**inline(b), "shape": [3, 4], "strides": [1, 3], "offset": 4}
    columns["data"] = bytes(4) + b.tobytes()
    assert np.array_equal(wire.fetch("gemm", a=inline(a[0]), b=columns), a[0] @ b.T)

    keys = {"a": inline(a), "b": {**inline(b), "transpose": True}, "c": inline(c)}
    d = wire.fetch("gemm", **keys, bias=inline(bias), alpha=2, beta=-0.5, activation="relu")
    assert np.array_equal(d, np.maximum(2 * a @ b.T - 0.5 * c + bias, 0))

    tall, wide = matrix(1500, 2), matrix(2, 1100)
    assert np.array_equal(wire.fetch("gemm", a=inline(tall), b=inline(wide)), tall @ wide)


def test_a_host_buffer_with_panels(wire):
    a, b = matrix(700, 300), matrix(300, 500)
    size = 4 * 700 * 500
    memfd = os.memfd_create("d", os.MFD_ALLOW_SEALING)
    os.ftruncate(memfd, size)
    fcntl.fcntl(memfd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    d = np.frombuffer(mmap.mmap(memfd, size), "<f4").reshape(700, 500)
    handle = wire.call("attach", descriptors=[memfd], size=size)["buffer"]
    os.close(memfd)

    view = {"buffer": handle, "dtype": "f32", "shape": [700, 500]}
    reply = wire.call("gemm", a=inline(a), b=inline(b), d=view, panels=True)
    assert np.array_equal(d, a @ b)
    assert sum(np.prod(panel["shape"]) for panel in reply["panels"]) == d.size
    assert reply["timing"].keys() == {"queue_ns", "copy_ns", "compute_ns"}


def test_a_name_and_a_block_of_it_with_no_wait_between(wire):
    w, x = matrix(9, 7), matrix(2, 4)
    made = wire.call("allocate", dtype="f32", shape=[9, 7])
    wire.send("copy", **{"from": inline(w), "to": {"buffer": made["buffer"]}})
    wire.send("publish", buffer=made["buffer"], name="w")
    wire.send("free", buffer=made["buffer"])
    block = {"name": "w", "offset": 4 * (3 * made["strides"][0] + 2), "shape": [4, 5]}
    assert np.array_equal(wire.fetch("gemm", a=inline(x), b=block), x @ w[3:7, 2:7])

    assert [entry["name"] for entry in wire.call("list")["report"]["names"]] == ["w"]
    opened = wire.call("open", name="w")["buffer"]
    wire.call("remove", name="w")
    assert np.array_equal(wire.fetch("copy", **{"from": {"buffer": opened}}), w)


def int4_records(codes, scales, zeros, positions):
    n, k = codes.shape
    p = positions
    nibbles = np.zeros((n, -(-k // 128) * 128), np.uint8)
    nibbles[
        :, p // 128 * 128 + 32 * (p // 2 % 4) + 8 * (p // 32 % 4) + p // 8 % 4 + 4 * (p % 2)
    ] = codes
    rows = np.hstack([nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales.view(np.uint8), zeros])
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % 128)])
    preface = positions.astype("<u4").view(np.uint8)
    return np.vstack(
        [np.pad(preface, (0, -preface.size % rows.shape[1])).reshape(-1, rows.shape[1]), rows]
    )


def test_a_packed_matrix_is_filled_with_records_and_read_as_values(wire):
    random = np.random.default_rng(0)
    n, k = 5, 203
    codes, zeros = (
        random.integers(0, 16, (n, k), np.uint8),
        random.integers(0, 17, (n, 7), np.uint8),
    )
    scales, positions = random.standard_normal((n, 7), np.float32), random.permutation(k)
    values = scales[:, positions // 32] * (codes.astype(np.float32) - zeros[:, positions // 32])
    packing = {"type": "int4", "group": 32, "blocks": False, "reordered": True}
    made = wire.call("allocate", packing=packing, shape=[n, k])
    assert (made["dtype"], made["strides"], made["packing"]) == ("f32", [k, 1], packing)

    def fill_and_read(records):
        source = {"dtype": "i8", "shape": records.shape, "data": records.tobytes()}
        wire.call("copy", **{"from": source, "to": {"buffer": made["buffer"], "dtype": "i8"}})
        return wire.fetch("copy", **{"from": {"buffer": made["buffer"]}})

    records = int4_records(codes, scales, zeros, positions)
    assert np.array_equal(fill_and_read(records), values)
    records[0, :4] = 255  # a position beyond the row stays within the matrix
    assert np.array_equal(fill_and_read(records)[:, 0], values[:, positions.argmin()])
    wire.call("publish", buffer=made["buffer"], name="w")
    [entry] = wire.call("list")["report"]["names"]
    assert (entry["shape"], entry["packing"], entry["bytes"]) == ([n, k], packing, made["size"])


def test_explain_needs_no_memory_and_an_exportable_buffer_brings_a_descriptor(wire):
    plan = wire.call(
        "explain", a={"dtype": "bf16", "shape": [33, 65]}, b={"dtype": "bf16", "shape": [65, 17]}
    )
    assert plan["shape"] == [33, 17]
    assert plan["reason"]
    assert plan["predicted_us"] > 0
    assert wire.call("allocate", size=100, exportable=True)["size"] >= 100
    os.close(wire.descriptors.pop())


@pytest.mark.parametrize(
    ("op", "keys", "error", "words"),
    [
        ("gemm", {"gamma": 1}, "invalid_argument", "gamma"),
        ("gemm", {"b": {"name": "absent"}}, "not_found", "absent"),
        ("gemm", {"b": {**inline(matrix(2, 2)), "offset": 4}}, "invalid_argument", "byte 20"),
        ("gemm", {"priority": 11}, "invalid_argument", "priority"),
        ("explain", {"c": {"buffer": 99}}, "not_found", "99"),
    ],
)
def test_a_bad_request_is_explained_and_the_connection_goes_on(wire, op, keys, error, words):
    x = matrix(2, 2)
    reply = wire.finish(wire.send(op, **{"a": inline(x), "b": inline(x), **keys}))
    assert reply["error"] == error
    assert words in reply["message"]
    assert np.array_equal(wire.fetch("gemm", a=inline(x), b=inline(x)), x @ x)
