"""Goes wrong at its 300th step, in the way that its argument names: `nan`, `error` or `compiled`."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def mean_square(x, WIDTH: tl.constexpr):
    return tl.sum(x * x) / WIDTH


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2)], key=[])
@triton.jit
def embed_and_normalise(table, tokens, out, WIDTH: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, WIDTH)
    x = tl.load(table + tl.load(tokens + row) * WIDTH + i)
    tl.store(out + row * WIDTH + i, x / tl.sqrt(mean_square(x, WIDTH)))


@torch.compile
def score(x, floor):
    return (x.abs() - floor).log()


torch.manual_seed(0)
table, out = torch.randn(50, 32, device="cuda"), torch.empty(8, 32, device="cuda")
table[0] = 0
for step in range(1, 400):
    fault = sys.argv[1] if step == 300 else None
    tokens = torch.randint(1, 50, (8,), device="cuda")
    tokens[5] = {"nan": 0, "error": 1 << 36}.get(fault, 7)
    embed_and_normalise[(8,)](table, tokens, out, WIDTH=32)
    score(out, torch.tensor(0.5 if fault == "compiled" else -1.0, device="cuda")).sum().item()
