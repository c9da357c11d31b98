"""The reference page of the commands, from their parsers."""

import argparse
from collections.abc import Iterable, Iterator

_OPENING = """\
<!-- Written by `fedify-netlify generate` from the commands' parsers. Do not edit. -->
# Commands

This page lists every command with its arguments, as `--help` does. A command exits with 0 on
success, with 1 for a finding or a failed operation, with 2 for a wrong call, and with 130 after
Ctrl-C. Data goes to standard output, and progress and logs go to standard error.

A command that reads the YAML also takes `--config FILE`. The default is `fedify-netlify.yaml`,
in the current folder or in `config/`.
"""


def render_commands(parsers: Iterable[argparse.ArgumentParser]) -> str:
    """Each parser is the whole program's, with the arguments of one command filled in."""
    sections = [text for parser in parsers for text in _subcommands(parser, "fedify-netlify")]
    return "\n".join([_OPENING, *sections])


def _subcommands(parser: argparse.ArgumentParser, words: str) -> Iterator[str]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            summaries = {choice.dest: choice.help for choice in action._choices_actions}
            for name, command in action.choices.items():
                is_filled_in = len(command._actions) > 1 or " " in words
                if name in summaries and is_filled_in:
                    yield _section(command, f"{words} {name}", summaries[name] or "")
                    yield from _subcommands(command, f"{words} {name}")


def _section(parser: argparse.ArgumentParser, words: str, summary: str) -> str:
    lines = [f"{'#' * len(words.split())} `{words}`", "", f"{summary[:1].upper()}{summary[1:]}."]
    unlisted = (argparse._HelpAction, argparse._SubParsersAction)
    actions = [action for action in parser._actions if not isinstance(action, unlisted)]
    actions = [action for action in actions if "--config" not in action.option_strings]
    if rows := [_row(action) for action in actions if action.help != argparse.SUPPRESS]:
        lines += ["", "| Argument | Meaning |", "|---|---|", *rows]
    return "\n".join(lines) + "\n"


def _row(action: argparse.Action) -> str:
    value = str(action.metavar or action.dest.upper()) if action.nargs != 0 else ""
    if action.nargs in ("*", "+", argparse.REMAINDER):
        value += "..."
    if action.nargs in ("*", "?"):
        value = f"[{value}]"
    usage = f"{', '.join(action.option_strings)} {value}".strip()
    meaning = (action.help or "") % vars(action)
    if action.choices:
        meaning += f" (one of {', '.join(f'`{choice}`' for choice in action.choices)})"
    cells = (f"`{usage}`", meaning.strip())
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
