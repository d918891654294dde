import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def expert_matmul(
    x_ptr, w_ptr, bias_ptr, x_scale_ptr, w_scale_ptr, route_ptr, order_ptr, expert_ptr, out_ptr,
    tokens, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):
    token = tl.load(order_ptr + tl.program_id(0) * BM + tl.arange(0, BM))
    live = token < tokens
    expert = tl.load(expert_ptr + tl.program_id(0))
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(x_ptr + token[:, None] * K + k[None, :], mask=live[:, None], other=0)
        w = tl.load(w_ptr + (expert * N + n[None, :]) * K + k[:, None])
        acc += tl.dot(x, w).to(tl.float32)
    x_scale = tl.load(x_scale_ptr + token, mask=live, other=0.0)
    w_scale = tl.load(w_scale_ptr + expert * N + n)
    bias = tl.load(bias_ptr + expert * N + n)
    acc *= x_scale[:, None] * w_scale[None, :]
    acc += bias[None, :]
    acc *= tl.load(route_ptr + token, mask=live, other=0.0)[:, None]
    tl.store(out_ptr + token[:, None] * N + n[None, :], acc.to(tl.float16), mask=live[:, None])


def quantise(t):
    scale = t.abs().amax(-1) / 127
    return (t / scale[..., None]).round().to(torch.int8), scale


def moe_linear(x, x_scale, w, w_scale, bias, choice, route, block=16):
    (tokens, K), (E, N, _) = x.shape, w.shape
    order, experts = [], []
    for expert in range(E):
        mine = (choice == expert).nonzero().flatten().tolist()
        order += mine + [tokens] * (-len(mine) % block)
        experts += [expert] * triton.cdiv(len(mine), block)
    order, experts = (torch.tensor(t, dtype=torch.int32, device=x.device) for t in (order, experts))
    out = torch.empty(tokens, N, dtype=torch.float16, device=x.device)
    grid = (len(experts), N // 32)
    expert_matmul[grid](x, w, bias, x_scale, w_scale, route, order, experts, out, tokens, N, K, BM=block, BN=32, BK=32)
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    x, x_scale = quantise(torch.randn(50, 96).to(DEVICE))
    w, w_scale = quantise((torch.randn(3, 64, 96) / 10).to(DEVICE))
    bias = (torch.randn(3, 64) / 4).to(DEVICE)
    route, choice = torch.randn(50, 3).to(DEVICE).softmax(-1).max(-1)
    out = moe_linear(x, x_scale, w, w_scale, bias, choice, route)
    product = torch.einsum("tk,tnk->tn", x * x_scale[:, None], (w * w_scale[..., None])[choice])
    ref = ((product + bias[choice]) * route[:, None]).half()
    print("max error:", (out - ref).abs().max().item())
    assert out.allclose(ref, rtol=1e-2, atol=1e-2)
