"""Packed weights as the daemon plans and places them for a GPU. The CPU poses as one."""

import shutil

import numpy as np
import pytest
from conftest import BUILD

import gemmd

WEIGHT = np.random.default_rng(0).standard_normal((37, 45), np.float32)


@pytest.fixture
def start_with_gpu(start_daemon, tmp_path):
    """gemmd looks for its workers beside itself."""
    shutil.copy(BUILD / "bin/gemmd", tmp_path)
    (tmp_path / "gemmd-worker-cpu").symlink_to(BUILD / "bin/gemmd-worker-cpu")
    poser = tmp_path / "gemmd-worker-cuda"
    poser.write_text(
        f"#!/bin/sh\nexport MISCHIEF_POSING=1 NOTIFY_SOCKET='{tmp_path}/notify'\n"
        f"exec '{BUILD}/tests/mischievous-cpu' \"$@\""
    )
    poser.chmod(0o755)
    return lambda devices: start_daemon(
        "--device", devices, "--pool-size", "64M", program=tmp_path / "gemmd"
    )


def test_beside_a_cpu_the_gpu_keeps_a_packed_weight_and_either_can_use_it(
    start_with_gpu,
):
    path, x = start_with_gpu("cuda:0,cpu").socket, np.eye(45, dtype=np.float16)
    with gemmd.connect(path) as client:
        w = client.put("w", WEIGHT, quantize="int8")
        assert "on cuda:0" in repr(w)
        values = w.numpy()
        assert np.array_equal(x @ w.T, values.T)
        assert np.array_equal(client.append("w", WEIGHT).numpy(), np.tile(values, (2, 1)))

    for device in 0, 1:
        with gemmd.connect(path, device=device) as client:
            w = client.get("w")
            for write in (
                lambda out, client=client, w=w: client.matmul(x, w.T, out=out),
                lambda out, client=client, w=w: client.copy(out, w.T),
            ):
                out = client.zeros((45, 74), np.float32, exportable=True)  # it cannot move
                write(out)
                assert np.array_equal(out.numpy(), np.tile(values.T, (1, 2)))
