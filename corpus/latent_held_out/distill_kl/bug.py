import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def row_divergence(logq_ptr, p_ptr, out_ptr, V, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    acc = tl.zeros((BLOCK,), tl.float64)
    for start in range(0, V, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        logq = tl.load(logq_ptr + row * V + cols, mask=cols < V, other=0.0).to(tl.float32).to(tl.float64)
        p = tl.load(p_ptr + row * V + cols, mask=cols < V, other=1.0).to(tl.float32).to(tl.float64)
        acc += p * (tl.log(p) - logq)
    tl.store(out_ptr + row, tl.sum(acc).to(tl.float32))


def divergence(log_student, teacher):
    rows, V = teacher.shape
    assert log_student.shape == teacher.shape and log_student.dtype in FLOATS and teacher.dtype in FLOATS
    assert rows < 2**31 and V < 2**30
    assert log_student.isfinite().all() and ((teacher >= 0) & (teacher <= 1)).all()
    out = teacher.new_empty(rows, dtype=torch.float32)
    row_divergence[(rows,)](log_student.contiguous(), teacher.contiguous(), out, V, BLOCK=64)
    return out


def reference(log_student, teacher):
    p = teacher.double()
    return (torch.xlogy(p, p) - p * log_student.double()).sum(1).float()


def main():
    torch.manual_seed(0)
    log_student = torch.randn(9, 150, device=DEVICE).log_softmax(1)
    teacher = torch.randn(9, 150, device=DEVICE).softmax(1)
    torch.testing.assert_close(divergence(log_student, teacher), reference(log_student, teacher), rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    main()
