"""Answers the requests of an app's function."""

import json
import sys
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from fedify_netlify.apps.exchange import AppRequest, Exchange, Part
from fedify_netlify.apps.instance import Instance, report_failure
from fedify_netlify.apps.loading import as_asgi, import_app
from fedify_netlify.errors import ConfigError
from fedify_netlify.hosts.function.environment import Environment
from fedify_netlify.hosts.function.host import ChannelLine, FunctionHost, Reply


class AppHost(FunctionHost[Instance]):
    def __init__(self, root: Path, environment: Environment) -> None:
        super().__init__(root, environment)
        self._exchanges: dict[int, Exchange] = {}

    def start(self, request: ChannelLine, reply: Reply) -> None:
        if not request.get("abandon"):
            super().start(request, reply)
        elif exchange := self._exchanges.get(request["id"]):
            exchange.abandon()

    def inspect(self, name: str) -> Iterator[str]:
        app = self._import_app(name)
        as_asgi(app, name)
        django = getattr(sys.modules.get("django.conf"), "settings", None)
        if django and django.configured and django.DEBUG:
            yield f"{name} has Django's DEBUG on, which shows visitors tracebacks and settings."
        elif getattr(app, "debug", None) is True:
            yield f"{name} is in debug mode, which can show visitors tracebacks."
        if django and django.configured and (manifest := _missing_manifest(django)):
            raise ConfigError(
                f"Django's static files need {manifest}, which is not in the pack, so each page "
                "would fail. Keep STATIC_ROOT inside the project, and run `manage.py "
                "collectstatic` before `fedify-netlify build`."
            )

    def _load(self, name: str) -> Instance:
        return Instance(as_asgi(self._import_app(name), name))

    def _import_app(self, name: str) -> object:
        config = json.loads(self._root.with_name("config.json").read_bytes())
        return import_app(self._root, name, config.get("django", {}).get("settings"))

    async def _answer(self, request: ChannelLine, reply: Reply) -> ChannelLine:
        http = request["http"]
        self._environment.set_deploy(
            http.get("deployContext"), "/".join(http["url"].split("/")[:3])
        )
        body = a2b_base64(http.pop("body"))
        call = AppRequest(http["method"], http["url"], http["headers"], body, http["client"])
        exchange = Exchange(http["name"], call, lambda part: reply(line_of(part)))
        instance = await self._imported(request["app"])
        if isinstance(instance, BaseException):
            report_failure(exchange, instance)
        else:
            self._exchanges[request["id"]] = exchange
            try:
                await instance.serve(exchange)
            finally:
                del self._exchanges[request["id"]]
        return {"kind": "ended"}


def _missing_manifest(settings: Any) -> str | None:
    if settings.DEBUG or "django.contrib.staticfiles" not in settings.INSTALLED_APPS:
        return None
    storage = import_module("django.contrib.staticfiles.storage").staticfiles_storage
    manifest: str | None = getattr(storage, "manifest_name", None)
    return manifest if manifest and storage.read_manifest() is None else None


def line_of(part: Part) -> ChannelLine:
    body = b2a_base64(part.body, newline=False).decode()
    head = {"status": part.status, "headers": part.headers} if part.status else {}
    return {"kind": "part", **head, "body": body, "more": part.more, "broken": part.broken}
