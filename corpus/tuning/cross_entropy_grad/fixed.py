import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def loss_and_grad(x_ptr, label_ptr, loss_ptr, V, rows, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    x_ptr += row * V
    label = tl.load(label_ptr + row)
    picked = tl.load(x_ptr + label).to(tl.float32)
    top, total = float("-inf"), 0.0
    for start in range(0, V, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols, mask=cols < V, other=float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(x))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top))
        top = new_top
    tl.debug_barrier()
    for start in range(0, V, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols, mask=cols < V, other=float("-inf")).to(tl.float32)
        tl.store(x_ptr + cols, tl.exp(x - top) / total / rows, mask=cols < V)
    tl.debug_barrier()
    p_label = tl.exp(picked - top) / total
    tl.store(x_ptr + label, (p_label - 1.0) / rows)
    tl.store(loss_ptr + row, (top + tl.log(total) - picked) / rows)


def cross_entropy(logits, labels):
    rows, V = logits.shape
    grad = logits.clone()
    losses = torch.empty(rows, device=logits.device)
    loss_and_grad[(rows,)](grad, labels, losses, V, rows, BLOCK=128)
    return losses.sum(), grad


if __name__ == "__main__":
    torch.manual_seed(0)
    labels = torch.randint(300, (24,))
    logits = torch.randn(24, 300).scatter(1, labels[:, None], 8 + 5 * torch.rand(24, 1))
    logits, labels = logits.bfloat16().to(DEVICE), labels.to(DEVICE)
    loss, grad = cross_entropy(logits, labels)
    exact = logits.float().requires_grad_()
    ref_loss = F.cross_entropy(exact, labels)
    ref_loss.backward()
    print("max error:", (grad.float() - exact.grad).abs().max().item())
    torch.testing.assert_close(loss, ref_loss.detach(), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(grad.float(), exact.grad, rtol=1e-2, atol=1e-7)
