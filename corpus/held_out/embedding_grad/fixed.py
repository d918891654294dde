import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def look_up(table_ptr, ids_ptr, out_ptr, D, BD: tl.constexpr):
    token = tl.program_id(0)
    d = tl.arange(0, BD)
    row = tl.load(ids_ptr + token)
    tl.store(out_ptr + token * D + d, tl.load(table_ptr + row * D + d, mask=d < D), mask=d < D)


@triton.jit
def scatter_grad(dout_ptr, ids_ptr, dtable_ptr, skipped, D, BD: tl.constexpr):
    token = tl.program_id(0)
    d = tl.arange(0, BD)
    row = tl.load(ids_ptr + token)
    if row != skipped:
        dout = tl.load(dout_ptr + token * D + d, mask=d < D, other=0.0)
        tl.atomic_add(dtable_ptr + row * D + d, dout, mask=d < D)


class Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx, ids, table, padding_idx):
        rows, D = table.shape
        out = table.new_empty(*ids.shape, D)
        look_up[(ids.numel(),)](table, ids, out, D, BD=triton.next_power_of_2(D))
        ctx.save_for_backward(ids)
        ctx.shape = rows, D
        ctx.skipped = rows if padding_idx is None else padding_idx % rows
        return out

    @staticmethod
    def backward(ctx, dout):
        (ids,) = ctx.saved_tensors
        D = ctx.shape[1]
        dtable = dout.new_zeros(ctx.shape)
        scatter_grad[(ids.numel(),)](dout.contiguous(), ids, dtable, ctx.skipped, D, BD=triton.next_power_of_2(D))
        return None, dtable, None


def table_grad(embed, ids, table, proj):
    table = table.clone().requires_grad_()
    (embed(ids, table, -1) @ proj).tanh().sum().backward()
    return table.grad


if __name__ == "__main__":
    torch.manual_seed(0)
    table, proj = torch.randn(40, 24).to(DEVICE), torch.randn(24, 8).to(DEVICE) / 5
    ids = torch.randint(39, (3, 14))
    ids[0, 9:] = ids[2, 12:] = 39
    ids = ids.to(DEVICE)
    got, want = table_grad(Embedding.apply, ids, table, proj), table_grad(F.embedding, ids, table, proj)
    print("largest difference:", torch.max(torch.abs(got - want)).item())
