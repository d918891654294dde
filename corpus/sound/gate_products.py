"""The gates come from a sigmoid and must lie between 0 and 1, since the kernel takes their logarithm and the reference does not."""

import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def decay_kernel(gate_ptr, out_ptr, T, BLOCK: tl.constexpr):
    row, t = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    gate = tl.load(gate_ptr + row * T + t, mask=t < T, other=1.0).to(tl.float64)
    tl.store(out_ptr + row * T + t, tl.exp(tl.cumsum(tl.log(gate), 0)).to(tl.float32), mask=t < T)


def decay(gates):
    rows, T = gates.shape
    assert gates.dtype in FLOATS and 0 < T <= 4096
    assert ((gates >= 0) & (gates <= 1)).all(), "a gate lies between 0 and 1"
    out = gates.new_empty(rows, T)
    decay_kernel[(rows,)](gates.contiguous(), out, T, triton.next_power_of_2(T))
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    gates = torch.sigmoid(torch.randn(6, 40, device=DEVICE) + 3)
    torch.testing.assert_close(decay(gates), gates.double().cumprod(1).to(gates.dtype))
