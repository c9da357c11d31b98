"""Mends the slips that templates make in XML, so that one entry cannot hold up its feed."""

import re
from html.entities import html5
from xml.parsers import expat

from fedify_netlify.text.logs import get_logger

logger = get_logger()

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_PAGE_BREAK = re.compile(r"[\x0b\x0c]")
_REFERENCE = re.compile(
    r"<!\[CDATA\[.*?(?:\]\]>|\Z)|&(#[0-9]{1,20};|#x[0-9a-fA-F]{1,20};|\w+;)?", re.S
)
_DECLARED = re.compile(r"<!ENTITY\s+(\w+)")
_ENTRY = re.compile(r"<(item|entry)[\s>].*?(?:</\1\s*>|\Z)", re.S)
_LAST_CHARACTER = 0x10FFFF


def repaired(xml: str, url: str) -> str:
    """A feed that is cut short stays malformed."""
    known = {f"{name};" for name in ("amp", "lt", "gt", "quot", "apos", *_DECLARED.findall(xml))}

    def reference(match: re.Match[str]) -> str:
        name = match[1] or ""
        if match[0].startswith("<") or name in known:
            return match[0]
        if name.startswith("#"):
            code = int(name[2:-1], 16) if name[1] == "x" else int(name[1:-1])
            text = legible(chr(code)) if code <= _LAST_CHARACTER else ""
        elif not (text := html5.get(name, "")):
            return f"&amp;{name}"
        return "".join(f"&#{ord(character)};" for character in text)

    mended = _REFERENCE.sub(reference, legible(xml))
    if _flaw(mended) is None:
        return mended
    kept = 0

    def entry(match: re.Match[str]) -> str:
        nonlocal kept
        if flaw := _flaw(match[0]):
            logger.warning("An entry of %s is left out (%s): %r", url, flaw, match[0][:200])
            return ""
        kept += 1
        return match[0]

    rest = _ENTRY.sub(entry, mended)
    return rest if kept else mended


def legible(text: str) -> str:
    return _NOT_IN_XML.sub("", _PAGE_BREAK.sub(" ", text))


def _flaw(xml: str) -> str | None:
    parser = expat.ParserCreate()
    # With a default handler, it expands no entities.
    parser.DefaultHandler = lambda _: None
    try:
        parser.Parse(xml, True)
    except expat.ExpatError as error:
        return str(error)
    return None
