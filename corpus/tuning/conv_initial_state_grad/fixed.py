import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def state_grad(
    dy_ptr, pre_ptr, w_ptr, dstate_ptr, T, D,
    dy_batch, dy_time, dy_channel,
    W: tl.constexpr, BD: tl.constexpr,
):
    b = tl.program_id(1)
    d = tl.program_id(0) * BD + tl.arange(0, BD)
    live = d < D
    for slot in tl.static_range(W - 1):
        acc = tl.zeros((BD,), tl.float32)
        for t in tl.static_range(slot + 1):
            dy = tl.load(dy_ptr + b * dy_batch + t * dy_time + d * dy_channel, mask=live, other=0.0)
            pre = tl.load(pre_ptr + (b * T + t) * D + d, mask=live, other=0.0)
            gate = tl.sigmoid(pre)
            tap = tl.load(w_ptr + d * W + slot - t, mask=live, other=0.0)
            acc += dy * gate * (1 + pre * (1 - gate)) * tap
        tl.store(dstate_ptr + (b * D + d) * (W - 1) + slot, acc, mask=live)


def initial_state_grad(dy, pre, w):
    B, T, D = dy.shape
    W = w.shape[1]
    assert pre.is_contiguous() and T >= W
    dstate = torch.empty(B, D, W - 1, device=dy.device)
    state_grad[(triton.cdiv(D, 32), B)](dy, pre, w, dstate, T, D, *dy.stride(), W=W, BD=32)
    return dstate


if __name__ == "__main__":
    torch.manual_seed(0)
    x, w = torch.randn(2, 40, 12).to(DEVICE), torch.randn(40, 4).to(DEVICE)
    state = torch.randn(2, 40, 3).to(DEVICE).requires_grad_()
    pre = (torch.cat([state, x], 2).unfold(2, 4, 1) * w[:, None]).sum(-1).transpose(1, 2).contiguous()
    dy = torch.randn(2, 40, 12).to(DEVICE).transpose(1, 2)
    (ref,) = torch.autograd.grad(F.silu(pre), state, dy)
    print("max error:", (initial_state_grad(dy, pre.detach(), w) - ref).abs().max().item())
