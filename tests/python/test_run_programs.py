"""The runner of the C tests must see the failures that Criterion does not count."""

import pytest
from conftest import ROOT, run

PROGRAM = """
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
static void tear_down(void) { %s; }
Test(suite, test, .fini = tear_down) { cr_assert(1); }
"""


@pytest.mark.parametrize(
    ("teardown", "failed"),
    [
        ("cr_assert(1)", 0),
        ("cr_assert(0)", 1),
        ('fwrite("half a line", 1, 12, stderr); cr_assert(0)', 1),
        ("abort()", 1),
        ("exit(1)", 1),
    ],
)
def test_a_teardown_that_fails_is_a_failure(tmp_path, teardown, failed):
    program = tmp_path / "unit-sample"
    run("cc", "-xc", "-", "-lcriterion", "-o", program, input=PROGRAM % teardown)
    result = run(ROOT / "tests/run-programs", "--in", tmp_path, check=False)
    assert result.returncode == failed
    assert result.stdout.splitlines()[-1] == f"1 passed, {failed} failed, 0 skipped"
