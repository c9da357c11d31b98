"""Small helpers for the generated models."""

from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import MISSING

from fedify_netlify.errors import StoredFormatError
from fedify_netlify.generated.base import Model

T = TypeVar("T")
D = TypeVar("D")
M = TypeVar("M", bound=Model)


def given(value: T | MISSING, default: D) -> T | D:
    """A model's member, or `default` if it is absent."""
    return default if value is MISSING else value


def or_missing(value: T | None) -> T | MISSING:
    return MISSING if value is None else value


def changed(model: M, **members: object) -> M:
    return model.model_copy(update=members)


def explain(error: ValidationError) -> str:
    """The first mistake as `path: cause`, without the value, which may be a secret."""
    first = error.errors(include_input=False, include_url=False)[0]
    path = ".".join(map(str, first["loc"]))
    return f"{path}: {first['msg']}" if path else first["msg"]


def read_stored(model: type[M], value: object, what: str) -> M:
    try:
        return model.from_wire(value)
    except ValidationError as error:
        raise StoredFormatError(
            f"{what} has an unexpected shape ({explain(error)}). "
            "If a newer release wrote it, upgrade fedify-netlify."
        ) from None
