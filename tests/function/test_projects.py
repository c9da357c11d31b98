"""Where `build` finds a project's dependencies. uv itself writes the locks."""

import os
import subprocess
import sys
from importlib.metadata import distributions

import pytest
from uv import find_uv_bin

from fedify_netlify.export.packing import BuildError
from fedify_netlify.export.packing.projects import add_project_file, own_file, own_package
from fedify_netlify.export.packing.requirements import Requirements
from tests.support.project import Project
from tests.support.wheels import write_wheel

PYPROJECT = """\
[project]
name = "shop"
version = "1"
requires-python = ">=3.11"
dependencies = ["web", "fedify-netlify[postgres]", "colours ; sys_platform == 'win32'"]

[dependency-groups]
dev = ["tester"]
"""

pytestmark = pytest.mark.fault("D10")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write("pyproject.toml", PYPROJECT)
    needs = {"web": ["both"], "fedify_netlify": ["both", "tool"]}
    for name in (*needs, "both", "tool", "tester", "colours"):
        write_wheel(tmp_path / "wheels", name, requires=needs.get(name, ()))
    return project


def uv(project, *arguments):
    options = ["--offline", "--no-index", "--find-links=wheels", "--no-cache", "--quiet"]
    environ = {**os.environ, "UV_PYTHON": sys.executable}
    subprocess.run([find_uv_bin(), *arguments, *options], cwd=project.root, env=environ, check=True)


def wanted_by(project):
    wanted = Requirements()
    add_project_file(wanted, own_file(project.root), project.root)
    return wanted


def test_pyproject_gives_its_dependencies_and_no_group(project):
    wanted = wanted_by(project)
    assert wanted.packages == ["web", "colours ; sys_platform == 'win32'"]
    assert wanted.extras == {"postgres"}


def test_uvs_lock_gives_its_pins_and_none_of_the_commands_tools(project):
    uv(project, "lock")
    write_wheel(project.root / "wheels", "web", version="2.0")
    wanted = wanted_by(project)
    assert wanted.packages == ["both==1.0", "colours==1.0 ; sys_platform == 'win32'", "web==1.0"]
    assert wanted.options == [("find-links", (project.root / "wheels").as_uri())]
    assert wanted.extras == {"postgres"}
    project.write("pyproject.toml", PYPROJECT.replace('"web"', '"web", "later"'))
    with pytest.raises(BuildError, match="uv.lock lacks later. Run `uv lock`"):
        wanted_by(project)


def test_a_member_of_a_workspace_has_its_lock_and_never_a_strangers_namesake(project):
    workspace = '[tool.uv.workspace]\nmembers = ["site", "lib"]\n'
    project.write("pyproject.toml", workspace + "[tool.uv.sources]\nlib = {workspace = true}\n")
    member = (
        '[project]\nname = "{}"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {}\n'
    )
    project.write("site/pyproject.toml", member.format("site", ["both", "lib"]))
    project.write("lib/pyproject.toml", member.format("lib", []) + "[tool.uv]\npackage = true\n")
    site = Project(project.root / "site")
    with pytest.raises(BuildError, match=r"lib comes from \[tool.uv.sources\]"):
        wanted_by(site)
    uv(project, "lock")
    assert wanted_by(site).packages == [(project.root / "lib").as_uri(), "both==1.0"]


def test_a_project_knows_its_own_version_and_plugins(project):
    points = '[project.entry-points."shop.formats"]\ncsv = "formats.csv:write"\n'
    project.write("pyproject.toml", PYPROJECT + points)
    files, plugins = own_package(project.root)
    for name, text in files.items():
        project.write(f"pack/{name}", text)
    [found] = distributions(name="shop", path=[str(project.root / "pack")])
    assert (found.version, plugins) == ("1", ["formats.csv"])
    assert found.entry_points.select(group="shop.formats")["csv"].value == "formats.csv:write"


def test_a_pylock_gives_its_pins(project):
    uv(project, "export", "--no-dev", "--output-file=pylock.toml")
    (project.root / "uv.lock").unlink()
    names = [line.partition("==")[0] for line in wanted_by(project).packages]
    assert names == ["both", "colours", "tool", "web"]


def test_a_pylock_with_groups_hashes_and_other_sources(project):
    lock = """\
        lock-version = "1.0"
        packages = [
          {name = "shop", directory = {path = "."}},
          {name = "a", version = "1", wheels = [{url = "u", hashes = {sha256 = "0a"}}]},
          {name = "tester", version = "1", marker = "'dev' in dependency_groups"},
          {name = "b", vcs = {type = "git", url = "https://git.example/b", commit-id = "c0"}},
        ]"""
    project.write("pylock.toml", lock)
    wanted = wanted_by(project)
    assert wanted.packages == ["a==1", "b @ git+https://git.example/b@c0"]
    assert wanted.hashes == {"a==1": ["sha256:0a"]}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("pyproject.toml", "[project", "not valid TOML"),
        ("pyproject.toml", "[project]\ndependencies = 'web'", "must be a list"),
        ("pyproject.toml", "[tool.poetry]", "export a pylock.toml"),
        ("pyproject.toml", PYPROJECT + "[tool.uv.sources]\nweb = {path = 'w'}", "only uv follows"),
        ("pylock.toml", "lock-version = '2.0'", "lock-version"),
        ("pylock.toml", "lock-version = '1.0'\npackages = [{}]", "shape"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(project, name, text, cause):
    project.write(name, text)
    with pytest.raises(BuildError, match=cause):
        wanted_by(project)
