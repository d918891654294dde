"""The column sums of a, and the product of a's transpose with b, in one pass. After triton-lang/triton#6691."""

import torch
import triton
import triton.language as tl

from cases import draw
from tilescope import Launch

from .fixed import two_passes


@triton.jit
def sum_and_product(a_ptr, b_ptr, sums_ptr, product_ptr, N, D: tl.constexpr, ORDER: tl.constexpr):
    column = tl.arange(0, D)
    sums = tl.zeros((D,), tl.float32)
    product = tl.zeros((D, D), tl.float32)
    for block in range(tl.cdiv(N, 64)):
        row = block * 64 + tl.arange(0, 64)[:, None]
        a = tl.load(a_ptr + row * D + column[None, :], mask=row < N, other=0.0)
        b = tl.load(b_ptr + row * D + column[None, :], mask=row < N, other=0.0)
        if ORDER == "sum first":
            sums += tl.sum(a.to(tl.float32), axis=0)
        product += tl.dot(tl.trans(a), b)
        if ORDER == "dot first":
            sums += tl.sum(a.to(tl.float32), axis=0)
    tl.store(sums_ptr + column, sums)
    tl.store(product_ptr + column[:, None] * D + column[None, :], product)


@triton.jit
def with_constant_rows(a_ptr, b_ptr, sums_ptr, product_ptr, N: tl.constexpr, D: tl.constexpr):
    sum_and_product(a_ptr, b_ptr, sums_ptr, product_ptr, N, D, "sum first")


def launch(rows, width, seed, order="sum first", dtype=torch.float16):
    """`order` is "sum first", as reported; "dot first"; "no sum"; "constant rows"; or "two passes"."""
    a, b = draw(seed, (rows, width), (rows, width), dtype=dtype, uniform=True)
    arguments = a, b, torch.zeros(width), torch.zeros(width, width), rows, width
    kernel = {"two passes": two_passes, "constant rows": with_constant_rows}.get(order, sum_and_product)
    extra = (order,) if kernel is sum_and_product else ()
    right = {"product_ptr": a.double().T @ b.double(), "sums_ptr": a.double().sum(0) * (order != "no sum")}
    return Launch.of(kernel, (1,), *arguments, *extra).expecting(**right)
