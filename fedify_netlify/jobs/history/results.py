"""What a step or a job returns: checked by its annotation, and stored with its own type."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fedify_netlify.jobs.history import values
from fedify_netlify.jobs.store import MAX_RESULT_BYTES, check_size
from fedify_netlify.payloads.codec import Codec
from fedify_netlify.payloads.decoding import decode_task_data
from fedify_netlify.payloads.encoding import encode_task_data
from fedify_netlify.payloads.errors import TaskDataError

Annotation = Callable[[], Codec | None]
"""Called only when it is needed, since a codec is slow to make."""


def store_result(value: object, codec: Codec | None, near: Any) -> str:
    """Raises ValueError if it cannot be kept."""
    checked = _as_annotated(value, codec)
    try:
        data = values.dump(value if _is_equal(checked, value) else checked, near)
    except TaskDataError:
        if not (codec and (data := _by_annotation(checked, codec))):
            raise
    return check_size(data, MAX_RESULT_BYTES, "It")


def read_result(data: str, annotation: Annotation, near: Any, *, is_current: bool) -> Any:
    """`is_current` says that this very code stored it. Else its type may since have changed."""
    decoded = decode_task_data(data)
    if isinstance(decoded, dict) and decoded.get(values.CLASS) == "":
        if codec := annotation():
            return codec.decode(decoded["data"])
        raise TaskDataError("It can be read only by the annotation that it was stored with.")
    try:
        value = values.unpack(decoded, near)
    except TaskDataError:
        if codec := annotation():
            return codec.validated(values.untyped(decoded))
        raise
    checked = value if is_current else _as_annotated(value, annotation())
    return value if _is_equal(checked, value) else checked


def plain_result(data: str) -> Any:
    """For a reader that lacks the value's classes."""
    decoded = decode_task_data(data, omit_undefined=True)
    if isinstance(decoded, dict) and decoded.get(values.CLASS) == "":
        return decode_task_data(decoded["data"])
    return values.untyped(decoded)


def _as_annotated(value: object, codec: Codec | None) -> object:
    """The work is done, so an annotation that is wrong must not lose its result."""
    with suppress(TaskDataError):
        return codec.validated(value) if codec else value
    return value


def _is_equal(left: object, right: object) -> bool:
    with suppress(Exception):
        return left is right or bool(left == right)
    return False


def _by_annotation(value: object, codec: Codec) -> str:
    """For a class that only the annotation can name, such as one defined in a function."""
    with suppress(TypeError, ValueError):
        back = codec.decode(data := codec.encode(value))
        if type(back) is type(value) and back == value:
            return encode_task_data({values.CLASS: "", "data": data})
    return ""
