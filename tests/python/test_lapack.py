"""LAPACK's contract under `gemmctl run`: Debian's testers, NumPy and SciPy, R and Octave.

GEMMD_TEST_LAPACK=whole gives the testers their own sizes, which takes minutes.
"""

import os
import re
import shutil
import sys

import pytest
from conftest import ROOT
from test_blas import DEBIAN_PYTHON, EVERY_CALL, NETLIB, calls, gemmctl_run

TESTERS = NETLIB.parent / "lapack"
WHOLE = os.environ.get("GEMMD_TEST_LAPACK") == "whole"


def offloaded(result):
    return set(re.findall(r"^ (\w+) .* offloaded$", result.stderr, re.MULTILINE))


def symbols(precision, names):
    if precision in "cz":
        names = re.sub(r"\bor", "un", re.sub(r"\bsyev", "heev", names))
    return {precision + name for name in names.split()}


def run_tester(daemon, tester, settings, paths):
    env = {**daemon.env, **EVERY_CALL, "LD_LIBRARY_PATH": f"{TESTERS}:{NETLIB}"}
    # Some of them keep large arrays on the stack.
    command = ["sh", "-c", 'ulimit -s "$(ulimit -Hs)" && exec "$0"', TESTERS / tester]
    result = gemmctl_run(*command, env=env, input=settings, timeout=3000 if WHOLE else 600)
    # They exit 0 even when they fail.
    assert "End of tests" in result.stdout
    assert not re.search(r"(?i)fail|error code|\*\*\*|not recognized", result.stdout), result.stdout
    for path in paths:
        assert re.search(rf"All tests for {path} .* passed the threshold", result.stdout)
        assert re.search(rf"{path} \w+ passed the tests of the error exits", result.stdout)
    assert (
        calls(result, "finished here") + calls(result, "no daemon") + calls(result, "no room") == 0
    )
    return result


def replace_lines(name, replacements):
    lines = (TESTERS / name).read_text().splitlines()
    if not WHOLE:
        lines[1 : 1 + len(replacements)] = replacements
    return lines


# Whole, each makes over a million jobs. So its three counts of right sides are tests of their own.
@pytest.mark.parametrize("part", range(3) if WHOLE else [0])
@pytest.mark.parametrize("precision", "sdcz")
def test_the_linear_testers_pass(daemon, precision, part):
    sizes = ["3", "0 4 7", "3", "0 1 7", "1", "2", "1", "3", "0"]
    lines = replace_lines(f"{precision}test.in", sizes)
    assert int(lines[5].split()[0]) == (3 if WHOLE else 1)
    lines[5:7] = "1", lines[6].split()[part]
    paths = [precision.upper() + kind for kind in ("GE", "PO", "TR", "QR", "LS")]
    lines[16:] = [line for line in lines[16:] if line[:3] in paths]
    result = run_tester(daemon, f"xlintst{precision}", "\n".join(lines) + "\n", paths)
    names = "gesv getrf getrs posv potrf potrs trtrs geqrf orgqr ormqr gelsd"
    assert symbols(precision, names) <= offloaded(result)


@pytest.mark.parametrize("precision", "sdcz")
@pytest.mark.parametrize(
    ("settings", "sizes", "path", "names"),
    [
        ("sep.in", ["3", "0 1 7", "1", "3", "2", "0"], "ST", "syevd syevr"),
        ("svd.in", ["4", "0 1 3 7", "1 1 7 3", "1", "3", "2", "0", "2"], "BD", "gesdd"),
    ],
    ids=["eigen", "svd"],
)
def test_the_spectral_testers_pass(daemon, precision, settings, sizes, path, names):
    lines = "\n".join(replace_lines(settings, sizes)) + "\n"
    result = run_tester(daemon, f"xeigtst{precision}", lines, [precision.upper() + path])
    assert symbols(precision, names) <= offloaded(result)


def test_every_routine_meets_its_definition_under_scipy(daemon):
    program = ROOT / "tests/python/check_lapack.py"
    result = gemmctl_run(sys.executable, program, 1, 33, env={**daemon.env, **EVERY_CALL})
    assert result.stdout.endswith("\n0 failed\n")
    assert "kept" not in result.stderr.split("in all")[1].replace("kept: too small", "")
    assert len(offloaded(result)) >= 4 * 18 + 2 * 3


def test_small_solves_are_passed_on_whole(daemon):
    result = gemmctl_run(
        sys.executable, ROOT / "tests/python/check_lapack.py", 5, 6, env=daemon.env
    )
    assert result.stdout.endswith("\n0 failed\n")
    assert calls(result, "too small") > 0 == calls(result, "offloaded")


NUMPY_SOLVERS = """
import numpy as np
from numpy import linalg
rng = np.random.default_rng(5)
a, tall, b = rng.normal(size=(300, 300)), rng.normal(size=(90, 30)), rng.normal(size=300)
definite = a @ a.T + np.eye(300)
assert np.allclose(a @ linalg.solve(a, b), b) and np.allclose(a @ linalg.inv(a), np.eye(300))
root = linalg.cholesky(definite)
assert np.allclose(root @ root.T, definite)
assert np.isclose(linalg.slogdet(definite)[1], 2 * np.log(root.diagonal()).sum())
assert np.allclose(np.matmul(*linalg.qr(tall)), tall)
w, v = linalg.eigh(definite)
assert np.allclose(definite @ v, v * w)
u, s, vt = linalg.svd(tall.T, full_matrices=False)
assert np.allclose(u * s @ vt, tall.T)
assert linalg.lstsq(tall, b[:90], rcond=-1)[2] == 30
tall[:, 7] = tall[:, 3]
x, _, rank, _ = linalg.lstsq(tall, b[:90], rcond=1e-10)
assert rank == 29 and np.allclose(x, linalg.pinv(tall, 1e-10) @ b[:90])
"""


@pytest.mark.parametrize("python", [DEBIAN_PYTHON, sys.executable], ids=["debian", "pypi"])
def test_numpys_solvers_are_reached(daemon, python):
    result = gemmctl_run(python, "-c", NUMPY_SOLVERS, env={**daemon.env, **EVERY_CALL})
    assert symbols("d", "gesv getrf potrf geqrf orgqr syevd gesdd gelsd") <= offloaded(result)


@pytest.mark.parametrize("python", [DEBIAN_PYTHON, sys.executable], ids=["debian", "pypi"])
def test_numpys_transposing_copies_keep_every_element(daemon, python):
    script = """
import numpy as np
for dtype in "dD":
    b = np.random.default_rng(0).normal(size=(2053, 1024)).view(dtype)
    assert (np.linalg.solve(2 * np.eye(2053, dtype=dtype), b) == b / 2).all()
"""
    gemmctl_run(python, "-c", script, env=daemon.env)


def test_what_the_daemon_has_no_room_for_stays_with_the_program(start_daemon):
    script = """
import numpy as np
assert np.allclose(np.linalg.cholesky(4 * np.eye(800)), 2 * np.eye(800))
assert np.allclose(np.linalg.cholesky(4 * np.eye(80)), 2 * np.eye(80))
"""
    env = {**start_daemon("--pool-size", "4M").env, **EVERY_CALL}
    result = gemmctl_run(sys.executable, "-c", script, env=env)
    assert (calls(result, "no room"), calls(result, "offloaded")) == (1, 1)


def test_nan_infinity_and_extremes_give_what_the_programs_own_lapack_gives(daemon):
    script = """
import numpy as np
from scipy.linalg import lapack
for scale, odd in (1, np.nan), (1, np.inf), (1e300, 1), (1e-300, 0):
    a = scale * (np.eye(6) + 0.125)
    a[2, 2] = odd
    for routine in lapack.dgetrf, lapack.dpotrf, lapack.dgeqrf, lapack.dsyevd:
        print([np.asarray(part).tolist() for part in routine(a)])
a = np.eye(6)
a[1, 2] = np.nan
print(lapack.dgesdd(a)[-1])
"""
    alone = gemmctl_run(sys.executable, "-c", script, env=daemon.env)
    result = gemmctl_run(sys.executable, "-c", script, env={**daemon.env, **EVERY_CALL})
    assert result.stdout == alone.stdout
    assert (calls(result, "declined"), calls(result, "offloaded")) == (17, 0)


def test_one_tiny_column_leaves_a_factorisation_to_lapack(daemon):
    script = """
import numpy as np, scipy.linalg
for dtype, tiny in ("d", 1e-200), ("D", 1e-200), ("f", 1e-25), ("F", 1e-25):
    for scale in 1, tiny:
        a = (np.eye(6) + 0.125).astype(dtype)
        a[:, 2] *= scale
        getrf, geqrf, potrf = scipy.linalg.get_lapack_funcs(("getrf", "geqrf", "potrf"), [a])
        assert 0.5 < abs(getrf(a)[0][2, 2]) / scale < 2
        assert 0.5 < abs(geqrf(a)[0][2, 2]) / scale < 2
        least = scale**1.5
        assert np.isclose(potrf(np.diag([1, least, 1]).astype(dtype))[0][1, 1] / least**0.5, 1)
"""
    result = gemmctl_run(sys.executable, "-c", script, env={**daemon.env, **EVERY_CALL})
    assert (calls(result, "declined"), calls(result, "offloaded")) == (12, 12)


def test_least_squares_with_right_sides_near_overflow_or_underflow_are_left_to_lapack(
    daemon,
):
    script = """
import numpy as np, scipy.linalg
a, x = np.random.default_rng(0).normal(size=(400, 5)), np.arange(1, 6) / 5
for dtype, extremes in ("d", (2e307, 1e-300)), ("f", (3e37, 1e-35)), ("D", (2e307j,)):
    for scale in 1, *extremes:
        sides = np.stack([0 * a[:, 0], a @ x * scale], axis=1).astype(dtype)
        assert np.allclose(scipy.linalg.lstsq(a.astype(dtype), sides)[0][:, 1] / scale, x)
"""
    result = gemmctl_run(sys.executable, "-c", script, env={**daemon.env, **EVERY_CALL})
    assert calls(result, "declined") == 5
    assert {"sgelsd", "dgelsd", "zgelsd"} <= offloaded(result)


@pytest.mark.parametrize("dtype", "fdFD")
def test_least_squares_find_lapacks_rank_on_either_side_of_rcond(daemon, dtype):
    script = f"""
import numpy as np, scipy.linalg
rng = np.random.default_rng(0)
u, v = (np.linalg.qr(rng.normal(size=(rows, 6)))[0] for rows in (40, 6))
b, phase = rng.normal(size=(40, 2)), 1j if "{dtype}".isupper() else 1
cases = (0.1, None, 6), (0.1, 0.01, 6), (0.1, 0.09, 6), (0.1, 0.11, 5), (0, 1e-4, 5)
for least, rcond, rank in cases:
    values = np.array([1, 0.9, 0.8, 0.7, 0.6, least])
    a = (phase * u * values @ v.T).astype("{dtype}")
    x, _, found, s = scipy.linalg.lstsq(a, b.astype(a.dtype), rcond)
    bound = 1000 * np.finfo(a.dtype).eps
    expected = v[:, :rank] / values[:rank] @ u[:, :rank].T @ b / phase
    assert found == rank and abs(s - values).max() <= bound
    assert abs(x - expected).max() <= bound * abs(expected).max()
"""
    result = gemmctl_run(sys.executable, "-c", script, env={**daemon.env, **EVERY_CALL})
    assert re.search(r"^ .gelsd +5 .* offloaded$", result.stderr, re.MULTILINE)


R = """a <- matrix(rnorm(900), 30); s <- crossprod(a) + diag(30); b <- rnorm(30)
stopifnot(all.equal(drop(a %*% solve(a, b)), b), all.equal(crossprod(chol(s)), s))
e <- eigen(s, symmetric = TRUE); d <- svd(a)
stopifnot(all.equal(e$vectors %*% (e$values * t(e$vectors)), s))
stopifnot(all.equal(d$u %*% (d$d * t(d$v)), a))"""

OCTAVE = """a = randn(30); s = a' * a + eye(30); b = randn(30, 2); t = randn(60, 30);
assert(a * (a \\ b), b, 1e-8); assert(s * (s \\ b), b, 1e-8); assert(t \\ (t * b), b, 1e-8);"""


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (["Rscript", "-e", R.replace("\n", "; ")], "gesv potrf syevr gesdd"),
        (
            ["octave-cli", "--norc", "--no-history", "--eval", OCTAVE],
            "getrf getrs potrf potrs gelsd",
        ),
    ],
    ids=["r", "octave"],
)
def test_other_languages_make_jobs(daemon, command, names):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = gemmctl_run(*command, env={**daemon.env, **EVERY_CALL})
    assert symbols("d", names) <= offloaded(result)
