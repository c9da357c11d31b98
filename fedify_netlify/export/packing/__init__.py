"""Packs apps and `python` consumers, into a folder that each function's bundle includes.

*.mjs         the Node side of the host     config.json   the checked config
python/       CPython, with the packages    app/          the user's files
"""

from fedify_netlify.errors import FedifyNetlifyError

__all__ = ["INCLUDED_FILES", "PACK_FOLDER", "BuildError"]

PACK_FOLDER = ".fedify-netlify/pack"
"""Where `build` writes the pack, from the project's root."""
INCLUDED_FILES = f"{PACK_FOLDER}/**"
"""The pattern that puts the pack into a function's bundle."""
PACKAGES_FOLDER = ".fedify-netlify/packages"
"""Has a folder for each queue and app, of the packages that not all functions carry."""


def queue_folder(queue: str) -> str:
    return f"{PACKAGES_FOLDER}/queues/{queue}"


def app_folder(app: str) -> str:
    return f"{PACKAGES_FOLDER}/apps/{app}"


class BuildError(FedifyNetlifyError):
    """An app or a `python` consumer cannot be packed. An earlier build's pack is left as it was."""
