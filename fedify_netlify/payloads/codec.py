"""Writes a value in Fedify's encoding, and reads it back as its annotated type."""

import inspect
import json
import typing
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import is_dataclass
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUserError, SecretStr, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from fedify_netlify.core.wire import explain
from fedify_netlify.invocation.user_code import signature_of
from fedify_netlify.payloads import values as js
from fedify_netlify.payloads.decoding import decode_task_data
from fedify_netlify.payloads.encoding import encode_task_data
from fedify_netlify.payloads.errors import TaskDataError

_CLASSES = (type, type(BaseModel))


class _FormSchema(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {**super().decimal_schema(schema), "format": "decimal"}

    def emit_warning(self, kind: Any, detail: str) -> None:
        """A default that JSON cannot hold is left out in silence."""


class Codec:
    """For the `part` of an `owner`, as in the "payload" of the "task 'resize'"."""

    def __init__(self, part: str, owner: str, annotation: Any = Any, scope: Any = None) -> None:
        """`scope` is the function whose module gives meaning to an annotation that is text."""
        self._part, self._owner = part, owner
        try:
            self.adapter = _adapter_of(_evaluated(annotation, scope) if scope else annotation)
        except (NameError, PydanticUserError) as error:
            raise TypeError(
                f"The {part} type of the {owner} cannot be checked. Define it at the "
                f"top level of a module, or annotate the {part} as Any. ({error})"
            ) from None

    @classmethod
    def for_result(cls, owner: str, function: Callable[..., Any]) -> "Codec | None":
        """None without an annotation that can be checked, which an SDK's class cannot."""
        try:
            # Some built-in functions have no signature.
            annotation = (
                function if inspect.isclass(function) else signature_of(function).return_annotation
            )
            codec = cls("result", owner, annotation, function)
        except (TypeError, ValueError):
            return None
        return codec if codec.adapter else None

    def encode(self, value: object) -> str:
        """Refuses now what the reader would refuse later."""
        if self.adapter is None:
            return encode_undeclared(value)
        value = self.validated(value)
        data = self._dumped(value, by_alias=True)
        if not self._arrives_equal(value, data):
            # A member whose alias is for writing only would arrive as its default.
            by_name = self._dumped(value, by_alias=False)
            if self._arrives_equal(value, by_name):
                return by_name
            self._check_arrival(value, data)
        return data

    def decode(self, data: str) -> Any:
        # In TypeScript an undefined member is an absent one, so it gets the model's default.
        value = decode_task_data(data, omit_undefined=self.adapter is not None)
        if js.SECRET in data:
            value = _with_secrets(value)
        if self.adapter is None:
            return value
        return self.validated(value)

    def json_schema(self) -> dict[str, Any] | None:
        """What a form for it goes by. None for a type that has no schema."""
        if self.adapter is None:
            return None
        try:
            schema = self.adapter.json_schema(schema_generator=_FormSchema)
            # A default or a limit may be infinite, which no store takes.
            plain: dict[str, Any] = json.loads(json.dumps(schema, allow_nan=False))
        except Exception:
            # A type's own hooks run here, and must not fail the job that only waits for it.
            return None
        return plain

    def _dumped(self, value: object, *, by_alias: bool) -> str:
        assert self.adapter is not None
        return encode_task_data(
            self.adapter.dump_python(value, by_alias=by_alias, round_trip=True, warnings=False)
        )

    def _arrives_equal(self, value: object, data: str) -> bool:
        try:
            return bool(self.decode(data) == value)
        except (TaskDataError, RecursionError):
            return False

    def _check_arrival(self, value: object, data: str) -> None:
        """Unequal is not yet wrong: a value may hold a NaN, or a member that is excluded."""
        try:
            arrived = self.decode(data)
        except TaskDataError as error:
            raise TaskDataError(f"{error} That is once encoded and decoded.") from None
        is_model = isinstance(arrived, BaseModel) or is_dataclass(arrived)
        if is_model and not isinstance(value, type(arrived)):
            verb = "get" if self._part == "payload" else "give"
            raise TaskDataError(
                f"The {self._owner} would {verb} this {type(value).__name__} as a "
                f"{type(arrived).__name__}. Give each a Literal member that tells them apart."
            )

    def validated(self, value: object) -> Any:
        assert self.adapter is not None
        try:
            return self.adapter.validate_python(value, by_alias=True, by_name=True)
        except ValidationError as error:
            cause = explain(error)
        raise TaskDataError(f"The {self._part} of the {self._owner} is wrong: {cause}.")


def encode_undeclared(payload: object) -> str:
    """For a value with no type, or a task that another process or language defines."""
    data = encode_task_data(payload)
    decode_task_data(data)
    return data


def _with_secrets(value: Any) -> Any:
    if type(value) is list:
        return [_with_secrets(item) for item in value]
    if type(value) is not dict:
        return value
    if value.keys() == {js.SECRET}:
        return SecretStr(value[js.SECRET])
    return {name: _with_secrets(member) for name, member in value.items()}


def _adapter_of(hint: Any) -> TypeAdapter[Any] | None:
    if typing.get_origin(hint) in (Awaitable, Coroutine):
        hint = typing.get_args(hint)[-1]
    if hint in (Any, object, inspect.Parameter.empty, typing.NoReturn, typing.Never):
        return None
    # Only classes are cached: unions that differ in order are equal, yet validate differently.
    return _class_adapter(hint) if type(hint) in _CLASSES else TypeAdapter(hint)


@lru_cache(maxsize=256)
def _class_adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _evaluated(annotation: Any, function: Callable[..., Any]) -> Any:
    """Only this annotation: the context's may name what is imported for type checkers alone."""
    if type(annotation) in _CLASSES:
        return annotation

    def holder() -> None: ...

    holder.__annotations__ = {"value": annotation}
    inner = inspect.unwrap(getattr(function, "func", function))
    module = inspect.getmodule(inner)
    names = getattr(inner, "__globals__", None) or (vars(module) if module else {})
    return typing.get_type_hints(holder, names, include_extras=True)["value"]
