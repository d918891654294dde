import os

import torch
import torch.nn as nn
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def shifted_row(x_ptr, cols, V):
    x = tl.load(x_ptr + cols, mask=cols < V, other=float("-inf")).to(tl.float32)
    return x - tl.max(x)


@triton.jit
def loss_kernel(x_ptr, label_ptr, loss_ptr, V, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    x = shifted_row(x_ptr + row * V, cols, V)
    picked = tl.sum(tl.where(cols == tl.load(label_ptr + row), x, 0.0))
    tl.store(loss_ptr + row, tl.log(tl.sum(tl.exp(x))) - picked)


@triton.jit
def gradient_kernel(x_ptr, label_ptr, dloss_ptr, dx_ptr, V, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    e = tl.exp(shifted_row(x_ptr + row * V, cols, V))
    slope = e / tl.sum(e) - (cols == tl.load(label_ptr + row)).to(tl.float32)
    dloss = tl.load(dloss_ptr)
    tl.store(dx_ptr + row * V + cols, slope * dloss, mask=cols < V)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels, reduction):
        logits, labels, (N, V) = logits.contiguous(), labels.contiguous(), logits.shape
        losses = logits.new_empty(N, dtype=torch.float32)
        loss_kernel[(N,)](logits, labels, losses, V, triton.next_power_of_2(V))
        ctx.save_for_backward(logits, labels)
        ctx.reduction = reduction
        if reduction == "none":
            return losses
        return losses.mean() if reduction == "mean" else losses.sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dloss):
        logits, labels = ctx.saved_tensors
        (N, V), dx = logits.shape, logits.new_empty(logits.shape)
        dloss = dloss / N if ctx.reduction == "mean" else dloss.contiguous()
        gradient_kernel[(N,)](logits, labels, dloss, dx, V, triton.next_power_of_2(V))
        return dx, None, None


class FusedCrossEntropyLoss(nn.Module):
    def __init__(self, reduction="mean"):
        super().__init__()
        assert reduction in ("mean", "sum", "none")
        self.reduction = reduction

    def forward(self, logits, labels):
        N, V = logits.shape
        assert logits.dtype in FLOATS and 0 < V <= 32768 and labels.shape == (N,) and labels.dtype == torch.int64
        assert ((labels >= 0) & (labels < V)).all()
        return CrossEntropy.apply(logits, labels, self.reduction)


def compare(tokens, vocab, reduction="mean"):
    logits = torch.randn(tokens, vocab, device=DEVICE, requires_grad=True)
    labels = torch.randint(vocab, (tokens,), device=DEVICE)
    loss = FusedCrossEntropyLoss(reduction)(logits, labels)
    expected = nn.CrossEntropyLoss(reduction=reduction)(logits.float(), labels)
    torch.testing.assert_close(loss, expected, atol=1e-5, rtol=1e-4)
    upstream = torch.randn_like(loss)
    grads = [torch.autograd.grad(each, logits, upstream)[0] for each in (loss, expected)]
    torch.testing.assert_close(*grads, atol=1e-5, rtol=1e-4)


if __name__ == "__main__":
    torch.manual_seed(0)
    compare(12, 90)
