import os

import numpy as np
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def row_statistics(x_ptr, stats_ptr, V, BV: tl.constexpr):
    row = tl.program_id(0)
    x_ptr += row * V
    top = float("-inf")
    mass = 0.0
    total = 0.0
    for start in range(0, V, BV):
        c = start + tl.arange(0, BV)
        x = tl.load(x_ptr + c, mask=c < V, other=float("-inf"))
        new_top = tl.maximum(top, tl.max(x))
        mass = mass * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top))
        total += tl.sum(tl.where(c < V, x, 0.0))
        top = new_top
    tl.store(stats_ptr + 2 * row, top + tl.log(mass))
    tl.store(stats_ptr + 2 * row + 1, total / V)


@triton.jit
def token_loss(x_ptr, label_ptr, stats_ptr, loss_ptr, rows, V, smoothing, BR: tl.constexpr):
    r = tl.program_id(0) * BR + tl.arange(0, BR)
    label = tl.load(label_ptr + r, mask=r < rows, other=-100)
    counted = label != -100
    chosen = tl.load(x_ptr + r * V + label, mask=counted, other=0.0)
    lse = tl.load(stats_ptr + 2 * r, mask=counted, other=0.0)
    mean = tl.load(stats_ptr + 2 * r + 1, mask=counted, other=0.0)
    tl.store(loss_ptr + r, lse - (1 - smoothing) * chosen - smoothing * mean, mask=r < rows)


def cross_entropy(logits, labels, smoothing=0.0):
    B, T, V = logits.shape
    if logits.stride(-1) != 1 or logits.stride(-2) != V:
        logits = logits.contiguous()
    labels = labels.contiguous()
    stats, loss = logits.new_empty(B * T, 2), logits.new_empty(B, T)
    row_statistics[(B * T,)](logits, stats, V, BV=128)
    token_loss[(triton.cdiv(B * T, 16),)](logits, labels, stats, loss, B * T, V, smoothing, BR=16)
    return loss


if __name__ == "__main__":
    torch.manual_seed(0)
    hidden, head = torch.randn(10, 3, 32).to(DEVICE), torch.randn(300, 32).to(DEVICE) / 3
    logits = F.linear(hidden, head).transpose(0, 1)
    labels = torch.randint(300, (3, 10))
    labels[1, 7:] = -100
    labels = labels.to(DEVICE)
    loss = cross_entropy(logits, labels, 0.1)
    ref = F.cross_entropy(logits.transpose(1, 2), labels, reduction="none", label_smoothing=0.1)
    np.testing.assert_allclose(loss.cpu().numpy(), ref.cpu().numpy(), rtol=1e-4, atol=1e-5)
