"""The Python functions refuse a setting that does not exist."""

import pytest

import tilescope


@pytest.mark.quick
def test_a_misspelt_setting_is_named():
    with pytest.raises(tilescope.TilescopeError, match="Did you mean 'large'"):
        tilescope.check("script.py", lagre=True)
