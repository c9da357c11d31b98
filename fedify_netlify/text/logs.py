"""The package's log, in which no text from an event can pose as a line or steer a terminal."""

import logging

from fedify_netlify.text.printing import Lines, printable


def get_logger(name: str = "fedify_netlify") -> logging.Logger:
    logger = logging.getLogger(name)
    # On the logger, so that it holds for whichever handlers a host or the user sets up.
    logger.addFilter(_escape)
    return logger


def _escape(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(map(_escaped, record.args))
    return True


def _escaped(value: object) -> object:
    if isinstance(value, Lines):
        # Indented, so that none can pass for an entry of its own.
        return "\n".join(f"    {printable(line)}" for line in value.split("\n"))
    return value if str(value).isprintable() else printable(value)
