"""How a build elsewhere installs the very release that runs here."""

import base64
import hashlib
import io
import json
import zipfile
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

_PACKAGE = Path(__file__).parents[2]
_WHEEL = "Wheel-Version: 1.0\nGenerator: fedify-netlify\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


class Source(NamedTuple):
    requirement: str
    files: dict[str, bytes]
    """What the project must hold for the requirement to work, by path."""


def source_of_this_release() -> Source:
    """A hosted repository by its commit. Any other copy goes into the project as a wheel.

    Never the bare name: on PyPI, that is not this package.
    """
    origin = _origin()
    if (source := origin.get("vcs_info")) and not is_installed_locally():
        url = f"{source['vcs']}+{origin['url']}@{source['commit_id']}"
        return Source(f"fedify-netlify[delivery] @ {url}", {})
    name = f"fedify_netlify-{distribution('fedify-netlify').version}"
    path = f"vendor/{name}-py3-none-any.whl"
    return Source(f"./{path}[delivery]", {path: _wheel(f"{name}.dist-info")})


def is_installed_locally() -> bool:
    """Whether this copy came from a folder, wheel or repository on this machine."""
    return str(_origin().get("url")).startswith("file:")


def installed_by_uv() -> bool:
    return (distribution("fedify-netlify").read_text("INSTALLER") or "").strip() == "uv"


def _origin() -> dict[str, Any]:
    # Installers leave a password out of this record.
    return dict(json.loads(distribution("fedify-netlify").read_text("direct_url.json") or "{}"))


def _wheel(info: str) -> bytes:
    """Made of the installed files, since the clone that they came from may be gone."""
    files = {f"{info}/WHEEL": _WHEEL.encode(), **_package_files(_PACKAGE, _PACKAGE.name)}
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if (text := distribution("fedify-netlify").read_text(name)) is not None:
            files[f"{info}/{name}"] = text.encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(content := io.BytesIO(), "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _package_files(folder: Path, place: str) -> dict[str, bytes]:
    files = {}
    for path in sorted(folder.iterdir()):
        if path.is_file():
            files[f"{place}/{path.name}"] = path.read_bytes()
        elif path.name != "__pycache__":
            files |= _package_files(path, f"{place}/{path.name}")
    return files


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
