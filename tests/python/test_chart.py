"""The script that draws the benchmark's chart."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

SCRIPT = Path(__file__).parents[1] / "bench" / "chart.py"
SVG = "{http://www.w3.org/2000/svg}"


def cube(side, teraflops, dtype="bf16"):
    microseconds = 2 * side**3 / teraflops / 1e6
    return {
        "gemmd_us": microseconds,
        "peers": {"cublaslt": 4 * microseconds},
        "device": "A <card>",
        "shape": {"dtype": dtype, "m": side, "n": side, "k": side, "layout": "nt", "batch": 1},
    }


def run(rows):
    return subprocess.run(
        [sys.executable, SCRIPT],
        input=json.dumps(rows),
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


def test_each_point_lies_at_its_rate_on_the_axis():
    chart = ElementTree.fromstring(
        run([cube(4095, 800), cube(511, 200), cube(99, 1, "f64")]).stdout
    )
    ticks = {label.text: float(label.get("y")) - 4 for label in chart.iter(SVG + "text")}
    lines = [
        [float(point.split(",")[1]) for point in line.get("points").split()]
        for line in chart.iter(SVG + "polyline")
    ]
    assert len(lines) == 2
    assert lines[0] == pytest.approx([ticks["200"], ticks["800"]], abs=0.2)
    assert lines[1][1] == pytest.approx(ticks["200"], abs=0.2)


def test_input_without_cubes_is_refused():
    result = run([{"suite": "service", "gemmd_us": 1, "peers": {}}])
    assert result.returncode == 1
    assert "at least two cubes" in result.stderr
