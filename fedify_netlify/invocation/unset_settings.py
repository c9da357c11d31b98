"""For `build`: names the variables that pydantic-settings lacks, as its error does not."""

import traceback
from collections.abc import Iterator
from typing import Any

UNSET = "This variable is not set: "


def unset_settings(error: BaseException | None) -> Iterator[str]:
    """A line for each."""
    while error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__") == "pydantic_settings.main":
                settings = frame.f_locals.get(frame.f_code.co_varnames[0])
                yield from (UNSET + name for name in _missing(type(settings), error))
                return
        error = error.__cause__


def _missing(model: Any, error: Any) -> Iterator[str]:
    for flaw in error.errors() if hasattr(error, "errors") else ():
        if flaw["type"] == "missing":
            name, config = str(flaw["loc"][0]), model.model_config
            # An alias takes no prefix.
            name = config["env_prefix"] + name if name in model.model_fields else name
            yield name if config["case_sensitive"] else name.upper()
