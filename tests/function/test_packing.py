"""What `build` chooses, refuses and advises. test_host.py runs a whole build."""

import json
import os
import random
import re
from pathlib import Path

import pytest

from fedify_netlify import load
from fedify_netlify.cli import main
from fedify_netlify.config import packed as packed_config
from fedify_netlify.export import ExportError
from fedify_netlify.export.netlify_toml import NetlifyToml
from fedify_netlify.export.packing import BuildError, size, syntax
from fedify_netlify.export.packing.package_data import MOST_BYTES, add_package_data
from fedify_netlify.export.packing.sources import collect_sources, conventional_data, unpacked_data
from tests.support.node import CHECKOUT

PEM = f"-----BEGIN RSA PRIVATE KEY-----\n{'QUJD' * 16}\n-----END RSA PRIVATE KEY-----\n"
JWK = json.dumps({"kty": "RSA", "d": "QUJD" * 16})
OURS = ["../../.fedify-netlify/pack/**", "../../.fedify-netlify/packages/queues/main/**"]
PYTHON_SITE = "version: 1\nqueues: {main: {consumer: {type: python, handler: 'app:f'}}}\n"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def collect(root, modules, patterns):
    return collect_sources(root, modules, patterns, lambda file: syntax.read(file.read_bytes()))


def packed(root, *patterns, module="app"):
    return sorted(map(str, collect(root, [module], patterns).files))


def test_only_what_the_handler_imports_is_packed(tmp_path):
    files = {
        "app.py": "\ufeffimport os, a as x, \\\r\n  b.c\r\ndef f():\r\n    from shop import cart",
        "a.py": "'import prose'\nif True: import_module('late'); import app",
        "b/c.py": "",
        "late.py": "# import prose",
        "prose.py": "",
        "shop/__init__.py": "",
        "shop/deep/cart.py": "import laid_out",
        "shop/notes.txt": "",
        "shop/venv/pyvenv.cfg": "",
        "shop/venv/site.py": "",
        "src/laid_out/__init__.py": "",
        "local_settings.py": "",
        "tests/test_app.py": "import app",
    }
    assert packed(write(tmp_path, files)) == [
        *("a.py", "app.py", "b/c.py", "late.py"),
        *("shop/__init__.py", "shop/deep/cart.py", "src/laid_out/__init__.py"),
    ]


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("run('mail:send')", ["mail.py"]),
        ("app.config.from_object('mail.Settings')", ["mail.py"]),
        ("HOOKS = ['plugins.csv.write']", ["plugins/csv.py"]),
        ("import_module(f'plugins.{name}')", ["plugins/csv.py"]),
        ("for name in ['mail']: import_module(name)", ["mail.py"]),
        ("print('mail', 'mail.json', 'mail.', 'plugins.example.com', 'keys.KEY')", []),
        (f"import pickle; print('env', 'mail.send', '{'語' * 150}')", []),
    ],
)
def test_a_module_that_a_string_names_is_packed(tmp_path, code, found):
    files = {"mail.py": "def send(): ...\nclass Settings: ...", "plugins/csv.py": ""}
    files |= dict.fromkeys(["env/pyvenv.cfg", "env/lib/a.py", "mail.send"], "")
    write(tmp_path, {"app.py": code, "keys.py": f'KEY = """{PEM}"""', **files})
    assert packed(tmp_path) == ["app.py", *found]


def test_include_adds_files_and_folders_and_what_their_code_imports(tmp_path):
    files = {"app.py": "", "t/a/b.html": "", "plugins/x.py": "import y", "y.py": "", "z.md": ""}
    write(tmp_path, {**files, "node_modules/m/z.md": "", ".fedify-netlify/pack/z.md": ""})
    assert packed(tmp_path, "t", "plugins/*.py", "**/*.md") == sorted(files)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env", "A=1"),
        ("conf/.env.production", "A=1"),
        ("conf/prod.env", "A=1"),
        (".aws/config", ""),
        ("id_ed25519", ""),
        ("Secrets.YAML", ""),
        ("actor.pem", PEM),
        ("wide.txt", PEM.encode("utf-16")),
        ("account.json", json.dumps({"private_key": PEM})),
        ("actor.json", JWK),
        ("backup.jsonl", json.dumps({"value": JWK})),
        ("notes.txt", "the key is awl-0123456789abcdef."),
    ],
    ids=lambda value: str(value)[:20],
)
def test_no_pattern_packs_a_secret(tmp_path, monkeypatch, name, content):
    monkeypatch.setenv("AWL_API_KEY", "awl-0123456789abcdef")
    write(tmp_path, {"app.py": "", "public.json": '{"kty": "RSA", "n": "QUJD"}', name: content})
    sources = collect(tmp_path, ["app"], ["**/*"])
    assert sorted(map(str, sources.files)) == ["app.py", "public.json"]
    assert list(sources.withheld) == [Path(name)]


@pytest.mark.parametrize(
    ("variable", "is_secret"),
    [
        ("SECRET_KEY", True),
        ("STRIPE_SECRET_KEY", True),
        ("AWS_SECRET_ACCESS_KEY", True),
        ("WEBHOOK_SIGNING_KEY", True),
        ("STRIPE_PUBLISHABLE_KEY", False),
    ],
)
def test_a_variable_is_secret_by_its_name(tmp_path, monkeypatch, variable, is_secret):
    monkeypatch.setenv(variable, "0123456789abcdef")
    write(tmp_path, {"app.py": "", "notes.txt": "0123456789abcdef"})
    assert bool(collect(tmp_path, ["app"], ["*"]).withheld) == is_secret


def test_links_lead_to_no_secret_and_no_endless_walk(tmp_path):
    root = write(tmp_path / "site", {"app.py": "", ".env": "A=1", "data/a.txt": ""})
    write(tmp_path, {"outside.txt": ""})
    (root / "data" / "settings.txt").symlink_to(root / ".env")
    (root / "data" / "outside.txt").symlink_to(tmp_path / "outside.txt")
    (root / "data" / "loop").symlink_to(root / "data")
    (root / "data" / "broken").symlink_to(root / "nowhere")
    assert packed(root, "data") == ["app.py", "data/a.txt"]


def test_data_that_the_code_names_and_the_pack_lacks_is_a_warning(tmp_path):
    files = {
        "app.py": "import shop; load('fedify-netlify.yaml'); Loader('./pages/'); 'shop', 'in.txt'",
        "shop/__init__.py": 'Path(__file__).with_name("prices.json"), "secrets.json", "absent.txt"',
    }
    data = ("fedify-netlify.yaml", "pages/a.html", "in.txt", "shop/prices.json", "secrets.json")
    write(tmp_path, files | dict.fromkeys(data, ""))
    warnings = unpacked_data(tmp_path, collect(tmp_path, ["app"], ["in.txt"]))
    assert [warning.partition(",")[0] for warning in warnings] == [
        "app.py names pages",
        "shop/__init__.py names shop/prices.json",
    ]


def test_a_module_that_holds_a_key_stops_the_build(tmp_path):
    write(tmp_path, {"app.py": "import keys", "keys.py": f"KEY = {JWK}"})
    with pytest.raises(BuildError, match="keys.py cannot be packed: it holds a private key"):
        packed(tmp_path)


@pytest.mark.parametrize("pattern", ["../*.txt", "/data/*", "typo/*.html", "a**b"])
def test_a_pattern_that_cannot_work_is_named(tmp_path, pattern):
    with pytest.raises(BuildError) as refusal:
        packed(write(tmp_path, {"app.py": ""}), pattern)
    assert repr(pattern) in str(refusal.value)


def included_by(root, toml, at=None):
    write(at or root, {"netlify.toml": toml})
    write(root, {"fedify-netlify.yaml": PYTHON_SITE})
    assert main(["export", "--config", str(root)]) == 0
    [function] = root.rglob("main.mts")
    return re.findall(r'"(.*)"', function.read_text().partition("includedFiles")[2])


@pytest.mark.parametrize(
    ("toml", "others"),
    [
        ("", []),
        ('[functions]\nincluded_files = [".fedify-netlify/pack/**"]', []),
        (
            '\ufeff[functions.main]\r\nincluded_files = ["./d/*", "!*.md"]',
            ["../../d/*", "!../../*.md"],
        ),
        ('[functions."ma*"]\nincluded_files = ["{a,b}/**"]', ["../../{a,b}/**"]),
        ('[functions.other]\nincluded_files = ["data/**"]', []),
    ],
)
def test_a_function_includes_the_pack_and_whatever_netlify_toml_gave_it(tmp_path, toml, others):
    assert included_by(tmp_path, toml) == [*OURS, *others]


def test_in_a_monorepo_paths_count_from_the_base_directory(tmp_path):
    toml = '[build]\nbase = "site"\n[functions]\nincluded_files = ["a"]'
    assert included_by(tmp_path / "site", toml, at=tmp_path)[2] == "../../a"


def test_an_exclusion_that_would_break_the_pack_is_named(tmp_path):
    write(tmp_path, {"netlify.toml": '[functions]\nincluded_files = ["!**/*.py", "!*.md"]'})
    needed = [tmp_path / ".fedify-netlify/pack/app/app.py"]
    assert "remove '!**/*.py' from" in NetlifyToml(tmp_path).harmful_exclusions(["main"], needed)


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("[functions", "not valid TOML"),
        ("[build]".encode("utf-16"), "not UTF-8"),
        ('[functions]\nincluded_files = "x"', "list of strings"),
    ],
)
def test_an_unreadable_netlify_toml_is_explained(tmp_path, toml, cause):
    with pytest.raises(ExportError, match=cause):
        NetlifyToml(write(tmp_path, {"netlify.toml": toml})).included_files("main", tmp_path)


@pytest.mark.fault("D9")
def test_a_pack_over_the_former_zipped_limit_is_only_a_warning(tmp_path):
    noise = random.Random(0).randbytes(1_000_000)
    write(tmp_path, {f"big/{number}": noise for number in range(50)})
    [warning] = size.size_warnings(size.checked_size(size.measure(tmp_path)))
    assert "takes 51.0 MB zipped. Netlify once allowed only 50.0 MB" in warning


@pytest.mark.fault("D8")
def test_what_frameworks_find_by_convention_is_packed(tmp_path):
    found = ["l[1]/de/LC_MESSAGES/a.mo", "out/staticfiles.json", "shop/fixtures/a.json"]
    others = ["l[1]/de/LC_MESSAGES/a.po", "out/a.css", "shop/tests/fixtures/a.json"]
    others += [".tox/de/LC_MESSAGES/a.mo", "node_modules/de/LC_MESSAGES/a.mo"]
    code = ["shop/__init__.py", "shop/tests/__init__.py"]
    found.append("shop/static/a.css")
    others.append("static/a.css")
    write(tmp_path, dict.fromkeys([*found, *others, *code], ""))
    write(tmp_path, {"shop/__init__.py": "app = Flask(__name__)"})
    sources = collect(tmp_path, ["shop"], [])
    patterns = conventional_data(tmp_path, sources, has_framework=True)
    assert packed(tmp_path, *patterns, module="shop") == sorted(found + code)


def with_data(root, *modules, django=False):
    sources = collect(root, modules, [])
    add_package_data(root, sources, modules[:1], django=django)
    data = sorted(str(file) for file in sources.files if file.suffix != ".py")
    return data, sorted(map(str, sources.withheld))


@pytest.mark.fault("D8")
@pytest.mark.parametrize("module", ["shop/__init__.py", "shop/main.py", "src/shop/__init__.py"])
def test_a_package_is_packed_with_its_data(tmp_path, module):
    data = ["keep.tmp", "prices.json", "sql/a/b.sql", "static/a.css"]
    private = ["client_secret.json", "dev.sqlite3", "key.pem", "prod.env"]
    others = [".DS_Store", "a.tmp", "cache/keep.tmp", "old.csv", "tests/a.json", "../beside.txt"]
    folder = Path(module).parent
    write(tmp_path, {".git/HEAD": "", ".gitignore": "*.tmp\n!\ncache/\n"})
    root = write(tmp_path / "site", {module: "", ".gitignore": "!keep.tmp"})
    write(root / folder, dict.fromkeys([*data, *private, *others], ""))
    write(root / folder, {".gitignore": "/old.csv", "key.pem": PEM})
    assert with_data(root, "shop") == tuple([f"{folder}/{n}" for n in x] for x in (data, private))


def test_large_data_stays_out_by_whole_folders(tmp_path):
    files = ["shop/__init__.py", "shop/a.json", "shop/models/a.bin", "shop/models/a.json"]
    os.truncate(write(tmp_path, dict.fromkeys(files, "1")) / "shop/models/a.bin", MOST_BYTES)
    assert with_data(tmp_path, "shop") == (["shop/a.json"], ["shop/models"])


def test_djangos_static_files_and_uploads_are_no_data(tmp_path):
    files = ["shop/__init__.py", "shop/a.json", "shop/static/a.css", "shop/media/a.png"]
    # The settings name this folder, which is not a package for having a script in it.
    write(tmp_path, dict.fromkeys([*files, "uploads/a.py", "uploads/a.png"], ""))
    assert with_data(tmp_path, "shop", "uploads", django=True) == (["shop/a.json"], [])


def test_a_linked_package_brings_its_data_and_no_link_of_its_own(tmp_path):
    write(tmp_path, dict.fromkeys(["site/app.py", "shared/a.py", "shared/a.txt", "far.txt"], ""))
    (tmp_path / "site/shared").symlink_to(tmp_path / "shared")
    (tmp_path / "shared/far.txt").symlink_to(tmp_path / "far.txt")
    assert with_data(tmp_path / "site", "shared") == (["shared/a.txt"], ["shared/far.txt"])


def test_the_static_folder_that_starlette_serves_is_packed(tmp_path):
    write(tmp_path, {"app.py": "StaticFiles(directory='static')", "static/a.css": ""})
    sources = collect(tmp_path, ["app"], [])
    assert conventional_data(tmp_path, sources, has_framework=True) == ["static"]


def test_a_pack_over_the_unzipped_limit_is_refused(tmp_path):
    os.truncate(write(tmp_path, {"app/zeros": ""}) / "app/zeros", size.MAX_UNZIPPED_BYTES)
    with pytest.raises(BuildError, match="unzipped, and Netlify allows 250.0 MB"):
        size.checked_size(size.measure(tmp_path))


def test_what_check_refuses_is_not_built(tmp_path, capsys):
    site = PYTHON_SITE.replace("{consumer", "{ordering: {store: m}, consumer")
    write(tmp_path, {"fedify-netlify.yaml": site + "stores: {m: {type: memory}}"})
    assert main(["build", "--config", str(tmp_path)]) == 1
    assert "ordering needs a crash-safe store" in capsys.readouterr().err
    assert not (tmp_path / "netlify").exists()


@pytest.mark.fault("D4")
@pytest.mark.parametrize("setting", ["[functions]\ndirectory", "[build]\nfunctions"])
@pytest.mark.parametrize("command", ["init", "export", "build"])
def test_functions_go_where_netlify_will_look(tmp_path, monkeypatch, setting, command):
    monkeypatch.chdir(write(tmp_path, {"netlify.toml": f'{setting} = "./functions/"'}))
    if command != "init":
        write(tmp_path, {"fedify-netlify.yaml": PYTHON_SITE.replace("python", "remote")})
    assert main([command]) == 0
    assert (tmp_path / "functions/main.mts").exists()
    assert not (tmp_path / "netlify").exists()


@pytest.mark.fault("D1")
def test_build_names_both_ways_to_a_site_without_a_router(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(
        write(tmp_path, {"fedify-netlify.yaml": PYTHON_SITE.replace("python", "remote")})
    )
    monkeypatch.setenv("NETLIFY", "true")
    assert main(["build"]) == 0
    errors = capsys.readouterr().err
    assert "netlify/functions did not exist when the build began" in errors
    assert "AWL_API_KEY is not among the build's variables" in errors
    monkeypatch.setenv("AWL_API_KEY", "a key")
    assert main(["build"]) == 0
    assert "router" not in capsys.readouterr().err


def test_moving_to_a_remote_consumer_exports_it_and_drops_the_pack(tmp_path, capsys):
    remote = PYTHON_SITE.replace("type: python", "type: remote")
    write(tmp_path, {"fedify-netlify.yaml": remote, ".fedify-netlify/pack/host.mjs": ""})
    assert main(["build", "--config", str(tmp_path)]) == 0
    assert "exported netlify/functions/main.mts" in capsys.readouterr().out
    assert not (tmp_path / ".fedify-netlify/pack").exists()


@pytest.mark.parametrize("project", ["config", "examples/shop", "tests/apps/site"])
def test_a_function_reads_the_config_that_build_checked(project):
    config = load(CHECKOUT / project).config
    read = packed_config.read(json.dumps(packed_config.to_plain(config)).encode())
    assert read == config
    assert read.model_dump(exclude_unset=True) == config.model_dump(exclude_unset=True)
