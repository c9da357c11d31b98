"""What `build` asks uv for, and what it makes of the answer."""

import hashlib
import os
import re
import sys

import pytest

from fedify_netlify import load
from fedify_netlify.export.packing import BuildError, checks
from fedify_netlify.export.packing.cache import Cache
from fedify_netlify.export.packing.dependencies import Dependencies, installed_versions
from fedify_netlify.export.packing.pack import pack
from fedify_netlify.export.packing.requirements import Requirements
from fedify_netlify.export.packing.sources import collect_sources
from fedify_netlify.export.packing.toolchain import Toolchain
from tests.support.function import CACHE, shared_cache
from tests.support.project import Project, write_stray_task
from tests.support.wheels import write_wheel

CPYTHON = "cp{0}{1}-cp{0}{1}".format(*sys.version_info)
LOCK = [
    *("black", "datamodel-code-generator", "fedify-netlify", "jinja2", "jsonschema-rs"),
    *("py_rattler", "watchfiles"),
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDIFY_NETLIFY_CACHE", str(CACHE))
    return Project(tmp_path)


@pytest.fixture
def toolchain(project):
    return Toolchain("{}.{}".format(*sys.version_info), Cache(project.root))


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The only source. Its pydantic is not the version that is installed here."""
    write_wheel(tmp_path / "wheels", "pydantic", version="2.12")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    return tmp_path / "wheels"


@pytest.fixture
def dependencies(toolchain, tmp_path):
    def make(*lines):
        wanted = Requirements()
        wanted.add_list(lines)
        return Dependencies(wanted, ["pydantic>=2.12"], toolchain, tmp_path)

    return make


def test_wheels_are_no_newer_than_lambdas_glibc(tmp_path, index, dependencies):
    for version, glibc in (("1.0", 17), ("2.0", 34), ("3.0", 35)):
        write_wheel(index, "native", version=version, tag=f"{CPYTHON}-manylinux_2_{glibc}_x86_64")
    dependencies("native", "fedify_netlify[delivery]").install(tmp_path / "t")
    assert installed_versions(tmp_path / "t") == {"native": "2.0", "pydantic": "2.12"}


def test_every_dependency_without_a_usable_wheel_is_named(tmp_path, index, dependencies):
    for name in ("native", "hidden"):
        write_wheel(index, name, tag=f"{CPYTHON}-win_amd64")
    for version in ("1.0", "2.0"):
        write_wheel(index, "wrapper", version=version, requires=["hidden"])
    with pytest.raises(BuildError) as refusal:
        dependencies("native>=1", "wrapper").install(tmp_path / "t")
    assert re.search(
        r"(?s)load of:\n  native>=1\n.*win_amd64.*\n  wrapper\n.*hidden.* has no wheels",
        str(refusal.value),
    )


@pytest.mark.fault("D10")
@pytest.mark.parametrize(
    ("line", "side"),
    [("pydantic==2.10.4", "the project requires pydantic==2.10.4"), ("old", "pydantic<2.11")],
)
def test_a_conflict_names_both_sides(tmp_path, index, dependencies, line, side):
    write_wheel(index, "pydantic", version="2.10.4")
    write_wheel(index, "old", requires=["pydantic<2.11"])
    with pytest.raises(BuildError, match="^These requirements conflict") as refusal:
        dependencies(line).install(tmp_path / "t")
    assert side in str(refusal.value)
    assert re.search(r"fedify-netlify\S* depends? on pydantic>=2.12", str(refusal.value))


def test_a_package_that_requires_this_one_brings_none_of_its_tools(tmp_path, index, dependencies):
    write_wheel(index, "addon", requires=["fedify-netlify"])
    write_wheel(index, "fedify_netlify", version="9", requires=["tool"])
    dependencies("addon").install(tmp_path / "t")
    assert list(installed_versions(tmp_path / "t")) == ["addon", "pydantic"]


@pytest.mark.parametrize("where", ["variables", "file", "requirements"])
def test_pips_index_and_constraints_are_followed(project, toolchain, monkeypatch, where):
    for name, version in (("pydantic", "2.12"), ("private", "1.0"), ("private", "2.0")):
        wheel = write_wheel(project.root / name, name, version=version)
        with wheel.with_name("index.html").open("a") as page:
            page.write(f'<a href="{wheel.name}">{wheel.name}</a>')
    url, limits = project.root.as_uri(), project.write("limits.txt", "private<2")
    monkeypatch.setenv("PIP_FIND_LINKS", "no-such-folder")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", url if where == "variables" else f"{url}/elsewhere")
    text = "private\n"
    if where == "variables":
        monkeypatch.setenv("PIP_CONSTRAINT", str(limits))
    elif where == "file":
        monkeypatch.delenv("PIP_INDEX_URL")
        settings = f"[global]\nindex-url = {url}\nextra-index-url =\nconstraint = {limits}"
        monkeypatch.setenv("PIP_CONFIG_FILE", str(project.write("pip.conf", settings)))
    else:
        text += f"--index-url={url}\n-c limits.txt\n--prefer-binary"
    locked(project, toolchain, text).install(project.root / "t")
    assert installed_versions(project.root / "t") == {"private": "1.0", "pydantic": "2.12"}


def write_source(project, name, files):
    """A folder whose build gives a wheel of that name."""
    settings = '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]'
    project.write("mine/pyproject.toml", f'[project]\nname = "{name}"\nversion = "1"\n{settings}')
    wheel = write_wheel(project.root / "mine", name, version="1", files=files)
    backend = f"""\
        import shutil
        def build_wheel(folder, *arguments, **options):
            shutil.copy("{wheel.name}", folder)
            return "{wheel.name}"
        """
    project.write("mine/b.py", backend)


def test_a_folder_is_built_anew_each_time(project, index, dependencies):
    for name in ("first", "second"):
        write_source(project, "mine", {f"{name}.py": ""})
        dependencies("./mine").install(project.root / name)
        assert (project.root / name / f"{name}.py").exists()


def test_a_clone_of_this_package_is_skipped_whatever_its_name(project, index, dependencies):
    write_source(project, "fedify_netlify", {})
    dependencies("./mine").install(project.root / "t")
    assert list(installed_versions(project.root / "t")) == ["pydantic"]


def test_stripping_and_compiling_leave_uvs_cache_as_it_was(
    tmp_path, index, dependencies, toolchain, monkeypatch
):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    library = (toolchain.for_lambda / "lib/libz.so.1").read_bytes()
    files = {
        "a/b.so": library,
        "a/c.py": "",
        f"a/__pycache__/c.{sys.implementation.cache_tag}.pyc": b"old",
    }
    write_wheel(index, "a", files=files)
    dependencies("a").install(target := tmp_path / "t")
    for name in files.keys() - {"a/c.py"}:
        [cached] = (tmp_path / "uv").glob(f"archive*/*/{name}")
        assert cached.read_bytes() == files[name] != (target / name).read_bytes()


def test_a_hash_without_a_pin_is_refused(project, toolchain):
    with pytest.raises(BuildError, match="a>=1 has a hash, so it needs one version"):
        locked(project, toolchain, "a>=1 --hash=sha256:00")


def test_what_never_runs_is_trimmed(tmp_path, index, dependencies):
    files = ["__init__.py", "__init__.pyi", "test/client.py", "tests/test_a.py", "a.pyi", "a.c"]
    write_wheel(index, "a", files={f"plain/{name}": "" for name in files})
    write_wheel(index, "b", files={"odd/__init__.py": "from .tests import x", "odd/tests/x.py": ""})
    dependencies("a", "b").install(target := tmp_path / "t")
    assert [name for name in files if (target / "plain" / name).exists()] == files[:3]
    assert (target / "odd/tests/x.py").exists()


@pytest.mark.parametrize(("more", "stays"), [([], False), (["cffi"], True), (["binding"], True)])
def test_cffis_builder_stays_for_all_but_cryptography(tmp_path, index, dependencies, more, stays):
    write_wheel(index, "cffi", files={"cffi/api.py": "", "_cffi_backend.py": ""})
    for name in ("cryptography", "binding"):
        write_wheel(index, name, requires=["cffi>=1"])
    dependencies("cryptography", *more).install(target := tmp_path / "t")
    assert (target / "cffi").exists() == stays
    assert (target / "_cffi_backend.py").exists()


def pin(wheel):
    return f"--hash=sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}"


def locked(project, toolchain, text):
    wanted = Requirements()
    wanted.add_file(project.write("requirements.txt", text))
    return Dependencies(wanted, ["pydantic>=2.12"], toolchain, project.root)


def test_the_wheel_that_a_hash_names_is_the_one_installed(project, index, toolchain):
    pinned = write_wheel(project.root / "served", "a", files={"pinned.py": ""})
    write_wheel(index, "a", tag=f"{CPYTHON}-manylinux_2_17_x86_64")
    local = write_wheel(project.root / "vendor", "b")
    # As on an index, the link tells uv which of the two wheels has the hash.
    link = f"{pinned.as_uri()}#sha256={pin(pinned).partition(':')[2]}"
    project.write("links.html", f'<!DOCTYPE html><a href="{link}">{pinned.name}</a>')
    text = (
        "-f links.html\n--require-hashes\n"
        f"a==1.0 \\\n  --hash=sha256:{'0' * 64} \\\n  {pin(pinned)}\n"
        f"./vendor/{local.name} {pin(local)}\n"
        f"colorama==0.4 ; sys_platform == 'win32' {pin(local)}\nfedify-netlify==0.2.0\n"
    )
    locked(project, toolchain, text).install(target := project.root / "t")
    assert list(installed_versions(target)) == ["a", "b", "pydantic"]
    assert (target / "pinned.py").exists()


def test_a_wheel_that_does_not_match_its_hash_is_refused(project, index, toolchain):
    before = locked(project, toolchain, f"a==1.0 {pin(write_wheel(index, 'a'))}")
    changed = pin(write_wheel(index, "a", files={"changed.py": ""}))
    with pytest.raises(BuildError, match=r"(?s)does not match its hash.*a==1.0.*Expected"):
        before.install(project.root / "t")
    assert before.inputs() != locked(project, toolchain, f"a==1.0 {changed}").inputs()


@pytest.mark.parametrize(
    ("lines", "code", "schema", "packed"),
    [
        (LOCK, "", False, "jinja2"),
        (LOCK, "import black", False, "black jinja2"),
        (LOCK, "", True, "jinja2 jsonschema-rs"),
        (["black", "watchfiles"], "", False, "black watchfiles"),
    ],
)
def test_the_commands_tools_in_a_lock_file_are_not_packed(
    project, monkeypatch, lines, code, schema, packed
):
    def stop(self):
        raise LookupError(self._wanted)

    consumer = {"type": "python", "handler": "app:f"}
    tasks = {"t": {"schema": "t.json"}} if schema else {}
    project.configure(
        python={"requirements": "requirements.txt"},
        queues={"main": {"consumer": consumer, "tasks": tasks}},
    )
    project.write("t.json", "{}")
    project.write("app.py", code)
    project.write("requirements.txt", "".join(f"{name}==1 --hash=sha256:00\n" for name in lines))
    monkeypatch.setattr(Dependencies, "inputs", stop)
    with shared_cache(), pytest.raises(LookupError) as stopped:
        pack(load(project.root))
    wanted = stopped.value.args[0]
    assert wanted.packages == list(wanted.hashes) == [f"{name}==1" for name in packed.split()]


@pytest.mark.fault("D7")
def test_build_refuses_a_task_that_only_the_app_imports(project):
    write_stray_task(project)
    with shared_cache():
        outcome = project.run("build")
    assert outcome.status == 1
    assert "billing defines the task 'bill', and the consumer of the queue 'main'" in outcome.err


def test_require_hashes_names_a_line_without_one(project, toolchain):
    with pytest.raises(BuildError, match="says --require-hashes, and b==2 has no hash"):
        locked(project, toolchain, "a==1 --hash=sha256:00\nb==2\n--require-hashes")


def test_a_file_that_is_only_named_like_a_library_stays_whole(tmp_path, index, dependencies):
    files = {"a.libs/libc.so": "INPUT(libc.so.6)", "a.libs/cut.so.1": "\x7fELF\x02\x01"}
    write_wheel(index, "a", files=files)
    dependencies("a").install(target := tmp_path / "t")
    assert {name: (target / name).read_text() for name in files} == files


def test_a_changed_wheel_or_any_folder_is_installed_again(project, dependencies):
    wheel = write_wheel(project.root / "vendor", "mine")
    line = f"./vendor/{wheel.name}"
    before = dependencies(line).inputs()
    assert dependencies(line).inputs() == before
    write_wheel(project.root / "vendor", "mine", requires=["other"])
    assert dependencies(line).inputs() != before
    assert dependencies("./vendor").inputs() != dependencies("./vendor").inputs()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-r requirements.txt", "takes packages"),
        (" ", "takes packages"),
    ],
)
def test_a_requirement_that_cannot_work_is_named(line, cause):
    with pytest.raises(BuildError, match=cause):
        Requirements().add_list([line])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file_as_tools_write_it(project, encoding):
    text = (
        "# made by a tool\r\n--find-links wheels\r\n-r more/base.txt\r\n\r\n"
        "pillow==12.0 \\\r\n    --hash=sha256:00 # via x\r\n-e ./mine\r\nfedify-netlify-addon\r\n"
        "./vendor/fedify_netlify-0.2.0-py3-none-any.whl[delivery,postgres]\r\n"
    )
    project.write("more/base.txt", "jinja2\nfedify-netlify @ git+https://git.example/f.git@abc\n")
    wanted = Requirements()
    wanted.add_file(project.write("requirements.txt", text.encode(encoding)))
    assert wanted == Requirements(
        ["jinja2", "pillow==12.0", "./mine", "fedify-netlify-addon"],
        [("find-links", "wheels")],
        {"delivery", "postgres"},
        {"pillow==12.0": ["sha256:00"]},
    )


def test_a_requirements_file_means_what_it_does_to_pip(project, monkeypatch):
    monkeypatch.setenv("GIT_TOKEN", "abc")
    project.write("base needs.txt", "jinja2")
    text = (
        '# from C:\\site\\\npillow\n-r "base needs.txt"\n-e mine\n'
        "private @ git+https://${GIT_TOKEN}@git.example/p.git\n"
    )
    wanted = Requirements()
    wanted.add_file(project.write("requirements.txt", text))
    private = "private @ git+https://abc@git.example/p.git"
    assert wanted.packages == ["pillow", "jinja2", "./mine", private]


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("--no-index -fwheels", [("no-index", "1"), ("find-links", "wheels")]),
        ("--extra-index https://a.example/#b", [("extra-index-url", "https://a.example/#b")]),
        ('--find-links="my wheels"', [("find-links", "my wheels")]),
        ("-f C:\\my wheels", [("find-links", "C:\\my wheels")]),
    ],
)
def test_options_are_spelled_as_pip_allows(project, line, options):
    wanted = Requirements()
    wanted.add_file(project.write("requirements.txt", f"{line}\n-e ./a ; os_name == 'posix'"))
    assert (wanted.packages, wanted.options) == (["./a ; os_name == 'posix'"], options)


@pytest.mark.parametrize(
    ("line", "cause"),
    [("--indx=https://me:word@a", "--indx.$"), ("-r", "expected at least"), ('-f "a', "quotation")],
)
def test_a_wrong_option_is_named(project, line, cause):
    with pytest.raises(BuildError, match=f"^requirements.txt has .*{cause}"):
        Requirements().add_file(project.write("requirements.txt", line))


def test_only_this_package_itself_is_left_out():
    others = [
        "/home/me/fedify-netlify/wheels/mine-1.0-py3-none-any.whl",
        "mine @ git+https://git.example/fedify-netlify/mine.git",
        "fedify-netlify-2fa",
    ]
    own = [
        "Fedify_Netlify [delivery] >= 0.1",
        "git+https://git.example/me/fedify-netlify.git@topic/one",
        "git+ssh://git@git.example/me/f.git@abc#egg=fedify_netlify",
        "../fedify-netlify/",
        "..\\fedify-netlify[delivery]",
        "fedify_netlify-0.2.0-py3-none-any.whl",
    ]
    wanted = Requirements()
    wanted.add_list([*others, *own])
    assert wanted.packages == others


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("my wheels", "./my wheels/{name}"),
        ("wheels", "mine@{uri}"),
        ("wheels", "--find-links wheels"),
        ("wheels", "--find-links=./wheels"),
    ],
)
def test_a_changed_wheel_is_noticed_however_it_is_named(project, toolchain, folder, line):
    wheel = write_wheel(project.root / folder, "mine")
    wanted = Requirements()
    wanted.add_file(project.write("needs.txt", line.format(name=wheel.name, uri=wheel.as_uri())))
    inputs = Dependencies(wanted, [], toolchain, project.root).inputs
    before = inputs()
    write_wheel(project.root / folder, "mine", requires=["other"])
    assert inputs() != before


@pytest.mark.fault("D5")
def test_an_import_that_the_pack_lacks_is_a_warning_wherever_it_stands(project, toolchain):
    project.write("shop/tests/test_it.py", "import pytest")
    code = """\
        import json, listed, shop
        if TYPE_CHECKING:
            import only_types
        try:
            import optional
        except ImportError:
            pass
        def task():
            'import prose'
            from stripe import Charge
            import tkinter
            from _pydecimal import Decimal
        """
    project.write("app.py", code)
    sources = collect_sources(project.root, ["app"], [], toolchain.read_file)
    assert checks.unpacked_imports(sources, ["listed"], toolchain.standard_modules()) == [
        "app.py:10 imports stripe, which is not in the pack: list its package under "
        "`python.requirements`.",
        "app.py:11 imports tkinter, which the packed Python leaves out.",
        "app.py:12 imports _pydecimal, which the packed Python leaves out.",
    ]


@pytest.mark.fault("D5")
def test_a_machine_that_cannot_run_the_pack_builds_and_says_what_it_skipped(project, monkeypatch):
    project.configure("queues: {main: {consumer: {type: python, handler: 'app:f'}}}")
    project.write("app.py", "raise SystemExit('never imported')\ndef f():\n    import stripe")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    with shared_cache():
        outcome = project.run("build")
    assert outcome.status == 0, outcome.err
    assert "warning: skipped the check that each handler can be imported: this is" in outcome.err
    assert "warning: app.py:3 imports stripe" in outcome.err


def test_the_packs_python_reads_a_file_as_this_one_does(project, toolchain):
    file = project.write("app.py", "import a\n@task\ndef f():\n    import b\n    b.c('é\\ud800')")
    with shared_cache():
        assert toolchain.read([file]) == [toolchain.read_file(file)]


def test_a_version_that_does_not_exist_is_named(project):
    project.configure(
        python={"version": "3.99"},
        queues={"main": {"consumer": {"type": "python", "handler": "a:f"}}},
    )
    outcome = project.run("build")
    assert (outcome.status, "could not supply python 3.99" in outcome.err) == (1, True)
