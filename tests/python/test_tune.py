"""gemmctl tune, from the command to the daemon's file and back. No time is judged here."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest
from conftest import DEVICE, PATIENCE_S, wait_until
from gemmctl_driver import GEMMCTL, Gemmctl

import gemmd

SHAPE = "f32,33,65,17,nn\n"
EXPLAIN = ["explain", "33x17", "17x65", "--dtype", "f32"]


@pytest.fixture
def start(start_daemon, tmp_path):
    def started(*arguments, state=tmp_path / "state"):
        return Gemmctl(start_daemon("--state-directory", state, *arguments), tmp_path)

    return started


def tune(gemmctl, *arguments):
    return json.loads(gemmctl("tune", "--json", *arguments).stdout)["devices"][0]


def reason(gemmctl, *arguments):
    return json.loads(gemmctl(*arguments, "--json").stdout)["reason"]


def test_measured_plans_are_used_and_outlive_the_daemon(start, tmp_path):
    gemmctl = start()
    assert "measured" not in reason(gemmctl, *EXPLAIN)
    saved = '\ufeffdtype,m,n,k,layout\r\n"f32",33,65,17,"nn"\r\nc64;5;7;9;tn;1;2;3;4\r\n;;;;\r\n'
    device = tune(gemmctl, gemmctl.write(saved))
    products = device["products"]
    assert [row["product"] for row in products] == ["f32-33x65x17-nn", "c64-4x5x7x9-tn"]
    assert all(0 < row["after_us"] <= row["before_us"] and row["timed"] > 0 for row in products)
    assert [str(path) for path in (tmp_path / "state").iterdir()] == [device["file"]]
    plan = gemmctl(*EXPLAIN).stdout
    assert "measured on 2" in plan
    assert "measured" not in reason(gemmctl, *EXPLAIN, "--reproducible")

    gemmctl.daemon.stop()
    assert start()(*EXPLAIN).stdout == plan


def test_the_products_that_ran_are_tuned_once_and_stay_right(start):
    gemmctl = start()
    random = np.random.default_rng(1)
    x, w = (random.integers(-3, 4, shape).astype(np.float32) for shape in [(3, 301), (301, 203)])
    bias = np.arange(203, dtype=np.float32)
    with gemmd.connect(gemmctl.daemon.socket) as client:
        weights = client.put("w", w)
        client.matmul(x, weights, bias=bias)
        client.matmul(x[:2], weights, reproducible=True)
        gemmctl(*EXPLAIN)
        assert [row["product"] for row in tune(gemmctl)["products"]] == ["f32-3x203x301-nn"]
        assert "products   none" in gemmctl("tune").stdout
        assert np.array_equal(client.matmul(x, weights, bias=bias), x @ w + bias)


def test_a_product_that_is_cut_has_its_parts_tuned(start, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # so that it is long on any machine
    gemmctl = start()
    side = 1024 if DEVICE == "cpu" else 8192
    dtype = "f64" if DEVICE == "cpu" else "bf16"
    [row] = tune(gemmctl, gemmctl.write(f"{dtype},{4 * side},{side},{side // 2},nn"))["products"]
    assert not row["product"].startswith(f"{dtype}-{4 * side}x{side}x")
    shapes = [f"{4 * side}x{side // 2}", f"{side // 2}x{side}"]
    assert "measured" in reason(gemmctl, "explain", *shapes, "--dtype", dtype)


def test_a_damaged_file_is_ignored_with_a_log_line_and_then_replaced(start, tmp_path, capfd):
    gemmctl = start()
    gemmctl("tune", gemmctl.write(SHAPE))
    gemmctl.daemon.stop()
    [path] = (tmp_path / "state").iterdir()
    path.write_text(path.read_text().replace("33x17", "33x18"))
    gemmctl = start()
    assert "measured" not in reason(gemmctl, *EXPLAIN)
    assert f"kept in    {path}" in gemmctl("tune", gemmctl.write(SHAPE)).stdout
    gemmctl.daemon.stop()
    assert f"ignoring {path}: it is damaged" in capfd.readouterr().err
    assert "33x17" in path.read_text()


def test_results_that_cannot_be_kept_are_told_of_and_still_used(start, tmp_path):
    gemmctl = start(state="")
    assert "will forget" in gemmctl("tune", gemmctl.write(SHAPE)).stderr
    gemmctl = start(state=tmp_path / "no" / "such")
    result = gemmctl("tune", gemmctl.write(SHAPE), check=False)
    assert result.returncode == 1
    assert "cannot write" in result.stderr
    assert "measured" in reason(gemmctl, *EXPLAIN)


def test_a_bad_line_stops_it_at_once_and_a_shape_too_large_does_not(start):
    gemmctl = start("--pool-size", "64M")
    assert "input:2: layout" in gemmctl.fails("tune", gemmctl.write(SHAPE + "f32,1,1,1,xy\n"))
    assert "measured" not in reason(gemmctl, *EXPLAIN)
    result = gemmctl("tune", gemmctl.write("f64,1,4000,4000,nn\n" + SHAPE), check=False)
    assert result.returncode == 1
    assert "timing this product needs" in result.stderr
    assert "measured" in reason(gemmctl, *EXPLAIN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("dtype,n,m,k,layout\n" + SHAPE, "in the order dtype, m, n, k"),
        ('"DType";"M";"layout";"N";"K"\n', "in the order dtype, m, n, k"),
        ("dtype,m,n,k,layout\rf32,33,65,17,nn\r", "not with CR alone"),
        ("# layers\rf32,33,65,17,nn\r", "not with CR alone"),
        (SHAPE.replace(",", "\t"), "commas or semicolons"),
        (SHAPE.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_file_that_would_be_misread_is_refused_with_the_cause(start, content, cause):
    gemmctl = start()
    assert cause in gemmctl.fails("tune", gemmctl.write(content))


def test_a_header_may_have_other_names_and_a_shape_a_comment(start):
    gemmctl = start()
    path = gemmctl.write("dtype,rows,cols,K,trans\nf32,33,65,17,nn # the head, untied\n")
    assert [row["product"] for row in tune(gemmctl, path)["products"]] == ["f32-33x65x17-nn"]


def test_it_goes_on_when_the_worker_dies(start, tmp_path):
    gemmctl = start()
    command = [GEMMCTL, "tune", "--json", gemmctl.write(SHAPE * 3)]
    worker = gemmctl.daemon.status()["workers"][0]["pid"]
    os.kill(worker, signal.SIGSTOP)
    with subprocess.Popen(
        command, cwd=tmp_path, env=gemmctl.daemon.env, stdout=subprocess.PIPE
    ) as tuner:
        try:
            wait_until(lambda: gemmctl.daemon.status()["jobs"]["active"], "it has begun")
        finally:
            os.kill(worker, signal.SIGKILL)
        report = json.loads(tuner.communicate(timeout=PATIENCE_S)[0])
    assert len(report["devices"][0]["products"]) == 3


def test_others_are_served_meanwhile_and_an_interruption_keeps_what_is_done(start, tmp_path):
    gemmctl = start()
    shapes = gemmctl.write(SHAPE + "f64,200,200,200,nn\n" * 100_000)
    command = [GEMMCTL, "tune", shapes]
    with subprocess.Popen(
        command, cwd=tmp_path, env=gemmctl.daemon.env, stdout=subprocess.PIPE, text=True
    ) as tuner:
        try:
            wait_until(lambda: "measured" in reason(gemmctl, *EXPLAIN), "one shape is tuned")
            with gemmd.connect(gemmctl.daemon.socket) as client:
                assert np.array_equal(client.matmul(np.eye(3), np.eye(3)), np.eye(3))
        finally:
            tuner.send_signal(signal.SIGINT)
        assert "plans timed" in tuner.communicate(timeout=PATIENCE_S)[0]
    assert tuner.returncode == -signal.SIGINT
    gemmctl.daemon.stop()
    assert "measured" in reason(start(), *EXPLAIN)
