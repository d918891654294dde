import os

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def pool_bags(table_ptr, ids_ptr, starts_ptr, out_ptr, D, MEAN: tl.constexpr, BD: tl.constexpr):
    bag = tl.program_id(0)
    first = tl.load(starts_ptr + bag)
    last = tl.load(starts_ptr + bag + 1)
    d = tl.arange(0, BD)
    live = d < D
    total = tl.zeros((BD,), tl.float32)
    unrolled = first + (last - first) // 4 * 4
    for i in range(first, unrolled, 4):
        a = tl.load(table_ptr + tl.load(ids_ptr + i) * D + d, mask=live, other=0.0)
        b = tl.load(table_ptr + tl.load(ids_ptr + i + 1) * D + d, mask=live, other=0.0)
        c = tl.load(table_ptr + tl.load(ids_ptr + i + 2) * D + d, mask=live, other=0.0)
        e = tl.load(table_ptr + tl.load(ids_ptr + i + 3) * D + d, mask=live, other=0.0)
        total += a.to(tl.float32) + b.to(tl.float32) + c.to(tl.float32) + e.to(tl.float32)
    for i in range(unrolled, last):
        total += tl.load(table_ptr + tl.load(ids_ptr + i) * D + d, mask=live, other=0.0)
    if MEAN:
        total /= tl.maximum(last - first, 1)
    tl.store(out_ptr + bag * D + d, total, mask=live)


def embedding_bag(table, ids, starts, mode="sum"):
    bags, D = len(starts) - 1, table.shape[1]
    out = torch.empty(bags, D, device=table.device)
    pool_bags[(bags,)](table, ids, starts, out, D, MEAN=mode == "mean", BD=triton.next_power_of_2(D), num_warps=1)
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    table = torch.randn(500, 48).half().to(DEVICE)
    sizes = torch.tensor([3, 17, 0, 8, 1, 26, 12, 2, 5, 31])
    starts = F.pad(sizes.cumsum(0), (1, 0)).to(DEVICE)
    ids = torch.randint(500, (int(sizes.sum()),)).to(DEVICE)
    out = embedding_bag(table, ids, starts)
    ref = F.embedding_bag(ids, table.float(), starts, mode="sum", include_last_offset=True)
    torch.testing.assert_close(out, ref, rtol=1e-4, atol=1e-4)
