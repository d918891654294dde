"""`pytest --tilescope` on small suites, in this process, since starting another costs seconds."""

import json
import linecache
import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace
from xml.etree import ElementTree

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

        plugins = ["-p", "tilescope.pytest_plugin", "--strict-markers", "--capture=sys"]
        paths = [] if any(flag == "." or flag.startswith(path.name) for flag in flags) else [str(path)]
        linecache.clearcache()
        try:
            status = pytest.main([*paths, *plugins, *on, *flags], [Listener()])
        finally:
            for file in tmp_path.glob("*.py"):
                sys.modules.pop(file.stem, None)
        report = Report.load(saved) if saved.exists() else None
        return SimpleNamespace(status=status, outcomes=outcomes, text="".join(capsys.readouterr()), report=report)

    return run


@pytest.mark.quick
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


@pytest.mark.quick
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
    (tmp_path / "test_suite.py").write_text(HEAD + KNOWN.replace("test_unchecked", "helper") + "def test_idle(): pass")
    done = subprocess.run([*command, "-k", "idle"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and "launched no Triton kernel" in done.stdout, done.stdout + done.stderr
    assert "0 added, 1 removed, 1 kept" in done.stdout


@pytest.mark.slow
def test_workers_of_xdist_share_the_cores(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    share = max(len(os.sched_getaffinity(0)) // 2, 1)
    (tmp_path / "test_suite.py").write_text(
        f"{HEAD}\ndef test_it():\n    run(128)\n    assert torch.get_num_threads() <= {share}"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "--tilescope", "-n2"], cwd=tmp_path, capture_output=True)
    assert b"1 passed" in done.stdout, done.stdout


SHARED = """
@pytest.fixture(scope="module")
def shared():
    {}

@pytest.mark.{}
def test_first(shared):
    pass

def test_second(shared):
    pass

def test_third(request):
    request.getfixturevalue("shared")

def test_other():
    run(128)
"""


@pytest.mark.parametrize(
    "marker, first",
    [
        ("xfail(strict=True)", "xfailed"),
        ("tilescope(ignore=['out-of-bounds'])", "passed"),
        ("tilescope(ignore_paths=['test_*'])", "passed"),
        ("tilescope(max_programs=1)", "failed"),
    ],
)
def test_each_test_judges_a_shared_fixture(suite, marker, first):
    done = suite(SHARED.format("run()", marker))
    assert done.status == 1 and list(done.outcomes.values()) == [first, "failed", "failed", "passed"], done.text
    (finding,) = done.report.findings
    assert (finding.kind, finding.count, len(done.report.launches)) == ("out-of-bounds", 28, 2)


def test_what_a_shared_fixture_leaves_unread_is_not_hidden(suite):
    body = 'x = torch.empty(128, device="cuda"); out = torch.zeros_like(x); double[(2,)](x, out, 128); return out'
    alone, after = (suite(SHARED.format(body, "xfail"), "-k", chosen) for chosen in ("second", "first or second"))
    assert alone.report.kinds == after.report.kinds == {"uninitialised"}, after.text


@pytest.mark.parametrize("marker", ["xfail", "tilescope(ignore=['out-of-bounds'])"])
@pytest.mark.parametrize("where", ["teardown", "import"])
def test_one_test_does_not_cover_a_teardown_or_an_import(suite, where, marker):
    fixture = "@pytest.fixture(scope='module', autouse=True)\ndef shared():\n    yield\n    run()\n"
    marked, plain = f"@pytest.mark.{marker}\ndef test_marked(): pass\n", "def test_plain(): pass\n"
    done = suite(fixture + plain + marked if where == "teardown" else "run()\n" + marked + plain)
    assert done.status == 1 and done.report.kinds == {"out-of-bounds"}, done.text


@pytest.mark.parametrize("marker", ["xfail", "tilescope(ignore=['out-of-bounds'])"])
def test_a_marker_on_all_its_tests_covers_a_fixture(suite, marker):
    done = suite(f"""
        pytestmark = pytest.mark.{marker}

        @pytest.fixture(scope="session")
        def shared():
            run()
            yield
            run()

        def test_a(shared): pass
        def test_b(shared): pass
    """)
    assert done.status == 0 and done.report.expected + done.report.ignored == 3, done.text


def test_a_fixture_gets_the_settings_that_all_its_tests_have(suite):
    done = suite("""
        @pytest.fixture(scope="module")
        def shared():
            run(128)
            return torch.cuda.get_device_capability()

        @pytest.mark.tilescope(arch="sm80")
        def test_it(shared):
            assert shared == (8, 0)
    """)
    assert done.status == 0, done.text


def test_an_error_in_a_shared_fixture_is_expected_only_if_the_fixture_catches_it(suite):
    done = suite(SHARED.format("refuse()", "xfail"))
    assert done.status == 1 and done.report.kinds == {"compile-error"}, done.text
    caught = SHARED.format("with pytest.raises(Exception): refuse()", "xfail")
    done = suite(caught + "def test_wrong(shared):\n    assert 0")
    assert list(done.outcomes.values()).count("failed") == 1 and not done.report.findings, done.text


def test_a_shared_fixture_gets_into_the_baseline(suite):
    tests = SHARED.format("run()", "xfail(strict=True)")
    assert suite(tests, BASELINE, UPDATE).status == 0
    assert suite(tests, BASELINE).status == suite(tests, BASELINE, "-k", "second").status == 0


@pytest.mark.parametrize("flags", [(), (BASELINE, UPDATE), ("-k", "skipped")])
def test_no_launch_is_not_clean(suite, tmp_path, flags):
    done = suite("def test_it(): pass\n@pytest.mark.skip\ndef test_skipped(): run()", *flags)
    assert done.status == 2 and "NOT FULLY CHECKED" in done.text and "launched no Triton kernel" in done.text
    assert UPDATE not in flags or not accepted(tmp_path)


@pytest.mark.parametrize("flag", ["--collect-only", "--setup-plan", "--fixtures"])
def test_listing_succeeds_and_claims_nothing(suite, tmp_path, flag):
    done = suite("def test_it(): run()", flag, BASELINE, UPDATE)
    assert done.status == 0 and "no findings" not in done.text and not (tmp_path / "known.json").exists(), done.text


def accepted(folder):
    return {
        entry["function"]: entry.get("tests") for entry in json.loads((folder / "known.json").read_text())["accepted"]
    }


TWO_FAULTS = """
@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 8), 1.0)

@pytest.mark.filterwarnings("ignore")
def test_fill():
    fill[(1,)](torch.ones(4, device="cuda"))

class TestDouble:
    @pytest.mark.parametrize("n", [100, 128])
    def test_it(self, n):
        run(n)
"""
OF_DOUBLE = {"double": ["test_suite.py::TestDouble::test_it[100]"]}
BOTH = {**OF_DOUBLE, "fill": ["test_suite.py::test_fill"]}


@pytest.mark.parametrize(
    "flags, edit",
    [
        (["-k", "128 or fill"], ""),
        (["-m", "filterwarnings"], ""),
        (["--deselect=test_suite.py::TestDouble"], ""),
        (["test_suite.py::TestDouble::test_it[128]"], ""),
        (["test_suite.py::test_fill"], ""),
        ([], "pytest.skip(); "),
        ([], "1 / 0; "),
    ],
)
def test_an_update_keeps_the_entries_of_tests_that_did_not_run(suite, tmp_path, flags, edit):
    suite(TWO_FAULTS, BASELINE, UPDATE)
    done = suite(TWO_FAULTS.replace("run(n)", f"{edit}run(n)"), BASELINE, UPDATE, *flags)
    assert accepted(tmp_path) == BOTH and "0 removed" in done.text and "kept for tests that did not run" in done.text


@pytest.mark.parametrize("flag", ["--lf", "--sw"])
def test_an_update_of_the_last_failures(suite, tmp_path, flag):
    other = tmp_path / "test_a_fault.py"
    other.write_text(HEAD.replace("double", "twice") + "run()")
    suite(TWO_FAULTS, BASELINE, UPDATE, ".")
    assert accepted(tmp_path) == (before := {**BOTH, "twice": [other.name]})
    assert suite(TWO_FAULTS + "def test_last(): assert 0", BASELINE, ".", flag).status
    done = suite(TWO_FAULTS + "def test_last(): run(128)", BASELINE, UPDATE, ".", flag)
    assert list(done.outcomes) == ["test_last"] and "0 removed" in done.text and accepted(tmp_path) == before


@pytest.mark.parametrize("old, new", [("arange(0, 8)", "arange(0, 4)"), ("test_fill", "helper")])
def test_an_update_drops_what_is_mended_or_gone(suite, tmp_path, old, new):
    suite(TWO_FAULTS, BASELINE, UPDATE)
    done = suite(TWO_FAULTS.replace(old, new), BASELINE, UPDATE, "-k", "not 100")
    assert accepted(tmp_path) == OF_DOUBLE and "1 removed" in done.text


def test_an_entry_that_names_no_test_goes_only_after_a_run_of_all(suite, tmp_path):
    suite(TWO_FAULTS, BASELINE, UPDATE)
    entries = [{**entry, "tests": None} for entry in json.loads((tmp_path / "known.json").read_text())["accepted"]]
    entries = [{key: value for key, value in entry.items() if value} for entry in entries]
    (tmp_path / "known.json").write_text(json.dumps({"tilescope_baseline": 1, "accepted": entries}))
    assert suite(TWO_FAULTS, BASELINE).status == 0
    mended = TWO_FAULTS.replace("arange(0, 8)", "arange(0, 4)")
    assert "0 removed" in suite(mended, BASELINE, UPDATE, "-k", "fill or 100", ".").text
    assert "1 removed" in suite(mended, BASELINE, UPDATE, ".").text and accepted(tmp_path) == OF_DOUBLE


def test_any_xfail_that_applies_keeps_its_finding_under_a_baseline(suite):
    tests = """
        def test_known():
            run()

        @pytest.mark.xfail("sys.maxsize > 0", strict=True)
        def test_string():
            run()

        def test_added(request):
            request.applymarker(pytest.mark.xfail(strict=True))
            run()

        @pytest.mark.xfail("sys.maxsize < 0", strict=True)
        def test_false():
            run()

        @pytest.mark.xfail(raises=KeyError)
        def test_other_error():
            run()
    """
    suite(tests, BASELINE, UPDATE)
    done = suite(tests, BASELINE)
    assert list(done.outcomes.values()) == ["passed", "xfailed", "xfailed", "passed", "passed"], done.text
    assert suite(tests, BASELINE, "--runxfail").status == 0


@pytest.mark.parametrize(
    "tests, flags, succeeded",
    [
        ("def test_it(): run()", [], True),
        ("import no_such_module", [], False),
        ("run(128)\nimport no_such_module", ["--continue-on-collection-errors"], False),
        ("def test_it(): run()\ndef test_more(): run()", ["-x"], False),
        ("def test_it(): pass", [], False),
    ],
)
def test_sarif_says_whether_the_run_succeeded(suite, tmp_path, tests, flags, succeeded):
    suite(tests, "--tilescope-sarif=out.sarif", *flags)
    (invocation,) = json.loads((tmp_path / "out.sarif").read_text())["runs"][0]["invocations"]
    assert (
        invocation["executionSuccessful"] is succeeded and bool(invocation["toolExecutionNotifications"]) != succeeded
    )


MASKED = """
@triton.jit
def clear(x, n):
    i = tl.arange(0, 16)
    tl.store(x + i, 0.0, mask=i < n)

def test_whole():
    clear[(1,)](torch.ones(16, device="cuda"), 16)

@pytest.mark.tilescope(arch="sm80")
def test_none():
    clear[(1,)](torch.ones(16, device="cuda"), 0)
"""


def branches(path):
    top = ElementTree.parse(path).getroot()
    assert [each.get("filename") for each in top.iter("class")] == ["test_suite.py"]
    return [line.get("condition-coverage") for line in top.iter("line") if line.get("branch") == "true"]


@pytest.mark.quick
def test_coverage_is_printed_and_written(suite, tmp_path):
    done = suite(MASKED, "--tilescope-coverage=out.xml", "-k", "whole")
    assert done.status == 0 and "= this mask was never false" in done.text
    assert "3 of 3 kernel lines and 1 of 2 branches" in done.text and branches(tmp_path / "out.xml") == ["50% (1/2)"]
    (tmp_path / "pyproject.toml").write_text('[tool.tilescope]\ncoverage = "key.xml"')
    assert "never exercised" not in suite(MASKED).text and branches(tmp_path / "key.xml") == ["100% (2/2)"]


def test_coverage_is_merged_across_workers(tmp_path):
    (tmp_path / "test_suite.py").write_text(HEAD + MASKED)
    command = [sys.executable, "-m", "pytest", "--tilescope", "-n2", "--tilescope-coverage=out.xml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and branches(tmp_path / "out.xml") == ["100% (2/2)"], done.stdout + done.stderr
