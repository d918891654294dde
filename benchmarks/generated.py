"""Checks seeded, correct kernels for miscompiles. With a GPU, each alarm is also launched there."""

from __future__ import annotations

import argparse
import collections
import itertools
import random
import runpy
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import tilescope
from tilescope.gpu import driver
from tilescope.model.outcome import as_array
from tilescope.util.numerics import Tolerance

HEAD = """\
import triton
import triton.language as tl


@triton.jit
def kernel(x_ptr, out_ptr, log_ptr, first, last, width, ROWS: tl.constexpr, COLS: tl.constexpr):
    r, c = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLS)
"""
TILES = [
    "x * 0.5 + 1", "tl.abs(x)", "x * x", "tl.where(x > 0, x, 0.25 * x)", "tl.where(c[None, :] % 3 == 0, x, -x)",
    "tl.cumsum(x, 1)", "x.to(tl.float16).to(tl.float32)", "x.to(tl.bfloat16).to(tl.float32)",
    "(x * 4).to(tl.int32).to(tl.float32)", "x - tl.max(x, 1)[:, None]", "x + tl.sum(x, 0)[None, :]", "tl.maximum(x, t)",
]  # fmt: skip
FOLDS = ["tl.sum(x, 1)", "tl.sum(x, 1)", "tl.max(x, 1)", "tl.min(x, 1)", "tl.argmax(x, 1).to(tl.float32)"]
UPDATES = [
    "acc + {}",
    "acc + {}",
    "acc - {}",
    "acc * 0.5 + {}",
    "tl.maximum(acc, {})",
    "tl.where(t % 2 == 0, acc + {}, acc)",
]
STEPS, PROGRAMS = 6, 2


def source(chance: random.Random) -> str:
    pick, loop = chance.choice, []
    mask = pick(["", ", mask=c[None, :] < width, other=0.0"])
    loop.append(f"x = tl.load(x_ptr + (r[:, None] * {STEPS} + t) * COLS + c[None, :]{mask})")
    loop += [f"x = {pick(TILES)}" for _ in range(pick([0, 0, 1, 2, 3]))]
    loop += pick([[], [], ["if t > first:", f"    x = {pick(TILES)}"]])
    update, log = [f"acc = {pick(UPDATES).format(pick(FOLDS))}"], [f"tl.store(log_ptr + r * {STEPS} + t, acc)"]
    loop += pick([update, update, update, log + update, update + log])
    body = [f"acc = tl.full((ROWS,), {pick([0.0, 0.0, 1.0, -2.0])}, tl.float32)"]
    body += [f"for t in {pick(['range(first, last)', 'range(last)', 'tl.range(first, last, num_stages=2)'])}:"]
    body += [
        *(f"    {line}" for line in loop),
        f"tl.store(out_ptr + r, {pick(['acc', 'acc * 2', 'tl.cumsum(acc, 0)'])})",
    ]
    if chance.random() < 0.25:
        body = [f"for _ in tl.range(0, first + 1, flatten={pick([True, False])}):", *(f"    {line}" for line in body)]
    return HEAD + "".join(f"    {line}\n" for line in body)


def launch(seed: int, folder: Path) -> tuple[tilescope.Launch, str]:
    chance = random.Random(seed)
    text, path = source(chance), folder / f"kernel{seed}.py"
    path.write_text(text)
    rows, cols = chance.choice([2, 8, 16, 32]), chance.choice([16, 64, 256])
    x = torch.from_numpy(np.random.default_rng(seed).standard_normal((PROGRAMS * rows, STEPS, cols), np.float32))
    numbers = chance.choice([0, 2, 4]), chance.choice([3, 6]), chance.randint(2, cols)
    tensors = x, torch.zeros(PROGRAMS * rows), torch.zeros(PROGRAMS * rows, STEPS)
    kernel, warps = runpy.run_path(str(path))["kernel"], chance.choice([1, 4, 8])
    return tilescope.Launch.of(kernel, (PROGRAMS,), *tensors, *numbers, rows, cols, num_warps=warps), text


def wrong_on_gpu(case: tilescope.Launch, release: str) -> bool:
    right, found = tilescope.run(case, release, stage="source"), next(iter(driver.launches(case, release)))
    pairs = ((as_array(found[name]), right.output(name).values) for name in ("out_ptr", "log_ptr"))
    return any(Tolerance(1e-2, 1e-2).rejects(a, b).any() for a, b in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triton", default="3.6.0")
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--first-seed", type=int, default=0)
    args, tally = parser.parse_args(), collections.Counter[str]()
    end = time.monotonic() + args.seconds
    with tempfile.TemporaryDirectory() as folder:
        for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(args.first_seed)):
            case, text = launch(seed, Path(folder))
            report = tilescope.check(case, triton=args.triton, compiler="all")
            found = [f"{f.kind} in {f.details.get('pass')}" for f in report.findings]
            outcome = ", ".join(found + [entry.reason for entry in report.unchecked]) or "clean"
            if driver.available() and report.kinds <= {"miscompile"}:
                outcome += "; wrong on the GPU" if wrong_on_gpu(case, args.triton) else "; right on the GPU"
            tally[outcome] += 1
            if outcome not in ("clean", "clean; right on the GPU"):
                print(f"seed {seed}: {outcome}\n{text.removeprefix(HEAD)}", flush=True)
    for outcome, count in tally.most_common():
        print(f"total {count}: {outcome}")


if __name__ == "__main__":
    main()
