import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def blend_moments(x_ptr, mean_ptr, var_ptr, new_mean_ptr, new_var_ptr, N, C, BLOCK: tl.constexpr):
    channel = tl.program_id(0).to(tl.int64)
    rows = tl.arange(0, BLOCK).to(tl.int64)
    x = tl.load(x_ptr + rows * C + channel, mask=rows < N, other=0.0).to(tl.float32).to(tl.float64)
    mean = tl.sum(x) / N
    centered = tl.where(rows < N, x - mean, 0.0)
    var = tl.sum(centered * centered) / (N - 1)
    old_mean = tl.load(mean_ptr + channel).to(tl.float64)
    old_var = tl.load(var_ptr + channel).to(tl.float64)
    tl.store(new_mean_ptr + channel, (0.875 * old_mean + 0.125 * mean).to(tl.float32))
    tl.store(new_var_ptr + channel, (0.875 * old_var + 0.125 * var).to(tl.float32))


def running_moments(x, mean, var):
    N, C = x.shape
    assert x.dtype in FLOATS and 1 < N <= 8192 and 0 < C < 2**31 and x.isfinite().all()
    assert mean.shape == var.shape == (C,) and mean.dtype == var.dtype == torch.float32
    new_mean, new_var = mean.new_empty(C), var.new_empty(C)
    block = triton.next_power_of_2(N)
    blend_moments[(C,)](x.contiguous(), mean.contiguous(), var.contiguous(), new_mean, new_var, N, C, BLOCK=block)
    return new_mean, new_var


def reference(x, mean, var):
    new_mean = 0.875 * mean.double() + 0.125 * x.double().mean(0)
    new_var = 0.875 * var.double() + 0.125 * x.double().var(0)
    return new_mean.to(mean.dtype), new_var.to(var.dtype)


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(60, 12, device=DEVICE)
    mean = torch.randn(12, device=DEVICE)
    var = torch.rand(12, device=DEVICE) + 0.5
    for out, ref in zip(running_moments(x, mean, var), reference(x, mean, var)):
        torch.testing.assert_close(out, ref, rtol=1e-2, atol=1e-2)
