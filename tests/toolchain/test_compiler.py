import collections
import enum
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
import zipfile

import pytest
import torch
import triton
import triton.language as tl

import tilescope
from cases.rank4_broadcast import kernels as rank4
from tilescope.toolchain import compiler, environment, releases, targets, workers
from tilescope.toolchain.clock import WorkClock
from tilescope.toolchain.description import describe
from tilescope.util import files
from tilescope.util.cache import cache_store
from tilescope.util.process import child

SCALE = tl.constexpr(3)
Pair = collections.namedtuple("Pair", "low high")


class Mode(enum.Enum):
    PLAIN = 0
    SCALED = 1


@triton.jit
def twice(x, times: tl.constexpr = 2):
    return x * times


@triton.jit
def simple(x, n, missing, flag, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    if missing is None:
        tl.store(x + i, twice(tl.load(x + i, mask=i < n, other=0), 2) + flag, mask=i < n)


def simple_launch(n=16):
    return tilescope.Launch.of(simple, (1,), torch.arange(16.0), n, None, True, 16)


@pytest.mark.parametrize("release", ["2.0.0", "3.1.0", "3.2.0", "3.3.0", "3.6.0", "3.9.0"])
def test_each_release_gives_every_stage(release):
    compiled = tilescope.compile(simple_launch(), release, "sm80")
    assert compiled.failure is None and list(compiled.stages) == ["ttir", "ttgir", "llir", "ptx"]
    assert compiled.binary.startswith(b"\x7fELF") and compiled.stages["ttir"].count("tt.divisibility = 16") == 2
    assert "site-packages" not in str(compiled.stages) and ".cache" not in str(compiled.stages)
    if release == "2.0.0":
        assert "cannot be read back" in tilescope.check(simple_launch(), triton=release).unchecked[0].reason
    else:
        for n in (1, 5):  # the JIT makes a constant of 1
            assert tilescope.run(simple_launch(n), release).output("x").values[: n + 1].tolist() == [
                *range(1, 2 * n, 2),
                n,
            ]


def test_amd_needs_no_card():
    assert "s_endpgm" in tilescope.compile(simple_launch(), arch="gfx1100").stages["amdgcn"]


def test_whatever_a_kernel_refers_to_travels():
    offset = tl.constexpr(100)

    @triton.constexpr_function
    def width(n):
        return triton.next_power_of_2(n)

    @triton.jit
    def kernel(
        tensors, bounds, apply: tl.constexpr, mode: tl.constexpr, kind: tl.constexpr, shape: tl.constexpr, big: tl.int64
    ):
        i = tl.arange(0, width(shape[0]))
        value = apply(tl.load(tensors[0] + i)).to(kind) + bounds.high - bounds.low + offset + (big << 32 >> 32)
        if mode.name == "SCALED":
            value *= SCALE
        tl.store(tensors[1] + i, value)

    launch = tilescope.Launch.of(
        kernel, (1,), (torch.full((4,), 1.3), torch.zeros(4)), Pair(1, 7), twice, Mode.SCALED, tl.int32, (3,), 5
    )
    assert tilescope.run(launch).output("tensors[1]").values.tolist() == [(2 + 6 + 100 + 5) * 3] * 4


def test_errors_crashes_and_hangs_are_values():
    refused = tilescope.compile(rank4.launch("as reported")).failure
    assert (refused.kind, refused.stage) == ("compile-error", "source") and "8 and 16" in refused.message
    crashed = tilescope.compile(rank4.launch("as reported"), "2.0.0")
    assert crashed.failure.kind == "compiler-crash" and "getThreadsPerWarp" in crashed.failure.message
    assert list(crashed.stages) == ["ttir", "ttgir"]
    hung = tilescope.compile(rank4.launch("no update"), "2.0.0", limits=tilescope.Limits(compile_seconds=2)).failure
    assert (hung.kind, hung.stage) == ("compiler-hang", "ttgir") and hung.compiler_pass
    assert tilescope.compile(rank4.launch("corrected"), "3.6.0").failure.compiler_pass == "TritonCombineOps"
    assert tilescope.compile(simple_launch(), "2.0.0", "sm80").failure is None  # the worker goes on


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILESCOPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(compiler, "_recent", {})
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-50], lambda data: data.replace(b"mulf", b"subf"), lambda data: b""]
)
def test_results_are_cached_and_a_damaged_one_is_made_again(cache, damage):
    first = tilescope.compile(simple_launch()).stages
    (entry,) = (cache / "compiled").glob("[!.]*")
    written = entry.stat().st_ino
    compiler._recent.clear()
    assert tilescope.compile(simple_launch()).stages == first and entry.stat().st_ino == written
    entry.write_bytes(damage(entry.read_bytes()))
    compiler._recent.clear()
    assert tilescope.compile(simple_launch()).stages == first and entry.stat().st_ino != written


@pytest.mark.parametrize("whom", ["the compiler", "a worker that starts"])
def test_being_held_up_for_longer_than_the_limit_is_no_hang(cache, monkeypatch, whom):
    held = []

    class HoldingUp(WorkClock):
        def __init__(self, pid):
            super().__init__(pid)
            if (os.getpgid(pid) == pid) == (whom == "a worker that starts"):
                os.kill(pid, signal.SIGSTOP)
                held.append(pid)
                threading.Timer(limit + 1, os.kill, (pid, signal.SIGCONT)).start()

    limit = 2
    tilescope.compile(simple_launch(1))  # the worker's imports are done
    monkeypatch.setattr(workers, "WorkClock", HoldingUp)
    monkeypatch.setattr(workers, "_STARTUP_SECONDS", limit)
    compiled = tilescope.compile(simple_launch(), limits=tilescope.Limits(compile_seconds=limit))
    assert held and compiled.failure is None


@pytest.mark.parametrize("command", ["sleep 1000", "sh -c 'while :; do :; done'; true"])
def test_a_deadlock_and_a_child_that_spins_both_use_up_the_time(command):
    with child(["sh", "-c", command]) as process:
        clock = WorkClock(process.pid)
        for _ in range(3000):
            if clock.seconds() > 0.4:
                break
            time.sleep(0.1)
        assert clock.seconds() > 0.4


def test_a_cached_hang_counts_until_the_limits_are_wider(cache):
    tilescope.compile(simple_launch())
    (entry,) = (cache / "compiled").glob("[!.]*")
    hang = {"stages": {}, "generic": {}, "begin": "ttir", "ended": "time", "stopped_at": [120, 4096], "diagnostics": []}
    compiler._recent.clear()
    cache_store("compiled", entry.name, hang)
    assert tilescope.compile(simple_launch()).failure.kind == "compiler-hang"
    assert tilescope.compile(simple_launch(), limits=tilescope.Limits(compile_seconds=121)).failure is None


@pytest.mark.quick
@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: tilescope.compile(simple), "takes a Launch.* not a JITFunction"),
        (lambda: tilescope.run("script.py"), "takes a Launch.* not a str"),
        (lambda: tilescope.sweep([simple_launch()]), "a dict of launches, and not a list"),
        (lambda: tilescope.sweep({}), "nothing to sweep"),
        (lambda: tilescope.sweep(simple_launch(), cpu="skip"), "nothing to sweep"),
        (lambda: tilescope.compile(simple_launch(), arch=90), "unknown architecture 90"),
    ],
)
def test_a_wrong_argument_is_named(call, words):
    with pytest.raises(tilescope.TilescopeError, match=words):
        call()


def test_two_spellings_of_an_architecture_are_one_row_of_a_sweep():
    swept = tilescope.sweep(simple_launch(), triton=releases.installed(), arch="sm90,sm_90", cpu="compile")
    assert swept.pivot().to_numpy().tolist() == [["compiles"]]


def test_a_sweep_starts_with_the_installed_release(monkeypatch):
    asked, ask = [], compiler.compile
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0})
    monkeypatch.setattr(compiler, "compile", lambda launch, release, *a, **k: asked.append(release) or ask(launch))
    swept = tilescope.sweep(simple_launch(), triton=["3.1.0", releases.installed()], cpu="compile")
    assert asked == [releases.installed(), "3.1.0"] == [cell.triton for cell in reversed(swept.cells)]


def test_a_full_disk_is_named_and_spoils_nothing(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, os.strerror(28))

    report = tilescope.Report("3.6.0", "sm90")
    (tmp_path / "report.json").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(tilescope.TilescopeError, match="No space left"):
        report.save(tmp_path / "report.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """An index of our own, with a stand-in for one release."""
    with zipfile.ZipFile(tmp_path / "triton-3.4.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("triton/__init__.py", "")
        wheel.writestr("triton/_C/libtriton.so", "")
        wheel.writestr("triton-3.4.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: triton\nVersion: 3.4.0\n")
        wheel.writestr("triton-3.4.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("triton-3.4.0.dist-info/RECORD", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))


def test_a_killed_install_is_redone_and_two_processes_share_the_next(cache, wheels):
    command = [sys.executable, "-c", "from tilescope.toolchain.releases import location; location('3.4.0')"]
    with subprocess.Popen(command) as killed:
        while not list(cache.glob("releases/*/installing")):
            assert killed.poll() is None
            time.sleep(0.01)
        killed.kill()
    assert not releases.is_at_hand("3.4.0")
    pair = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted("Installing Triton 3.4.0" in process.communicate()[1] for process in pair) == [False, True]
    assert [process.returncode for process in pair] == [0, 0]
    assert releases.is_at_hand("3.4.0") and not list(cache.glob("releases/*/installing"))


def test_a_release_that_cannot_be_had_says_why(cache, wheels, monkeypatch):
    with pytest.raises(tilescope.TilescopeError, match="no wheel of it for Python"):
        releases.location("3.5.0")
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
    with socket.socket() as unused:  # bound and not listening, so connections are refused
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{unused.getsockname()[1]}/simple")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(tilescope.TilescopeError, match="cannot be reached"):
            releases.location("3.5.0")


@pytest.mark.quick
def test_unknown_names_list_the_known_ones():
    with pytest.raises(tilescope.TilescopeError, match=r"unknown Triton release '9\.9'.*3\.9\.0"):
        tilescope.compile(simple_launch(), "9.9")
    with pytest.raises(tilescope.TilescopeError, match=r"unknown architecture 'sm11'.*sm90"):
        tilescope.compile(simple_launch(), arch="sm11")


@triton.jit(do_not_specialize=["b"], do_not_specialize_on_alignment=["c"])
def variously(a, b, c, d: tl.int64, e: tl.const, f: tl.float32, g: tl.constexpr):
    pass


@pytest.mark.quick
@pytest.mark.parametrize("arch", ["sm90", "gfx942"])
def test_specialisation_agrees_with_tritons_own_binder(arch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler.compiler import make_backend
    from triton.runtime.jit import create_function_from_signature

    backend = make_backend(GPUTarget(*targets.target(arch).describe()))
    binder = create_function_from_signature(variously.signature, variously.params, backend)
    rng = random.Random(0)

    def integer():
        return rng.choice([0, 1, 16, 2**31, -(2**31), 2**32, 2**63, 48]) + rng.choice([0, 0, 0, 1, -1, 8, 16])

    def tensor():
        dtype = rng.choice([torch.float16, torch.bfloat16, torch.float64, torch.int8, torch.uint8, torch.float8_e5m2])
        return torch.empty(2**31, dtype=dtype, device="meta") if rng.random() < 0.3 else torch.empty(64, dtype=dtype)

    def anything():
        makers = [integer, integer, view, view, rng.random, lambda: None, lambda: rng.random() < 0.5]
        return (anything(), anything()) if rng.random() < 0.15 else rng.choice(makers)()

    def view():
        return tensor()[rng.choice([0, 1, 8, 16]) :]

    def ours(name, param, spans):
        if "items" in param:
            return [ours(f"{name}[{i}]", item, spans) for i, item in enumerate(param["items"])]
        if "constant" in param:
            return "constexpr", param["constant"]
        small = arch != "sm90" and spans.get(name, 2**31) < 2**31
        return param["type"].replace("i1", "u1"), "D" * bool(param.get("by16")) + "S" * small

    def theirs(kind, key):
        if isinstance(kind, tuple):
            return [theirs(*pair) for pair in zip(kind, key)]
        return kind, key if kind == "constexpr" or isinstance(key, str) else ""

    for _ in range(300):
        args = anything(), anything(), anything(), integer(), view(), rng.random(), integer()
        described = describe(tilescope.Launch.of(variously, (1,), *args))
        got = [ours(name, param, described.spans) for name, param in described.params.items()]
        assert got == [theirs(*pair) for pair in binder(*args)[1]]


@pytest.mark.parametrize("release", ["3.2.0", "3.4.0", "3.6.0", "3.9.0"])
def test_amd_pointers_into_small_tensors_say_so(release, monkeypatch):
    monkeypatch.setenv("AMDGCN_USE_BUFFER_OPS", "1")  # not the default of 3.3 to 3.5

    def ttir(arch):
        return tilescope.compile(simple_launch(), release, arch, until="ttir").stages["ttir"]

    assert "tt.pointer_range = 32" in ttir("gfx942") and "pointer_range" not in ttir("sm90")


@triton.jit
def by_target(x, TOP: tl.constexpr = torch.finfo(torch.float16).max):  # noqa: B008
    tl.store(x, tl.target_info.cuda_capability_geq(9, 0) + 2 * tl.target_info.is_hip() + TOP)


@pytest.mark.parametrize(("arch", "value"), [("sm80", 0), ("sm90", 1), ("gfx942", 2)])
def test_a_kernel_knows_its_target_and_its_defaults(arch, value):
    launch = tilescope.Launch.of(by_target, (1,), torch.zeros(1))
    assert tilescope.run(launch, arch=arch).output("x").values[0] == 65504 + value


@pytest.mark.quick
def test_variables_that_may_change_the_code_are_part_of_the_key(monkeypatch):
    before = environment.knobs()
    telling = ["TRITON_HIP_USE_ASYNC_COPY", "AMDGCN_USE_BUFFER_OPS", "PTXAS_OPTIONS", "TRITON_NOT_YET_INVENTED"]
    idle = ["TRITON_CACHE_DIR", "MLIR_ENABLE_DUMP", "TRITON_DISABLE_LINE_INFO", "USE_IR_LOC"]
    for name in (*telling, *idle):
        monkeypatch.setenv(name, "0")
    assert environment.knobs().keys() - before.keys() == set(telling)
    assert not environment.inherited().keys() & {*telling, *idle}
    assert "pointer_range" not in tilescope.compile(simple_launch(), arch="gfx942", until="ttir").stages["ttir"]


@pytest.mark.parametrize(
    ("package", "version", "name"),
    [
        ("triton", "3.6.0", "3.6.0"),
        ("triton-rocm", "3.6.0", "3.6.0+triton-rocm"),
        ("pytorch-triton", "3.6.0+a", "3.6.0+a"),
    ],
)
def test_another_build_is_not_taken_for_the_release(monkeypatch, tmp_path, package, version, name):
    files.write_atomically(tmp_path / f"{package}.dist-info/METADATA", f"Name: {package}\nVersion: {version}\n")
    files.write_atomically(tmp_path / f"{package}.dist-info/RECORD", "triton/__init__.py,,\n")
    monkeypatch.setattr(releases, "_installed_home", lambda: tmp_path)
    assert releases.installed.__wrapped__() == name
    builds = set()
    for contents in ("built", "built again"):
        files.write_atomically(tmp_path / "triton/_C/libtriton.so", contents)
        builds.add(releases.build.__wrapped__(triton.__version__))
    assert len(builds) == 2


def test_an_unwritable_cache_does_not_lose_the_run(monkeypatch, tmp_path, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TILESCOPE_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(compiler, "_recent", {})
    assert all(tilescope.check(simple_launch(n)).exit_status() == 0 for n in (16, 5))
    assert capsys.readouterr().err.count("nothing is cached") == 1
    (tmp_path / "a.py").write_text("print()")
    assert "launched no Triton kernel" in repr(tilescope.sweep(tmp_path / "a.py", triton=releases.installed()))


@triton.jit
def product(a, b, c, K):
    i = tl.arange(0, 32)
    total = tl.zeros((32, 32), tl.float32)
    for k in range(0, K, 32):
        left = tl.load(a + i[:, None] * K + k + i[None, :], mask=k + i[None, :] < K, other=0.0)
        total += tl.dot(left, tl.load(b + (k + i[:, None]) * 32 + i[None, :], mask=k + i[:, None] < K, other=0.0))
    tl.store(c + i[:, None] * 32 + i[None, :], total, mask=i[:, None] < 30)


@pytest.mark.parametrize("release", ["3.6.0", "3.9.0"])
def test_a_pipeline_of_amd_buffer_loads_is_still_checked(release):
    a, b = (torch.arange(32 * 112).reshape(shape) % 7 for shape in [(32, 112), (112, 32)])
    launch = tilescope.Launch.of(product, (1,), a.half(), b.half(), torch.zeros(32, 32), 112, num_stages=2)
    assert "buffer_load" in tilescope.compile(launch, release, "gfx942", until="llir").stages["ttgir"]
    report = tilescope.check(launch, triton=release, arch="gfx942")
    assert report.exit_status() == 0 and report.launches[0]["pipelined"], str(report)
    values = tilescope.run(launch, release, arch="gfx942", stage="ttgir").output("c").values
    assert values[:30].tolist() == (a @ b)[:30].tolist() and not values[30:].any()


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: (1, value)], ids=["alone", "in a tuple"])
def test_a_constant_that_cannot_travel_is_unchecked_and_no_compile_error(wrap):
    class Sizes:
        width = 4

    @triton.jit
    def fill(out, sizes: tl.constexpr):
        tl.store(out, 1.0)

    with tilescope.checking() as report:
        fill[(1,)](torch.zeros(1, device="cuda"), wrap(Sizes))
    assert not report.findings
    assert [each.reason for each in report.unchecked] == ["the argument sizes (a Sizes) cannot be sent to the compiler"]
