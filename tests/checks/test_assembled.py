"""What stops a launch only once its kernel is assembled. None of these was run on a GPU."""

import pytest
import triton
import triton.language as tl
from support import assert_clean, assert_finds, gpu
from triton.runtime.errors import PTXASError


@triton.jit
def scaled(x, SIZE: tl.constexpr):
    i = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    row = tl.load(x + i)
    tl.store(x + i, row / tl.sum(row * row, 0) * row)


@triton.jit
def lowest(x, out, ASM: tl.constexpr):
    i = tl.arange(0, 128)
    tl.store(out + i, tl.inline_asm_elementwise(ASM, "=f,f", [tl.load(x + i)], tl.float32, True, 1))


NEEDS_SM80 = "min.NaN.f32 $0, $1, $1;"


def raising(error, words, launch):
    with pytest.raises(error, match=words):
        launch()


def test_an_instruction_that_the_card_lacks(checked):
    def launch():
        lowest[(1,)](gpu(128), gpu(128), NEEDS_SM80)

    assert_clean(checked(launch))
    report = checked(raising, PTXASError, "sm_80", launch, arch="sm75")
    finding = assert_finds(report, "compile-error", "error", "def lowest")
    assert "requires .target sm_80" in finding.message and ".ptx" not in finding.message


def test_a_tuner_passes_over_a_config_that_does_not_assemble(checked):
    tuned = triton.autotune([triton.Config({"ASM": code}) for code in (NEEDS_SM80, "mov.f32 $0, $1;")], [])(lowest)
    assert_clean(checked(lambda: tuned[(1,)](gpu(128), gpu(128)), arch="sm75"))
    assert tuned.best_config.kwargs["ASM"].startswith("mov")


def test_more_registers_than_the_warps_can_have(checked):
    def launch(most=255):
        scaled[(1,)](gpu(32768), 32768, num_warps=32, maxnreg=most)

    report = checked(raising, triton.OutOfResources, "threads", launch, triton="3.6.0")
    assert "registers" in assert_finds(report, "launch", "error", "maxnreg=most").message
    assert_clean(checked(launch, 64, triton="3.6.0", compiler="off"))


def test_a_cooperative_grid_that_does_not_fit(checked):
    def launch(programs=265):
        scaled[(programs,)](gpu(programs, 64), 64, num_warps=32, launch_cooperative_grid=True)

    report = checked(raising, RuntimeError, "too many blocks in cooperative launch", launch)
    assert "264 fit" in assert_finds(report, "launch", "error", "launch_cooperative_grid").message
    assert_clean(checked(launch, 264, compiler="off"))
