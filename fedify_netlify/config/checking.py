"""Everything that `check` finds."""

import os
from dataclasses import dataclass

from fedify_netlify.config.deployment import doubts, failures
from fedify_netlify.config.loading import find_config, project_root
from fedify_netlify.config.reading import read_document
from fedify_netlify.config.refusals import contradictions
from fedify_netlify.config.site import Site
from fedify_netlify.errors import ConfigError, ConfigProblem


@dataclass(frozen=True)
class CheckResult:
    """`site` is None if `load()` would refuse the file. Warnings do not fail the check."""

    file: str
    site: Site | None
    problems: tuple[ConfigProblem, ...]
    warnings: tuple[ConfigProblem, ...] = ()


def check_config(path: str | os.PathLike[str] | None = None) -> CheckResult:
    """Needs no credentials, and runs none of the user's code. A missing file is a ConfigError."""
    file = find_config(path)
    try:
        document = read_document(file)
    except ConfigError as error:
        if not error.problems:
            raise
        return CheckResult(str(file), None, error.problems)
    config, root = document.config, project_root(file)
    refused = list(contradictions(config))
    return CheckResult(
        str(file),
        None if refused else Site(config, root, path=file.absolute()),
        tuple(document.locate([*refused, *failures(config, root)])),
        tuple(document.locate(doubts(config, root))),
    )
