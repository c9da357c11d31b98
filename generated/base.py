# Written by `fedify-netlify generate`. Do not edit.
"""The base class of every generated model."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

_SECRET_FIELDS = frozenset({"private_key", "token"})


class _Hidden:
    def __repr__(self) -> str:
        return "<redacted>"


class Model(BaseModel):
    """Keeps unknown members, and shows no secret in a repr or a validation error."""

    model_config = ConfigDict(
        extra="allow",
        populate_by_name=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @classmethod
    def from_wire(cls, value: object) -> Self:
        """Validates parsed JSON, in which only the wire's spelling of a name counts."""
        return cls.model_validate(value, by_name=False)

    def to_wire(self) -> dict[str, Any]:
        """The members as they go on the wire. Absent ones are left out."""
        return self.model_dump(by_alias=True)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        for name, value in super().__repr_args__():
            yield name, _without_secrets(name, value)


class Counted(Model):
    """Is false while it has counted nothing."""

    count: int

    def __bool__(self) -> bool:
        return self.count > 0


class Hashable(Model):
    """Can be a dict's key, and must not be changed then."""

    def __hash__(self) -> int:
        return hash(repr(self))


def _without_secrets(name: object, value: Any) -> Any:
    if name in _SECRET_FIELDS or name == "privateKey":
        return _Hidden()
    if name == "url" and isinstance(value, str) and ("@" in value or "password" in value):
        return _Hidden()
    if isinstance(value, dict):
        return {key: _without_secrets(key, member) for key, member in value.items()}
    if isinstance(value, list):
        return [_without_secrets(None, item) for item in value]
    return value
