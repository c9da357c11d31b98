"""Puts what operations say, which is written for a terminal, in terms of the page's controls."""

from fedify_netlify.errors import FedifyNetlifyError, JobNotFoundError

# Operations raise the last two for a wrong argument.
MISTAKES = (FedifyNetlifyError, ValueError, TypeError)
MEND_FIRST = "Nothing can be changed until the project loads again. Mend it, and save."
READ_ONLY = "To get the actions, start it again as: fedify-netlify dashboard --allow-changes"
OUT_OF_ORDER = "Retry even if its key has gone on"
FORCE = "Even if it can still arrive"

_CONTROLS = {
    "so it needs --out-of-order": f"so it needs a tick at “{OUT_OF_ORDER}”",
    "With --force,": f"With “{FORCE}” ticked,",
}


def for_the_page(text: str) -> str:
    for flag, control in _CONTROLS.items():
        text = text.replace(flag, control)
    return text


def explained(error: Exception) -> str:
    if isinstance(error, JobNotFoundError):
        return (
            "There is no record of that job. It may have ended too long ago, or it has not started "
            "and came from outside this project."
        )
    return for_the_page(str(error))
