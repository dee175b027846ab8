"""Checks every solver against its definition, in all four types, and reports on each.

    GEMMD_BLAS_MIN_FLOPS=0 gemmctl run --private -- python3 check_lapack.py [N...]

It needs only NumPy and SciPy, so that it runs from a bundle. The netlib testers have more cases,
but none larger than 50, where a GPU's library takes other paths.
"""

import itertools
import sys
import traceback

import numpy as np
import scipy.linalg

RANDOM = np.random.default_rng(16)
CHECKS = []


class Trial:
    def __init__(self, dtype, n):
        self.dtype, self.n = np.dtype(dtype), n
        self.is_complex = self.dtype.kind == "c"
        self.worst = 0.0

    def routine(self, name, complex_name=None):
        name = complex_name if complex_name and self.is_complex else name
        letter = "sdcz"["fdFD".index(self.dtype.char)]
        module = (
            scipy.linalg.blas if hasattr(scipy.linalg.blas, "z" + name) else scipy.linalg.lapack
        )
        return getattr(module, letter + name, None) or getattr(scipy.linalg.blas, letter + name)

    def random(self, rows, cols):
        parts = RANDOM.standard_normal((2, rows, cols))
        values = parts[0] + 1j * parts[1] if self.is_complex else parts[0]
        return np.asfortranarray(values.astype(self.dtype))

    def hermitian(self, n):
        """Positive definite, and well conditioned in either triangle."""
        a = self.random(n, n) / n
        a /= max(1, abs(a).max())
        return np.asfortranarray(a + a.conj().T + 4 * np.eye(n, dtype=self.dtype))

    def scalar(self, real, imaginary):
        return complex(real, imaginary) if self.is_complex else real

    def close(self, got, expected, scale=None):
        """To a few times sqrt(n) roundings, in the Frobenius norm."""
        assert got.shape == expected.shape
        scale = np.linalg.norm(expected) if scale is None else scale
        error = np.linalg.norm(wide(got) - expected) / scale / np.finfo(self.dtype).eps
        self.worst = max(self.worst, error / (4 + self.n**0.5))
        assert error <= 10 * (4 + self.n**0.5), f"off by {error:.3g} roundings"

    def solves(self, a, x, b):
        self.close(wide(a) @ wide(x), b, np.linalg.norm(np.abs(a) @ np.abs(x)))

    def orthonormal(self, q):
        self.close(wide(q).conj().T @ wide(q), np.eye(q.shape[1]))


def wide(a):
    return a.astype(np.result_type(a, np.float64))


def half(a, lower):
    return np.tril(a) if lower else np.triu(a)


def poisoned(a, lower):
    """Its triangle, and NaN in the other."""
    return np.asfortranarray(np.where(half(np.ones(a.shape, bool), lower), a, np.nan))


def spared(a, lower):
    """The triangle of a result whose other one must still be NaN."""
    assert np.isnan(a[~half(np.ones(a.shape, bool), lower)]).all()
    return half(a, lower)


def operated(a, trans):
    return wide((a, a.T, a.conj().T)[trans])


def check(function):
    CHECKS.append(function)
    return function


@check
def trsm_trmm_trtrs(t):
    for right, lower, trans, unit in (0, 0, 0, 0), (0, 1, 1, 1), (1, 1, 2, 0), (1, 0, 0, 1):
        full, b = t.hermitian(t.n), t.random(*((t.n, 5) if not right else (t.n + 3, t.n)))
        a, matrix = poisoned(full, lower), half(full, lower)
        if unit:
            np.fill_diagonal(matrix, 1)
        matrix, alpha = operated(matrix, trans), t.scalar(2, -1)
        options = {"side": right, "lower": lower, "trans_a": trans, "diag": unit}
        x = wide(t.routine("trsm")(alpha, a, b, **options))
        t.close(x @ matrix if right else matrix @ x, alpha * b)
        t.close(
            t.routine("trmm")(alpha, a, b, **options), alpha * (b @ matrix if right else matrix @ b)
        )
        if not right:
            x, info = t.routine("trtrs")(a, b, lower=lower, trans=trans, unitdiag=unit)
            assert info == 0
            t.solves(matrix, x, b)
    a[t.n // 2, t.n // 2] = 0
    b = t.random(t.n, 2)
    x, info = t.routine("trtrs")(a, b)
    assert info == t.n // 2 + 1
    assert (x == b).all()


@check
def symm_hemm(t):
    for name, (right, lower, beta) in itertools.product(
        ("symm", "hemm")[: 1 + t.is_complex], ((0, 0, 0), (1, 1, 3))
    ):
        a = t.random(t.n, t.n)
        a = a + (a.T if name == "symm" else a.conj().T)
        b, c = (t.random(*((7, t.n) if right else (t.n, 7))) for _ in "bc")
        given = c if beta else np.full_like(c, np.nan)
        got = t.routine(name)(t.scalar(2, 1), poisoned(a, lower), b, beta, given, right, lower)
        t.close(got, t.scalar(2, 1) * (wide(b) @ a if right else wide(a) @ b) + beta * c)


@check
def herk_syr2k_her2k(t):
    for lower, transposed, beta in (0, 0, 0), (1, 1, 3):
        a, b, c = t.random(t.n, 9), t.random(t.n, 9), t.hermitian(t.n)
        given = poisoned(c if beta else np.full_like(c, np.nan), lower)
        alpha, x, y = t.scalar(2, 1), wide(a), wide(b)
        cases = [("syr2k", 1, (alpha, a, b), alpha * (x @ y.T + y @ x.T))]
        if t.is_complex:
            product = alpha * x @ y.conj().T
            cases += [("herk", 2, (2, a), 2 * x @ x.conj().T)]
            cases += [("her2k", 2, (alpha, a, b), product + product.conj().T)]
        for name, trans, (scalar, *factors), expected in cases:
            factors = [operated(f, trans * transposed).astype(t.dtype) for f in factors]
            got = t.routine(name)(scalar, *factors, beta, given, trans * transposed, lower)
            t.close(spared(got, lower), half(expected + beta * c, lower))


@check
def getrf_getrs_gesv(t):
    for rows, cols in (t.n + 5, t.n), (t.n, t.n + 5), (t.n, t.n):
        a, least = t.random(rows, cols), min(rows, cols)
        lu, pivots, info = t.routine("getrf")(a)
        assert info == 0
        swapped = a.copy()
        for row, other in enumerate(pivots):
            swapped[[row, other]] = swapped[[other, row]]
        lower, upper = np.tril(lu, -1)[:, :least] + np.eye(rows, least), np.triu(lu)[:least]
        t.solves(lower, upper, swapped)
    b = t.random(t.n, 3)
    for trans in range(3):
        t.solves(operated(a, trans), t.routine("getrs")(lu, pivots, b, trans)[0], b)
    for sides in b, t.random(t.n, 17):
        t.solves(a, t.routine("gesv")(a, sides)[2], sides)
    t.solves(a, np.linalg.solve(a, b), b)  # whose pivots may have 64 bits
    a[:, t.n // 2] = 0
    lu, _, x, info = t.routine("gesv")(a, b)
    assert info == t.n // 2 + 1
    assert (x == b).all()
    assert np.isfinite(lu).all()


@check
def potrf_potrs_posv(t):
    for lower in 0, 1:
        a, b = t.hermitian(t.n), t.random(t.n, 3)
        given = poisoned(a, lower) + t.scalar(0, 1e9) * np.eye(t.n, dtype=t.dtype)
        factor, info = t.routine("potrf")(given, lower, clean=0)
        assert info == 0
        root = operated(spared(factor, lower), 2 * (1 - lower))
        t.close(root @ root.conj().T, a)
        t.solves(a, t.routine("potrs")(factor, b, lower)[0], b)
        t.solves(a, t.routine("posv")(given, b, lower)[1], b)
        bad = t.n // 2
        given[bad, bad] = -1
        partial, x, info = t.routine("posv")(given, b, lower)
        assert info == bad + 1
        assert (x == b).all()
        if bad:
            t.close(half(partial[:bad, :bad], lower), half(factor[:bad, :bad], lower))


@check
def geqrf_orgqr_ormqr(t):
    for rows, cols in (t.n, t.n + 5), (2 * t.n + 1, t.n):
        a, least = t.random(rows, cols), min(rows, cols)
        qr, tau, _, info = t.routine("geqrf")(a)
        assert info == 0
        q = wide(t.routine("orgqr", "ungqr")(qr[:, :least], tau)[0])
        t.orthonormal(q)
        t.close(q @ np.triu(qr)[:least], a)
    c = t.random(rows, 4)
    reflected = wide(c)
    for i in range(least):  # by the definition, so that the factor is known to be in LAPACK's form
        v = np.concatenate([np.zeros(i), [1], qr[i + 1 :, i]])
        reflected -= np.conj(tau[i]) * np.outer(v, v.conj() @ reflected)
    ormqr = t.routine("ormqr", "unmqr")
    t.close(ormqr("L", "TC"[t.is_complex], qr, tau, c, 64)[0], reflected)
    t.close(ormqr("R", "N", qr, tau, c.conj().T, 64)[0], reflected.conj().T)


@check
def syevd_syevr(t):
    a = t.random(t.n, t.n)
    a = a + a.conj().T
    for driver, lower in itertools.product(("evd", "evr"), (False, True)):
        options = {"lower": lower, "driver": driver, "check_finite": False}
        w, v = scipy.linalg.eigh(poisoned(a, lower), **options)
        assert (np.diff(w) >= 0).all()
        t.orthonormal(v)
        t.close((wide(v) * w) @ v.conj().T, a)
        t.close(scipy.linalg.eigh(poisoned(a, lower), eigvals_only=True, **options), w)
        if driver == "evr":
            own = poisoned(a, lower)
            scipy.linalg.eigh(own, overwrite_a=True, **options)
            spared(own, lower)


@check
def gesdd(t):
    for shape, full in ((t.n, t.n), False), ((3 * t.n, t.n), False), ((t.n, 2 * t.n), True):
        a = t.random(*shape)
        u, s, vt = scipy.linalg.svd(a, full_matrices=full)
        assert (np.diff(s) <= 0).all()
        assert s[-1] >= 0
        t.orthonormal(u)
        t.orthonormal(vt.conj().T)
        t.close((wide(u[:, : t.n]) * s) @ vt[: t.n], a)
        t.close(scipy.linalg.svdvals(a), s)


@check
def gesdd_near_singular(t):
    """A GPU's quicker method perturbs such matrices, or fails on them."""
    a, steps = t.random(t.n, t.n), np.arange(t.n)
    kahan = (np.eye(t.n) - 0.3 * np.triu(np.ones(a.shape), 1)) * 0.95 ** steps[:, None]
    u, _, vt = np.linalg.svd(a)
    one_tiny = np.where(steps > 0, 1, 1e-13)
    spectra = [u * s @ vt for s in (np.logspace(0, -12, t.n), np.logspace(0, -18, t.n), one_tiny)]
    for matrix in np.triu(a), kahan, a[:, :3] @ a[:3], np.ones(a.shape), np.eye(t.n), *spectra:
        given = matrix.astype(t.dtype)
        u, s, vt = scipy.linalg.svd(given)
        t.orthonormal(u)
        t.orthonormal(vt)
        t.close((wide(u) * s) @ vt, wide(given))
    u, s, vt = scipy.linalg.svd(0 * a)
    t.orthonormal(u)
    assert not s.any()


@check
def gelsd(t):
    a, b = t.random(3 * t.n + 1, t.n), t.random(3 * t.n + 1, 2)
    x, squares, rank, s = scipy.linalg.lstsq(a, b)
    residual = b - wide(a) @ x
    assert rank == t.n
    t.close(a.conj().T @ residual, 0 * x, np.linalg.norm(a) * np.linalg.norm(b))
    t.close(squares, (abs(residual) ** 2).sum(0))
    t.close(s, scipy.linalg.svdvals(a))


def main(sizes):
    failures = 0
    for function, dtype, n in itertools.product(CHECKS, "fdFD", sizes):
        trial = Trial(dtype, n)
        try:
            function(trial)
            verdict = f"ok ({trial.worst / 10:.2f} of the bound)"
        except Exception as failure:
            failures += 1
            places = traceback.extract_tb(failure.__traceback__)
            verdict = f"FAILED at lines {[place.lineno for place in places[1:]]}: {failure!r}"
        print(f"{function.__name__:18} {trial.dtype.name:10} {n:5}  {verdict}", flush=True)
    print(f"{failures} failed")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main([int(word) for word in sys.argv[1:]] or [1, 33, 300, 1100]))
