import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def key_and_gate_grads(
    k_ptr, v_ptr, g_ptr, dstate_ptr, dk_ptr, dg_ptr, T, K: tl.constexpr, V: tl.constexpr, BT: tl.constexpr
):
    chunk, head = tl.program_id(0), tl.program_id(1)
    i, ks, vs = tl.arange(0, BT), tl.arange(0, K), tl.arange(0, V)
    t = chunk * BT + i
    live = t < T
    rows = head * T + t
    last = tl.minimum(chunk * BT + BT, T) - 1
    k = tl.load(k_ptr + rows[:, None] * K + ks[None, :], mask=live[:, None], other=0.0)
    v = tl.load(v_ptr + rows[:, None] * V + vs[None, :], mask=live[:, None], other=0.0)
    g = tl.load(g_ptr + rows, mask=live, other=0.0)
    g_last = tl.load(g_ptr + head * T + last)
    dstate_ptr += (head * tl.num_programs(0) + chunk) * K * V
    dstate = tl.load(dstate_ptr + ks[None, :] * V + vs[:, None])
    dk = tl.dot(v, dstate, input_precision="ieee") * tl.exp(g_last - g)[:, None]
    dg = -tl.sum(k * dk, axis=1)
    dg_last = tl.sum(k * dk)
    dg = tl.where(t < last, dg, dg + dg_last)
    tl.store(dk_ptr + rows[:, None] * K + ks[None, :], dk, mask=live[:, None])
    tl.store(dg_ptr + rows, dg, mask=live)


def chunk_states_backward(k, v, g, dstates, chunk):
    H, T, K = k.shape
    dk, dg = torch.empty_like(k), torch.empty_like(g)
    key_and_gate_grads[(triton.cdiv(T, chunk), H)](k, v, g, dstates, dk, dg, T, K=K, V=v.shape[2], BT=chunk)
    return dk, dg


def chunk_states(k, v, g, chunk):
    parts = zip(k.split(chunk, 1), v.split(chunk, 1), g.split(chunk, 1))
    return torch.stack([(k * (g[:, -1:] - g).exp()[..., None]).mT @ v for k, v, g in parts], 1)


if __name__ == "__main__":
    torch.manual_seed(0)
    k, v = torch.randn(3, 43, 16).to(DEVICE), torch.randn(3, 43, 32).to(DEVICE)
    g = torch.cat([part.cumsum(1) for part in (-0.1 * torch.rand(3, 43)).split(16, 1)], 1).to(DEVICE)
    dstates = (torch.randn(3, 3, 16, 32) / 8).to(DEVICE)
    dk, dg = chunk_states_backward(k, v, g, dstates, 16)
    states = chunk_states(k.requires_grad_(), v, g.requires_grad_(), 16)
    ref_dk, ref_dg = torch.autograd.grad(states, (k, g), dstates)
    print("max error:", max((dk - ref_dk).abs().max().item(), (dg - ref_dg).abs().max().item()))
    torch.testing.assert_close(dk, ref_dk, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(dg, ref_dg, rtol=1e-3, atol=1e-3)
