import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def decay_grad(x_ptr, dy_ptr, cb_ptr, a_ptr, da_ptr, L, H, a_batch, a_time, a_head,
               P: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    batch, head = tl.program_id(1), tl.program_id(2)
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    n = tl.arange(0, BN)
    p = tl.arange(0, P)
    x_ptr += (batch * L * H + head) * P
    dy_ptr += (batch * L * H + head) * P
    cb_ptr += batch * L * L
    a_ptr += batch * a_batch + head * a_head
    dy = tl.load(dy_ptr + m[:, None] * H * P + p[None, :])
    a_m = tl.load(a_ptr + m * a_time)
    total = tl.zeros((BM,), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BM, BN):
        x = tl.load(x_ptr + (start + n)[None, :] * H * P + p[:, None])
        pair = tl.dot(dy, x, input_precision="ieee")
        pair *= tl.load(cb_ptr + m[:, None] * L + start + n[None, :])
        a_n = tl.load(a_ptr + (start + n) * a_time)
        pair *= tl.exp(a_m[:, None] - a_n[None, :])
        total += tl.sum(tl.where(m[:, None] >= start + n[None, :], pair, 0.0), axis=1)
    tl.store(da_ptr + (batch * L + m) * H + head, total)


def query_side_decay_grad(x, dy, cb, log_decay):
    B, L, H, P = x.shape
    da = torch.empty(B, L, H, device=x.device)
    decay_grad[(L // 32, B, H)](x, dy, cb, log_decay, da, L, H, *log_decay.stride(), P=P, BM=32, BN=16)
    return da


def reference(x, dy, cb, log_decay):
    a = log_decay.clone().requires_grad_()
    gap = a.transpose(1, 2)[..., :, None] - log_decay.transpose(1, 2)[..., None, :]
    y = torch.einsum("bhmn,bnhp->bmhp", (cb[:, None] * gap.exp()).tril(), x)
    return torch.autograd.grad(y, a, dy)[0]


if __name__ == "__main__":
    torch.manual_seed(0)
    x, dy = (torch.randn(2, 64, 3, 16).to(DEVICE) for _ in range(2))
    c, b = (torch.randn(2, 64, 8).to(DEVICE) for _ in range(2))
    log_decay = (-0.1 * torch.rand(2, 64, 3)).cumsum(1).to(DEVICE)
    cb = c @ b.mT
    da, ref = query_side_decay_grad(x, dy, cb, log_decay), reference(x, dy, cb, log_decay)
    triton.testing.assert_close(da, ref, atol=1e-3, rtol=1e-3)
