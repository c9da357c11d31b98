"""Finds syntax errors in changed files, and tells which of those files the site may import."""

import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fedify_netlify.backend_api.settings import setting
from fedify_netlify.config import Site
from fedify_netlify.export.packing import BuildError
from fedify_netlify.export.packing.functions import Functions
from fedify_netlify.export.packing.sources import collect_sources, django_modules, is_test
from fedify_netlify.hosts.local.dev.bundles import RunningPython


def syntax_errors(files: Iterable[str]) -> dict[Path, str]:
    errors = {}
    for file in files:
        try:
            if file.endswith(".py"):
                compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            errors[Path(file)] = "".join(traceback.format_exception_only(error)).rstrip()
        except OSError:
            continue
    return errors


def importable_files(site: Site) -> set[Path]:
    """The modules that `build` would pack for running, and the same for a worker's handlers."""
    python, files = RunningPython(), set[Path]()
    handlers = (setting(queue, "consumer", "handler") for queue in site.queue_configs.values())
    modules = [handler.partition(":")[0] for handler in handlers if handler]
    if settings := setting(site.config, "django", "settings"):
        modules += django_modules(site.root, settings, python.read_file)
    with suppress(BuildError):
        files.update(collect_sources(site.root, modules, (), python.read_file).code)
        files.update(Functions(site, python).sources.code)
    return {site.root / file for file in files if not is_test(file)}
