import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)
_buffers = {}


@triton.jit
def gate_values(gate_ptr, up_ptr, y_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gate_ptr + i, mask=i < n, other=0.0).to(tl.float32)
    up = tl.load(up_ptr + i, mask=i < n, other=0.0).to(tl.float32)
    tl.store(y_ptr + i, tl.where(gate < 0, 0.0, gate) * up, mask=i < n)


def output_for(x):
    key = (x.shape, x.dtype, x.device)
    if key not in _buffers:
        _buffers[key] = x.new_empty(x.shape)
    return _buffers[key]


def relu_gate(gate, up):
    assert gate.shape == up.shape and gate.dtype == up.dtype and gate.dtype in FLOATS
    out = output_for(gate)
    n = out.numel()
    gate_values[(triton.cdiv(n, 256),)](gate.contiguous(), up.contiguous(), out, n, BLOCK=256)
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    gate = torch.randn(10, 72, device=DEVICE)
    up = torch.randn(10, 72, device=DEVICE)
    out = relu_gate(gate, up)
    torch.testing.assert_close(out, gate.relu() * up)
