"""A saved launch that is not as it was written."""

import struct
from pathlib import Path

import pytest

pytestmark = pytest.mark.quick
RECORDED = Path(__file__).parents[1] / "formats/launch-1/nan.launch"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[:-100], "is cut off"),
        (lambda data: data[:50], "damaged or cut off"),
        (lambda data: b"", "damaged or cut off"),
        (lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:], "do not match their checksum"),
        (lambda data: struct.pack("<Q", 1 << 62) + data[8:], "damaged or cut off"),
        (lambda data: data.replace(b'launch": "1"', b'launch": "2"'), "format 2, which needs a newer tilescope"),
    ],
)
def test_a_file_that_is_damaged_or_newer_gets_a_clear_error(spoil, words, cli, tmp_path):
    (tmp_path / "a.launch").write_bytes(spoil(RECORDED.read_bytes()))
    done = cli("check", "a.launch")
    assert done.returncode == 2 and words in done.stderr
