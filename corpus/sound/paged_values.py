"""The lengths are hard-coded and must fit the page table, whose entries must fit the pool."""

import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def gather_pages(pool_ptr, table_ptr, len_ptr, out_ptr, pages, page_size, D, BLOCK: tl.constexpr):
    pid = tl.program_id(0).to(tl.int64)
    seq, pos = pid // page_size // pages, pid % (pages * page_size)
    held = pos < tl.load(len_ptr + seq)
    page = tl.load(table_ptr + seq * pages + pos // page_size, mask=held, other=0).to(tl.int64)
    d = tl.arange(0, BLOCK)
    v = tl.load(pool_ptr + (page * page_size + pos % page_size) * D + d, mask=held & (d < D), other=0.0)
    tl.store(out_ptr + pid * D + d, v, mask=d < D)


def read_cache(pool, table, lengths):
    (_, page_size, D), (B, pages) = pool.shape, table.shape
    assert pool.dtype in FLOATS and D <= 1024 and lengths.shape == (B,) and pages * page_size < 2**30
    assert {table.dtype, lengths.dtype} <= {torch.int32, torch.int64}
    out = pool.new_empty(B, pages * page_size, D)
    if out.numel():
        gather_pages[(B * pages * page_size,)](
            pool.contiguous(), table.contiguous(), lengths.contiguous(), out, pages, page_size, D, triton.next_power_of_2(D)
        )
    return out


def reference(pool, table, lengths):
    out = pool.new_zeros(len(table), table.shape[1] * pool.shape[1], pool.shape[2])
    for seq, length in enumerate(lengths.tolist()):
        pos = torch.arange(length, device=pool.device)
        pages = pool.index_select(0, table[seq, pos // pool.shape[1]])
        out[seq, pos] = pages[pos, pos % pool.shape[1]]
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    pool = torch.randn(12, 8, 24, device=DEVICE)
    table = torch.tensor([[7, 2, 11], [4, -1, -1], [0, 9, -1]], dtype=torch.int32, device=DEVICE)
    lengths = torch.tensor([21, 8, 9], dtype=torch.int32, device=DEVICE)
    torch.testing.assert_close(read_cache(pool, table, lengths), reference(pool, table, lengths))
