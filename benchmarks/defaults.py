"""What the safe defaults cost: each whole command, against the same command with that default turned off."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TUNED = """\
import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": b}, num_warps=w) for b in (128, 256, 512, 1024) for w in (2, 4)], key=["n"])
@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    row, i = tl.program_id(0) * n, tl.arange(0, BLOCK)
    values = tl.load(x + row + i, mask=i < n, other=-float("inf"))
    weights = tl.exp(values - tl.max(values))
    tl.store(out + row + i, weights / tl.sum(weights), mask=i < n)


x = torch.randn(512, 100, device="cuda")
softmax[(512,)](x, out := torch.empty_like(x), 100)
torch.testing.assert_close(out, x.softmax(1))
"""
SWEEP = ["sweep", "--triton", "3.6.0"]
ROWS = {  # the command, the flags that turn the default off, and whether it compiles afresh
    "Eight autotune configs against one, compiled afresh": (["check"], ["--max-configs", "1"], True),
    "The same, with the compiles cached": (["check"], ["--max-configs", "1"], False),
    "Comparing each behaviour down to PTX, in those configs": (["check"], ["--compiler", "off"], False),
    "Isolating a rerun": (SWEEP, ["--no-isolation"], False),
}
TURNS = 3


def seconds(folder, words, afresh):
    """Any `TRITON_*` variable is part of the compile cache's key, so a new value empties it for this run."""
    environment = {**os.environ, **({"TRITON_BENCHMARK_TURN": str(time.time_ns())} if afresh else {})}
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "tilescope", *words, "tuned.py"], cwd=folder, env=environment, capture_output=True
    )
    assert b"no findings" in done.stdout or b"clean" in done.stdout or b"NOT FULLY" in done.stdout, done.stdout
    return time.perf_counter() - started


def main():
    print("| Default | On | Off | Ratio |", "|---|---|---|---|", sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tuned.py").write_text(TUNED)
        seconds(folder, ["check"], afresh=False)
        for name, (command, off, afresh) in ROWS.items():
            turns = [(seconds(folder, command, afresh), seconds(folder, command + off, afresh)) for _ in range(TURNS)]
            on, without = sorted(turns, key=lambda turn: turn[0] / turn[1])[TURNS // 2]
            print(f"| {name} | {on:.1f} s | {without:.1f} s | {on / without:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
