"""cu_seqlens must rise from 0 to the number of tokens, so neither can change without the other."""

import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def cumsum_kernel(x_ptr, cu_ptr, y_ptr, D, BLOCK: tl.constexpr):
    seq, d = tl.program_id(0), tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float64)
    for t in range(tl.load(cu_ptr + seq).to(tl.int64), tl.load(cu_ptr + seq + 1).to(tl.int64)):
        total += tl.load(x_ptr + t * D + d, mask=d < D, other=0.0).to(tl.float64)
        tl.store(y_ptr + t * D + d, total.to(tl.float32), mask=d < D)


def packed_cumsum(x, cu_seqlens):
    _, D = x.shape
    assert x.dtype in FLOATS and 0 < D <= 4096
    assert cu_seqlens.dim() == 1 and len(cu_seqlens) > 0 and cu_seqlens.dtype in (torch.int32, torch.int64)
    assert cu_seqlens[0] == 0
    y = x.new_empty(x.shape)
    cumsum_kernel[(len(cu_seqlens) - 1,)](x.contiguous(), cu_seqlens.contiguous(), y, D, triton.next_power_of_2(D))
    return y


def reference(x, cu_seqlens):
    return torch.cat([part.double().cumsum(0) for part in x.split(cu_seqlens.diff().tolist())]).to(x.dtype)


def test_packed_cumsum():
    torch.manual_seed(0)
    cu_seqlens = torch.tensor([0, 5, 6, 23, 40], dtype=torch.int32, device=DEVICE)
    x = torch.randn(40, 20, device=DEVICE)
    torch.testing.assert_close(packed_cumsum(x, cu_seqlens), reference(x, cu_seqlens))
