// The table of BLAS and LAPACK routines. It is included once for each thing that is made from it:
// the enumeration, the rows, the count of operations, and the BLAS library's symbols and
// places of arguments.
//
// A row gives the routine's names for f32, f64, c64 and c128, its arguments in Fortran's order, its
// real operations in a real type, and the fields of `struct routine_facts`. In the count, `side` is
// the extent of the matrix on that side, `least` and `most` are the lesser and greater of m and n,
// and `vectors` is 1 or 0.
//
// The shares and column times come from OpenBLAS on 16 cores and cuSOLVER on an H100, rounded in
// favour of the CPU.

// clang-format off
// NOLINTBEGIN(bugprone-branch-clone): neighbours may have the same count

BLAS(ROUTINE_GEMM, sgemm, dgemm, cgemm, zgemm,
     (trans, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc),
     2 * m * n * k,
     .trans = "NTC", .trans_b = "NTC",
     .operands = {{"a", M, K, READ | BY_TRANS}, {"b", K, N, READ | BY_TRANS_B},
                  {"c", M, N, BY_BETA | WRITTEN}},
     .core_share = 1, .device_share = 1)

BLAS(ROUTINE_SYRK, ssyrk, dsyrk, csyrk, zsyrk,
     (uplo, trans, n, k, alpha, a, lda, beta, c, ldc),
     n * n * k,
     .uplo = "UL", .trans = "NTC", .complex_trans = "NT",
     .operands = {{"a", N, K, READ | BY_TRANS}, {"c", N, N, BY_BETA | WRITTEN | TRIANGLE}},
     .core_share = 1, .device_share = 0.5)

// The rest of level 3

BLAS(ROUTINE_TRSM, strsm, dtrsm, ctrsm, ztrsm,
     (side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb),
     side * m * n,
     .name = "trsm", .side = "LR", .uplo = "UL", .trans = "NTC", .diag = "NU",
     .operands = {{"a", SIDE, SIDE, READ | TRIANGLE}, {"b", M, N, READ | WRITTEN}},
     .core_share = 0.8, .device_share = 0.55, .column_us = 0.3)

BLAS(ROUTINE_TRMM, strmm, dtrmm, ctrmm, ztrmm,
     (side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb),
     side * m * n,
     .name = "trmm", .side = "LR", .uplo = "UL", .trans = "NTC", .diag = "NU",
     .operands = {{"a", SIDE, SIDE, READ | TRIANGLE}, {"b", M, N, READ | WRITTEN}},
     .core_share = 1, .device_share = 0.3)

BLAS(ROUTINE_SYMM, ssymm, dsymm, csymm, zsymm,
     (side, uplo, m, n, alpha, a, lda, b, ldb, beta, c, ldc),
     2 * side * m * n,
     .name = "symm", .side = "LR", .uplo = "UL",
     .operands = {{"a", SIDE, SIDE, READ | TRIANGLE}, {"b", M, N, READ},
                  {"c", M, N, BY_BETA | WRITTEN}},
     .core_share = 1, .device_share = 0.3)

COMPLEX_BLAS(ROUTINE_HEMM, chemm, zhemm,
     (side, uplo, m, n, alpha, a, lda, b, ldb, beta, c, ldc),
     2 * side * m * n,
     .name = "hemm", .side = "LR", .uplo = "UL",
     .operands = {{"a", SIDE, SIDE, READ | TRIANGLE}, {"b", M, N, READ},
                  {"c", M, N, BY_BETA | WRITTEN}},
     .core_share = 1, .device_share = 0.3)

COMPLEX_BLAS(ROUTINE_HERK, cherk, zherk,
     (uplo, trans, n, k, real_alpha, a, lda, real_beta, c, ldc),
     n * n * k,
     .name = "herk", .uplo = "UL", .trans = "NC",
     .operands = {{"a", N, K, READ | BY_TRANS}, {"c", N, N, BY_BETA | WRITTEN | TRIANGLE}},
     .core_share = 1, .device_share = 0.5)

BLAS(ROUTINE_SYR2K, ssyr2k, dsyr2k, csyr2k, zsyr2k,
     (uplo, trans, n, k, alpha, a, lda, b, ldb, beta, c, ldc),
     2 * n * n * k,
     .name = "syr2k", .uplo = "UL", .trans = "NTC", .complex_trans = "NT",
     .operands = {{"a", N, K, READ | BY_TRANS}, {"b", N, K, READ | BY_TRANS},
                  {"c", N, N, BY_BETA | WRITTEN | TRIANGLE}},
     .core_share = 1, .device_share = 0.5)

COMPLEX_BLAS(ROUTINE_HER2K, cher2k, zher2k,
     (uplo, trans, n, k, alpha, a, lda, b, ldb, real_beta, c, ldc),
     2 * n * n * k,
     .name = "her2k", .uplo = "UL", .trans = "NC",
     .operands = {{"a", N, K, READ | BY_TRANS}, {"b", N, K, READ | BY_TRANS},
                  {"c", N, N, BY_BETA | WRITTEN | TRIANGLE}},
     .core_share = 1, .device_share = 0.5)

// LU and Cholesky. k is the number of right sides.

LAPACK(ROUTINE_GETRF, sgetrf, dgetrf, cgetrf, zgetrf,
     (m, n, a, lda, ipiv, info),
     least * least * (most - least / 3),
     .name = "getrf",
     .operands = {{"a", M, N, READ | WRITTEN}, {"ipiv", LEAST, ONE, WRITTEN | PIVOTS}},
     .core_share = 0.5, .device_share = 0.5, .column_us = 3.5, .scratch = 1)

LAPACK(ROUTINE_GETRS, sgetrs, dgetrs, cgetrs, zgetrs,
     (trans, n, k, a, lda, ipiv, b, ldb, info),
     2 * n * n * k,
     .name = "getrs", .trans = "NTC",
     .operands = {{"a", N, N, READ}, {"ipiv", N, ONE, READ | PIVOTS}, {"b", N, K, READ | WRITTEN}},
     .core_share = 0.8, .device_share = 0.5, .column_us = 1)

LAPACK(ROUTINE_GESV, sgesv, dgesv, cgesv, zgesv,
     (n, k, a, lda, ipiv, b, ldb, info),
     n * n * (2 * n / 3 + 2 * k),
     .name = "gesv",
     .operands = {{"a", N, N, READ | WRITTEN}, {"ipiv", N, ONE, WRITTEN | PIVOTS},
                  {"b", N, K, READ | WRITTEN}},
     .core_share = 0.6, .device_share = 0.5, .column_us = 4.5, .scratch = 1)

LAPACK(ROUTINE_POTRF, spotrf, dpotrf, cpotrf, zpotrf,
     (uplo, n, a, lda, info),
     n * n * n / 3,
     .name = "potrf", .uplo = "UL",
     .operands = {{"a", N, N, READ | WRITTEN | TRIANGLE}},
     .core_share = 0.5, .device_share = 0.4, .column_us = 1, .scratch = 1)

LAPACK(ROUTINE_POTRS, spotrs, dpotrs, cpotrs, zpotrs,
     (uplo, n, k, a, lda, b, ldb, info),
     2 * n * n * k,
     .name = "potrs", .uplo = "UL",
     .operands = {{"a", N, N, READ | TRIANGLE}, {"b", N, K, READ | WRITTEN}},
     .core_share = 0.8, .device_share = 0.55, .column_us = 0.6)

LAPACK(ROUTINE_POSV, sposv, dposv, cposv, zposv,
     (uplo, n, k, a, lda, b, ldb, info),
     n * n * (n / 3 + 2 * k),
     .name = "posv", .uplo = "UL",
     .operands = {{"a", N, N, READ | WRITTEN | TRIANGLE}, {"b", N, K, READ | WRITTEN}},
     .core_share = 0.6, .device_share = 0.45, .column_us = 1.6, .scratch = 1)

LAPACK(ROUTINE_TRTRS, strtrs, dtrtrs, ctrtrs, ztrtrs,
     (uplo, trans, diag, n, k, a, lda, b, ldb, info),
     n * n * k,
     .name = "trtrs", .uplo = "UL", .trans = "NTC", .diag = "NU",
     .operands = {{"a", N, N, READ | TRIANGLE}, {"b", N, K, READ | WRITTEN}},
     .core_share = 0.8, .device_share = 0.55, .column_us = 0.3)

// QR. As a job, geqrf also multiplies k right sides by the adjoint of Q.

LAPACK(ROUTINE_GEQRF, sgeqrf, dgeqrf, cgeqrf, zgeqrf,
     (m, n, a, lda, tau, work, lwork, info),
     2 * least * least * (most - least / 3) + 4 * m * least * k,
     .name = "geqrf",
     .operands = {{"a", M, N, READ | WRITTEN}, {"tau", LEAST, ONE, WRITTEN},
                  {"b", M, K, READ | WRITTEN}},
     .core_share = 0.15, .device_share = 0.12, .column_us = 4, .scratch = 1)

LAPACK(ROUTINE_ORGQR, sorgqr, dorgqr, cungqr, zungqr,
     (m, n, k, a, lda, tau, work, lwork, info),
     k * (4 * m * n - 2 * (m + n) * k + 4 * k * k / 3),
     .name = "orgqr",
     .operands = {{"a", M, N, READ | WRITTEN}, {"tau", K, ONE, READ}},
     .core_share = 0.25, .device_share = 0.2, .column_us = 1.5, .scratch = 1)

LAPACK(ROUTINE_ORMQR, sormqr, dormqr, cunmqr, zunmqr,
     (side, trans, m, n, k, a, lda, tau, c, ldc, work, lwork, info),
     k * (4 * m * n - 2 * (m + n - side) * k),
     .name = "ormqr", .side = "LR", .trans = "NT", .complex_trans = "NC",
     .operands = {{"a", SIDE, K, READ}, {"tau", K, ONE, READ}, {"c", M, N, READ | WRITTEN}},
     .core_share = 0.4, .device_share = 0.2, .column_us = 1.5, .scratch = 1)

// Eigenvalues and singular values. Only the complex types take rwork and lrwork.

LAPACK(ROUTINE_SYEVD, ssyevd, dsyevd, cheevd, zheevd,
     (job, uplo, n, a, lda, w, work, lwork, rwork, lrwork, iwork, liwork, info),
     n * n * n * (4 + 10 * vectors) / 3,
     .name = "syevd", .job = "NV", .uplo = "UL",
     .operands = {{"a", N, N, READ | TRIANGLE | VECTORS}, {"w", N, ONE, WRITTEN | REAL}},
     .core_share = 0.08, .device_share = 0.09, .column_us = 17, .scratch = 4)

LAPACK(ROUTINE_SYEVR, ssyevr, dsyevr, cheevr, zheevr,
     (job, range, uplo, n, a, lda, vl, vu, il, iu, abstol, found, w, z, ldz, isuppz,
      work, lwork, rwork, lrwork, iwork, liwork, info),
     n * n * n * (4 + 10 * vectors) / 3,
     .job = "NV", .uplo = "UL",
     .operands = {{"a", N, N, READ | TRIANGLE}, {"w", N, ONE, WRITTEN | REAL}, {"z", N, N, VECTORS}},
     .core_share = 0.08, .device_share = 0.09, .column_us = 17)

LAPACK(ROUTINE_GESDD, sgesdd, dgesdd, cgesdd, zgesdd,
     (job, m, n, a, lda, s, u, ldu, vt, ldvt, work, lwork, rwork, iwork, info),
     least * least * ((2 + 4 * vectors) * most + (2.0 / 3 + 7 * vectors) * least),
     .name = "gesdd", .job = "NSA",
     .operands = {{"a", M, N, READ}, {"s", LEAST, ONE, WRITTEN | REAL},
                  {"u", M, LEFT_VECTORS, VECTORS}, {"vt", RIGHT_VECTORS, N, VECTORS}},
     .core_share = 0.05, .device_share = 0.012, .column_us = 90, .scratch = 3, .polar = 5)

// Only its QR is counted: the rest may run on either side.
LAPACK(ROUTINE_GELSD, sgelsd, dgelsd, cgelsd, zgelsd,
     (m, n, k, a, lda, b, ldb, s, rcond, rank, work, lwork, rwork, iwork, info),
     2 * least * least * (most - least / 3) + 4 * m * least * k,
     .operands = {{"a", M, N, READ | WRITTEN}, {"b", M, K, READ | WRITTEN},
                  {"s", LEAST, ONE, WRITTEN | REAL}},
     .core_share = 0.15, .device_share = 0.12, .column_us = 5)

// NOLINTEND(bugprone-branch-clone)
// clang-format on
