import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)
ROWS_PER_PROGRAM = 4


@triton.jit
def weigh_rows(x_ptr, w_ptr, y_ptr, T, D, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    w = tl.load(w_ptr + rows, mask=rows < T, other=0.0).to(tl.float32)
    for start in range(0, D, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        live = (rows < T)[:, None] & (cols < D)[None, :]
        at = rows[:, None] * D + cols[None, :]
        x = tl.load(x_ptr + at, mask=live, other=0.0).to(tl.float32)
        tl.store(y_ptr + at, x * w[:, None], mask=live)


def apply_router_weights(hidden, weights):
    T, D = hidden.shape
    assert weights.shape == (T,) and hidden.dtype in FLOATS and weights.dtype in FLOATS and max(T, D) < 2**30
    out = hidden.new_empty(T, D)
    programs = triton.cdiv(T, ROWS_PER_PROGRAM)
    weigh_rows[(programs,)](hidden.contiguous(), weights.contiguous(), out, T, D, ROWS_PER_PROGRAM, BLOCK=32)
    return out


torch.manual_seed(0)
for tokens in (1, 30, 96):
    hidden = torch.randn(tokens, 48, device=DEVICE)
    weights = torch.rand(tokens, device=DEVICE)
    routed = apply_router_weights(hidden, weights)
    print(tokens, tuple(routed.shape), f"{routed.abs().mean().item():.4f}")
