import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def carry_back(q_ptr, do_ptr, g_ptr, starts_ptr, dh_ptr, H, K: tl.constexpr, V: tl.constexpr, BT: tl.constexpr):
    seq, head = tl.program_id(0), tl.program_id(1)
    first = tl.load(starts_ptr + seq)
    T = tl.load(starts_ptr + seq + 1) - first
    ks, vs = tl.arange(0, K), tl.arange(0, V)
    dh = tl.zeros((K, V), tl.float32)
    for chunk in range(tl.cdiv(T, BT) - 1, -1, -1):
        t = chunk * BT + tl.arange(0, BT)
        live = t[:, None] < T
        rows = (first + t[:, None]) * H + head
        q = tl.load(q_ptr + rows * K + ks[None, :], mask=live, other=0.0)
        g = tl.load(g_ptr + rows * K + ks[None, :], mask=live, other=0.0)
        do = tl.load(do_ptr + rows * V + vs[None, :], mask=live, other=0.0)
        last = tl.minimum(chunk * BT + BT, T) - 1
        g_last = tl.load(g_ptr + (first + last) * H * K + head * K + ks)
        dh *= tl.exp(g_last)[:, None]
        dh += tl.dot(tl.trans(q * tl.exp(g)), do, input_precision="ieee")
    tl.store(dh_ptr + ((seq * H + head) * K + ks[:, None]) * V + vs[None, :], dh)


def initial_state_grad(q, do, log_decay, lengths, chunk=16):
    _, H, K = q.shape
    V = do.shape[2]
    g = torch.cat([part.cumsum(0) for seq in log_decay.split(lengths) for part in seq.split(chunk)])
    starts = torch.tensor([0, *lengths], device=q.device).cumsum(0).int()
    dh = torch.empty(len(lengths), H, K, V, device=q.device)
    carry_back[(len(lengths), H)](q, do, g, starts, dh, H, K=K, V=V, BT=chunk)
    return dh


def reference(q, do, log_decay, lengths):
    parts = zip(q.split(lengths), do.split(lengths), log_decay.split(lengths))
    return torch.stack([torch.einsum("thk,thv->hkv", q * g.cumsum(0).exp(), do) for q, do, g in parts])


if __name__ == "__main__":
    torch.manual_seed(0)
    lengths = [41, 12, 55]
    q, do = torch.randn(108, 3, 16).to(DEVICE), torch.randn(108, 3, 32).to(DEVICE)
    log_decay = (F.logsigmoid(torch.randn(108, 3, 16)) / 16).to(DEVICE)
    out, ref = initial_state_grad(q, do, log_decay, lengths), reference(q, do, log_decay, lengths)
    error = (out - ref).abs().max().item()
    print("max error:", error)
    assert error < 1e-3, f"dh0 is off by {error}"
