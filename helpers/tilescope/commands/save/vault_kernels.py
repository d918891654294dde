"""The two kernels with which a GPU itself notices a NaN and keeps the launch that made it."""

# mypy: ignore-errors
import triton
import triton.language as tl

BLOCK, SLOTS = 4096, 6


@triton.jit
def _is_bad(x):
    x = x if x.dtype == tl.float64 else x.to(tl.float32)
    return (x != x) | (x == float("inf"))


@triton.jit(do_not_specialize=["number"])
def claim(after, before, count: tl.int64, claimed, number: tl.int64, BLOCK: tl.constexpr):
    """Claims the vault for this launch, if it is free and an element has gone bad. `before` may be None."""
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    if tl.program_id(0).to(tl.int64) * BLOCK + BLOCK <= count:
        bad = _is_bad(tl.load(after + i))
    else:
        bad = _is_bad(tl.load(after + i, mask=i < count)) & (i < count)
    if tl.max(bad.to(tl.int32)) != 0:
        if before is not None:
            bad = bad & ~_is_bad(tl.load(before + i, mask=bad))
        if tl.max(bad.to(tl.int32)) != 0:
            tl.atomic_cas(claimed, tl.zeros([], tl.int64), number)


@triton.jit
def _copy(address, size, target, BLOCK: tl.constexpr):
    source = address.to(tl.pointer_type(tl.uint8))
    for start in range(tl.program_id(0).to(tl.int64) * BLOCK, size, tl.num_programs(0) * BLOCK):
        i = start + tl.arange(0, BLOCK)
        tl.store(target + i, tl.load(source + i, mask=i < size), mask=i < size)
    return target + size


@triton.jit(do_not_specialize=["number", "offset", *(f"{kind}{i}" for kind in "an" for i in range(SLOTS))])
def deposit(
    claimed, noticed, number: tl.int64, vault, offset: tl.int64,
    a0: tl.int64, n0: tl.int64, a1: tl.int64, n1: tl.int64, a2: tl.int64, n2: tl.int64,
    a3: tl.int64, n3: tl.int64, a4: tl.int64, n4: tl.int64, a5: tl.int64, n5: tl.int64,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """Copies up to six ranges of bytes into the vault and tells the host, but only if this launch has claimed it."""
    if tl.load(claimed) == number:
        target = _copy(a0, n0, vault + offset, BLOCK)
        target = _copy(a1, n1, target, BLOCK)
        target = _copy(a2, n2, target, BLOCK)
        target = _copy(a3, n3, target, BLOCK)
        target = _copy(a4, n4, target, BLOCK)
        _copy(a5, n5, target, BLOCK)
        if tl.program_id(0) == 0:
            tl.store(noticed, number)
