"""The files that Netlify's build needs. Where a project has its own, it is told what they lack."""

import json
import os
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

from fedify_netlify.export.packing.projects import own_file
from fedify_netlify.export.packing.requirements import package_name
from fedify_netlify.operations.starter.contents import Contents, addition, render
from fedify_netlify.operations.starter.existing import Existing
from fedify_netlify.operations.starter.installing import installed_by_uv

_WORKLOADS, _WORKLOADS_VERSION = "@netlify/async-workloads", "0.0.106"
# The workloads package lists the tools that its extension was made with: some 600 MB that no
# function imports. npm cannot leave a dependency out, so each becomes one that it needs anyway.
_NEVER_IMPORTED = (
    _WORKLOADS,
    "@netlify/functions",
    "@netlify/netlify-plugin-netlify-extension",
    "@netlify/sdk",
    "@tanstack/react-query",
)
_STAND_IN = "npm:@lukeed/ms@2.0.2"
_BUILD = "fedify-netlify build"
_FUNCTIONS = '[functions]\ndirectory = "netlify/functions"\n'
_NETLIFY_TOML = """\
[build]
command = {command}
publish = {publish}

[build.environment]
PYTHON_VERSION = "{python}"
{node}
# Named, since the Async Workloads extension adds no router if it finds no such folder at first.
{functions}"""
# On Node 22, Lambda may wait, and bill, for a timer that the workloads package leaves running.
_NODE = 'NODE_VERSION = "24"\n'


@dataclass
class Hosting:
    files: dict[str, str] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)
    install: str = "pip install -r requirements.txt"
    uses_uv: bool = False


def hosting_for(existing: Existing, contents: Contents, requirement: str) -> Hosting:
    hosting = Hosting()
    steps = _add_requirements(hosting, existing, contents.packages, requirement)
    _add_netlify_toml(hosting, existing, contents, [*steps, *contents.build_first, _BUILD])
    _add_package_json(hosting, existing)
    ignored = [*render("gitignore").splitlines(), *contents.ignored]
    listed = {line.strip().strip("/") for line in existing.text(".gitignore").splitlines()}
    _add_lines(hosting, existing, ".gitignore", [n for n in ignored if n.strip("/") not in listed])
    return hosting


def _add_requirements(
    hosting: Hosting, existing: Existing, packages: list[str], requirement: str
) -> list[str]:
    """Returns what the build command must do to install them."""
    file = own_file(existing.folder)
    if file is None or file.name == "requirements.txt":
        listed = set(map(package_name, existing.text("requirements.txt").splitlines()))
        lacking = [line for line in packages if package_name(line) not in listed]
        _add_lines(hosting, existing, "requirements.txt", [requirement, *lacking])
        return []
    # A new requirements.txt would hide the project's dependencies from `build`.
    pip_install = shlex.join(["pip", "install", requirement, *packages])
    # A new uv project has no lock yet.
    hosting.uses_uv = file.name == "uv.lock" or installed_by_uv()
    if hosting.uses_uv:
        hosting.install = shlex.join(["uv", "add", requirement, *packages])
    else:
        hosting.install = pip_install
        if packages:
            sentence = "See that `dependencies` in pyproject.toml has these:"
            hosting.advice.append(addition(sentence, json.dumps(packages)))
    # Netlify's build installs nothing from such a file.
    return [pip_install]


def _add_netlify_toml(
    hosting: Hosting, existing: Existing, contents: Contents, steps: list[str]
) -> None:
    toml, publish = existing.netlify_toml, existing.publish_folder
    if existing.has("netlify.toml") or (existing.is_site and publish in (None, existing.folder)):
        # A new file would override the build settings that the site has in Netlify's UI.
        command = " && ".join(filter(None, [toml.build_command, *steps]))
        sentence = "Put this into netlify.toml" + (
            ":" if toml.build_command else ", with the site's own build command first:"
        )
        text = f"[build]\ncommand = {json.dumps(command)}\n"
        text += "" if toml.names_functions_folder else f"\n{_FUNCTIONS}"
        hosting.advice.append(addition(sentence, text))
        return
    if generator := existing.generator:
        steps = [generator.command, *steps]
        hosting.advice.append(
            f"The new netlify.toml builds the site with `{generator.command}`, and overrides the "
            "build settings in Netlify's UI. See that it is right."
        )
    elif not existing.is_site and not existing.has("public"):
        has_pages = any(name.startswith("public/") for name in contents.files)
        if not has_pages and not contents.build_first:
            # Without a folder to publish, Netlify would serve the project's source.
            hosting.files["public/.gitkeep"] = ""
    folder = Path(os.path.relpath(publish, existing.folder)) if publish else Path("public")
    hosting.files["netlify.toml"] = _NETLIFY_TOML.format(
        command=json.dumps(" && ".join(steps)),
        publish=json.dumps(folder.as_posix()),
        python="{}.{}".format(*sys.version_info),
        node="" if existing.is_site else _NODE,
        functions=_FUNCTIONS,
    )


def _add_package_json(hosting: Hosting, existing: Existing) -> None:
    needed = {
        "dependencies": {_WORKLOADS: _WORKLOADS_VERSION},
        "overrides": {_WORKLOADS: dict.fromkeys(_NEVER_IMPORTED, _STAND_IN)},
    }
    if not existing.has("package.json"):
        # Without "type", which would change what a site's own scripts mean.
        hosting.files["package.json"] = json.dumps({"private": True, **needed}, indent=2) + "\n"
    elif f'"{_WORKLOADS}"' not in existing.text("package.json"):
        text = json.dumps(needed, indent=2)
        hosting.advice.append(addition("Merge this into package.json:", text))


def _add_lines(hosting: Hosting, existing: Existing, name: str, lines: list[str]) -> None:
    text = "".join(f"{line}\n" for line in lines)
    if not existing.has(name):
        hosting.files[name] = text
    elif lines:
        hosting.advice.append(addition(f"Add this to {name}:", text))
