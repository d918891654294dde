"""Settings, baselines, SARIF and annotations, through `tilescope check` in this process."""

import json
import linecache
import re
from pathlib import Path

import jsonschema
import pytest
from support import ADD, ADD_FIXED, ADD_LINE

from tilescope import TilescopeError, cli
from tilescope.model.baseline import Baseline
from tilescope.model.diagnostics import Diagnostic
from tilescope.model.findings import Finding, Related, Report, Unchecked
from tilescope.model.project import project_options, with_flags
from tilescope.model.waivers import Waivers
from tilescope.render.annotations import workflow_commands
from tilescope.render.sarif import sarif

pytestmark = pytest.mark.quick

SCHEMA = json.loads((Path(__file__).parents[1] / "formats/sarif/sarif-schema-2.1.0.json").read_text())
STORE = ADD.splitlines()[ADD_LINE - 1] + "\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    linecache.clearcache()
    return path


def fact(file, line=ADD_LINE, severity="error", kind="race", also=()):
    return Diagnostic(kind, severity, "double", [((str(file), at), "") for at in (line, *also)], "")


@pytest.fixture
def check(cli):
    def run(*arguments):
        done = cli("check", "--arch=sm90", "--compiler=off", *arguments)
        return done.returncode, done.text

    return run


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("all_configs = true", "unknown key 'all_configs'. Did you mean 'all-configs'?"),
        ("zzz = 1", "Choose from triton"),
        ("triton = 3.6", "triton must be a string, and not 3.6"),
        ("max-trips = true", "max-trips must be a whole number"),
        ("max-trips = 0", "at least 1"),
        ("ignore = 'race'", "ignore must be a list of strings"),
        ("ignore = ['uninitialized']", "Did you mean 'uninitialised'?"),
        ("compiler = 'some'", "compiler has the unknown value"),
        ("strict = ", "cannot read"),
    ],
)
def test_bad_settings(tmp_path, text, words):
    write(tmp_path / "pyproject.toml", f"[tool.tilescope]\n{text}")
    with pytest.raises(TilescopeError, match="pyproject") as error:
        project_options(tmp_path)
    assert words in str(error.value)


def test_the_nearest_settings_count_and_flags_win(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "pyproject.toml", "[tool.tilescope]\narch = 'sm70'")
    write(tmp_path / "a/pyproject.toml", "[tool.tilescope]\nstrict = true\nlarge = true\nmax-trips = 5\nsarif = 's'")
    flags = cli._parser().parse_args(["check", "--no-strict", "--json=j", "x.py"])
    options = with_flags(project_options(tmp_path / "a/b"), vars(flags))
    settings = options.settings
    assert (options.strict, settings.large, settings.arch, settings.limits.max_trips) == (False, True, None, 5)
    assert (options.sarif, options.json) == (tmp_path / "a/s", tmp_path / "j")


@pytest.mark.parametrize(
    ("pattern", "file", "ignored"),
    [
        ("vendor", "/p/vendor/a/k.py", True),
        ("./vendor/", "/p/vendor/k.py", True),
        ("vendor", "/p/vendored.py", False),
        ("vendor", "/p/src/vendor/k.py", False),
        ("**/gen_*.py", "/p/gen_k.py", True),
        ("fla/ops", "/env/site-packages/fla/ops/k.py", True),
        ("/env", "/env/k.py", True),
    ],
)
def test_ignored_paths(pattern, file, ignored):
    assert Waivers(paths=(pattern,), root=Path("/p")).ignores(fact(file)) is ignored


def test_an_ignored_finding_is_counted_and_hides_no_other(check, tmp_path):
    write(tmp_path / "a/pyproject.toml", "[tool.tilescope]\nignore = ['out-of-bounds']")
    status, text = check(write(tmp_path / "a/k.py", ADD))
    assert status == 0 and "1 ignored by settings" in text
    status, text = check(write(tmp_path / "a/k.py", ADD + "torch.testing.assert_close(out, 3 * x)"))
    assert status == 1 and "error[mismatch]" in text


def test_a_baseline_passes_only_what_it_knows(check, tmp_path, monkeypatch):
    script, known = write(tmp_path / "k.py", ADD), tmp_path / "known.json"
    assert check("--update-baseline", script)[0] == 2
    status, text = check("--baseline", known, script)
    assert status == 2 and "does not exist. --update-baseline" in text
    assert check("--baseline", known, "--update-baseline", script)[0] == 0
    first = known.read_text()
    assert str(tmp_path) not in first

    write(script, "# moved\n\n" + ADD.replace("mask=i < n)", "\n        mask=i < n)  # and reformatted"))
    monkeypatch.chdir("/")
    status, text = check("--baseline", known, script)
    assert status == 0 and "no new findings; 1 accepted by the baseline" in text
    assert "0 added, 0 removed" in check("--baseline", known, "--update-baseline", script)[1]
    assert known.read_text() == first

    for second in STORE.replace("2 *", "3 *"), STORE:
        write(script, ADD.replace(STORE, STORE + second))
        status, text = check("--baseline", known, script)
        assert status == 1 and f"k.py:{ADD_LINE + 1}" in text, text

    write(script, ADD_FIXED + "raise KeyError(12)")
    assert check("--baseline", known, script)[0] == 2
    assert "1 added, 0 removed" in check("--baseline", known, "--extend-baseline", script)[1]
    status, text = check("--baseline", known, script)
    assert status == 0 and "NOT FULLY CHECKED for 1 reason" in text
    assert "0 added, 1 removed" in check("--baseline", known, "--update-baseline", script)[1]

    last = known.read_text()
    write(script, "raise KeyboardInterrupt")
    assert check("--baseline", known, "--update-baseline", script)[0] == 130 and known.read_text() == last


def test_what_an_entry_covers(tmp_path):
    homes = ["one/site-packages/lib", "two/dist-packages/lib", "checkout/lib", "project/other"]
    here, *elsewhere, other = [write(tmp_path / home / "k.py", ADD) for home in homes]
    write(tmp_path / "checkout/lib/__init__.py", "")
    writer = Baseline(tmp_path / "project/known.json", "update")
    writer.accepts(fact(here, severity="warning"))
    writer.sift(Report("", "", unchecked=[Unchecked("k", "1,024 programs in /tmp/a1/f.py")]))
    writer.save()
    baseline = Baseline(writer.path)
    assert all(baseline.accepts(fact(file, severity="warning")) for file in elsewhere)
    new = [fact(here), fact(other, severity="warning"), fact(here, severity="warning", also=[ADD_LINE - 1])]
    assert not any(map(baseline.accepts, [*new, fact(here, severity="warning", kind="numeric")]))
    report = Report("", "", unchecked=[Unchecked(kernel, "64 programs in /tmp/b2/f.py") for kernel in "kj"])
    baseline.sift(report)
    assert [entry.kernel for entry in report.unchecked] == ["j"]


def test_an_unchecked_entry_outlives_its_wording_and_covers_one_cause(tmp_path):
    def left(mode, *entries):
        baseline, report = Baseline(tmp_path / "known.json", mode), Report("", "", unchecked=list(entries))
        baseline.sift(report)
        if mode != "read":
            baseline.save()
        return [entry.reason for entry in report.unchecked]

    def coded(reason, cause):
        return Unchecked("k", reason, rule="launch/unsupported", cause=cause)

    left("update", Unchecked("k", "no model of tt.a"))  # as a release without codes wrote it
    assert left("read", coded("no model of tt.a", "op:tt.a"), coded("reworded", "op:tt.a")) == ["reworded"]
    left("update", coded("no model of tt.a", "op:tt.a"))
    assert left("read", coded("reworded", "op:tt.a"), coded("no model of tt.b", "op:tt.b")) == ["no model of tt.b"]


@pytest.mark.parametrize("mode", ["read", "update"])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<<<<<<< HEAD", "damaged"),
        ("[]", "damaged"),
        ('{"tilescope_baseline": 1}', "no list"),
        ('{"tilescope_baseline": 1, "accepted": [{"kind": 3}]}', "not an entry"),
        ('{"tilescope_baseline": 2, "accepted": [{"kind": "race", "tests": [1]}]}', "not an entry"),
        ('{"tilescope_baseline": 3}', "has format 3"),
    ],
)
def test_a_damaged_baseline(tmp_path, mode, text, words):
    with pytest.raises(TilescopeError, match=words):
        Baseline(write(tmp_path / "known.json", text), mode)


def test_places_are_given_from_the_repository(check, tmp_path, monkeypatch):
    script = write(tmp_path / "src/my k.py", f"import os; os.chdir({str(tmp_path / 'src')!r})\n{ADD}os.chdir('/')")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    assert "::error" not in check(script)[1]
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.chdir(tmp_path)
    status, text = check("--sarif", "out.sarif", script)
    assert status == 1 and f"\n::error file=src/my k.py,line={ADD_LINE + 1},title=tilescope%3A out-of-bounds::" in text
    log = json.loads((tmp_path / "out.sarif").read_text())
    jsonschema.validate(log, SCHEMA)
    place = log["runs"][0]["results"][0]["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("src/my%20k.py", ADD_LINE + 1)


def test_awkward_reports(tmp_path):
    file = str(write(tmp_path / "a,b:c%.py", ""))
    related = [Related("<stdin>", 0), Related(__file__, 3, "outside"), Related("[id].py", 4)]
    findings = [Finding("numeric", "warning", "k", file, 2, "100%\r\n::error::x", related)]
    report = Report("3.6.0", "sm90", [], findings, [Unchecked("", "nowhere"), Unchecked("k", "here", file, 1)])
    log = sarif(report, tmp_path, strict=True)
    for valid in log, sarif(Report("3.6.0", "sm90"), tmp_path):
        jsonschema.validate(valid, SCHEMA)
    run = log["runs"][0]
    assert [(result["ruleId"], result["level"]) for result in run["results"]] == [
        ("numeric", "error"),
        ("unchecked", "warning"),
    ]
    links = re.findall(r"\[(.*)\]\((\d+)\)", run["results"][0]["message"]["text"])
    assert links == [("<stdin>:0", "1"), (f"{__file__}:3", "2"), (r"\[id\].py:4", "3")]
    assert [place["id"] for place in run["results"][0]["relatedLocations"]] == [1, 2, 3]
    assert len(run["invocations"][0]["toolExecutionNotifications"]) == 2
    first, second, _ = workflow_commands(report, tmp_path)
    assert first.startswith("::warning file=a%2Cb%3Ac%25.py,line=2,") and "100%25%0D%0A" in first and "\n" not in first
    assert second == "::warning title=tilescope%3A unchecked::nowhere"
