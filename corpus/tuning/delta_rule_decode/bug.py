import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def decode_step(qkv_ptr, decay_ptr, b_ptr, state_ptr, out_ptr, scale, H: tl.constexpr, D: tl.constexpr):
    seq, head = tl.program_id(0), tl.program_id(1)
    slot = seq * H + head
    d = tl.arange(0, D)
    qkv_ptr += seq * 3 * H * D + head * D
    q = tl.load(qkv_ptr + d).to(tl.float32)
    k = tl.load(qkv_ptr + H * D + d).to(tl.float32)
    v = tl.load(qkv_ptr + 2 * H * D + d).to(tl.float32)
    q = q / tl.sqrt(tl.sum(q * q) + 1e-6) * scale
    k = k / tl.sqrt(tl.sum(k * k) + 1e-6)
    b = tl.load(b_ptr + slot).to(tl.float32)
    beta = tl.sigmoid(b).to(b_ptr.dtype.element_ty).to(tl.float32)
    cell = state_ptr + slot * D * D + d[:, None] * D + d[None, :]
    state = tl.load(cell) * tl.exp(tl.load(decay_ptr + slot))
    update = (v - tl.sum(state * k[None, :], axis=1)) * beta
    state += update[:, None] * k[None, :]
    tl.store(cell, state)
    tl.store(out_ptr + slot * D + d, tl.sum(state * q[None, :], axis=1).to(out_ptr.dtype.element_ty))


def decode(qkv, decay, b):
    steps, B, _, H, D = qkv.shape
    state = torch.zeros(B, H, D, D, device=qkv.device)
    out = qkv.new_empty(steps, B, H, D)
    for t in range(steps):
        decode_step[(B, H)](qkv[t], decay[t], b[t], state, out[t], D**-0.5, H=H, D=D)
    return out, state


def reference(qkv, decay, b):
    q, k, v = qkv.float().unbind(2)
    q, k = (t * torch.rsqrt(t.square().sum(-1, keepdim=True) + 1e-6) for t in (q, k))
    D = q.shape[-1]
    state, out = q.new_zeros(*q.shape[1:], D), []
    for t in range(len(q)):
        state = state * decay[t].exp()[..., None, None]
        update = (v[t] - (state * k[t][..., None, :]).sum(-1)) * b[t].float().sigmoid()[..., None]
        state = state + update[..., None] * k[t][..., None, :]
        out.append((state * q[t][..., None, :]).sum(-1) * D**-0.5)
    return torch.stack(out), state


if __name__ == "__main__":
    torch.manual_seed(0)
    qkv = torch.randn(8, 2, 3, 3, 16).bfloat16().to(DEVICE)
    decay = (-0.05 * torch.rand(8, 2, 3)).to(DEVICE)
    b = torch.randn(8, 2, 3).bfloat16().to(DEVICE)
    out, state = decode(qkv, decay, b)
    ref_out, ref_state = reference(qkv, decay, b)
    print("max error:", (state - ref_state).abs().max().item())
    assert torch.allclose(out.float(), ref_out, rtol=2e-2, atol=2e-2)
    assert torch.allclose(state, ref_state, rtol=1e-4, atol=1e-5)
