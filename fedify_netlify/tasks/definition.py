"""A task: the user's function, and the type of its payload."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from fedify_netlify.core.wire import explain
from fedify_netlify.errors import DoNotRetry
from fedify_netlify.invocation.user_code import accepts, signature_of
from fedify_netlify.payloads.decoding import decode_task_data
from fedify_netlify.payloads.encoding import encode_task_data
from fedify_netlify.payloads.errors import TaskDataError


class TaskDefinition:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self.function = function
        self._takes_payload = accepts(function, 2)
        if not self._takes_payload and not accepts(function, 1):
            raise TypeError(f"The task {name!r} must be a function of (ctx, payload), or of (ctx).")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"The task {name!r} is a generator, so calling it would run nothing.")

    def encode(self, payload: object) -> str:
        """Refuses now what the consumer would refuse later."""
        if payload is not None and not self._takes_payload:
            raise TaskDataError(
                f"The task {self.name!r} takes only ctx, so it would never see this payload. "
                "Define it as a function of (ctx, payload)."
            )
        if self._adapter is None:
            return encode_undeclared(payload)
        value = self._validated(payload)
        data = self._dumped(value, by_alias=True)
        if not self._arrives_equal(value, data):
            # A member whose alias is for writing only would arrive as its default.
            by_name = self._dumped(value, by_alias=False)
            if self._arrives_equal(value, by_name):
                return by_name
            self._check_arrival(value, data)
        return data

    def arguments(self, data: str) -> list[Any]:
        """What the function gets after its context."""
        try:
            payload = self._decode(data)
        except TaskDataError as error:
            raise DoNotRetry(str(error)) from None
        return [payload] if self._takes_payload else []

    def _dumped(self, value: object, *, by_alias: bool) -> str:
        assert self._adapter is not None
        return encode_task_data(
            self._adapter.dump_python(value, by_alias=by_alias, round_trip=True, warnings=False)
        )

    def _arrives_equal(self, value: object, data: str) -> bool:
        try:
            return bool(self._decode(data) == value)
        except (TaskDataError, RecursionError):
            return False

    def _check_arrival(self, value: object, data: str) -> None:
        """Unequal is not yet wrong: a payload may hold a NaN, or a member that is excluded."""
        try:
            arrived = self._decode(data)
        except TaskDataError as error:
            raise TaskDataError(f"{error} That is once encoded and decoded.") from None
        is_model = isinstance(arrived, BaseModel) or is_dataclass(arrived)
        if is_model and not isinstance(value, type(arrived)):
            raise TaskDataError(
                f"The task {self.name!r} would get this {type(value).__name__} as a "
                f"{type(arrived).__name__}. Give each a Literal member that tells them apart."
            )

    def _decode(self, data: str) -> Any:
        if self._adapter is None:
            return decode_task_data(data)
        # In TypeScript an undefined member is an absent one, so it gets the model's default.
        return self._validated(decode_task_data(data, omit_undefined=True))

    def _validated(self, payload: object) -> Any:
        assert self._adapter is not None
        try:
            return self._adapter.validate_python(payload, by_alias=True, by_name=True)
        except ValidationError as error:
            cause = explain(error)
        raise TaskDataError(f"The payload of the task {self.name!r} is wrong: {cause}.")

    @cached_property
    def _adapter(self) -> TypeAdapter[Any] | None:
        """Made at first use, so that the payload's class may be defined after the task."""
        if not self._takes_payload:
            return None
        parameters = list(signature_of(self.function).parameters.values())
        annotation = parameters[1].annotation if len(parameters) > 1 else Any
        try:
            hint = _evaluated(annotation, self.function)
            if hint in (Any, object, inspect.Parameter.empty):
                return None
            return TypeAdapter(hint)
        except (NameError, PydanticUserError) as error:
            raise TypeError(
                f"The payload type of the task {self.name!r} cannot be checked. Define it at the "
                f"top level of a module, or annotate the payload as Any. ({error})"
            ) from None


def encode_undeclared(payload: object) -> str:
    """For a payload with no type, or a task that another process or language defines."""
    data = encode_task_data(payload)
    decode_task_data(data)
    return data


def _evaluated(annotation: Any, function: Callable[..., Any]) -> Any:
    """Only this annotation: the context's may name what is imported for type checkers alone."""

    def holder() -> None: ...

    holder.__annotations__ = {"payload": annotation}
    inner = inspect.unwrap(getattr(function, "func", function))
    module = inspect.getmodule(inner)
    names = getattr(inner, "__globals__", None) or (vars(module) if module else {})
    return typing.get_type_hints(holder, names, include_extras=True)["payload"]
