"""Reads the project's .env, for the commands and the local platform. No function has one."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fedify_netlify.core.runtime import LOCAL_URL_VARIABLE
from fedify_netlify.errors import ConfigError
from fedify_netlify.text.saved import decode_saved

FILE_NAME = ".env"

Variables = dict[str, str]
Choose = Callable[[Variables], Variables]


def unset_variables(root: Path) -> dict[str, str]:
    """Those of the file that the environment lacks.

    Under `dev` there are none: it has read the file, and taken a real site's credentials out.
    """
    variables = {} if LOCAL_URL_VARIABLE in os.environ else file_variables(root)
    return {name: value for name, value in variables.items() if name not in os.environ}


def file_variables(root: Path) -> Variables:
    # A virtual environment may have that name too.
    if not (file := root / FILE_NAME).is_file():
        return {}
    from dotenv.main import DotEnv

    try:
        text = decode_saved(file.read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    if "\0" in text:
        raise ConfigError(f"{file} is not text: it holds a zero byte.")
    # `dotenv_values` would fill in ${NAME} from the file before the environment.
    values = DotEnv(None, io.StringIO(text), override=False).dict().items()
    return {name: value for name, value in values if value is not None}


@contextmanager
def dotenv_of(root: Path, choose: Choose = dict) -> Iterator[None]:
    os.environ.update(added := choose(unset_variables(root)))
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
