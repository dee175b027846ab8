"""numpy-* and sklearn-*: an unmodified program under `gemmctl run`, against the same one alone.

Run as a program, this is that program: for each size that it reads, it does its task once, checks
the result, and prints the microseconds.
"""

import functools
import importlib
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from race import Row, check, race, repeated

ROUNDS = 3
SHRINKING_ON_CPU = 32
SHRINKING_TO_WARM_UP = 4
CLOSE = 1.1
RANDOM = np.random.default_rng(16)

# What is timed, and what judges its result.
Task = tuple[Callable[[], Any], Callable[[Any], None]]


def _agree(actual: Any, expected: Any) -> None:
    check(actual, expected, 1e-7 * abs(expected).max())


def _solve(n: int) -> Task:
    a, b = RANDOM.standard_normal((2 * n, 2 * n)), RANDOM.standard_normal((2 * n, 16))
    return lambda: np.linalg.solve(a, b), lambda x: _agree(a @ x, b)


def _inv(n: int) -> Task:
    a, probe = RANDOM.standard_normal((2 * n, 2 * n)), RANDOM.standard_normal(2 * n)
    return lambda: np.linalg.inv(a), lambda x: _agree(a @ (x @ probe), probe)


def _qr(n: int) -> Task:
    a, probe = RANDOM.standard_normal((n, n)), RANDOM.standard_normal(n)

    def judge(result: Any) -> None:
        q, r = result
        _agree(q @ (r @ probe), a @ probe)
        _agree(q.T @ (q @ probe), probe)

    return lambda: np.linalg.qr(a), judge


def _eigh(n: int) -> Task:
    half, probe = RANDOM.standard_normal((n, n)), RANDOM.standard_normal(n)
    a = half + half.T

    def judge(result: Any) -> None:
        w, v = result
        _agree(v @ (w * (v.T @ probe)), a @ probe)
        _agree(v.T @ (v @ probe), probe)

    return lambda: np.linalg.eigh(a), judge


def _svd(n: int) -> Task:
    a, probe = RANDOM.standard_normal((n, n)), RANDOM.standard_normal(n)

    def judge(result: Any) -> None:
        u, s, vt = result
        _agree(u @ (s * (vt @ probe)), a @ probe)
        _agree(u.T @ (u @ probe) + vt @ (vt.T @ probe), 2 * probe)

    return lambda: np.linalg.svd(a), judge


def _observations(n: int) -> tuple[Any, Any]:
    return RANDOM.standard_normal((10 * n, n // 2)), RANDOM.standard_normal(10 * n)


def _lstsq(n: int) -> Task:
    a, b = _observations(n)
    return lambda: np.linalg.lstsq(a, b)[0], lambda x: _agree(a.T @ (a @ x), a.T @ b)


def _ridge(n: int) -> Task:
    a, b = _observations(n)
    ridge = importlib.import_module("sklearn.linear_model").Ridge
    return lambda: ridge().fit(a, b), lambda fit: _agree(a.T @ (b - fit.predict(a)), fit.coef_)


def _pca(n: int) -> Task:
    a, _ = _observations(n)
    pca = importlib.import_module("sklearn.decomposition").PCA

    # The solver that scikit-learn would choose is randomised, and so is only near the answer.
    def judge(fit: Any) -> None:
        variances = (a @ fit.components_.T).var(axis=0, ddof=1)
        check(variances, fit.explained_variance_, 0.1 * variances)
        _agree(fit.components_ @ fit.components_.T, np.eye(50))

    return lambda: pca(50, random_state=0).fit(a), judge


TASKS = {
    "solve": _solve,
    "inv": _inv,
    "qr": _qr,
    "eigh": _eigh,
    "svd": _svd,
    "lstsq": _lstsq,
    "ridge": _ridge,
    "pca": _pca,
}


def _start(stack: ExitStack, command: list[str]) -> Callable[[int], float]:
    pipe = subprocess.PIPE
    child = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))

    def turn(n: int) -> float:
        assert child.stdin is not None
        assert child.stdout is not None
        print(n, file=child.stdin, flush=True)
        return float(child.stdout.readline() or sys.exit(f"{command} failed"))

    return turn


def _slow_peer(turn: Callable[[int], float], n: int, small: int) -> Iterator[float]:
    """Turns that take seconds. The one to warm up is smaller. And the median of three lies between
    any two, so if the first two are close, the lesser stands for the last."""
    yield turn(small)
    yield (first := turn(n))
    yield (second := turn(n))
    lesser = min(first, second)
    yield lesser if max(first, second) <= CLOSE * lesser else turn(n)


def measure(task: str) -> Row:
    if task in ("ridge", "pca"):
        importlib.import_module("sklearn")
    status = json.loads(subprocess.check_output(["gemmctl", "status", "--json"]))
    n = 4096 // (SHRINKING_ON_CPU if status["workers"][0]["device"] == "cpu" else 1)
    small = max(n // SHRINKING_TO_WARM_UP, 4096 // SHRINKING_ON_CPU)
    alone = [sys.executable, __file__, task, str(n)]
    with ExitStack() as stack:
        turns = {
            "gemmd": functools.partial(_start(stack, ["gemmctl", "run", "--", *alone]), n),
            "cpu": _slow_peer(_start(stack, alone), n, small).__next__,
        }
        return Row(race(turns, ROUNDS))


if __name__ == "__main__":
    prepare = functools.cache(lambda n: repeated(*TASKS[sys.argv[1]](n)))
    prepare(int(sys.argv[2]))  # while the other contender does
    for line in sys.stdin:
        print(prepare(int(line))(), flush=True)
