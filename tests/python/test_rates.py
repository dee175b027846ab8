"""The script that fits the cost model's rates."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEVICE = {
    "capability": 90,
    "processors": 132,
    "shared_memory": 232448,
    "bandwidth": 3352320,
    "f64_ratio": 2,
    "library_version": 130102,
}
HEADER = (
    "case,dtype,m,n,k,layout,a_offset,b_offset,d_offset,batch,precision,"
    "route,first_step,first_dtype,alignment,tile,splits,cluster,phases,predicted_us,us"
)
STEP_MULTIPLY = 3


def rate(header, group, name):
    return float(re.search(rf"{group} = {{[^}}]*?\.{name} = ([\d.]+)", header)[1])


def test_a_rate_is_recovered_from_times_that_follow_it_and_the_others_stay(build, tmp_path):
    if not (build / "tests" / "plan-model.so").exists():
        pytest.skip("this build has no benchmark")
    model = ctypes.CDLL(str(build / "tests" / "plan-model.so"))
    model.model_set_device(*DEVICE.values())
    rates = (ctypes.c_double * 3).in_dll(model, "library_f64")
    rates[2] *= 1.5
    shapes = [
        f"f64,{m},{n},{k},nt,0,0,0,1,default"
        for m in (32, 512, 4096)
        for n in (64, 4096)
        for k in (64, 1024, 8192)
    ]
    for shape in shapes:
        line = ctypes.create_string_buffer(shape.encode())
        model.model_add(line, b"", b"cublaslt", b"", STEP_MULTIPLY, 16, 0, 0, 0, 0)
    times = (ctypes.c_double * len(shapes))()
    model.model_predict(times)
    lines = ["# device " + " ".join(f"{key}={value}" for key, value in DEVICE.items()), HEADER]
    for shape, time in zip(shapes, times, strict=True):
        lines.append(f"x,{shape},cublaslt,{STEP_MULTIPLY},,16,0,0,0,0,0,{time}")
    (tmp_path / "survey.csv").write_text("\n".join(lines))

    script = ROOT / "tests" / "bench" / "rates" / "fit.py"
    output = tmp_path / "rates.h"
    command = [script, tmp_path / "survey.csv", "--build", build, "--output", output]
    subprocess.run([sys.executable, *command], check=True)
    old, new = (ROOT / "gemm" / "plan" / "plan_rates.h").read_text(), output.read_text()
    expected = 1.5 * rate(old, "library_f64", "flop")
    assert rate(new, "library_f64", "flop") == pytest.approx(expected, rel=0.01)
    assert new.partition("library_f64")[0] == old.partition("library_f64")[0]
