"""Puts a new project's files into a folder: all of them or none, and over nothing."""

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Literal

from fedify_netlify.config import load
from fedify_netlify.config.loading import FILE_NAME, config_in, project_root
from fedify_netlify.export import export
from fedify_netlify.export.files import shown
from fedify_netlify.export.packing.requirements import package_name
from fedify_netlify.operations.starter import kinds
from fedify_netlify.operations.starter.contents import Consumer, Contents, StarterError, render
from fedify_netlify.operations.starter.existing import Existing
from fedify_netlify.operations.starter.hosting import hosting_for
from fedify_netlify.operations.starter.installing import source_of_this_release

_WORKER_STEPS = [
    'Make a secret with `echo "whsec_$(openssl rand -base64 32)"`.',
    "On a host of your own, run `fedify-netlify worker --host 0.0.0.0` behind HTTPS, with that\n"
    "   secret as `FEDIFY_NETLIFY_WORKER_SECRET` and with the variables below.",
    "Give the site the same secret, and the worker's address as `WORKER_URL`.",
]


@dataclass(frozen=True)
class Starter:
    """What `write_starter` did, and what is left to do by hand."""

    written: list[str]
    advice: list[str]
    """What to add to the files that were there already."""
    commands: list[str]
    """Those that now run the project."""


def write_starter(
    folder: Path,
    consumer: Consumer = "python",
    *,
    template: Literal["minimal", "fastapi", "django", "blog"] = "minimal",
    feed: str | None = None,
) -> Starter:
    """Writes a new project into `folder`, as `init` does. It changes no file that is there."""
    folder = Path(os.path.abspath(folder))
    _check_folder(folder)
    existing, source = Existing(folder), source_of_this_release()
    if template == "blog":
        contents = kinds.blog(existing, feed)
    else:
        kind = {"minimal": kinds.minimal, "fastapi": kinds.fastapi, "django": kinds.django}
        contents = kind[template](existing, consumer)
    if taken := list(filter(existing.has, contents.files)):
        raise StarterError(
            f"Nothing was written: {folder} already has {', '.join(taken)}. Run `fedify-netlify "
            "init` on a new folder, and copy what you need from there."
        )
    hosting = hosting_for(existing, contents, source.requirement)
    texts = {FILE_NAME: f"version: 1\n{contents.config}", **contents.files, **hosting.files}
    if not existing.is_site and not any(folder.glob("README*")):
        texts["README.md"] = _readme(contents, consumer, hosting.install)
    files = {name: text.encode() for name, text in texts.items()}
    files |= {name: data for name, data in source.files.items() if not existing.has(name)}
    # `build` writes the functions. They are needed sooner only where nothing names their folder.
    is_left_to_build = "netlify.toml" in files
    with ExitStack() as undo:
        for name, content in files.items():
            _create(folder / name, content, undo)
        exported = export(load(folder / FILE_NAME), check=is_left_to_build).changed
        undo.pop_all()
    written = [*files, *(() if is_left_to_build else (shown(path, folder) for path in exported))]
    needed = ["cryptography", "nh3"] if template == "blog" else contents.packages
    is_ready = all(any(distributions(name=package_name(line))) for line in needed)
    commands = [] if is_ready and not hosting.uses_uv else [hosting.install]
    commands.append("uv run " * hosting.uses_uv + "fedify-netlify dev")
    return Starter(written, hosting.advice + contents.advice, commands)


def _readme(contents: Contents, consumer: Consumer, install: str) -> str:
    steps = [*contents.deploy_steps, *(_WORKER_STEPS if consumer == "remote" else ())]
    steps.append("Deploy again, so that the build sees all of that.")
    return render(
        "README.md",
        title=contents.title,
        install=install,
        test=contents.test,
        deploy_steps="\n".join(f"{number}. {step}" for number, step in enumerate(steps, 4)),
    )


def _check_folder(folder: Path) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise StarterError(f"{folder} is not a folder.")
    if project_root(folder / FILE_NAME) != folder:
        raise StarterError(
            "A YAML file in a folder named `config` belongs to the folder above. Choose another "
            "name for the project."
        )
    if existing := config_in(folder):
        raise StarterError(f"Nothing was written: {existing} shows that this is a project already.")


def _create(path: Path, content: bytes, undo: ExitStack) -> None:
    for parent in reversed(path.parents):
        if not parent.is_dir():
            parent.mkdir()
            undo.callback(_remove_if_empty, parent)
    with path.open("xb") as file:
        undo.callback(path.unlink)
        file.write(content)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
