#!/usr/bin/env python3
"""Fits the rates of gemm/plan/plan_rates.h to what plan-survey measured, and rewrites that file.

    build/tests/plan-survey --sweep 500 > survey.csv      # on the GPU
    tests/bench/rates/fit.py survey.csv                   # anywhere, after a build

The predictions come from plan_cost.c itself, through model.c. A rate that is 0, or on which no
measurement bears, stays as it is.
"""

import argparse
import csv
import ctypes
import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

Values = NDArray[np.float64]

ROOT = Path(__file__).resolve().parents[3]
SHAPE = ["dtype", "m", "n", "k", "layout", "a_offset", "b_offset", "d_offset", "batch", "precision"]
PLAN = ["first_step", "alignment", "tile", "splits", "cluster", "phases"]
DEFINITION = re.compile(r"(\w+)(?:\[\w*\])? = \{([^}]*)\};")
NUMBER = re.compile(r"//.*|(?:\.(\w+) = )?(?<![\w.])(\d[\d.]*(?:e[-+]?\d+)?)")

OUTLIER = 0.1  # an error of the logarithm beyond this counts in proportion, not by its square
PULL = 0.1  # towards a rate's old value, which settles those that the survey cannot tell apart


@dataclass
class Rate:
    name: str
    span: tuple[int, int]  # of its number, in the header
    variable: ctypes.c_double


@dataclass
class Sample:
    shape: str
    group: str
    microseconds: float


def find_rates(header: str, model: ctypes.CDLL) -> list[Rate]:
    rates = []
    for definition in DEFINITION.finditer(header):
        start = ctypes.addressof(ctypes.c_double.in_dll(model, definition[1]))
        numbers = [found for found in NUMBER.finditer(header, *definition.span(2)) if found[2]]
        for place, number in enumerate(numbers):
            name = f"{definition[1]}.{number[1] or place}"
            variable = ctypes.c_double.from_address(start + 8 * place)
            if variable.value != float(number[2]):
                sys.exit(f"{name} is {variable.value} in the build: run ninja plan-model")
            rates.append(Rate(name, number.span(2), variable))
    return rates


def read_survey(path: Path, model: ctypes.CDLL) -> list[Sample]:
    first, *lines = path.read_text().splitlines() or [""]
    if not first.startswith("# device"):
        sys.exit(f"{path}: the first line must describe the device, as plan-survey's does")
    model.model_set_device(*(int(value) for value in re.findall(r"=(\d+)", first)))
    samples, strangers = [], 0
    for row in csv.DictReader(lines):
        if row["route"].startswith("peer") or not float(row["us"]) > 0:
            continue
        shape = ",".join(row[column] for column in SHAPE)
        packing = row.get("packing", "")
        texts = [shape, packing, row["route"], row.get("first_dtype", "")]
        buffers = [ctypes.create_string_buffer(text.encode()) for text in texts]
        if model.model_add(*buffers, *(int(row[column]) for column in PLAN)):
            dtype = "16-bit" if row["dtype"] in ("f16", "bf16") else row["dtype"]
            group = f"{row['route']}, first step {row['first_step']}, {packing[:4] or dtype}"
            samples.append(Sample(f"{shape} {packing}", group, float(row["us"])))
        else:
            strangers += 1
    if strangers:
        print(f"left out {strangers} rows that name none of today's candidates")
    if not samples:
        sys.exit(f"{path}: there is nothing to fit")
    return samples


def predict(model: ctypes.CDLL, count: int) -> Values:
    times = np.empty(count)
    model.model_predict(ctypes.c_void_p(times.ctypes.data))
    return times


def fit(model: ctypes.CDLL, rates: list[Rate], samples: list[Sample]) -> None:
    old = np.array([rate.variable.value for rate in rates])
    measured = np.array([sample.microseconds for sample in samples])

    def errors(changes: Values) -> Values:
        for rate, value in zip(rates, old * np.exp(changes), strict=True):
            rate.variable.value = value
        return np.concatenate([np.log(predict(model, len(samples)) / measured), PULL * changes])

    start = np.zeros(len(rates))
    errors(least_squares(errors, start, loss="soft_l1", f_scale=OUTLIER, ftol=1e-4, max_nfev=40).x)
    for rate, before in zip(rates, old, strict=True):
        has_moved = abs(rate.variable.value / before - 1) > 1e-3
        rate.variable.value = float(f"{rate.variable.value:.3g}") if has_moved else before


def report(title: str, model: ctypes.CDLL, samples: list[Sample], worst: int) -> None:
    predicted = predict(model, len(samples))
    groups, shapes = defaultdict(list), defaultdict(list)
    for i, sample in enumerate(samples):
        groups[sample.group].append(predicted[i] / sample.microseconds - 1)
        shapes[sample.shape].append(i)
    print(f"{title:44} {'plans':>6} {'bias':>6} {'median error':>13}")
    for group, errors in sorted(groups.items()):
        bias, error = np.median(errors), np.median(np.abs(errors))
        print(f"  {group:42} {len(errors):6} {bias:+6.0%} {error:13.1%}")

    losses = {}
    for shape, members in shapes.items():
        choice = model.model_choose(members[0])
        chosen = [samples[i].microseconds for i in members if predicted[i] == choice]
        if chosen:
            losses[shape] = chosen[0] / min(samples[i].microseconds for i in members) - 1
    if losses:
        mean = np.mean(list(losses.values()))
        print(f"  on {len(losses)} shapes, the chosen plan is {mean:.1%} slower than the best")
    for shape in sorted(losses, key=losses.__getitem__, reverse=True)[:worst]:
        print(f"    {losses[shape]:4.0%} on {shape}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("survey", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--output", type=Path, help="write the new header here instead")
    parser.add_argument("--only", default="", help="fit the rates whose names match this pattern")
    parser.add_argument("--worst", type=int, default=5, help="list so many of the worst choices")
    options = parser.parse_args()

    model = ctypes.CDLL(str(options.build.resolve() / "tests" / "plan-model.so"))
    model.model_add.restype = ctypes.c_bool
    model.model_choose.restype = ctypes.c_double
    path = ROOT / "gemm" / "plan" / "plan_rates.h"
    header = path.read_text()
    rates = find_rates(header, model)
    rates = [rate for rate in rates if rate.variable.value and re.search(options.only, rate.name)]
    samples = read_survey(options.survey, model)

    report("before", model, samples, 0)
    fit(model, rates, samples)
    report("after", model, samples, options.worst)
    for rate in reversed(rates):
        header = f"{header[: rate.span[0]]}{rate.variable.value:g}{header[rate.span[1] :]}"
    (options.output or path).write_text(header)


if __name__ == "__main__":
    main()
