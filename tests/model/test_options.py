"""The one table of options feeds flags, settings and markers alike."""

import argparse

import pytest

from tilescope import TilescopeError
from tilescope.model.options import Limits, Options, Settings, add_flags, options_of
from tilescope.model.project import project_options, with_flags, with_marker

pytestmark = pytest.mark.quick


def parsed(*words):
    parser = argparse.ArgumentParser()
    add_flags(parser.add_argument, options_of(Settings, Limits, Options))
    return vars(parser.parse_args(words))


def test_a_flag_changes_only_its_own_setting(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.tilescope]\nlarge = true\nstrict = true\nmax-trips = 5\njson = "r"')
    options = project_options(tmp_path)
    assert options.json == tmp_path / "r" and with_flags(options, parsed()) == options
    changed = with_flags(options, parsed("--no-large", "--max-tile", "7"))
    assert changed.strict and changed.settings == Settings(limits=Limits(max_trips=5, max_tile=7))


def test_a_marker_ignores_more_and_replaces_the_rest(tmp_path):
    options = Options(tmp_path, Settings(arch="sm80"), ignore=("race",))
    marked = with_marker(options, (), {"ignore": ["numeric"], "arch": "sm90"})
    assert marked == Options(tmp_path, Settings(arch="sm90"), ignore=("race", "numeric"))


@pytest.mark.parametrize(
    "arguments, keywords, words",
    [
        (("race",), {}, "takes only keywords"),
        ((), {"json": "r.json"}, "unknown key 'json'"),
        ((), {"ignore": ["races"]}, "Did you mean 'race'"),
        ((), {"max_trips": 0}, "at least 1"),
    ],
)
def test_a_wrong_marker_is_refused(tmp_path, arguments, keywords, words):
    with pytest.raises(TilescopeError, match=words):
        with_marker(Options(tmp_path), arguments, keywords)


def test_a_setting_outside_its_choices_is_refused():
    with pytest.raises(TilescopeError, match="one of off, sample, all"):
        Settings(compiler="most")
