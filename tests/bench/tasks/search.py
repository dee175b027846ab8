"""search-*: the best 10 of a million embeddings, from queries on the host to answers there."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from fleet import Fleet
from numpy.typing import NDArray
from peers import torch_on_gpu
from race import Row, WrongResultError, check, race, repeated

import gemmd

ROWS, WIDTH, BEST = 1_000_000, 768, 10
ROWS_ON_A_CPU = 1 << 15
BLOCK, THREADS = 1 << 13, 8  # for making the table and its scores
PROCESSES, SHARED_CALLS, ROUNDS = 12, 100, 9
# A score's deviation is 0.036, and the best lie above 3 of them. PyTorch rounds them to 11 bits.
NOTABLE = 0.1
BOUNDS = {"gemmd": 1e-5, "torch": 3e-4, "mps": 3e-4}

Halves = NDArray[np.float16]
Notable = dict[int, float]  # a query's high scores, by index


def embeddings(count: int, seed: int) -> Halves:
    """Normal, and about 1 long. Drawing from a stock of such values is far quicker."""
    stock = (np.random.default_rng(seed).standard_normal(1 << 16) / WIDTH**0.5).astype(np.float16)
    rows = np.empty((count, WIDTH), np.float16)

    def draw(first: int) -> None:
        block = rows[first : first + BLOCK]
        picks = np.random.default_rng([seed, first]).integers(0, 1 << 16, block.shape, np.uint16)
        np.take(stock, picks, out=block, mode="wrap")

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(draw, range(0, count, BLOCK)))
    return rows


def put_table(client: gemmd.Client, queries: Halves) -> list[Notable]:
    table = embeddings(ROWS_ON_A_CPU if client.device == "cpu" else ROWS, 0)
    client.put("search", table)
    notable: list[Notable] = [{} for _ in queries]

    def score(first: int) -> None:
        scores = queries.astype(np.float32) @ table[first : first + BLOCK].astype(np.float32).T
        for query, index in np.argwhere(scores > NOTABLE).tolist():
            notable[query][first + index] = float(scores[query, index])

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(score, range(0, len(table), BLOCK)))
    return notable


def judge(notable: list[Notable], bound: float) -> Callable[[Any], None]:
    best = [sorted(scores.values(), reverse=True)[:BEST] for scores in notable]

    def check_answer(answer: Any) -> None:
        values, indices = answer[0], answer[1].tolist()
        check(values, best, bound)
        rows = zip(notable, indices, strict=True)
        check(values, [[scores.get(i, np.nan) for i in row] for scores, row in rows], bound)
        if any(len(set(row)) < BEST for row in indices):
            raise WrongResultError("an index is given twice")

    return check_answer


def in_torch(torch: Any, table: gemmd.Matrix, queries: Halves) -> Callable[[], Any]:
    blocks = (table[first : first + BLOCK].numpy() for first in range(0, len(table), BLOCK))
    own = torch.cat([torch.from_numpy(block).cuda() for block in blocks]).T

    def search() -> Any:
        values, indices = torch.topk(torch.from_numpy(queries).cuda() @ own, BEST)
        return values.cpu().numpy(), indices.cpu().numpy()

    return search


def searches(client: gemmd.Client, queries: Halves, peer: str | None) -> dict[str, Any]:
    table = client.get("search")
    calls: dict[str, Any] = {"gemmd": functools.partial(client.top_k, queries, table.T, BEST)}
    if peer and (torch := torch_on_gpu()):
        calls[peer] = in_torch(torch, table, queries)
    return calls


class Searcher:
    def __init__(self, queries: Halves, notable: list[Notable], mps: str | None, index: int):
        if mps:
            os.environ["CUDA_MPS_PIPE_DIRECTORY"] = mps
        self._client = gemmd.connect()
        self._calls = searches(self._client, queries[index : index + 1], mps and "mps")
        self._notable = notable[index : index + 1]
        self._count = calls_in_a_turn(self._client, SHARED_CALLS)

    def work(self, contender: str) -> Any:
        return contender, [self._calls[contender]() for _ in range(self._count)]

    def check(self, result: Any) -> None:
        contender, answers = result
        check_answer = judge(self._notable, BOUNDS[contender])
        for answer in answers:
            check_answer(answer)


def calls_in_a_turn(client: gemmd.Client, on_a_gpu: int) -> int:
    return 1 if client.device == "cpu" else on_a_gpu


def measure_shared() -> Row:
    """The time is that of all the processes' queries, divided by their number."""
    queries = embeddings(PROCESSES, 1)
    mps = os.environ.get("GEMMD_BENCH_MPS") if torch_on_gpu() else None
    with gemmd.connect() as client:
        make = functools.partial(Searcher, queries, put_table(client, queries), mps)
        with Fleet(make, PROCESSES) as fleet:
            times = race({name: fleet.turn(name) for name in ["gemmd", "mps"][: 1 + bool(mps)]}, 3)
        count, jobs = PROCESSES * calls_in_a_turn(client, SHARED_CALLS), client.status()["jobs"]
    details = {"jobs_a_merge": jobs["merged"] / max(jobs["merges"], 1)}
    return Row({name: time / count for name, time in times.items()}, details)


def measure(count: int | None) -> Row:
    """Of so many queries at once, or with None of one in each of many processes."""
    if count is None:
        return measure_shared()
    queries = embeddings(count, 1)
    with gemmd.connect() as client:
        notable, calls = put_table(client, queries), calls_in_a_turn(client, 20)
        turns = {
            name: repeated(call, judge(notable, BOUNDS[name]), calls)
            for name, call in searches(client, queries, "torch").items()
        }
        return Row(race(turns, ROUNDS))
