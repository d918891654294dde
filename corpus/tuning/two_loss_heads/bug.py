import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def nll_fwd(x_ptr, label_ptr, loss_ptr, lse_ptr, V, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * V + cols, mask=cols < V, other=float("-inf"))
    top = tl.max(x)
    lse = top + tl.log(tl.sum(tl.exp(x - top)))
    tl.store(lse_ptr + row, lse)
    tl.store(loss_ptr + row, lse - tl.load(x_ptr + row * V + tl.load(label_ptr + row)))


@triton.jit
def nll_bwd(x_ptr, label_ptr, lse_ptr, dloss_ptr, dloss_stride, V, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * V + cols, mask=cols < V, other=float("-inf"))
    p = tl.exp(x - tl.load(lse_ptr + row))
    grad = tl.where(cols == tl.load(label_ptr + row), p - 1.0, p) * tl.load(dloss_ptr + row * dloss_stride)
    tl.store(x_ptr + row * V + cols, grad, mask=cols < V)


class TokenLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels):
        rows, V = logits.shape
        loss, lse = logits.new_empty(rows), logits.new_empty(rows)
        nll_fwd[(rows,)](logits, labels, loss, lse, V, BLOCK=triton.next_power_of_2(V))
        ctx.save_for_backward(logits, labels, lse)
        return loss

    @staticmethod
    def backward(ctx, dloss):
        logits, labels, lse = ctx.saved_tensors
        rows, V = logits.shape
        nll_bwd[(rows, triton.cdiv(V, 128))](logits, labels, lse, dloss, dloss.stride(0), V, BLOCK=128)
        return logits, None


def weight_grad(token_loss, hidden, w, labels):
    logits = hidden @ w.T
    z_loss = 0.01 * logits.logsumexp(-1).square().mean()
    loss = token_loss(logits, labels).mean() + z_loss
    return torch.autograd.grad(loss, w)[0]


if __name__ == "__main__":
    torch.manual_seed(0)
    hidden, labels = torch.randn(18, 32).to(DEVICE), torch.randint(200, (18,)).to(DEVICE)
    w = (torch.randn(200, 32) / 3).to(DEVICE).requires_grad_()
    out = weight_grad(TokenLoss.apply, hidden, w, labels)
    ref = weight_grad(lambda x, y: F.cross_entropy(x, y, reduction="none"), hidden, w, labels)
    print("max error:", (out - ref).abs().max().item())
    torch.testing.assert_close(out, ref, rtol=1e-4, atol=1e-5)
