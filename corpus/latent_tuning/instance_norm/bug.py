import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def instance_norm_kernel(x_ptr, y_ptr, L, eps, BLOCK: tl.constexpr):
    row, pos = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * L + pos, mask=pos < L, other=0.0).to(tl.float64)
    centred = tl.where(pos < L, x - tl.sum(x) / L, 0.0)
    variance = tl.sum(centred * centred) / BLOCK
    tl.store(y_ptr + row * L + pos, (centred / tl.sqrt(variance + eps)).to(tl.float32), mask=pos < L)


def instance_norm(x, eps=1e-5):
    N, C, H, W = x.shape
    assert x.dtype in FLOATS and 1 < H * W <= 8192 and 1e-30 <= eps <= 1e30
    y = x.new_empty(x.shape)
    instance_norm_kernel[(N * C,)](x.contiguous(), y, H * W, float(eps), BLOCK=triton.next_power_of_2(H * W))
    return y


def golden(x, eps=1e-5):
    return F.layer_norm(x.double(), x.shape[2:], eps=eps).to(x.dtype)


def assert_correlated(got, want, at_least=0.9999):
    pcc = torch.corrcoef(torch.stack([got.flatten(), want.flatten()]).double())[0, 1].item()
    assert pcc >= at_least, f"correlation {pcc}"


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(2, 5, 12, 19, device=DEVICE)
    assert_correlated(instance_norm(x), golden(x))
