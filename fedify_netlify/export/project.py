"""Decides which files a site needs, and where they go."""

import os
from collections.abc import Iterator
from pathlib import Path

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.traits import exported_folders, queue_traits, store_traits
from fedify_netlify.backends.netlify import settings as netlify_settings
from fedify_netlify.config import Site
from fedify_netlify.config.apps import site_apps
from fedify_netlify.export.app_function import render_app_function
from fedify_netlify.export.fedify import SITE_MODULE, render_fedify_function, render_site_module
from fedify_netlify.export.files import ExportError, ExportResult, is_ours, shown, synchronise
from fedify_netlify.export.netlify_toml import NetlifyToml
from fedify_netlify.export.packed_function import included_files
from fedify_netlify.export.packing import app_folder, queue_folder
from fedify_netlify.export.producer import producer_files
from fedify_netlify.export.site_events import site_event_functions, starts_tasks
from fedify_netlify.export.task_models import task_model_files
from fedify_netlify.export.verdict_function import (
    SHARED_MODULE,
    render_python_function,
    render_remote_function,
    render_shared_module,
)
from fedify_netlify.generated.models.config import (
    FedifyConsumer,
    PythonConsumer,
    RemoteConsumer,
)
from fedify_netlify.payloads.declared import MODELS_PACKAGE
from fedify_netlify.tasks.schedules import TRIGGERS

# Of the files that share a function's name, Netlify deploys only one.
_FUNCTION_ENDINGS = ("", ".js", ".mjs", ".cjs", ".ts", ".cts", ".tsx", ".zip", ".go")


def export(
    site: Site,
    *,
    out: str | os.PathLike[str] | None = None,
    check: bool = False,
    remove_stale: bool = False,
) -> ExportResult:
    """Writes the functions into `out`, and what else the YAML calls for into the project.

    `out` is by default the folder that Netlify takes functions from. `check` only compares.
    `remove_stale` deletes what an earlier export wrote and the YAML no
    longer has: Netlify then drops the events that wait for such a function.
    """
    root = Path(os.path.abspath(site.root))
    functions = NetlifyToml(root).functions_folder if out is None else Path(os.path.abspath(out))
    if functions.exists() and not functions.is_dir():
        raise ExportError(f"{functions} is not a folder.")
    wanted = dict(_functions(site, root, functions))
    wanted |= site_event_functions(site, functions, taken=wanted)
    _refuse_namesakes(list(wanted), root)
    if any(SHARED_MODULE in text for text in wanted.values()):
        wanted[functions / SHARED_MODULE] = render_shared_module()
    wanted |= producer_files(site, functions)
    wanted |= {root / path: text for path, text in _project_files(site).items()}
    if root / MODELS_PACKAGE / "__init__.py" in wanted and (root / f"{MODELS_PACKAGE}.py").exists():
        raise ExportError(
            f"Nothing was written: the tasks' models go into {MODELS_PACKAGE}/, which would hide "
            f"your {MODELS_PACKAGE}.py from Python. Rename that."
        )
    candidates = [
        *functions.glob("*.mts"),
        *(functions / SHARED_MODULE).parent.glob("*.mts"),
        root / SITE_MODULE,
        *(root / MODELS_PACKAGE).glob("*.py"),
        *(file for folder in exported_folders() for file in (root / folder).glob("*")),
    ]
    return synchronise(
        wanted, candidates, root, check=check, remove_stale=remove_stale, must_go=starts_tasks
    )


def _functions(site: Site, root: Path, folder: Path) -> Iterator[tuple[Path, str]]:
    for app in site_apps(site.config):
        path = folder / f"{app.name}.mts"
        yield path, render_app_function(app, included_files(root, path, app_folder(app.name)))
    for name, queue in netlify_settings.netlify_queues(site).items():
        paths = [folder / f"{each}.mts" for each in netlify_settings.function_names(name, queue)]
        path = paths[0]
        if isinstance(queue.consumer, RemoteConsumer):
            if settings.holds_password(queue.consumer.url):
                raise ExportError(
                    f"queues.{name}.consumer.url holds a password, which would be written into "
                    "the function. Remove it: calls to the worker are signed."
                )
            for each in paths:
                yield each, render_remote_function(queue, queue.consumer, is_long=each != path)
        elif isinstance(queue.consumer, PythonConsumer):
            own = queue_folder(name)
            # What netlify.toml includes for the queue's function, its long tasks need too.
            included = list(dict.fromkeys(f for p in paths for f in included_files(root, p, own)))
            for each in paths:
                yield each, render_python_function(name, queue, included, is_long=each != path)
        elif isinstance(queue.consumer, FedifyConsumer):
            if folder == (root / SITE_MODULE).parent:
                raise ExportError(f"{SITE_MODULE} is no function: choose another folder for them.")
            yield path, render_fedify_function(site, name, queue, queue.consumer, folder)


def _project_files(site: Site) -> dict[str, str]:
    files = task_model_files(site)
    if module := render_site_module(site):
        files[SITE_MODULE] = module
    for traits in (*store_traits(site.config).values(), *queue_traits(site.config).values()):
        files |= traits.exported_files(site)
    return files


def _refuse_namesakes(functions: list[Path], root: Path) -> None:
    for function in functions:
        for rival in (function.with_suffix(ending) for ending in _FUNCTION_ENDINGS):
            if rival.exists() and not is_ours(rival):
                advice = (
                    "A trigger needs that name. Rename yours, and subscribe it to the event with a "
                    "handler such as `deploySucceeded`, or move its work into the task."
                    if function.stem in TRIGGERS.values()
                    else "Move it away, give the queue another `function` name, or rename the app."
                )
                raise ExportError(
                    f"Nothing was written: {shown(rival, root)} already has the function name "
                    f"{function.stem!r}. {advice}"
                )
