import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def score_grad(do_ptr, v_ptr, ds_ptr, bounds_ptr, chunks_ptr, H: tl.constexpr, D: tl.constexpr, BT: tl.constexpr):
    head = tl.program_id(1) % H
    seq, chunk = tl.load(chunks_ptr + 2 * tl.program_id(0)), tl.load(chunks_ptr + 2 * tl.program_id(0) + 1)
    first, end = tl.load(bounds_ptr + seq), tl.load(bounds_ptr + seq + 1)
    i = tl.arange(0, BT)
    t = (first + chunk * BT + i)[:, None]
    at = (t * H + head) * D + tl.arange(0, D)[None, :]
    do = tl.load(do_ptr + at, mask=t < end, other=0.0)
    v = tl.load(v_ptr + at, mask=t < end, other=0.0)
    ds = tl.where(i[:, None] >= i[None, :], tl.dot(do, tl.trans(v), input_precision="ieee"), 0.0)
    tl.store(ds_ptr + (t * H + head) * BT + i[None, :], ds, mask=t < end)


@triton.jit
def query_grad(ds_ptr, k_ptr, u_ptr, dq_ptr, bounds_ptr, chunks_ptr, T,
               H: tl.constexpr, D: tl.constexpr, BT: tl.constexpr):
    batch, head = tl.program_id(1) // H, tl.program_id(1) % H
    seq, chunk = tl.load(chunks_ptr + 2 * tl.program_id(0)), tl.load(chunks_ptr + 2 * tl.program_id(0) + 1)
    first = tl.load(bounds_ptr + seq)
    T = tl.load(bounds_ptr + seq + 1) - first
    i = tl.arange(0, BT)
    d = tl.arange(0, D)
    t = chunk * BT + i
    rows = (first + t[:, None]) * H + head
    k = tl.load(k_ptr + rows * D + d[None, :], mask=t[:, None] < T, other=0.0)
    ds = tl.load(ds_ptr + rows * BT + i[None, :], mask=t[:, None] < T, other=0.0)
    dq = tl.dot(tl.where(i[:, None] > i[None, :], ds, 0.0), k, input_precision="ieee")
    own_ptr = ds_ptr + batch * T * H * BT + (t * H + head) * BT + i
    own = tl.load(own_ptr, mask=t < T, other=0.0)
    dq += own[:, None] * k * tl.load(u_ptr + head * D + d)[None, :]
    tl.store(dq_ptr + rows * D + d[None, :], dq, mask=t[:, None] < T)


def within_chunk_dq(k, v, u, do, bounds, BT=16):
    B, T, H, D = k.shape
    chunks = [(s, c) for s in range(len(bounds) - 1) for c in range(triton.cdiv(bounds[s + 1] - bounds[s], BT))]
    bounds, chunks = (torch.tensor(t, dtype=torch.int32, device=k.device) for t in (bounds, chunks))
    ds, dq = k.new_empty(B, T, H, BT), torch.empty_like(k)
    score_grad[(len(chunks), B * H)](do, v, ds, bounds, chunks, H=H, D=D, BT=BT)
    query_grad[(len(chunks), B * H)](ds, k, u, dq, bounds, chunks, T, H=H, D=D, BT=BT)
    return dq


def within_chunk(q, k, v, u, bounds, BT=16):
    out = []
    for s in range(len(bounds) - 1):
        for start in range(bounds[s], bounds[s + 1], BT):
            qc, kc, vc = (t[0, start : min(start + BT, bounds[s + 1])].transpose(0, 1) for t in (q, k, v))
            out.append((qc @ kc.mT).tril(-1) @ vc + (qc * u[:, None] * kc).sum(-1, keepdim=True) * vc)
    return torch.cat(out, 1).transpose(0, 1)[None]


if __name__ == "__main__":
    torch.manual_seed(0)
    bounds = [0, 37, 50, 78]
    q, k, v, do = (torch.randn(1, 78, 2, 16).to(DEVICE) for _ in range(4))
    u = torch.randn(2, 16).to(DEVICE)
    within_chunk(q.requires_grad_(), k, v, u, bounds).backward(do)
    dq = within_chunk_dq(k, v, u, do, bounds)
    print("dq matches" if torch.allclose(dq, q.grad, rtol=1e-3, atol=1e-3) else "dq differs")
