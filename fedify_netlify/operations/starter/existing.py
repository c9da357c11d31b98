"""What a folder holds before `init` writes into it. None of its code is run."""

import json
import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fedify_netlify.export.netlify_toml import NetlifyToml
from fedify_netlify.operations.starter.contents import StarterError


class Generator(NamedTuple):
    command: str
    publish: str
    feed: str | None = None
    """Where it puts the feed unless it is told otherwise."""


_HUGO = Generator("hugo", "public", "/index.xml")
_ELEVENTY = Generator("npx @11ty/eleventy", "_site")
# By a file that only such a site has.
_GENERATORS = {
    "hugo.[tyj]*": _HUGO,
    "archetypes": _HUGO,
    "config/_default": _HUGO,
    "pelicanconf.py": Generator("pelican -s publishconf.py", "output", "/feeds/all.atom.xml"),
    "astro.config.*": Generator("npx astro build", "dist"),
    "eleventy.config.*": _ELEVENTY,
    ".eleventy.js": _ELEVENTY,
    "_posts": Generator("bundle exec jekyll build", "_site", "/feed.xml"),
}
_FASTAPI = re.compile(r"^(\w+)(?:\s*:[^=\n]+)?\s*=\s*(?:fastapi\.)?FastAPI\(", re.MULTILINE)
_SETTINGS = re.compile(r"""DJANGO_SETTINGS_MODULE["'][],=\s]+["']([\w.]+)["']""")


class Existing:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.netlify_toml = NetlifyToml(folder)

    def has(self, name: str) -> bool:
        return os.path.lexists(self.folder / name)

    def text(self, name: str | Path) -> str:
        try:
            return (self.folder / name).read_text("utf-8-sig", "replace")
        except OSError:
            return ""

    @cached_property
    def package_json(self) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(manifest := json.loads(self.text("package.json")), dict):
                return manifest
        return {}

    @cached_property
    def generator(self) -> Generator | None:
        found = next((g for sign, g in _GENERATORS.items() if any(self.folder.glob(sign))), None)
        if found and found.command.startswith("npx") and self._has_build_script:
            return found._replace(command="npm run build")
        return found

    @property
    def is_site(self) -> bool:
        """Whether it has pages of its own, to which `init` adds none."""
        has_pages = any(map(self.has, ("netlify.toml", "index.html", "public/index.html")))
        return has_pages or self._has_build_script or self.generator is not None

    @property
    def publish_folder(self) -> Path | None:
        # In a monorepo, a file further up may be that of another site.
        if self.has("netlify.toml") and (named := self.netlify_toml.publish_folder):
            return named
        if self.generator:
            return self.folder / self.generator.publish
        places = () if self._has_build_script else (self.folder / "public", self.folder)
        return next((place for place in places if (place / "index.html").is_file()), None)

    @property
    def _has_build_script(self) -> bool:
        scripts = self.package_json.get("scripts")
        return isinstance(scripts, dict) and "build" in scripts

    def free_module(self, *names: str) -> str:
        """A new module must not hide one of the project's own."""
        for name in names:
            if not any(map(self.has, (name, f"{name}.py", f"src/{name}", f"src/{name}.py"))):
                return name
        raise StarterError(
            f"Nothing was written: {self.folder} already has the modules {' and '.join(names)}. "
            "Run `fedify-netlify init` on a new folder, and copy what you need from there."
        )

    def fastapi_app(self) -> str | None:
        """As uvicorn would be given it."""
        for pattern in ("*.py", "src/*.py", "src/*/*.py", "*/*.py"):
            for file in sorted(self.folder.glob(pattern)):
                parts = file.relative_to(self.folder).with_suffix("").parts
                parts = tuple(part for part in parts[parts[0] == "src" :] if part != "__init__")
                is_code = all(p.isidentifier() and not p.startswith("test") for p in parts)
                if parts and is_code and (match := _FASTAPI.search(self.text(file))):
                    return f"{'.'.join(parts)}:{match[1]}"
        return None

    def django_settings(self) -> str | None:
        if not self.has("manage.py"):
            return None
        if match := _SETTINGS.search(self.text("manage.py")):
            return match[1]
        raise StarterError(
            "Nothing was written: manage.py does not name the project's settings. Give it a "
            "default for DJANGO_SETTINGS_MODULE."
        )

    def wsgi_app(self, settings: str) -> str:
        package = settings.split(".")[0]
        files = [*self.folder.glob(f"{package}/wsgi.py"), *sorted(self.folder.glob("*/wsgi.py"))]
        if files:
            return f"{files[0].parent.name}.wsgi:application"
        return "django.core.wsgi:get_wsgi_application"
