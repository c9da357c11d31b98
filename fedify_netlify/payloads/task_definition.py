"""A task: the user's function, and the types of its payload and result."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

from fedify_netlify.invocation.tracing import refusal
from fedify_netlify.invocation.user_code import accepts, signature_of
from fedify_netlify.payloads.codec import Codec
from fedify_netlify.payloads.decoding import decode_task_data
from fedify_netlify.payloads.errors import TaskDataError


class TaskDefinition:
    """Its codecs are made at first use, so that their classes may be defined after the task."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self.function = function
        self.takes_payload = accepts(function, 2)
        if not self.takes_payload and not accepts(function, 1):
            raise TypeError(f"The task {name!r} must be a function of (ctx, payload), or of (ctx).")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"The task {name!r} is a generator, so calling it would run nothing.")

    def encode(self, payload: object) -> str:
        if payload is not None and not self.takes_payload:
            raise TaskDataError(
                f"The task {self.name!r} takes only ctx, so it would never see this payload. "
                "Define it as a function of (ctx, payload)."
            )
        return self.payload.encode(payload)

    def arguments(self, data: str) -> list[Any]:
        """What the function gets after its context."""
        try:
            payload = self.payload.decode(data)
        except TaskDataError as error:
            raise refusal(
                "validation" if _is_readable(data) else "deserialization", str(error)
            ) from None
        return [payload] if self.takes_payload else []

    @cached_property
    def payload(self) -> Codec:
        parameters = list(signature_of(self.function).parameters.values())
        annotation = parameters[1].annotation if self.takes_payload and parameters[1:] else Any
        return Codec("payload", f"task {self.name!r}", annotation, self.function)

    @cached_property
    def result(self) -> Codec | None:
        return Codec.for_result(f"task {self.name!r}", self.function)


def _is_readable(data: str) -> bool:
    try:
        decode_task_data(data)
    except TaskDataError:
        return False
    return True
