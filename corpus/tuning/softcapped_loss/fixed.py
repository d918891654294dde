import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.language.extra import libdevice

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def chunk_logsumexp(x_ptr, label_ptr, lse_ptr, picked_ptr, V, cap, BLOCK: tl.constexpr):
    row, chunk = tl.program_id(0), tl.program_id(1)
    x_ptr += row * V
    cols = chunk * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + cols, mask=cols < V, other=float("-inf")).to(tl.float32)
    x = cap * libdevice.tanh(x / cap)
    x = tl.where(cols < V, x, float("-inf"))
    top = tl.max(x)
    lse = top + tl.log(tl.sum(tl.exp(x - top)))
    tl.store(lse_ptr + row * tl.num_programs(1) + chunk, lse)
    if chunk == 0:
        picked = tl.load(x_ptr + tl.load(label_ptr + row)).to(tl.float32)
        tl.store(picked_ptr + row, cap * libdevice.tanh(picked / cap))


def capped_cross_entropy(logits, labels, cap, block=256):
    rows, V = logits.shape
    chunks = triton.cdiv(V, block)
    lse = torch.empty(rows, chunks, device=logits.device)
    picked = torch.empty(rows, device=logits.device)
    chunk_logsumexp[(rows, chunks)](logits, labels, lse, picked, V, cap, BLOCK=block)
    return lse.logsumexp(1) - picked


if __name__ == "__main__":
    torch.manual_seed(0)
    logits = (2 * torch.randn(16, 600) - 3).half().to(DEVICE)
    labels = torch.randint(600, (16,)).to(DEVICE)
    ref = F.cross_entropy(2.0 * torch.tanh(logits.float() / 2.0), labels, reduction="none")
    print("max error:", (capped_cross_entropy(logits, labels, 2.0) - ref).abs().max().item())
