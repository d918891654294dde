"""The command line, on scripts as people save them and on bad input."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import ADD, ADD_FIXED, ADD_LINE, slow

import tilescope
from tilescope.toolchain.clock import WorkClock


def test_the_json_report(cli_process, tmp_path):
    (tmp_path / "a.py").write_text(ADD + "print('its own output')")
    done = cli_process("check", "--arch", "sm90", "--json", "out/report.json", "a.py")
    assert done.returncode == 1 and done.stdout.startswith("its own output") and f"a.py:{ADD_LINE}" in done.stdout
    data = json.loads((tmp_path / "out/report.json").read_text())
    assert (data["schema"], data["triton"], data["arch"], data["unchecked"]) == (1, "3.6.0", "sm90", [])
    assert data["launches"][0].items() >= {"kernel": "double", "grid": [2, 1, 1]}.items()
    wanted = {"kind": "out-of-bounds", "severity": "error", "kernel": "double", "file": "a.py", "line": ADD_LINE}
    assert data["findings"][0].items() >= {**wanted, "rule": "out-of-bounds/allocation"}.items()


def test_a_report_of_format_1_opens_whole():
    stored = Path(__file__).parents[1] / "formats/report-1.json"
    report = tilescope.Report.load(stored)
    written = json.loads(json.dumps(report.to_json()))
    for entry in (*written["findings"], *written["unchecked"]):
        assert not entry.pop("rule") and not entry.pop("cause", "")  # added since
    assert written.items() >= json.loads(stored.read_text()).items()
    assert "<img" in report._repr_html_() and "out-of-bounds" in str(report)


@pytest.mark.quick
def test_strict(cli, tmp_path):
    (tmp_path / "a.py").write_text(ADD.replace("randn(100, ", "randn(200, ").replace("](x,", "](x[:100],"))
    assert [cli("check", *flags, "a.py").returncode for flags in ([], ["--strict"])] == [0, 1]


@pytest.mark.quick
def test_a_script_as_people_save_it(cli, tmp_path):
    folder = tmp_path / "mes données (v2)"
    folder.mkdir()
    kernel, _, main = ADD.partition("\n\nx = ")
    main = f"import os, sys\nfrom kernels import *\nassert sys.argv[1:] == ['--json', 'é']\nos.chdir('/')\nx = {main}"
    for name, text in {"kernels.py": kernel.replace("64)\n", "64)  # größe\n"), "my script.py": main}.items():
        (folder / name).write_bytes(b"\xef\xbb\xbf" + text.replace("    ", "\t").replace("\n", "\r\n").encode())
    assert cli("check", "--json", "r.json", folder / "my script.py", "--json", "é").returncode == 1
    (finding,) = tilescope.Report.load(tmp_path / "r.json").findings
    assert (Path(finding.file).name, finding.line, finding.count) == ("kernels.py", ADD_LINE, 28)


@pytest.mark.quick
@pytest.mark.parametrize(
    "arguments, words",
    [
        (["check", "absent.py"], "cannot read absent.py: No such file"),
        (["check", "."], "Is a directory"),
        (["check", "broken.py"], "broken.py:2: syntax error"),
        (["check", "binary.py"], "not Python source"),
        (["check", "--triton", "9.9.9", "a.py"], "unknown Triton release"),
        (["check", "--arch", "sm12", "a.py"], "unknown architecture"),
        (["check", "--json", "a.py", "a.py"], "it is the script"),
        (["check", "--max-trips", "0", "a.py"], "--max-trips must be at least 1"),
        (["sweep", "--num-warps", "3", "a.py"], "power of two"),
        (["sweep", "--triton", "newest", "a.py"], "unknown Triton release"),
        (["verify", "absent.ipynb"], "no notebook"),
        (["verify", "a.py"], "as a notebook"),
    ],
)
def test_bad_usage(cli, tmp_path, arguments, words):
    (tmp_path / "a.py").write_text(ADD)
    (tmp_path / "broken.py").write_text("x = 1\ndef (")
    (tmp_path / "binary.py").write_bytes(b"\xff\xfe\0\0")
    done = cli(*arguments)
    assert done.returncode == 2 and words in done.stderr and len(done.text.splitlines()) == 1
    assert (tmp_path / "a.py").read_text() == ADD


@pytest.mark.quick
@pytest.mark.parametrize(
    "script, status, words",
    [
        (ADD_FIXED + "raise SystemExit(0)", 0, ["no findings"]),
        ("import not_installed", 2, ["No module named 'not_installed'", "NOT FULLY CHECKED"]),
        ("print(1)", 2, ["launched no Triton kernel"]),
        (ADD_FIXED + "raise SystemExit(3)", 2, ["exited midway"]),
        (ADD + "raise ValueError('midway')", 1, ["out-of-bounds", "ValueError: midway", "a.py:15"]),
        (ADD_FIXED + "double[(2,)](x, out)", 1, ["missing a required argument: 'n'"]),
        (ADD.replace("tl.arange(0, 64)", "tl.arange(0, 63)"), 1, ["compile-error", "a.py:8", "power of 2"]),
        (ADD.replace("double[(2,)]", "def test_it():\n    double[(2,)]"), 1, ["1 passed", "out-of-bounds"]),
    ],
    ids=["exit 0", "import", "no launch", "exit 3", "raise", "arguments", "compile", "tests"],
)
def test_how_a_script_ends(cli, tmp_path, script, status, words):
    (tmp_path / "a.py").write_text(script)
    done = cli("check", "a.py")
    assert done.returncode == status and all(word in done.text for word in words), done.text


def test_a_script_that_asks_for_the_interpreter_and_exits_hard_is_still_reported(cli_process, tmp_path):
    (tmp_path / "a.py").write_text(f"import os\nos.environ['TRITON_INTERPRET'] = '1'\n{ADD}os._exit(0)")
    done = cli_process("check", "a.py")
    assert done.returncode == 1 and "out-of-bounds" in done.text and "os._exit" in done.text, done.text


def test_the_python_function_survives_a_script_that_dies(tmp_path):
    (tmp_path / "a.py").write_text("import os; os.abort()")
    assert "SIGABRT" in tilescope.check(tmp_path / "a.py").unchecked[0].reason


def marked_processes(mark):
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [environment.parent] * (mark.encode() in environment.read_bytes())
        except OSError:
            continue
    return found


@pytest.mark.parametrize("command, processes", [slow("check", 3), ("sweep", 4)])
def test_an_interrupt_leaves_no_worker_running(tmp_path, command, processes):
    script = Path(__file__).parents[2] / "notebooks/cases/rank4_broadcast/attention.py"
    (tmp_path / "hang.py").write_text(
        script.read_text().replace("UPDATE=True", "UPDATE=False").replace("BK=32", "BK=16")
    )
    arguments = [sys.executable, "-m", "tilescope", command, "--triton", "2.0.0", "hang.py"]
    environment = {**os.environ, "MARK": str(tmp_path)}
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it as ignored
    with subprocess.Popen(
        arguments, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True, preexec_fn=default
    ) as running:
        while len(marked_processes(f"MARK={tmp_path}")) < processes:
            assert running.poll() is None
            time.sleep(0.1)
        time.sleep(0.5)
        running.send_signal(signal.SIGINT)
        assert running.communicate()[1].strip().endswith("tilescope: interrupted") and running.returncode == 130
    for process in marked_processes(f"MARK={tmp_path}"):  # killed, but perhaps still waiting for a core to die on
        clock = WorkClock(int(process.name))
        while process in marked_processes(f"MARK={tmp_path}"):
            assert clock.seconds() < 5, "a worker is still running"
            time.sleep(0.1)


def test_help_imports_nothing_heavy():
    code = (
        "import sys, tilescope.cli as c; c._parser(); print({'torch', 'numpy', 'triton', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.slow
def test_the_pytest_plugin(tmp_path):
    kernel = ADD.partition("\n\nx = ")[0]
    (tmp_path / "conftest.py").write_text("import torch\nassert torch.cuda.is_available()\n")
    (tmp_path / "test_it.py").write_text(
        f"{kernel}\nimport pytest\n@pytest.mark.parametrize('n', [100, 128, 90])\ndef test_it(n):\n"
        "    double[(2,)](torch.ones(n, device='cuda'), torch.empty(n, device='cuda'), n)\n"
    )
    command = [sys.executable, "-m", "pytest", "--tilescope", "--tilescope-json", "all.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "2 failed, 1 passed" in done.stdout and "error[out-of-bounds]" in done.stdout
    assert tilescope.Report.load(tmp_path / "all.json").findings[0].count == 28 + 38
