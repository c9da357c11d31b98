"""Command lines that a person can paste."""

import shlex
from pathlib import Path

from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.core.runtime import LOCAL_URL_VARIABLE

_PROGRAM = "fedify-netlify"
_FOUND_UNASKED = ("fedify-netlify.yaml", "config/fedify-netlify.yaml")


def command_line(site: SiteView | None, *words: str) -> str:
    """Advice about the local platform goes through `dev`, so that it cannot reach a real site."""
    start = [_PROGRAM]
    if site and site.path and site.path not in (Path(name).resolve() for name in _FOUND_UNASKED):
        start += ["--config", str(site.path)]
    if site is None or site.runtime.environ.get(LOCAL_URL_VARIABLE):
        start += ["dev", "--", _PROGRAM]
    return " ".join(map(shell_word, [*start, *words]))


def ordering_command(site: SiteView | None, action: str, queue: str, key: str, *rest: str) -> str:
    end_of_options = ["--"] if key.startswith("-") else []
    return command_line(site, "ordering", action, "--queue", queue, *end_of_options, key, *rest)


def shell_word(word: str) -> str:
    """Fedify's own ordering keys hold a line feed, which only `$'...'` can show on one line."""
    if word.isprintable():
        return shlex.quote(word)
    return f"$'{''.join(map(_escaped, word))}'"


def _escaped(letter: str) -> str:
    if letter in "\\'\n":
        return "\\n" if letter == "\n" else f"\\{letter}"
    if letter.isprintable():
        return letter
    return "".join(f"\\x{byte:02x}" for byte in letter.encode(errors="surrogatepass"))
