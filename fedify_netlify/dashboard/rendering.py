"""Fills the templates. Whatever they print is escaped, and shows its control characters."""

import json
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from fedify_netlify.core.durations import roughly, slot_text, time_text
from fedify_netlify.dashboard import forms, keys, wording
from fedify_netlify.operations.jobs.reports import payload_start
from fedify_netlify.text.phrases import count
from fedify_netlify.text.printing import printable, printable_json
from fedify_netlify.text.redaction import redacted

_LONGEST_TEXT = 50_000


def render(template: str, /, **values: Any) -> str:
    return _templates.get_template(f"{template}.html").render(values)


def _shown(value: Any) -> Any:
    if value is None:
        return ""
    return printable(value) if type(value) is str else value


def _lines(text: str) -> Markup:
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]}\n... and {len(text) - _LONGEST_TEXT:,} more characters"
    return Markup("\n").join(map(printable, text.split("\n")))


def _data(value: Any, indent: int | None = 2) -> str:
    return printable_json(redacted(value), indent=indent, default=str)


@pass_context
def _when(context: Context, instant: datetime | None) -> Markup:
    if instant is None:
        return Markup()
    ahead = instant - context["now"]
    words = ("in {}" if ahead.days >= 0 else "{} ago").format(roughly(abs(ahead)))
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(
        time_text(instant), "now" if abs(ahead.total_seconds()) < 1 else words
    )


def _address(view: str, /, **query: str | None) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{view}?{urlencode(given, errors='backslashreplace')}".removesuffix("?")


def _rounded(span: timedelta) -> str:
    """A skip falls short by the real time that it took, and a week should still read as one."""
    unit = timedelta(hours=1) if span >= timedelta(days=1) else timedelta(minutes=1)
    return roughly(round(span / unit) * unit)


def _lasting(span: timedelta) -> str:
    return (
        f"{span / timedelta(milliseconds=1):.0f} ms"
        if span < timedelta(seconds=2)
        else roughly(span)
    )


_templates = Environment(
    loader=PackageLoader(str(__package__)),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(wording=wording, forms=forms, to=_address)
_templates.filters.update(
    key=keys.key_text,
    part=keys.part_text,
    path=keys.path_text,
    payload_start=payload_start,
    rounded=_rounded,
    lines=_lines,
    data=_data,
    time=time_text,
    slot=slot_text,
    when=_when,
    lasting=_lasting,
    counted=count,
    number="{:,}".format,
    # A browser would change line breaks in a field, and an ordering key may hold them.
    exact=json.dumps,
)
