"""Runs generated pipelined kernels on the CPU machine and on a GPU. None that the GPU gets wrong may be called clean.

With no GPU it replays benchmarks/recordings. To refresh those: TILESCOPE_GPU=record python benchmarks/pipelines.py
"""

import argparse
import random
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import triton
import triton.language as tl

import tilescope

RELEASES = ("3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.1", "3.6.0", "3.7.1", "3.8.0", "3.9.0")
SCHEDULES = ("earliest", "latest", "mixed")
REPEATS = 30
WRONG = 0.01  # of the largest right value; rounding stays below a third of this


@triton.jit
def product(a_ptr, b_ptr, out, side, trips, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, REUSE: tl.constexpr,
            EARLY: tl.constexpr, TRANSPOSED: tl.constexpr, TRIPS: tl.constexpr):  # fmt: skip
    m, n, k = tl.arange(0, M), tl.arange(0, N), tl.arange(0, K)
    acc = tl.zeros((M, N), tl.float32)
    extra = tl.zeros((N if REUSE == "b" else M,), tl.float32)
    for i in range(TRIPS if TRIPS else trips):
        if TRANSPOSED:
            a = tl.trans(tl.load(a_ptr + (i * K + k[:, None]) * M + m[None, :]))
        else:
            a = tl.load(a_ptr + i * M * K + m[:, None] * K + k[None, :])
        b = tl.load(b_ptr + (i * K + k[:, None]) * N + n[None, :])
        if not EARLY:
            acc = tl.dot(a, b, acc)
        if REUSE == "a":
            extra += tl.sum(a.to(tl.float32), 1)
        if REUSE == "b":
            extra += tl.sum(b.to(tl.float32), 0)
        if EARLY:
            acc = tl.dot(a, b, acc)
    tl.store(out + m[:, None] * N + n[None, :], acc)
    tl.store(side + tl.arange(0, extra.shape[0]), extra)


@triton.jit
def recurrence(out, w_ptr, trips, M: tl.constexpr, N: tl.constexpr, DISTANCE: tl.constexpr, BARRIER: tl.constexpr):
    n = tl.arange(0, N)
    tile = tl.arange(0, M)[:, None] * N + n[None, :]
    w = tl.load(w_ptr + n[:, None] * N + n[None, :])
    for i in range(trips):
        state = tl.load(out + i * M * N + tile)
        tl.store(out + (i + DISTANCE) * M * N + tile, tl.dot(state, w).to(out.dtype.element_ty))
        if BARRIER:
            tl.debug_barrier()


@triton.jit
def attention(q_ptr, k_ptr, v_ptr, out, trips, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    d = tl.arange(0, N)[None, :]
    q = tl.load(q_ptr + tl.arange(0, M)[:, None] * N + d)
    peak, total, acc = tl.full((M,), -1e30, tl.float32), tl.zeros((M,), tl.float32), tl.zeros((M, N), tl.float32)
    for i in range(trips):
        rows = (i * K + tl.arange(0, K)[:, None]) * N + d
        scores = tl.dot(q, tl.trans(tl.load(k_ptr + rows))) * N**-0.5
        higher = tl.maximum(peak, tl.max(scores, 1))
        p, shrink = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        acc = tl.dot(p.to(q.dtype), tl.load(v_ptr + rows), acc * shrink[:, None])
        peak, total = higher, total * shrink + tl.sum(p, 1)
    tl.store(out + tl.arange(0, M)[:, None] * N + d, acc / total[:, None])


def generate(seed):
    """A family's name, a launch with its right answer, and a release."""
    choose, numbers = random.Random(seed).choice, np.random.default_rng(seed)
    family = choose(["plain product", *["operand used twice"] * 3, *["loop-carried store"] * 2, "attention"])
    M, N, K, trips = choose([64, 128]), choose([64, 128]), choose([32, 64]), choose([9, 24, 40])
    dtype = torch.float16 if family == "loop-carried store" else choose([torch.float16, torch.bfloat16])

    def normal(*shape):
        return torch.from_numpy(numbers.standard_normal(shape).astype(np.float32)).to(dtype)

    if family == "attention":
        q, k, v = normal(M, N), normal(trips * K, N), normal(trips * K, N)
        launch = tilescope.Launch.of(attention, (1,), q, k, v, torch.zeros(M, N), trips, M, N, K)
        right = (q.double() @ k.double().T * N**-0.5).softmax(1) @ v.double()
    elif family == "loop-carried store":
        distance, trips = choose([1, 2, 3, 5]), 9
        state, w = normal(trips + distance, M, N), normal(N, N) / 16
        right = state.double()
        for i in range(trips):
            right[i + distance] = right[i] @ w.double()
        launch = tilescope.Launch.of(recurrence, (1,), state, w, trips, M, N, distance, choose([False, False, True]))
    else:
        reuse, transposed = "" if family == "plain product" else choose("ab"), choose([False, True])
        a, b = normal(trips, *((K, M) if transposed else (M, K))), normal(trips, K, N)
        right = ((a.mT if transposed else a).double() @ b.double()).sum(0)
        form = reuse, choose([True, True, False]), transposed, choose([0, trips])
        launch = tilescope.Launch.of(product, (1,), a, b, torch.zeros(M, N), torch.zeros(128), trips, M, N, K, *form)
    options = {"num_stages": choose([2, 2, 3, 4]), "num_warps": choose([4, 4, 8])}
    return family, launch.replace(**options).expecting(out=right), choose(RELEASES)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=160)
    parser.add_argument("--gpu-only", action="store_true", help="for recording: skip the CPU")
    args = parser.parse_args()
    gpu, rows = tilescope.Recordings(Path(__file__).parent / "recordings"), []
    for seed in range(args.count):
        family, launch, release = generate(seed)
        outcome = gpu.run(launch, release, repeats=REPEATS)
        if args.gpu_only:
            continue
        if not outcome:
            sys.exit(f"kernel {seed}: {outcome.source}")
        report = tilescope.check(launch, triton=release, arch="sm90")
        severities = {finding.severity for finding in report.findings if finding.kind == "pipeline"}
        verdict = min(
            severities, default="unchecked" if report.unchecked else "other finding" if report.findings else "clean"
        )
        error = outcome.max_errors("out").values.max() / launch.expected["out"].abs().max().item()
        runs = (tilescope.run(launch, release, "sm90", stage="ttgir", schedule=when) for when in SCHEDULES)
        limit = WRONG * launch.expected["out"].abs().max().item()
        if (verdict != "clean") != any(not run.max_errors("out").values[0] <= limit for run in runs):
            sys.exit(f"kernel {seed} is called {verdict}, but its results on the CPU say otherwise")
        rows.append((seed, family, release, report.launches[0]["pipelined"], verdict, error))
    if args.gpu_only:
        return
    table = pd.DataFrame(rows, columns=["seed", "family", "release", "pipelined", "tilescope", "error"])
    table["GPU"] = np.where(table.error <= WRONG, "right", "wrong")
    print(f"{len(table)} kernels, {table.pipelined.sum()} of them pipelined; {REPEATS} runs each, {outcome.source}")
    print(pd.crosstab([table.family, table.GPU], table.tilescope, margins=True).to_string())
    print("Largest error counted as right, and smallest counted as wrong:")
    print(table.error[table.GPU == "right"].max(), table.error[table.GPU == "wrong"].min())
    missed = table.query("GPU == 'wrong' and tilescope != 'error'")
    if len(missed):
        sys.exit(f"Wrong on the GPU, with no error from tilescope:\n{missed.to_string()}")


if __name__ == "__main__":
    main()
