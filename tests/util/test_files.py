"""The cache, temporary folders, and the names under which files are shown."""

import pytest

from tilescope.util.cache import cache_load, cache_store
from tilescope.util.files import shown, temporary_folder, unshown

pytestmark = pytest.mark.quick


def test_a_damaged_cache_entry_counts_as_absent(tmp_path, monkeypatch):
    monkeypatch.setenv("TILESCOPE_CACHE", str(tmp_path))
    assert cache_load("section", "key") is None
    cache_store("section", "key", {"n": 12})
    assert cache_load("section", "key") == {"n": 12}
    entry = tmp_path / "section/key"
    entry.write_text(entry.read_text().replace(": 12", ": 13"))
    assert cache_load("section", "key") is None


def test_a_temporary_folder_goes_and_spares_what_it_links_to(tmp_path):
    (tmp_path / "kept").touch()
    with temporary_folder() as folder:
        (folder / "link").symlink_to(tmp_path)
        (folder / "locked/inner").mkdir(parents=True)
        (folder / "locked").chmod(0)
    assert not folder.exists() and (tmp_path / "kept").exists()


@pytest.mark.parametrize("file, name", [("src/k.py", "src/k.py"), (".venv/site-packages/lib/k.py", "lib/k.py")])
def test_a_file_is_shown_by_a_short_name_that_leads_back_to_it(tmp_path, monkeypatch, file, name):
    monkeypatch.chdir(tmp_path)
    assert shown(tmp_path / file) == name and unshown(name) == str(tmp_path / file)
