"""The error of a payload."""

from fedify_netlify.errors import FedifyNetlifyError


class TaskDataError(FedifyNetlifyError, ValueError):
    """A task's payload cannot be decoded, or is not what the task declares."""


def malformed(cause: str) -> TaskDataError:
    return TaskDataError(f"The task's data cannot be decoded: {cause}.")
