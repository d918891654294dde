import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def kl_rows(student_ptr, teacher_ptr, loss_ptr, V, tokens, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    live = cols < V
    s = tl.load(student_ptr + row * V + cols, mask=live, other=-1e4).to(tl.float32)
    t = tl.load(teacher_ptr + row * V + cols, mask=live, other=-1e4).to(tl.float32)
    s -= tl.max(s)
    t -= tl.max(t)
    log_q = s - tl.log(tl.sum(tl.exp(s)))
    log_p = t - tl.log(tl.sum(tl.exp(t)))
    p = tl.exp(log_p)
    tl.store(loss_ptr + row, tl.sum(p * (log_p - log_q)) / tokens)
    tl.store(student_ptr + row * V + cols, (tl.exp(log_q) - p) / tokens, mask=live)


def fused_kl(x, w, teacher_x, teacher_w, chunk=4):
    tokens, V = x.shape[0], w.shape[0]
    losses = torch.empty(tokens, device=x.device)
    dw = torch.zeros_like(w, dtype=torch.float32)
    for lo in range(0, tokens, chunk):
        rows = slice(lo, lo + chunk)
        student, teacher = x[rows] @ w.T, teacher_x[rows] @ teacher_w.T
        kl_rows[(len(student),)](student, teacher, losses[rows], V, tokens, BLOCK=triton.next_power_of_2(V))
        dw.addmm_(student.T.float(), x[rows].float())
    return losses.sum(), dw.to(w.dtype)


if __name__ == "__main__":
    torch.manual_seed(0)
    x, teacher_x = ((torch.randn(160, 32) + 0.5).bfloat16().to(DEVICE) for _ in range(2))
    w, teacher_w = ((torch.randn(100, 32) / 6).bfloat16().to(DEVICE) for _ in range(2))
    loss, dw = fused_kl(x, w, teacher_x, teacher_w)
    logits = (x @ w.T).float().requires_grad_()
    ref_loss = F.kl_div(logits.log_softmax(-1), (teacher_x @ teacher_w.T).float().softmax(-1), reduction="batchmean")
    ref_dw = torch.autograd.grad(ref_loss, logits)[0].T @ x.float()
    print("max error:", (dw.float() - ref_dw).abs().max().item())
    assert (dw.float() - ref_dw).norm() / ref_dw.norm() < 3e-3
