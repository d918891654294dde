"""The module keeps state between calls, and the expected values are written out for these inputs alone."""

import os

import torch
import torch.nn as nn
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def observe(x_ptr, peak_ptr, T, C, BLOCK: tl.constexpr):
    c = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    peak = tl.load(peak_ptr + c, mask=c < C, other=0.0).to(tl.float32)
    at = x_ptr + c
    for _ in range(T):
        x = tl.load(at, mask=c < C, other=0.0).to(tl.float32)
        peak = tl.maximum(peak, tl.abs(x), propagate_nan=tl.PropagateNan.ALL)
        at += C
    tl.store(peak_ptr + c, peak, mask=c < C)


class PeakObserver(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.register_buffer("peak", torch.zeros(channels))

    def forward(self, x):
        T, C = x.shape
        assert x.dtype in FLOATS and self.peak.shape == (C,) and self.peak.is_contiguous()
        observe[(triton.cdiv(C, 32),)](x.contiguous(), self.peak, T, C, BLOCK=32)
        return self.peak.clone()


def test_peak_is_kept_between_calls():
    observer = PeakObserver(3).to(DEVICE)
    first = observer(torch.tensor([[1.0, -4.0, 0.5], [-2.0, 3.0, 0.25]], device=DEVICE))
    torch.testing.assert_close(first, torch.tensor([2.0, 4.0, 0.5], device=DEVICE))
    second = observer(torch.tensor([[0.5, 1.0, -6.0], [1.5, -1.0, 2.0]], device=DEVICE))
    torch.testing.assert_close(second, torch.tensor([2.0, 4.0, 6.0], device=DEVICE))
