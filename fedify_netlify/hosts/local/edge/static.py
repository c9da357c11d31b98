"""The site's static files, found as Netlify finds them."""

import mimetypes
import os
from pathlib import Path
from urllib.parse import quote

from fedify_netlify.apps.exchange import Part, plain_answer
from fedify_netlify.export.files import ExportError
from fedify_netlify.export.netlify_toml import NetlifyToml
from fedify_netlify.hosts.local.lines import logger


class StaticFiles:
    """Those of netlify.toml's `publish` folder. Paths are unescaped."""

    def __init__(self, root: Path | None) -> None:
        self._folder: Path | None = None
        try:
            self._folder = NetlifyToml(root).publish_folder if root else None
        except (ExportError, OSError) as error:
            # Queues and apps do not need the file.
            logger.warning("No static files are served: %s", error)

    def find(self, path: str) -> Path | None:
        names = [name for name in path.split("/") if name]
        if self._folder is None or any(map(_is_never_deployed, names)):
            return None
        place = self._folder.joinpath(*names)
        files = [place, Path(f"{place}.html")] if names else []
        for file in (*files, place / "index.html"):
            if os.path.isfile(file) and file.resolve().is_relative_to(self._folder.resolve()):
                return file
        return None

    def answer(self, method: str, path: str, query: str) -> Part:
        file = self.find(path)
        if file is None:
            page = self.find("/404.html")
            return _whole(404, page) if page else plain_answer(404, "Not Found")
        if method not in ("GET", "HEAD"):
            return plain_answer(405, "A static file takes only GET and HEAD.")
        if file.name == "index.html" and not path.endswith(("/", "/index", "/index.html")):
            # Or the page's relative links would count from the folder above.
            location = f"/{quote(path.lstrip('/'))}/{'?' * bool(query)}{query}"
            return Part(b"", False, 301, [("location", location)])
        return _whole(200, file)


def _is_never_deployed(name: str) -> bool:
    is_hidden = name.startswith(".") and name != ".well-known"
    return is_hidden or name in ("node_modules", "_headers", "_redirects") or "\\" in name


def _whole(status: int, file: Path) -> Part:
    kind, packing = mimetypes.guess_type(file)
    kind = kind if kind and not packing else "application/octet-stream"
    if kind.startswith("text/"):
        kind += "; charset=UTF-8"
    headers = [("content-type", kind), ("cache-control", "public,max-age=0,must-revalidate")]
    return Part(file.read_bytes(), False, status, headers)
