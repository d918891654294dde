"""The pretended GPU, held against the answers of a real one in gpu_interface.json."""

import contextlib
import io
import json
import warnings
from pathlib import Path

import gpu_interface
import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, gpu

import tilescope

pytestmark = pytest.mark.quick

REAL = json.loads(Path(gpu_interface.__file__).with_suffix(".json").read_text())


def asked(question, arch="sm90"):
    with tilescope.checking(arch=arch), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return question()


def differences(real, ours):
    """A class private to torch is bound to have another name."""
    return {k: (v, ours.get(k)) for k, v in real.items() if k not in ours or (v != ours[k] and not v.startswith("_"))}


def test_objects_have_the_real_attributes():
    ours = asked(gpu_interface.members)
    found = {name: wrong for name, real in REAL["members"].items() if (wrong := differences(real, ours[name]))}
    assert found == {"Event": {"device": ("device", "NoneType")}}  # one class serves for both, as torch.cuda's


def test_functions_give_the_real_types_and_keys():
    modules = {"torch.cuda": torch.cuda, "torch.accelerator": torch.accelerator}
    real = {k: v for k, v in REAL["queries"].items() if k.rpartition(".")[2] in modules[k.rpartition(".")[0]].__all__}
    assert differences(real, asked(gpu_interface.queries)) == {}
    assert asked(gpu_interface.statistics) == REAL["statistics"]


def test_limits_are_the_architectures():
    def card(arch):
        return asked(lambda: vars(torch.cuda.get_device_properties(0)), arch)

    limits = {key: value for key, value in REAL["card"].items() if "_per_" in key}
    assert limits.items() <= card("sm90").items()
    assert [card(arch)["max_threads_per_multi_processor"] for arch in ("sm75", "sm89")] == [1024, 1536]


def test_a_generator_on_the_gpu_draws_and_keeps_an_offset():
    def script():
        generator = torch.Generator(device="cuda").manual_seed(3)
        generator.set_offset(8)
        twin = generator.clone_state()
        assert torch.equal(*(torch.randn(4, device="cuda", generator=each) for each in (generator, twin)))
        assert twin.get_offset() == 8 and generator.manual_seed(3).get_offset() == 0
        assert isinstance(twin, torch.Generator) and torch.Generator().device.type == "cpu"

    asked(script)


def test_registers_and_spills_are_the_drivers():
    if triton.__version__ != REAL["source"]["triton"]:
        pytest.skip("another release has another assembler")
    assert asked(gpu_interface.registers) == REAL["registers"]


def test_registers_grow_with_the_tile_on_amd():
    def script():
        return [gpu_interface.softmax.warmup(gpu(1), gpu(1), n, grid=(1,), num_warps=1).n_regs for n in (64, 1024)]

    small, large = asked(script, "gfx942")
    assert 0 < small < 16 <= large


def test_static_print_speaks_once_for_each_specialisation_even_from_the_cache():
    def script():
        @triton.jit
        def speak(x, N: tl.constexpr):
            tl.static_print("tile", N, x.dtype, sep="|")
            tl.static_assert(N < 16)

        with contextlib.redirect_stdout(io.StringIO()) as said:
            for n in (4, 4, 8):
                speak[(1,)](gpu(1), n)
            with pytest.raises(triton.CompilationError):
                speak[(1,)](gpu(1), 16)
        return said.getvalue().split()

    assert asked(script) == asked(script) == [f"tile|{n}|pointer<fp32>" for n in (4, 8, 16)]


def test_perf_report_runs_its_smallest_point_and_says_so(checked, capsys):
    points, ran = [(64, 64), (2, 512), (16, 8)], []
    bench = triton.testing.Benchmark(["M", "N"], points, "how", ["a", "b"], ["A", "B"], "", {})

    @triton.testing.perf_report(bench)
    def measure(M, N, how):
        ran.append((M, N, how))
        return triton.testing.do_bench(lambda: gpu_interface.softmax[(1,)](gpu(M), gpu(M), M))

    assert_clean(checked(lambda: measure.run()))
    assert ran == [(16, 8, "a"), (16, 8, "b")] and bench.x_vals == points
    assert "smallest point alone, M, N = (16, 8), of 3" in capsys.readouterr().err
