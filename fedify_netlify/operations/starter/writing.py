"""Puts a new project's files into a folder: all of them or none, and over nothing."""

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from fedify_netlify.config import load
from fedify_netlify.config.loading import FILE_NAME, config_in, project_root
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.export import export
from fedify_netlify.export.files import shown
from fedify_netlify.operations.starter.contents import Consumer, own_files, shared_files
from fedify_netlify.operations.starter.installing import source_of_this_release


class StarterError(FedifyNetlifyError):
    """The project cannot be made in that folder."""


@dataclass(frozen=True)
class Starter:
    """The files that `write_starter` wrote, and those that it kept."""

    written: list[str]
    kept: dict[str, str]
    """The files that were there already, each with the text that a new project gets."""


def write_starter(folder: Path, consumer: Consumer) -> Starter:
    """Writes a new project into `folder`, as `init` does. It overwrites no file."""
    folder = Path(os.path.abspath(folder))
    source = source_of_this_release()
    own, shared = own_files(consumer), shared_files(consumer, source.requirement)
    _check_folder(folder, list(own))
    kept = {name: text for name, text in shared.items() if os.path.lexists(folder / name)}
    if "netlify.toml" in kept:
        del shared["public/index.html"]
    texts = own | {name: text for name, text in shared.items() if name not in kept}
    files = {name: text.encode() for name, text in texts.items()}
    files |= {name: data for name, data in source.files.items() if not (folder / name).exists()}
    with ExitStack() as undo:
        for name, content in files.items():
            _create(folder / name, content, undo)
        functions = export(load(folder / FILE_NAME)).changed
        undo.pop_all()
    return Starter([*files, *(shown(path, folder) for path in functions)], kept)


def _check_folder(folder: Path, needed: list[str]) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise StarterError(f"{folder} is not a folder.")
    if project_root(folder / FILE_NAME) != folder:
        raise StarterError(
            "A YAML file in a folder named `config` belongs to the folder above. Choose another "
            "name for the project."
        )
    if existing := config_in(folder):
        raise StarterError(f"Nothing was written: {existing} shows that this is a project already.")
    if taken := [name for name in needed if os.path.lexists(folder / name)]:
        raise StarterError(
            f"Nothing was written: {folder} already has {', '.join(taken)}. Run `fedify-netlify "
            "init` on a new folder, and copy what you need from there."
        )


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
