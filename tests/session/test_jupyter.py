"""Work that spans blocks and cells. One real kernel serves all the tests of cells."""

import contextlib
import gc
import re
import weakref
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from jupyter_client.manager import start_new_kernel
from support import ADD_FIXED, assert_finds, empty


@triton.jit
def fill(out, n):
    i = tl.arange(0, 8)
    tl.store(out + i, 1, mask=i < n)


def partly_written(checked, dtype=torch.float32):
    made = []
    report = checked(lambda: (made.append(empty(8, dtype=dtype)), fill[(1,)](made[0], 5)))
    assert not report.findings
    return made.pop()


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_the_next_block_knows_where_a_tensor_is_and_what_is_unwritten(checked, dtype):
    out = partly_written(checked, dtype)

    def written_part():
        assert out.is_cuda and out[:5].sum().item() == 5

    assert out[:5].tolist() == [1] * 5 and not checked(written_part).findings
    report = checked(lambda: out.sum().item())
    assert [(f.kind, f.kernel, f.count) for f in report.findings] == [("uninitialised", "fill", 3)]


WRITES = {
    "zeros over zeros": (torch.int32, lambda out: out[5:].zero_()),
    "through NumPy": (torch.int32, lambda out: out.numpy().fill(0)),
    "past the version counter": (torch.float32, lambda out: out.data[5:].zero_()),
}


@pytest.mark.parametrize("dtype, write", WRITES.values(), ids=WRITES)
def test_a_write_between_blocks_is_no_false_alarm(checked, dtype, write):
    out = partly_written(checked, dtype)
    write(out)
    assert not checked(lambda: out.sum().item()).findings


def test_remembering_keeps_no_memory_alive_and_changes_no_earlier_report(checked):
    out = partly_written(checked)
    kept = []
    first = checked(lambda tensor: (fill[(1,)](tensor, 5), kept.append(tensor * 2)), out)
    before = first.to_json()
    assert_finds(
        checked(lambda tensor: (fill[(1,)](tensor, 5), kept[0].tolist()), out), "uninitialised", "error", "* 2"
    )
    assert first.to_json() == before
    storage = weakref.ref(out.untyped_storage())
    del out
    gc.collect()
    assert storage() is None


KERNELS = """\
import torch, triton, triton.language as tl, tilescope
@triton.jit
def double(x, out, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i))
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    manager, client = start_new_kernel(startup_timeout=600, cwd=tmp_path_factory.mktemp("cells"))

    def run(source, fails=False):
        """The cell's number; `text`, what stays on the page; and `passing`, what was shown and then replaced."""
        outputs, passing = {}, []

        def receive(message):
            content = message["content"]
            assert content.get("name") != "stderr", content
            key = content.get("transient", {}).get("display_id", len(outputs))
            passing.append(outputs.get(key, ""))
            lines = content.get("traceback") or [content.get("text") or content.get("data", {}).get("text/plain", "")]
            is_report = "finding" in content.get("data", {}).get("text/html", "")
            outputs[key] = re.sub("<.*?>", "", content["data"]["text/html"]) if is_report else "\n".join(lines)

        reply = client.execute_interactive(source, output_hook=receive, stop_on_error=False)["content"]
        text = "".join(outputs.values())
        assert (reply["status"] == "error") == fails, text
        return SimpleNamespace(
            number=reply["execution_count"], text=text, passing="".join(passing), traceback=reply.get("traceback")
        )

    run.kernels = run(KERNELS).number
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def cell(kernel):
    kernel("%load_ext tilescope")
    yield kernel
    kernel("%unload_ext tilescope")


def test_findings_name_cells_and_errors_are_brief(kernel):
    block = "with tilescope.checking():\n    double[(1,)](torch.ones(8).cuda(), torch.ones(8).cuda(), 7)"
    done = kernel(block, fails=True)
    assert "error[compile-error]" in done.text and f"In[{kernel.kernels}]:4" in done.text
    assert len(done.traceback) == 2 and done.traceback[1].startswith(f"  In[{done.number}]:2 | double")
    assert len(kernel("tilescope.check('absent.py')", fails=True).traceback) == 2


def test_cells_share_the_gpu_and_report_only_when_there_is_news(cell):
    assert cell("x = torch.empty(8, device='cuda'); x[:5] = 1; out = torch.empty_like(x)").text == ""
    assert "1 launch on the CPU" in (text := cell("double[(1,)](x, out, 8);").text) and "no findings" in text
    assert cell("assert out.is_cuda; out[:5].sum().item()").text == "10.0"  # the padding is sliced away
    shown = cell("out")
    assert "error[uninitialised]" in shown.text and f"In[{shown.number}]:1" in shown.text
    lost = cell("double[(1,)](x, torch.empty_like(x), 8);")
    assert "error[uninitialised]" in lost.text


def test_the_magic_sets_options_and_unloading_puts_torch_back(cell):
    cell("x = torch.ones(8, device='cuda')")
    assert "for sm80" in cell("%tilescope --arch sm80").text
    assert "unknown Triton release" in cell("%tilescope --triton 9.9", fails=True).text
    assert "for sm80: no findings" in cell("assert x.is_cuda; double[(1,)](x, x, 8);").text
    cell("%tilescope --large --compiler all --max-trips 99")
    assert cell("%tilescope").text.strip().endswith("for sm80, --large, --compiler all, --max-trips 99")
    cell("%unload_ext tilescope")
    cell("assert not x.is_cuda and 'tilescope' not in triton.JITFunction.run.__module__")


def test_blocks_and_launches_work_under_the_extension(cell):
    cell("x = torch.ones(8, device='cuda'); launch = tilescope.Launch.of(double, (1,), x, x, 8)")
    block = cell("with tilescope.checking(arch='sm75'):\n    assert x.is_cuda\n    double[(1,)](x, x, 8)")
    assert block.text.count("1 launch") == 1 and "sm75" in block.text
    inner = "    with tilescope.checking():\n        assert torch.ones(1).is_cuda"
    cell(f"with torch.device('cuda'):\n{inner}\n    assert torch.ones(1).is_cuda\nassert not torch.ones(1).is_cuda")
    assert cell("tilescope.run(launch).output('out').values.tolist()").text == str([4.0] * 8)
    assert cell("tilescope.check(launch.replace(BLOCK=16)).kinds").text == "{'out-of-bounds'}"
    cell("assert tilescope.sweep(launch, triton=triton.__version__).cells[0].report.exit_status() == 0")
    assert cell("x.is_cuda, x.sum().item()").text == "(True, 16.0)"


@contextlib.contextmanager
def showing_progress(kernel):
    kernel("import os, time; del os.environ['TILESCOPE_QUIET']")
    yield
    kernel("os.environ['TILESCOPE_QUIET'] = '1'")


def test_many_short_launches_show_progress_that_leaves_nothing(kernel):
    launches = "x = torch.ones(8).cuda(); double[(1,)](x, x, 8); time.sleep(3); double[(1,)](x, x, 8)"
    with showing_progress(kernel):
        done = kernel(f"with tilescope.checking():\n    {launches}")
    assert re.search(r"Checked: \d launches", done.passing)
    assert re.fullmatch("2 launches .* no findings", done.text)


def test_a_scripts_progress_is_relayed(kernel, tmp_path):
    """The script goes on launching until its progress has reached the notebook."""
    seen = tmp_path / "seen"
    loop = f"import os\nwhile not os.path.exists({str(seen)!r}):\n    double[(2,)](x, out, 100)\n"
    (tmp_path / "big.py").write_text(ADD_FIXED + loop)
    hook = f"lambda message: (open({str(seen)!r}, 'w').close() if 'launches' in str(message) else None) or message"
    with showing_progress(kernel):
        kernel(f"hook = {hook}; get_ipython().display_pub.register_hook(hook)")
        done = kernel(f"report = tilescope.check({str(tmp_path / 'big.py')!r})")
        kernel("get_ipython().display_pub.unregister_hook(hook)")
    assert re.search(r"big.py: \d\d:\d\d \| Checked: \d+ launches", done.passing) and done.text == ""
