"""A run that the user did not ask for changes none of their files, and reaches no server."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from support import ADD_FIXED, slow

import tilescope
from tilescope.util import isolation
from tilescope.util.files import temporary_folder

VARIANCE = (Path(__file__).parents[2] / "docs" / "examples" / "variance.py").read_text()
NOBODY = 65534


@pytest.fixture(params=["overlay", "landlock"])
def method(request, monkeypatch):
    monkeypatch.setenv(isolation.SETTING, request.param)
    try:
        return isolation.method()
    except tilescope.TilescopeError as error:
        pytest.skip(str(error))


def snapshot(folder):
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path): (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns) for path in files}


def isolated(method, folder, code, user=None):
    """What `code` prints in a process that is isolated in `folder`/home."""
    (folder / "scratch").mkdir()
    setup = f"""
        import ctypes, os, pathlib, shutil, socket, sqlite3, subprocess
        from tilescope.util import isolation
        def tried(action):
            try:
                action()
            except (OSError, sqlite3.Error):
                pass
        if {user}:
            os.setgroups([]), os.setgid({user}), os.setuid({user}), ctypes.CDLL(None).prctl(4, 1)
        isolation.enter({method!r}, pathlib.Path({str(folder / "scratch")!r}))
    """
    for path in folder.rglob("*") if user else ():
        os.chown(path, user, user)
    command = [sys.executable, "-c", textwrap.dedent(setup) + textwrap.dedent(code)]
    done = subprocess.run(command, cwd=folder / "home", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home" / "results").mkdir(parents=True)
    for name in ("kept.txt", "gone.txt", "results/old.txt", "../beside.txt"):
        (tmp_path / "home" / name).write_text("before")
    return tmp_path / "home"


REWRITE = """
    for run in range(2):
        print(open("kept.txt").read(), open("../beside.txt").read(), os.path.exists("new.db"))
        open("kept.txt", "a").write("+after")
        os.remove("gone.txt")
        shutil.rmtree("results"), os.mkdir("results")
        sqlite3.connect("new.db").execute("create table t (v)")
        print(open("kept.txt").read(), os.listdir("results"), os.path.exists("gone.txt"))
        isolation.reset()
"""


def test_a_run_reads_back_what_it_wrote_and_the_next_starts_afresh(method, home):
    before = snapshot(home)
    assert isolated(method, home.parent, REWRITE) == ["before", "before", "False", "before+after", "[]", "False"] * 2
    assert snapshot(home) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests are an ordinary user's already")
def test_the_same_holds_for_a_user_who_is_not_root(method):
    with temporary_folder() as top:
        top.chmod(0o755)  # root's, as is the folder above a user's own on a shared disk
        (top / "mine" / "home" / "results").mkdir(parents=True)
        for name in ("kept.txt", "gone.txt", "results/old.txt", "../beside.txt"):
            (top / "mine" / "home" / name).write_text("before")
        before = snapshot(top / "mine" / "home")
        assert isolated(method, top / "mine", REWRITE, NOBODY)[3::6] == ["before+after"] * 2
        assert snapshot(top / "mine" / "home") == before


def test_absolute_paths_and_child_processes_change_nothing(method, home):
    before = snapshot(home)
    code = f"""
        kept = {str(home / "kept.txt")!r}
        tried(lambda: os.chmod(kept, 0o600))
        tried(lambda: os.utime(kept, (1, 1)))
        tried(lambda: os.truncate(kept, 1))
        tried(lambda: open(kept, "w"))
        tried(lambda: os.rename(kept, kept + ".bak"))
        tried(lambda: shutil.rmtree({str(home / "results")!r}))
        subprocess.run(["sh", "-c", 'echo after > "$0"/child.txt; rm "$0"/gone.txt', {str(home)!r}])
    """
    isolated(method, home.parent, code)
    assert snapshot(home) == before


def test_nothing_reaches_a_server(method, home, monkeypatch):
    monkeypatch.chdir(home)  # the path of a socket must be short
    with contextlib.ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        local = stack.enter_context(socket.create_server("database", family=socket.AF_UNIX))
        udp.bind(("127.0.0.1", 0))
        code = f"""
            tried(lambda: socket.create_connection({tcp.getsockname()}))
            tried(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"loss", {udp.getsockname()}))
            tried(lambda: socket.socket(socket.AF_UNIX).connect("database"))
        """
        isolated(method, home.parent, code)
        for server, take in ((tcp, tcp.accept), (udp, lambda: udp.recv(9)), (local, local.accept)):
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                take()


def test_where_nothing_isolates_nothing_is_run_unless_the_user_allows_it(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "_obstacle", lambda name: "Operation not permitted")
    script = tmp_path / "script.py"
    script.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    for command, options in (("explain", {}), ("reduce", {}), ("sweep", {}), ("new", {"output": tmp_path / "case"})):
        with pytest.raises(tilescope.TilescopeError, match=r"cannot isolate.*--no-isolation"):
            getattr(tilescope, command)(script, **options)
    assert not (tmp_path / "ran").exists()
    monkeypatch.setenv(isolation.SETTING, "off")
    tilescope.sweep(script, triton="3.6.0")
    assert (tmp_path / "ran").exists()


def saving(folder):
    """A wrong kernel, whose script needs a fresh folder and compares what it has saved and loaded again."""
    head, _, tail = VARIANCE.rpartition("print(")
    save = 'import os; os.mkdir("run"); torch.save(out, "run/out.pt"); out.cpu().numpy().tofile("result.bin")\n'
    (folder / "tilescope").mkdir()
    (folder / "tilescope" / "script.py").write_text(f"{head}{save}print({tail}")
    (folder / "result.bin").write_text("of the real run")
    (folder / "tmp").mkdir()
    return "tilescope/script.py"


@pytest.mark.parametrize("method", ["overlay", slow("landlock")], indirect=True)
def test_explain_names_the_line_and_leaves_every_file_alone(cli_process, tmp_path, method):
    script = saving(tmp_path)
    before = snapshot(tmp_path)
    done = cli_process("explain", script, TMPDIR=str(tmp_path / "tmp"), PYTHONSAFEPATH="1")
    assert done.returncode == 1 and f"suspect 1: {script}:11" in done.stdout, done.text
    assert snapshot(tmp_path) == before and not os.listdir(tmp_path / "tmp") and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "command", [slow(["reduce", "-o", "/dev/null"]), slow(["sweep", "--triton", "3.6.0"]), ["explain"]]
)
def test_an_interrupt_leaves_every_file_alone_and_no_folder_behind(tmp_path, command):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "result.txt").write_text("of the real run")
    waiting = "import os, time; open('result.txt', 'w'); os.write(1, b'truncated'); time.sleep(600)"
    (tmp_path / "script.py").write_text(ADD_FIXED + waiting)
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    arguments = [sys.executable, "-m", "tilescope", *command, "script.py"]
    with subprocess.Popen(arguments, cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL) as process:
        while not any(b"truncated" in log.read_bytes() for log in tmp_path.glob("tmp/*/log")):
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
    assert (tmp_path / "result.txt").read_text() == "of the real run" and not os.listdir(tmp_path / "tmp")


def test_a_run_that_isolation_stops_says_so(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        (tmp_path / "script.py").write_text(f"import socket; socket.create_connection({server.getsockname()})\n")
        (cell,) = tilescope.sweep(tmp_path / "script.py", triton="3.6.0").cells
    assert "This run was isolated: it had no network" in cell.report.unchecked[0].reason


def test_the_compiler_imports_a_module_without_repeating_what_it_writes(cli_process, tmp_path):
    log = tmp_path / "imports.log"
    (tmp_path / "shapes.py").write_text(f"open({str(log)!r}, 'a').write('x')\nSTEP = 64\n")
    (tmp_path / "script.py").write_text("import shapes\n" + ADD_FIXED.replace(") * 64", ") * shapes.STEP"))
    assert cli_process("check", "script.py", TILESCOPE_CACHE=str(tmp_path / "cache")).returncode == 0
    assert log.read_text() == "x"


def test_a_notebook_that_asks_to_have_itself_checked_is_run_once(tmp_path, capsys):
    path = tmp_path / "Untitled1.ipynb"
    sources = ["print('began')", f"import tilescope\ntilescope.explain({str(path)!r})", ADD_FIXED]
    path.write_text(json.dumps({"cells": [{"cell_type": "code", "source": source} for source in sources]}))
    report = tilescope.check(path)
    assert capsys.readouterr().out == "began\n" and len(report.launches) == 1 and report.exit_status() == 0


def test_launches_that_a_nested_run_cuts_off_are_unchecked(tmp_path):
    nested = "import tilescope\ntilescope.check(__file__)\ndouble[(2,)](x, out, 100)\n"
    (tmp_path / "script.py").write_text(ADD_FIXED + nested)
    (entry,) = tilescope.check(tmp_path / "script.py").unchecked
    assert "one run cannot start another" in entry.reason
