"""What Gluon's users write beyond a plain kernel: classes of values, borrowed buffers, and reductions of those."""

import pytest
import torch
from support import assert_clean, assert_finds, empty, expect, gpu
from triton.language import core

import tilescope
from tilescope.commands.explain.kernel_mutations import KernelMutations
from tilescope.commands.explain.mutants import Source

gluon = pytest.importorskip("triton.experimental.gluon")
gl = pytest.importorskip("triton.experimental.gluon.language")
from triton.experimental.gluon.language.nvidia import blackwell  # noqa: E402
from triton.experimental.gluon.language.nvidia.ampere import async_copy  # noqa: E402

LANES = gl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))
PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))


def cursor_class(step):
    STEP = gl.constexpr(step)

    @core._aggregate
    class Cursor:
        at: gl.tensor
        width: gl.constexpr

        @gluon.constexpr_function
        def __init__(self, at, width):
            self.at = at
            self.width = gl.constexpr(width)

        @gluon.jit
        def advanced(self):
            return Cursor(self.at + STEP, self.width)

        @gluon.jit
        def read(self, x):
            return gl.load(x + self.at + gl.arange(0, self.width, layout=LANES))

    return Cursor


@gluon.jit
def two_rows(x, out, First: gl.constexpr, Second: gl.constexpr):
    first, second = First(gl.program_id(0), 128), Second(gl.program_id(0), 128)
    gl.store(out + gl.arange(0, 128, layout=LANES), first.advanced().read(x) + second.advanced().read(x))


@pytest.mark.parametrize("release", ["3.6.0", "3.9.0"])
def test_aggregates_travel_with_their_methods(checked, release):
    def script(step):
        x, out = gpu(256), empty(128)
        two_rows[(1,)](x, out, cursor_class(0), cursor_class(step))
        assert step > 128 or torch.equal(out, x[:128] + x[128:])

    assert_clean(checked(script, 128, triton=release))
    assert_finds(checked(script, 129, triton=release), "out-of-bounds", "error", "self.at + gl.arange")


@gluon.jit
def borrowing(x, out, start, busy, STALE: gl.constexpr):
    narrow, wide = gl.arange(0, 128, layout=LANES), gl.arange(0, 256, layout=LANES)
    ring = gl.allocate_shared_memory(gl.float32, [3, 128], PLAIN)
    async_copy.async_copy_global_to_shared(ring.index(busy), x + narrow)
    async_copy.commit_group()
    tile = ring.index(start)._reinterpret(gl.float32, [256], PLAIN)
    tile.store(gl.load(x + wide))
    async_copy.wait_group(0)
    gl.store(out + wide, tile.load(LANES))
    gl.store(out + 256 + narrow, ring.index(start + 1 if STALE else busy).load(LANES))


def borrow(start, busy, stale=False):
    x, out = gpu(256), empty(384)
    borrowing[(1,)](x, out, start, busy, stale)
    return torch.equal(out, torch.cat([x, x[:128]]))


def test_two_slots_are_borrowed_as_one_tile(checked):
    def script():
        assert borrow(0, 2) and borrow(1, 0)

    assert_clean(checked(script))


def test_a_borrowed_slot_that_is_still_being_filled(checked):
    @gluon.jit
    def too_soon(x):
        ring = gl.allocate_shared_memory(gl.float32, [2, 128], PLAIN)
        async_copy.async_copy_global_to_shared(ring.index(1), x + gl.arange(0, 128, layout=LANES))
        async_copy.commit_group()
        tile = ring.index(0)._reinterpret(gl.float32, [256], PLAIN)
        tile.store(gl.zeros([256], gl.float32, LANES))
        async_copy.wait_group(0)

    assert_finds(checked(lambda: too_soon[(1,)](gpu(128))), "race", "error", "tile.store")


@pytest.mark.parametrize(("arguments", "words"), [((0, 2, True), "another reinterpretation"), ((2, 0), "past the end")])
def test_what_a_loan_cannot_tell_is_unchecked(checked, arguments, words):
    report = checked(borrow, *arguments)
    assert report.exit_status() == 2 and words in str(report)


@gluon.jit
def relay(x, out, slot, kept, HOW: gl.constexpr):
    me, i = gl.program_id(0), gl.arange(0, 256, layout=LANES)
    half = gl.arange(0, 128, layout=LANES)
    ring = gl.allocate_shared_memory(gl.float32, [2, 256], PLAIN)
    if HOW == "half":
        ring.index(0).slice(0, 128).store(gl.load(x + half))
    elif HOW == "not in the last program":
        if me < 2:
            ring.index(0).store(gl.load(x + i))
    else:
        ring.index(0).store(gl.load(x + i))
    gl.thread_barrier()
    tile = ring.index(slot).load(LANES)
    gl.store(out + me * 256 + i, gl.where(i < kept, tile, 0.0))


UNWRITTEN = "uninitialised", "error", ".load(LANES)"


@pytest.mark.parametrize(
    "how, slot, kept, used, expected",
    [
        ("whole", 0, 256, 768, None),
        ("whole", 1, 256, 768, UNWRITTEN),
        ("whole", 2, 256, 768, ("out-of-bounds", "error", ".load(LANES)")),
        ("half", 0, 128, 768, None),
        ("half", 0, 129, 768, UNWRITTEN),
        ("half", 0, 256, 128, None),
        ("not in the last program", 0, 256, 512, None),
        ("not in the last program", 0, 256, 513, UNWRITTEN),
    ],
)
def test_unwritten_shared_memory_counts_if_it_is_used(checked, how, slot, kept, used, expected):
    def script():
        out = empty(768)
        relay[(3,)](gpu(256), out, slot, kept, how)
        out[:used].sum().item()

    expect(checked(script, triton="3.6.0"), expected)


@gluon.jit
def accumulate(out, KEEP: gl.constexpr):
    tiles: gl.constexpr = gl.BlockedLayout([1, 128], [32, 1], [4, 1], [0, 1])
    staged: gl.constexpr = gl.NVMMASharedLayout.get_default_for([128, 128], gl.float16)
    ones = gl.allocate_shared_memory(gl.float16, [128, 128], staged, gl.full([128, 128], 1, gl.float16, tiles))
    total = blackwell.allocate_tensor_memory(gl.float32, [128, 128], blackwell.TensorMemoryLayout((128, 128), 1))
    done = gl.allocate_shared_memory(gl.int64, [1], blackwell.mbarrier.MBarrierLayout())
    blackwell.mbarrier.init(done, count=1)
    blackwell.fence_async_shared()
    blackwell.tcgen05_mma(ones, ones, total, use_acc=KEEP, mbarriers=[done])
    blackwell.mbarrier.wait(done, 0)
    row, column = gl.arange(0, 128, gl.SliceLayout(1, tiles)), gl.arange(0, 128, gl.SliceLayout(0, tiles))
    gl.store(out + row[:, None] * 128 + column[None, :], total.load(tiles))


def test_a_product_that_keeps_a_fresh_accumulator(checked):
    def report(keep):
        return checked(lambda: accumulate[(1,)](empty(128, 128), keep), triton="3.6.0", arch="sm100")

    assert_clean(report(False))
    assert "tensor memory" in assert_finds(report(True), "uninitialised", "error", "tcgen05_mma").message


SCRIPT = """\
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

ROW = gl.constexpr(gl.SliceLayout(0, gl.BlockedLayout([1, 1], [1, 32], [1, 4], [1, 0])))


@gluon.jit
def fill(out, like, WIDE: gl.constexpr):
    gl.store(out + gl.convert_layout(gl.arange(0, 128, layout=ROW), WIDE), like.shape[0])


tiles = gl.NVMMASharedLayout.get_default_for([16, 32], gl.float32)
like = TensorDescriptor.from_tensor(torch.zeros(16, 32, device="cuda"), [16, 32], tiles)
fill[(1,)](torch.zeros(100, device="cuda"), like, gl.BlockedLayout([4], [32], [4], [0]))
"""


def test_a_reduction_stays_in_gluon(tmp_path):
    (tmp_path / "fill.py").write_text(SCRIPT)
    reduction = tilescope.reduce(tmp_path / "fill.py", output=tmp_path / "small.py", timeout=1)
    assert "@gluon.jit" in reduction.script and "NVMMASharedLayout(" in reduction.script
    assert reduction.finding.kind == "out-of-bounds"


def test_explain_spells_its_edits_as_the_kernel_does():
    source = Source("def k(x):\n    gl.store(x, gl.load(x + gl.program_id(0)).to(gl.float16))\n")
    texts = [change.text for edit in KernelMutations(source, source.tree.body[0], {}, False) for change in edit.changes]
    assert "gl.float32" in texts and not any("tl." in text for text in texts)


def test_cublas_serves_as_a_reference(checked):
    def script():
        from triton._C.libtriton import nvidia

        library = nvidia.cublas.CublasLt(empty(64, dtype=torch.uint8))
        a, b, c, d = gpu(4, 8), gpu(6, 8), empty(4, 6), empty(4, 6)
        library.matmul(a, b, c)
        library.gemm(a, b, c, d, 2.0, -0.5)
        torch.testing.assert_close(d, 1.5 * a @ b.T)
        assert borrow(0, 2)

    assert_clean(checked(script))
