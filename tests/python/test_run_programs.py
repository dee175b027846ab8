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


def test_on_a_gpu_the_tests_of_shares_have_no_company(tmp_path):
    log = tmp_path / "log"
    for name in "service-a", "service-neighbours", "service-z":
        program = tmp_path / name
        program.write_text(
            f'#!/bin/sh\necho {name} >>"{log}"\nsleep 0.2\necho {name} >>"{log}"\n'
            'echo "ok - test" >"${3#--tap=}"\n'
        )
        program.chmod(0o755)
    run(ROOT / "tests/run-programs", "--gpu", "--together", "3", "--in", tmp_path, "service-*")
    assert log.read_text().split()[2:4] == ["service-neighbours"] * 2
