import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def norm_forward(x_ptr, w_ptr, b_ptr, y_ptr, stats_ptr, N, eps, BN: tl.constexpr):
    row = tl.program_id(0)
    n = tl.arange(0, BN)
    x = tl.load(x_ptr + row * N + n, mask=n < N, other=0.0).to(tl.float32)
    mean = tl.sum(x) / N
    centred = tl.where(n < N, x - mean, 0.0)
    rstd = tl.rsqrt(tl.sum(centred * centred) / N + eps)
    tl.store(stats_ptr + 2 * row, mean)
    tl.store(stats_ptr + 2 * row + 1, rstd)
    w = tl.load(w_ptr + n, mask=n < N, other=0.0)
    b = tl.load(b_ptr + n, mask=n < N, other=0.0)
    tl.store(y_ptr + row * N + n, centred * rstd * w + b, mask=n < N)


@triton.jit
def norm_backward(dy_ptr, x_ptr, w_ptr, stats_ptr, dx_ptr, M, N, share, RESULT: tl.constexpr, BN: tl.constexpr):
    first = tl.program_id(0) * share
    n = tl.arange(0, BN)
    w = tl.load(w_ptr + n, mask=n < N, other=0.0).to(tl.float32)
    for row in range(first, tl.minimum(first + share, M)):
        x = tl.load(x_ptr + row * N + n, mask=n < N, other=0.0).to(tl.float32)
        dy = tl.load(dy_ptr + row * N + n, mask=n < N, other=0.0).to(tl.float32)
        rstd = tl.load(stats_ptr + 2 * row + 1)
        unit = (x - tl.load(stats_ptr + 2 * row)) * rstd
        pull = w * dy
        dx = (pull - (unit * tl.sum(unit * pull) + tl.sum(pull)) / N) * rstd
        tl.store(dx_ptr + row * N + n, dx.to(RESULT), mask=n < N)


class FrozenLayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, b, eps):
        M, N = x.shape
        y, stats = torch.empty_like(x), torch.empty(M, 2, device=x.device)
        norm_forward[(M,)](x, w, b, y, stats, N, eps, BN=triton.next_power_of_2(N))
        ctx.save_for_backward(x, w, stats)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, w, stats = ctx.saved_tensors
        M, N = x.shape
        dx = torch.empty_like(x)
        result = tl.float32 if x.dtype == torch.float32 else tl.bfloat16
        norm_backward[(4,)](
            dy.contiguous(), x, w, stats, dx, M, N, triton.cdiv(M, 4),
            RESULT=result, BN=triton.next_power_of_2(N),
        )
        return dx, None, None, None


if __name__ == "__main__":
    torch.manual_seed(0)
    x, dy = (torch.randn(30, 96).half().to(DEVICE) for _ in range(2))
    w, b = (torch.randn(96).half().to(DEVICE) for _ in range(2))
    x32 = x.float().requires_grad_()
    x.requires_grad_()
    y = FrozenLayerNorm.apply(x, w, b, 1e-5)
    ref = F.layer_norm(x32, (96,), w.float(), b.float(), 1e-5)
    y.backward(dy)
    ref.backward(dy.float())
    torch.testing.assert_close(y, ref.half(), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(x.grad, x32.grad.half(), rtol=1e-3, atol=1e-4)
