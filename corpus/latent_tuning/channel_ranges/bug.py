import os

import numpy as np
import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def fit_range(v_ptr, out_ptr, peak_ptr, T, C, BT: tl.constexpr, BC: tl.constexpr):
    c = tl.program_id(0).to(tl.int64) * BC + tl.arange(0, BC)
    peaks = tl.zeros((BT, BC), tl.float32)
    for start in range(0, T, BT):
        t = start + tl.arange(0, BT).to(tl.int64)[:, None]
        v = tl.load(v_ptr + t * C + c[None, :], mask=(t < T) & (c < C)[None, :], other=0.0).to(tl.float32)
        peaks = tl.maximum(peaks, tl.abs(v))
    peak = tl.max(peaks, 0)
    tl.store(peak_ptr + c, peak, mask=c < C)
    divisor = peak
    for start in range(0, T, BT):
        t = start + tl.arange(0, BT).to(tl.int64)[:, None]
        live = (t < T) & (c < C)[None, :]
        v = tl.load(v_ptr + t * C + c[None, :], mask=live, other=0.0).to(tl.float32)
        tl.store(out_ptr + t * C + c[None, :], tl.div_rn(v, divisor[None, :]) * 448.0, mask=live)


def to_fp8_range(v):
    """Stretches each channel to the range of E4M3, and gives the peaks that undo it."""
    T, C = v.shape
    assert v.dtype in FLOATS and 0 < T < 2**30 and v.isfinite().all()
    out, peak = v.new_empty(T, C, dtype=torch.float32), v.new_empty(C, dtype=torch.float32)
    fit_range[(triton.cdiv(C, 16),)](v.contiguous(), out, peak, T, C, BT=16, BC=16)
    return out, peak


def to_fp8_range_torch(v):
    peak = v.float().abs().amax(0)
    return v.float() / peak.masked_fill(peak == 0, 1.0) * 448.0, peak


def main():
    torch.manual_seed(0)
    v = torch.randn(45, 24, dtype=torch.float16).to(DEVICE)
    for got, want in zip(to_fp8_range(v), to_fp8_range_torch(v)):
        np.testing.assert_allclose(got.cpu().numpy(), want.cpu().numpy(), rtol=1e-5, atol=1e-5)


if __name__ == "__main__":
    main()
