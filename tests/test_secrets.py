"""`new` keeps secrets out of the folder, and says what it took."""

import pytest
from support import ADD

import tilescope
from tilescope.workflows.new import secrets

TOKEN = "hf_" + "a1B2" * 8


@pytest.mark.parametrize(
    "name, text, secret",
    [
        (".env.local", "A=1", True),
        ("aws_credentials.json", "{}", True),
        ("notes.txt", f"use {TOKEN}", True),
        ("config.yaml", "db:\n  password: correct-horse", True),
        ("config.json", '{"url": "postgres://me:hunter22@db/x"}', True),
        ("deploy", "-----BEGIN RSA PRIVATE KEY-----\nMIIBOgIBAAJBAKj34\n", True),
        ("tokenizer.json", '{"pad_token": "<|endoftext|>", "bos_token": "[START]", "max_tokens": 1048576}', False),
        ("tokens.txt", "1 2 3", False),
        ("kernels.py", "token = tokens[program_id_0123]\nsecret = compute(x)", False),
    ],
)
def test_what_looks_secret(tmp_path, name, text, secret):
    (file := tmp_path / name).write_text(text)
    assert bool(secrets.has_secret_name(file) or secrets.in_file(file)) == secret


def test_no_secret_reaches_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_API_KEY", "from-the-environment")
    (tmp_path / ".env").write_text("SERVICE=f00dfeed12345678\n")
    (tmp_path / "size.txt").write_text("100")
    (package := tmp_path / "package").mkdir()
    (package / "__init__.py").write_text("")
    (package / "run.py").write_text(
        f"import os, sys\nkey = '{TOKEN}'\n"
        f"print(open('.env').read(), open('size.txt').read(), os.environ['MY_API_KEY'], key, sys.argv[1:])\n{ADD}"
    )
    result = tilescope.new("-m package.run", ["--password", "on-the-line"], output="out", arch="sm90")
    files = {str(file.relative_to(tmp_path / "out")): file for file in (tmp_path / "out").rglob("*") if file.is_file()}
    copies = {"package/__init__.py", "package/run.py", "size.txt"}
    assert files.keys() == {"investigation.ipynb", "investigation.html", "reduced.py", *copies}
    for value in (TOKEN, "f00dfeed12345678", "from-the-environment", "on-the-line"):
        assert not [name for name, file in files.items() if value in file.read_text()], value
    page = result.page.read_text()
    assert "SERVICE=[secret]" in page and "out-of-bounds" in page and TOKEN in (package / "run.py").read_text()
    assert all("Left out: .env" in text and "size.txt" in text for text in (page, repr(result)))
