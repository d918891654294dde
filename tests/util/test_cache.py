"""The cache prunes itself."""

import os

import pytest

from tilescope.util.cache import cache_load, cache_store
from tilescope.util.errors import TilescopeError

pytestmark = pytest.mark.quick


def test_what_has_gone_unused_for_longest_is_removed_first(tmp_path, monkeypatch):
    monkeypatch.setenv("TILESCOPE_CACHE", str(tmp_path))
    monkeypatch.setenv("TILESCOPE_CACHE_MEGABYTES", "0.1")
    for number in range(40):
        cache_store("compiled", str(number), "x" * 12_000)
        os.utime(tmp_path / "compiled" / str(number), (number, number))
        assert cache_load("compiled", "0")
        assert sum(each.stat().st_size for each in (tmp_path / "compiled").iterdir()) <= 0.1 * 2**20
    assert cache_load("compiled", "39") and cache_load("compiled", "1") is None


def test_a_cap_that_is_no_number_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TILESCOPE_CACHE", str(tmp_path))
    monkeypatch.setenv("TILESCOPE_CACHE_MEGABYTES", "2GB")
    with pytest.raises(TilescopeError, match="positive number"):
        cache_store("compiled", "a", 1)
