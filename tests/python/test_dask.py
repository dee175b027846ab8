"""gemmd.dask, on this process's threads and on a real cluster of two workers on loopback."""

import subprocess
import sys

import dask.array as da
import ml_dtypes
import numpy as np
import pytest
from conftest import PATIENCE_S, wait_until
from dask import delayed
from distributed import Client, Event, LocalCluster
from numpy.testing import assert_array_equal

import gemmd.dask

random = np.random.default_rng(2)


@pytest.mark.parametrize(
    ("dtype", "result"),
    [("f8", "f8"), ("c8", "c8"), ("i1", "i4"), (ml_dtypes.bfloat16, ml_dtypes.bfloat16)],
)
def test_unequal_blocks_give_the_product_rounded_once(daemon, monkeypatch, dtype, result):
    monkeypatch.setenv("GEMMD_SOCKET", daemon.socket)
    a, b = random.integers(0, 9, (23, 90)), random.integers(0, 9, (90, 17))
    d = gemmd.dask.matmul(
        da.from_array(a.astype(dtype), chunks=(10, 40)),
        da.from_array(b.astype(dtype), chunks=(25, 9)),
    )
    assert d.dtype == result
    assert_array_equal(d.compute(), (a @ b).astype("f8").astype(result), strict=True)


def test_shapes_that_do_not_fit_are_refused_at_once():
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(2, 3\)"):
        gemmd.dask.matmul(da.ones((2, 3)), da.ones((2, 3)))


def test_a_restarted_daemon_is_found_again(start_daemon, monkeypatch):
    first = start_daemon()
    monkeypatch.setenv("GEMMD_SOCKET", first.socket)
    d = gemmd.dask.matmul(np.eye(3), np.eye(3))
    d.compute(scheduler="sync")
    first.process.kill()
    first.process.wait()
    start_daemon(path=first.socket)
    assert_array_equal(d.compute(scheduler="sync"), np.eye(3))


@pytest.fixture
def cluster(start_daemon, tmp_path):
    """A client, and the workers as pairs of a process and the daemon of its node."""
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **options) as scheduler, Client(scheduler) as client:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        command += ["--host=127.0.0.1", "--nthreads=2", "--no-nanny", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0", f"--local-directory={tmp_path}"]
        daemons = [start_daemon(), start_daemon()]
        workers = [(subprocess.Popen(command, env=daemon.env), daemon) for daemon in daemons]
        try:
            client.wait_for_workers(2, timeout=PATIENCE_S)
            yield client, workers
        finally:
            for process, _ in workers:
                process.kill()
                process.wait()


def test_a_job_survives_the_death_of_a_worker(cluster):
    client, workers = cluster
    a, b = (random.integers(-9, 9, (256, 256)).astype("f8") for _ in "ab")
    # A's last rows wait for the gate, so the job cannot end before the worker does. They wait in
    # one task: map_blocks would be fused into every product, and those could take all the threads.
    gate = Event("gate")

    @delayed
    def held_back():
        Event("gate").wait()
        return a[-32:]

    last_rows = da.from_delayed(held_back(), (32, 256), a.dtype).rechunk(32)
    gated = da.concatenate([da.from_array(a[:-32], chunks=32), last_rows])
    job = client.compute(gemmd.dask.matmul(gated, da.from_array(b, chunks=32)))
    wait_until(lambda: all(daemon.completed() for _, daemon in workers), "both daemons have work")
    workers[0][0].kill()
    assert not job.done()
    gate.set()

    assert_array_equal(job.result(timeout=PATIENCE_S), a @ b)
    assert sum(daemon.completed() for _, daemon in workers) >= 8**3
