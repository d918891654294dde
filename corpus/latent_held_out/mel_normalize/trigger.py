import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def standardize(x_ptr, y_ptr, T, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    t = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * T + t, mask=t < T, other=0.0).to(tl.float32)
    mean = tl.sum(x) / T
    var = tl.maximum(tl.sum(x * x) / T - mean * mean, 0.0)
    y = (x - mean) / tl.sqrt(var + 1e-5)
    tl.store(y_ptr + row * T + t, y.to(tl.float32), mask=t < T)


def normalize_bins(mel):
    bins, T = mel.shape
    assert mel.dtype in FLOATS and 0 < T <= 8192 and bins < 2**31
    out = mel.new_empty(bins, T)
    standardize[(bins,)](mel.contiguous(), out, T, BLOCK=triton.next_power_of_2(T))
    return out


def reference(mel):
    centered = mel.double() - mel.double().mean(1, keepdim=True)
    return (centered / (centered.square().mean(1, keepdim=True) + 1e-5).sqrt()).to(mel.dtype)


if __name__ == "__main__":
    torch.manual_seed(0)
    mel = torch.randn(20, 90, device=DEVICE) + 1000
    torch.testing.assert_close(normalize_bins(mel), reference(mel), rtol=1e-3, atol=1e-3)
