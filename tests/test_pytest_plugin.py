"""`pytest --tilescope` on small suites, in this process, since starting another costs seconds."""

import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
from support import ADD

from tilescope import Report

HEAD = (
    ADD.partition("\n\nx = ")[0]
    + """
import pytest

@triton.jit
def broken(x):
    tl.store(x + tl.arange(0, 3), 1.0)

def run(n=100, **options):
    double[(2,)](torch.ones(n, device="cuda"), torch.empty(n, device="cuda"), n, **options)

def refuse():
    broken[(1,)](torch.ones(4, device="cuda"))
"""
)


@pytest.fixture
def suite(tmp_path, monkeypatch, capsys):
    """Runs tests that follow HEAD. Gives the status, each test's outcome, the output and the whole run's report."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(tests, *flags, head=HEAD, on=("--tilescope", "--tilescope-arch=sm90", "--tilescope-json=all.json")):
        path, saved, outcomes = tmp_path / "test_suite.py", tmp_path / "all.json", {}
        path.write_text(head + textwrap.dedent(tests))
        saved.unlink(missing_ok=True)

        class Listener:
            def pytest_runtest_logreport(self, report):
                if report.when == "call" or not report.passed:
                    outcomes[report.head_line] = (
                        "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
                    )

        plugins = ["-p", "tilescope.pytest_plugin", "-p", "no:cacheprovider", "--strict-markers", "--capture=sys"]
        try:
            status = pytest.main([str(path), *plugins, *on, *flags], [Listener()])
        finally:
            sys.modules.pop("test_suite", None)
        report = Report.load(saved) if saved.exists() else None
        return SimpleNamespace(status=status, outcomes=outcomes, text="".join(capsys.readouterr()), report=report)

    return run


def test_errors_that_are_caught_are_expected(suite):
    done = suite("""
        try:
            refuse()
        except Exception:
            pass

        def test_compile():
            with pytest.raises(Exception, match="power of 2"):
                refuse()

        def test_launch():
            with pytest.raises(TypeError):
                double[(1,)](1)

        def test_fallback():
            try:
                run(128, num_warps=64)
            except triton.OutOfResources:
                run(128)

        def test_skip():
            try:
                refuse()
            except Exception:
                pytest.skip()
    """)
    assert done.status == 0 and list(done.outcomes.values()) == ["passed"] * 3 + ["skipped"], done.text
    assert done.report.expected == 5 and "5 expected by tests" in done.text


def test_catching_one_error_excuses_no_other(suite):
    done = suite("""
        import threading

        def test_uncaught():
            refuse()

        def test_another_finding():
            with pytest.raises(Exception):
                refuse()
            run()

        @pytest.mark.filterwarnings("ignore")
        def test_thread():
            thread = threading.Thread(target=refuse)
            thread.start()
            thread.join()
    """)
    assert done.status == 1 and list(done.outcomes.values()) == ["failed"] * 3, done.text
    assert done.report.kinds == {"compile-error", "out-of-bounds"} and done.report.expected == 1


def test_xfail_covers_findings(suite):
    done = suite("""
        @pytest.mark.xfail(strict=True)
        def test_finding():
            run()

        @pytest.mark.xfail
        def test_compile():
            refuse()

        def test_imperative():
            run()
            pytest.xfail()
    """)
    assert done.status == 0 and list(done.outcomes.values()) == ["xfailed"] * 3, done.text
    assert done.report.expected == 3 and not done.report.findings


def test_an_xfail_that_does_not_apply_covers_nothing(suite):
    done = suite("""
        @pytest.mark.xfail(False, reason="")
        def test_condition():
            run()

        @pytest.mark.xfail(raises=KeyError)
        def test_type():
            run()

        @pytest.mark.xfail(strict=True)
        def test_mended():
            run(128)
    """)
    assert done.status == 1 and list(done.outcomes.values()) == ["failed"] * 3, done.text
    assert done.report.kinds == {"out-of-bounds"} and not done.report.expected


def test_the_marker_is_for_its_test_alone(suite):
    done = suite("""
        pytestmark = pytest.mark.tilescope(ignore=["race"])

        @pytest.mark.tilescope(ignore=["out-of-bounds"])
        def test_ignored():
            run()

        @pytest.mark.tilescope(arch="sm80", max_programs=1)
        def test_options():
            assert torch.cuda.get_device_capability() == (8, 0)
            run(128)

        @pytest.mark.tilescope(ignor=["race"])
        def test_misspelt():
            pass

        def test_plain():
            assert torch.cuda.get_device_capability() == (9, 0)
            run()
    """)
    assert list(done.outcomes.values()) == ["passed", "passed", "failed", "failed"], done.text
    assert done.report.kinds == {"out-of-bounds"} and "1 ignored by settings" in done.text
    assert "--max-programs" in done.report.unchecked[0].reason and "Did you mean 'ignore'?" in done.text


def test_the_marker_is_known_without_the_flag(suite):
    assert suite("@pytest.mark.tilescope(strict=True)\ndef test_it(): pass", head="import pytest\n", on=()).status == 0


def test_settings_and_flags(suite, tmp_path):
    test = "def test_it():\n    run()"
    (tmp_path / "pyproject.toml").write_text("[tool.tilescope]\nmax-programs = 1\nignore-paths = ['test_*.py']")
    assert suite(test).status == 2
    done = suite(test, "--tilescope-max-programs=2", "--no-tilescope-strict")
    assert done.status == 0 and done.report.ignored == 1
    (tmp_path / "pyproject.toml").write_text("[tool.tilescope]\nstrict = 1")
    done = suite(test)
    assert done.status == 4 and "strict must be true or false" in done.text


KNOWN = """
def test_finding():
    run()

@pytest.mark.tilescope(max_programs=1)
def test_unchecked():
    run(128)

@pytest.mark.xfail(strict=True)
def test_known():
    run()
"""
BASELINE, UPDATE = "--tilescope-baseline=known.json", "--tilescope-update-baseline"


def test_a_baseline(suite, tmp_path):
    assert suite(KNOWN + "def test_stop():\n    pytest.exit('')", BASELINE, UPDATE).status == 2
    assert "does not exist" in suite(KNOWN, BASELINE).text
    assert "2 added, 0 removed" in suite(KNOWN, BASELINE, UPDATE).text
    done = suite(KNOWN, BASELINE, head="\n\n" + HEAD)
    assert done.status == 0 and (done.report.accepted, done.report.accepted_unchecked) == (1, 1), done.text
    assert "no new findings" in done.text and "NOT FULLY CHECKED" in done.text


@pytest.mark.slow
def test_under_xdist(tmp_path):
    (tmp_path / "test_suite.py").write_text(HEAD + KNOWN)
    command = [sys.executable, "-m", "pytest", "--tilescope", "-n1", BASELINE, UPDATE, "--tilescope-sarif=out.sarif"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "2 added" in done.stdout and "1 expected" in done.stdout, done.stdout + done.stderr
    assert '"accepted": 1' in (tmp_path / "out.sarif").read_text()
