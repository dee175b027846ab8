"""Unmodified programs under `gemmctl run`."""

import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest
from conftest import BUILD, DEVICE, PATIENCE_S, run, wait_until

GEMMCTL = BUILD / "bin/gemmctl"
DEBIAN_PYTHON = "/usr/bin/python3"
NETLIB = Path("/usr/lib") / sysconfig.get_config_var("MULTIARCH") / "blas"
EVERY_CALL = {"GEMMD_BLAS_MIN_FLOPS": "0"}

NUMPY_PRODUCTS = """
import numpy as np
a, b = np.random.default_rng(3).integers(-9, 9, (2, 70, 70))
for dtype in "fdFD":
    x, y = a.astype(dtype), b.astype(dtype)
    assert (x @ y == a @ b).all() and (x @ x.T == a @ a.T).all()
"""


def level_3(precision):
    hermitian = {"hemm", "herk", "her2k"} if precision in "cz" else set()
    return {"gemm", "syrk", "trsm", "trmm", "symm", "syr2k"} | hermitian


def gemmctl_run(*command, env, **options):
    return run(GEMMCTL, "run", "--", *command, env=env, **options)


def calls(result, outcome):
    """The count that the closing report gives on the line of this outcome."""
    match = re.search(rf"^ +(\d+) calls? .*{outcome}", result.stderr, re.MULTILINE)
    return int(match[1]) if match else 0


def run_tester(precision, interface, env, folder):
    """Gives its result, and how many calls of gemm and syrk it checked."""
    if interface == "fortran":
        tester, settings = f"xblat3{precision}", f"{precision}blat3.in"
    else:
        tester, settings = f"x{precision}cblat3", f"{precision}in3"
    # The reference BLAS is the only one on which the CBLAS testers start.
    env = {**env, "LD_LIBRARY_PATH": str(NETLIB)}
    result = gemmctl_run(
        NETLIB / tester, env=env, cwd=folder, input=(NETLIB / settings).read_text()
    )

    # They exit 0 even when they fail.
    summary = result.stdout + "".join(path.read_text() for path in folder.glob("*.out"))
    assert "END OF TESTS" in summary
    assert not re.search(r"FAIL|FATAL|SUSPECT|\*\*\*", summary), summary
    for routine in level_3(precision):
        assert re.search(rf"(?i){precision}{routine} +PASSED THE TESTS OF ERROR-EXITS", summary)
    passes = re.findall(r"(?i)(?:gemm|syrk) +PASSED THE .*TESTS \( *(\d+) CALLS\)", summary)
    assert len(passes) == (2 if interface == "fortran" else 4)
    return result, sum(map(int, passes))


@pytest.mark.parametrize("interface", ["fortran", "cblas"])
@pytest.mark.parametrize("precision", "sdcz")
def test_netlib_testers_pass_with_every_call_offloaded(daemon, tmp_path, precision, interface):
    before = daemon.completed()
    result, tested = run_tester(precision, interface, {**daemon.env, **EVERY_CALL}, tmp_path)
    lines = re.findall(r"^ .(\w+) +(\d+) calls? .* offloaded$", result.stderr, re.MULTILINE)
    counts = {routine: int(count) for routine, count in lines}
    assert counts.keys() == level_3(precision)
    assert counts["gemm"] + counts["syrk"] == tested
    assert daemon.completed() - before == calls(result, "offloaded")
    assert calls(result, "finished here") + calls(result, "declined") == 0
    assert calls(result, "invalid") > 0


@pytest.mark.parametrize("precision", "sdcz")
def test_small_calls_are_passed_on_whole_and_counted_once(daemon, tmp_path, precision):
    for interface in "fortran", "cblas":
        folder = tmp_path / interface
        folder.mkdir()
        result, tested = run_tester(precision, interface, daemon.env, folder)
        lines = re.findall(
            r"^ .(?:gemm|syrk) +(\d+) calls .* too small", result.stderr, re.MULTILINE
        )
        assert 0 < sum(map(int, lines)) - tested < 200  # the rest have invalid arguments


@pytest.mark.parametrize("python", [DEBIAN_PYTHON, sys.executable], ids=["debian", "pypi"])
def test_numpy_is_offloaded(daemon, python):
    before = daemon.completed()
    result = gemmctl_run(python, "-c", NUMPY_PRODUCTS, env={**daemon.env, **EVERY_CALL})
    assert calls(result, "offloaded") == 8
    assert daemon.completed() - before == 8


def test_scipy_is_offloaded(daemon):
    script = """
import numpy as np
from scipy.linalg import blas
a, b = np.random.default_rng(4).integers(-9, 9, (2, 30, 30))
assert (blas.dgemm(2, a, b, trans_b=True) == 2 * a @ b.T).all()
assert (blas.zsyrk(1j, a) == np.triu(1j * (a @ a.T))).all()
"""
    result = gemmctl_run(sys.executable, "-c", script, env={**daemon.env, **EVERY_CALL})
    assert calls(result, "offloaded") == 2


@pytest.mark.parametrize("python", [DEBIAN_PYTHON, sys.executable], ids=["debian", "pypi"])
def test_without_a_daemon_the_programs_own_blas_works_and_that_is_said_once(daemon, python):
    env = {**daemon.env, **EVERY_CALL, "GEMMD_SOCKET": daemon.socket + "-absent"}
    result = gemmctl_run(python, "-c", NUMPY_PRODUCTS, env=env)
    assert result.stderr.count("using the program's own BLAS") == 1
    assert (calls(result, "offloaded"), calls(result, "no daemon")) == (0, 8)


def test_by_default_only_large_calls_go_and_only_to_a_gpu(daemon):
    script = """
import numpy as np
for m, n, k in (9, 9, 9), (16, 4000, 8000), (1000, 1000, 1000):
    assert (np.ones((m, k)) @ np.ones((k, n)) == k).all()
"""
    env = {**daemon.env, "OPENBLAS_NUM_THREADS": "2"}
    result = gemmctl_run(sys.executable, "-c", script, env=env)
    assert calls(result, "too small") == 1
    assert calls(result, "too few operations") == 1
    assert calls(result, "no GPU" if DEVICE == "cpu" else "offloaded") == 1


def test_the_report_covers_every_process_of_the_command(daemon):
    script = f"""
import subprocess, sys
for _ in range(2):
    subprocess.run([sys.executable, "-c", {NUMPY_PRODUCTS!r}], check=True, close_fds=True)
"""
    result = gemmctl_run(sys.executable, "-c", script, env={**daemon.env, **EVERY_CALL})
    assert calls(result, "offloaded") == 16


@pytest.mark.parametrize("precision", ["f16x3", "half"])
def test_a_precision_goes_only_with_the_types_that_have_it(daemon, precision):
    env = {**daemon.env, **EVERY_CALL, "GEMMD_BLAS_PRECISION": precision}
    result = gemmctl_run(sys.executable, "-c", NUMPY_PRODUCTS, env=env)
    assert calls(result, "offloaded") == 8
    assert result.stderr.count("ignoring GEMMD_BLAS_PRECISION") == (precision == "half")


def test_the_report_gives_each_routines_calls_and_seconds(daemon):
    script = NUMPY_PRODUCTS + "for _ in range(100000): np.eye(3) @ np.ones((3, 3))"
    env = {**daemon.env, "GEMMD_BLAS_MIN_FLOPS": "1000"}
    start = time.monotonic()
    report = gemmctl_run(sys.executable, "-c", script, env=env).stderr
    elapsed = time.monotonic() - start
    lines = re.findall(r"^ (\w+) +(\d+) calls? .* ([\d.]+) s  (.*)", report, re.MULTILINE)
    expected = [(kind + name, "1", "offloaded") for name in ("gemm", "syrk") for kind in "sdcz"]
    expected.insert(2, ("dgemm", "100000", "kept: too small to repay the trip"))
    assert [(name, count, where) for name, count, _, where in lines] == expected
    assert float(lines[2][2]) > 0
    assert 0 < sum(float(line[2]) for line in lines if line[3] == "offloaded") < elapsed


TWO_PROCESSES_AND_STATUS = f"""
import os, subprocess, sys
for _ in range(2):
    subprocess.run([sys.executable, "-c", {NUMPY_PRODUCTS!r}], check=True)
print(os.environ["GEMMD_SOCKET"], flush=True)
subprocess.run([{str(GEMMCTL)!r}, "status", "--json"], check=True)
"""


@pytest.mark.parametrize("how", ["asked for", "none is running"])
def test_a_private_daemon_serves_all_processes_and_leaves_nothing(how):
    env, command = {**os.environ, **EVERY_CALL}, [GEMMCTL, "run", "--private"]
    if how == "none is running":
        # An empty /run of its own keeps the test away from any daemon that this machine has.
        alone = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none /run && exec "$@"', "sh"]
        if not shutil.which("unshare") or run(*alone, "true", check=False).returncode != 0:
            pytest.skip("this user cannot make a mount namespace")
        env = {k: v for k, v in env.items() if k not in ("GEMMD_SOCKET", "XDG_RUNTIME_DIR")}
        command = [*alone, GEMMCTL, "run"]
    result = run(*command, "--", sys.executable, "-c", TWO_PROCESSES_AND_STATUS, env=env)
    socket, status = result.stdout.split("\n", 1)
    assert calls(result, "offloaded") == json.loads(status)["jobs"]["completed"] == 16
    assert ("starting a private one" in result.stderr) == (how == "none is running")
    assert not Path(socket).parent.exists()


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["alone", "with its group"])
def test_a_killed_gemmctl_leaves_neither_its_command_nor_its_folder(kill):
    script = "import os, sys; print(os.environ['GEMMD_SOCKET'], flush=True); sys.stdin.read()"
    command = [GEMMCTL, "run", "--private", "--", sys.executable, "-c", script]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True) as process:
        socket = Path(process.stdout.readline().strip())
        assert socket.exists()
        kill(process.pid, signal.SIGKILL)
        assert select.select([process.stdout], [], [], PATIENCE_S)[0], "the command lives on"
        assert process.stdout.read() == ""
    wait_until(lambda: not socket.parent.exists(), "the folder is gone")


def test_the_socket_flag_reaches_the_library_from_any_folder(daemon):
    socket = Path(daemon.socket)
    script = "import os; os.chdir('/')" + NUMPY_PRODUCTS
    command = [GEMMCTL, "run", "--socket", socket.name, "--", sys.executable, "-c", script]
    env = {**daemon.env, **EVERY_CALL, "GEMMD_SOCKET": daemon.socket + "-absent"}
    assert calls(run(*command, env=env, cwd=socket.parent), "offloaded") == 8


def test_a_folder_with_a_space_in_its_name_works(daemon, tmp_path):
    prefix = tmp_path / "my tools"
    shutil.copytree(BUILD / "lib", prefix / "lib")
    (prefix / "bin").mkdir()
    gemmctl = shutil.copy(GEMMCTL, prefix / "bin")
    command = [gemmctl, "run", "--", sys.executable, "-c", NUMPY_PRODUCTS]
    assert calls(run(*command, env={**daemon.env, **EVERY_CALL}), "offloaded") == 8


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 7"], 7),
        (["sh", "-c", "kill -USR1 $$"], -signal.SIGUSR1),
        (["no-such-program"], 127),
        (["/dev/null"], 126),
        ([], 2),
    ],
)
def test_the_exit_status_is_passed_on(daemon, command, status):
    assert gemmctl_run(*command, env=daemon.env, check=False).returncode == status


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR2", "XCPU", "RTMIN"])
def test_signals_are_passed_on(name):
    script = f"""
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIG{name}])
print("ready", flush=True)
sys.exit(40 if signal.sigtimedwait([signal.SIG{name}], {PATIENCE_S}) else 1)
"""
    command = [GEMMCTL, "run", "--", sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(getattr(signal, f"SIG{name}"))
        assert process.wait() == 40


def test_the_library_stays_out_of_the_daemon_and_its_workers(start_daemon, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "lib/libgemmd_blas.so"))
    monkeypatch.setenv("GEMMD_BLAS_MIN_FLOPS", "0")
    daemon = start_daemon()
    run(sys.executable, "-c", NUMPY_PRODUCTS, env=daemon.env)
    assert daemon.completed() == 8
    for pid in (daemon.process.pid, daemon.status()["workers"][0]["pid"]):
        assert "libgemmd_blas" not in Path(f"/proc/{pid}/maps").read_text()


def test_the_library_exports_blas_and_nothing_else():
    listing = run("nm", "--dynamic", "--defined-only", BUILD / "lib/libgemmd_blas.so").stdout
    shared = [
        "gesv",
        "getrf",
        "getrs",
        "posv",
        "potrf",
        "potrs",
        "trtrs",
        "geqrf",
        "gesdd",
        "gelsd",
    ]
    real, hermitian = ["orgqr", "ormqr", "syevd", "syevr"], ["ungqr", "unmqr", "heevd", "heevr"]
    blas = [p + name for p in "sdcz" for name in level_3(p)]
    lapack = [p + name for p in "sdcz" for name in shared + (real if p in "sd" else hermitian)]
    fortran = blas + lapack + [p + "copy" for p in "sdcz"]
    assert {line.split()[-1] for line in listing.splitlines()} == {
        prefix + name + suffix
        for prefix in ("", "scipy_")
        for name in [f"{name}_" for name in fortran] + [f"cblas_{name}" for name in blas]
        for suffix in ("", "64_")
    } | {"__asan_default_options"}
