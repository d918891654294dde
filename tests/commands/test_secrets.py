"""`new` keeps secrets out of the folder, and says what it took. Every secret here is made up."""

import ast
import base64
import json
import urllib.parse

import pytest
from bs4 import BeautifulSoup
from support import ADD

import tilescope
from tilescope.commands.new import secrets
from tilescope.commands.new.secrets import Secrets

# These are put together, so that no scanner takes this file for a leak.
TOKEN = "hf_" + "DobyzBfUcqjzajxTg" + "ChPdgHduQoGGdFPwe"
HEX = "0123abcd05" + "a" * 30
RANDOM = "h2FcjUgXQEYa9bk" + "uFJVhAADhOYDU1"
PEM_LINE = "MIIBOgIBAAJBAKj34GkxFhD90vcNLYLI" + "nFEX6Ppy1tPf9Cnzj4p4WGeKLs1Pt8Qu"
PEM = f"-----BEGIN RSA PRIVATE {'KEY'}-----\n{PEM_LINE}\n{PEM_LINE[::-1]}\n-----END RSA PRIVATE KEY-----"
SHA = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"


@pytest.mark.parametrize(
    "code, secret",
    [
        ("login('@')", TOKEN),
        ("x = 1  # was @", TOKEN),
        ("wandb.login(key='@')", HEX),
        ("wandb.login('allow', '@')", HEX),
        ("W = '@'", HEX),
        ("session('@')", "wJalrXUtnF3MI/K7mDeNG/bPxRfiCYzq8LpTk2Va"),
        ("client = Client('@', region='eu')", RANDOM),
        ("# export WANDB_API_KEY=@", HEX),
        ("# export DB_PASS=@", "sunshine"),
        ("# my password is @", "hunter22"),
        ("DB_PASSWORD = '@'", "Tr0ub%sunny{day}9"),
        ("PASSPHRASE: str = '@'", "correct horse battery staple"),
        ("self.dbPassword = b'@'", "sunshine"),
        ("PASSWORD_PROD = '@'", "$ecr3t<&>"),
        ("PASSWORD = '@'", r"it\'s\x41\\9"),
        ("PASSWORD = ('abcd1'\n    '@')", "second-half"),
        ("PASSWORD = 'abcd1' + '@'", "second-half"),
        ("user, pwd = 'me', '@'", "sunshine"),
        ("p = '@'\nconnect(password=p)", "sunshine"),
        ("os.environ['MYSQL_PWD'] = '@'", "sunshine"),
        ("os.environ.setdefault('DB_PASS', '@')", "sunshine"),
        ("os.environ.update({'DB_PASS': '@'})", "sunshine"),
        ("p = os.getenv('DB_PASS', '@')", "sunshine"),
        ("password = os.getenv('P') or '@'", "sunshine"),
        ("def connect(host, password='@', port=1): pass", "sunshine"),
        ("def api_key():\n    return '@'", "sunshine"),
        ("parser.add_argument('--password', default='@')", "sunshine"),
        ("run(['mysql', '--password', '@', 'db'])", "sunshine"),
        ("os.system('tool login --api-key @')", "sunshine"),
        ("get(url, auth=('me', '@'))", "sunshine"),
        ("get(url, auth=HTTPBasicAuth('me', '@'))", "sunshine"),
        ("server.login('me', '@')", "sunshine"),
        ("if password == '@': pass", "sunshine"),
        ("headers = {'Authorization': 'Bearer @'}", "abc.def-123"),
        ("headers = {'X-Api-Key': '@'}", "sunshine"),
        ("SLACK_TOKEN = '@'", "made-up-value-1"),
        ("KEY = '@'", "123e4567-e89b-12d3-a456-426614174000"),
        ("KEYS = {'openai': '@'}", "f00dfeed12345678"),
        ("url = f'https://example.com/{name}?token=@&x=1'", "f00dfeed12345678"),
        ("c = 'AccountName=a;AccountKey=@;Suffix=b'", "c3Vuc2hpbmU=="),
        ("""c = '{"client_secret": "@"}'""", "sunshine"),
        ("c = '''\ndb:\n  password: @\n'''", "sunshine"),
        ("k = '''" + PEM.replace(PEM_LINE, "@") + "'''", PEM_LINE),
    ],
)
def test_a_secret_in_code_is_hidden_and_the_code_stays_whole(code, secret):
    code = code.replace("@", secret)
    hidden = Secrets([code]).hidden_in(code)
    assert secret not in hidden and hidden.count("\n") == code.count("\n")
    assert [type(node) for node in ast.walk(ast.parse(hidden))] == [type(node) for node in ast.walk(ast.parse(code))]


@pytest.mark.parametrize("password", ["sunshine", "p@ss:w0rd"])
def test_only_the_password_of_a_url_is_hidden(password):
    code = f"url = 'postgres://me:{password}@db/x'  # no sunshine"
    assert Secrets([code]).hidden_in(code) == "url = 'postgres://me:[secret]@db/x'  # no sunshine"


@pytest.mark.parametrize(
    "code",
    [
        "@triton.autotune(configs, key=['n', 'CACHE_KEY_SEQLEN_Q', 'headdim128', 'seqlen_q_rounded'])\ndef f(): pass",
        "token = tokens[program_id_0123]\nsecret = compute(x)",
        "pad_token, eos_token = '<|endoftext|>', '</s>'",
        "key = 'model.layers.0.self_attn.q_proj.weight'",
        "model = load('Qwen/Qwen2.5-VL-7B-Instruct', 'Qwen2VLForConditionalGeneration')",
        "names = 'RedHatAI/Qwen3-30B-A3B-FP8-W4A16-v2', 'CUTLASSTemplateKernel'",
        "PASS = 'TritonGPUOptimizeThreadLocality'\nforward_pass = 'chunked'",
        f"EXPECTED = '{SHA}'\nassert hashlib.sha256(data).hexdigest() == EXPECTED",
        f"check(path, '{SHA}', hashlib.sha256)",
        f"load(name, revision='{SHA[:40]}')  # from commit {SHA[8:48]}",
        f"# https://github.com/a/b/blob/{SHA[:40]}/c.py",
        f"meta = {{'backend_hash': '{SHA.upper()}', 'name': 'triton_poi_fused_add_mul_0'}}",
        "# kernel path: /tmp/torchinductor_me/5x/c5x2uqmyfi3pc7zqxgvh6bnnr4t3wqa6.py",
        f"x = np.frombuffer(bytes.fromhex('{SHA}'))\nn = int('{SHA[1:]}', 16) + 0x{SHA[2:]}",
        f"WEIGHTS = '{base64.b64encode(bytes.fromhex(SHA)).decode()}'\nw = base64.b64decode(WEIGHTS)",
        "letters = 'abcdefghijklmnopqrstuvwxyz0123456789'",
        "asm('wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {$0}; lop3.b32 $0, $1, 0x000f000f, 0xea;')",
        "password = os.environ['DB_PASSWORD']\n# connect(password=password)\nconnect(password=password)",
        "password = getpass('Your password: ') or config.get('database', 'password')",
        "password_file, api_key_env = 'vault.txt', 'OPENAI_API_KEY'",
        "url = f'postgres://{user}:{password}@db/x'",
        "def f(password: str):\n    '''\n    password: the one that the server asks for\n    '''",
    ],
)
def test_ordinary_code_is_left_alone(code):
    assert Secrets([code]).hidden_in(code) == code


@pytest.mark.parametrize("name", ["DB_PASS", "ANYTHING", "TRITON_REMOTE_PASSWORD"])
@pytest.mark.parametrize(
    "value", ["sunshine", "hunter22", "it's <a&b> 9\\", "4111111111111111", RANDOM, "line one\nline two"]
)
def test_any_variable_is_secret(name, value):
    spellings = [value, repr(value)[1:-1], json.dumps(value)[1:-1], urllib.parse.quote(value, safe="")]
    output = "".join(f"got {spelling}.\n" for spelling in spellings)
    hidden = Secrets(environment={name: value}, output=output).hidden_in_output(output)
    assert set(hidden.replace("[secret]", "").replace("\\n", "").replace("got", "")) <= set(" .\n\\"), hidden


def test_ordinary_variables_garble_nothing(tmp_path):
    environment = {
        "DEBUG": "1", "USE_AUTH": "true", "SECRET_MODE": "cuda", "DB_PASS": "cuda", "DTYPE": "bfloat16",
        "MAX_TOKENS": "131072", "DATA": str(tmp_path), "KERNEL": "variance", "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "MODEL": "meta-llama/Llama-2-7b-hf", "EXPRESSION": "x * 2 + 1000000000", "GIT_COMMIT": SHA[:40],
    }  # fmt: skip
    code = "def variance(x): return x * 2 + 1000000000\n"
    code += f"f('cuda', 'bfloat16', 'meta-llama/Llama-2-7b-hf', rev='{SHA[:40]}')"
    output = " ".join(environment.values())
    known = Secrets([code], environment={**environment, "STAGE": "kernel"}, output=output)
    assert known.hidden_in(code) == code and known.hidden_in_output(output) == output
    assert known.hidden_in("The kernel is right.") == "The kernel is right."


@pytest.mark.quick
@pytest.mark.parametrize(
    "arguments, shown",
    [
        (["--password", "sunshine", "--dtype", "bfloat16"], ["--password", "[secret]", "--dtype", "bfloat16"]),
        (["db.password=sunshine", "--key", "loss"], ["db.password=[secret]", "--key", "loss"]),
        (["-k", HEX, "--revision", SHA], ["-k", "[secret]", "--revision", SHA]),
    ],
)
def test_arguments(arguments, shown):
    assert Secrets(arguments=arguments).hidden_in(repr(arguments)) == repr(shown)


def test_a_key_that_a_message_cut_short_is_hidden():
    known = Secrets([f"KEY = '{RANDOM}'"])
    assert known.hidden_in(f"{RANDOM[:20]} ... {RANDOM[-16:]}") == "[secret] ... [secret]"


@pytest.mark.quick
@pytest.mark.parametrize(
    "name, text, secret",
    [
        (".env.local", "A=1", True),
        ("aws_credentials.json", "{}", True),
        ("notes.txt", f"use {TOKEN}", True),
        ("weights.bin", "\0" * (5 << 20) + f" {TOKEN} ", True),
        ("config.yaml", "db:\n  password: correct horse", True),
        ("config.json", '{"url": "postgres://me:hunter22@db/x"}', True),
        ("deploy", PEM, True),
        ("tokenizer.json", '{"pad_token": "<|endoftext|>", "bos_token": "[START]", "max_tokens": 1048576}', False),
        ("vocab.json", '{\n"password": 128734,\n"secret": 3200\n}', False),
        ("manifest.json", f'{{"shard-1": "{SHA}"}}', False),
        ("tokens.txt", "1 2 3", False),
    ],
    ids=lambda value: str(value)[:20].strip("\0"),
)
def test_which_files_look_secret(tmp_path, name, text, secret):
    (file := tmp_path / name).write_text(text)
    assert bool(secrets.has_secret_name(file) or secrets.in_file(file)) == secret


@pytest.mark.parametrize(
    "name, text",
    [(".netrc", "machine a login me password sunshine"), (".pgpass", "db:5432:x:me:sunshine"), ("token", "sunshine")],
)
def test_what_a_secret_file_holds_is_hidden_in_the_output(tmp_path, name, text):
    (file := tmp_path / name).write_text(text)
    assert Secrets(files=[file]).hidden_in_output("got sunshine") == "got [secret]"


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


@pytest.mark.slow
def test_a_notebook_with_secrets_still_reruns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANYTHING", "moonlight")
    cells = [
        ("markdown", f"Log in with {HEX}."),
        ("code", f"!pip install a --index-url https://me:starlight@example.com\n%env DB_PASS=twilight\n{ADD}"),
        ("code", "import os, warnings\nwarnings.warn('old'); password = 'Tr0ub%sunny{day}9'"),
        ("code", "raise ValueError(password + ' ' + os.environ['ANYTHING'])"),
    ]
    notebook = {
        "cells": [{"cell_type": kind, "source": text, "metadata": {}} for kind, text in cells],
        "metadata": {"papermill": {"parameters": {"p": "daylight"}}},
        "nbformat": 4,
    }
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook))

    def assert_no_secret():
        texts = [file.read_text() for file in (tmp_path / "out").iterdir()]
        page = BeautifulSoup((tmp_path / "out/investigation.html").read_text(), "html.parser").get_text()
        for value in (HEX, "moonlight", "starlight", "twilight", "daylight", "Tr0ub", "unny{day}", "hunter%s2"):
            assert not [text for text in (*texts, page) if value in text], value
        assert "out-of-bounds" in page and "ValueError: [secret] [secret]" in page

    tilescope.new("a.ipynb", ["--password", "hunter%s2"], output="out", arch="sm90")
    assert_no_secret()
    assert not tilescope.verify(["out/investigation.ipynb"], parameters={"releases": ["3.6.0"]}).failures
    assert_no_secret()
