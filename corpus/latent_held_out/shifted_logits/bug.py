import os

import pytest
import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def subtract_top(x_ptr, y_ptr, V, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * V + cols, mask=cols < V, other=float("-inf")).to(tl.float32)
    tl.store(y_ptr + row * V + cols, x - tl.max(x), mask=cols < V)


def shifted_logits(logits):
    rows, V = logits.shape
    assert logits.dtype in FLOATS and 0 < V <= 32768 and rows < 2**31
    assert not logits.isnan().any()
    if logits.stride(1) != 1:
        logits = logits.contiguous()
    out = logits.new_empty(rows, V)
    subtract_top[(rows,)](logits, out, V, BLOCK=triton.next_power_of_2(V))
    return out


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_shifted_logits(dtype):
    torch.manual_seed(0)
    logits = torch.randn(7, 250, device=DEVICE, dtype=dtype)
    torch.testing.assert_close(shifted_logits(logits), logits - logits.amax(1, keepdim=True))
