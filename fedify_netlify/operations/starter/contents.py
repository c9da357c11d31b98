"""The text of a new project's files."""

import json
import re
import sys
from pathlib import Path
from typing import Literal

Consumer = Literal["python", "remote"]

WORKLOADS_VERSION = "0.0.106"

_TEMPLATES = Path(__file__).with_name("templates")
_PYTHON = "{}.{}".format(*sys.version_info)
_PROGRAMS = ("app.py", "web.py", "producer.py", "inboxes.py", "test_app.py")
# The workloads package lists the tools that its extension was made with: some 600 MB that no
# function imports. npm cannot leave a dependency out, so each becomes one that it needs anyway.
_NEVER_IMPORTED = (
    "@netlify/async-workloads",
    "@netlify/functions",
    "@netlify/netlify-plugin-netlify-extension",
    "@netlify/sdk",
    "@tanstack/react-query",
)
_STAND_IN = "npm:@lukeed/ms@2.0.2"
_DEPLOY_STEPS = {
    "python": """\
3. Deploy. The build packs your code and Python itself into the functions. List any package that
   your code imports in `requirements.txt`.""",
    "remote": """\
3. Make a secret with `echo "whsec_$(openssl rand -base64 32)"`.
4. On a host of your own, run `fedify-netlify worker --host 0.0.0.0` behind HTTPS, with that
   secret as `FEDIFY_NETLIFY_WORKER_SECRET` and with the variables below.
5. Give the site the same `FEDIFY_NETLIFY_WORKER_SECRET`, and the worker's address as
   `WORKER_URL`. Then deploy.""",
}


def own_files(consumer: Consumer) -> dict[str, str]:
    """What the example cannot run without, by path."""
    remote = consumer == "remote"
    return {
        "fedify-netlify.yaml": _render(
            "fedify-netlify.yaml",
            consumer=consumer,
            main_url="      url: ${WORKER_URL}/main\n" if remote else "",
            sandbox_url="      url: ${WORKER_URL}/sandbox" if remote else "",
        ),
        **{name: _render(name) for name in _PROGRAMS},
        ".github/workflows/queues.yml": _render("workflow.yml", python=_PYTHON),
    }


def shared_files(consumer: Consumer, requirement: str) -> dict[str, str]:
    """What an existing site may have already, by path."""
    manifest = {
        "private": True,
        "type": "module",
        "dependencies": {"@netlify/async-workloads": WORKLOADS_VERSION},
        "overrides": {"@netlify/async-workloads": dict.fromkeys(_NEVER_IMPORTED, _STAND_IN)},
    }
    return {
        "netlify.toml": _render("netlify.toml", python=_PYTHON),
        "package.json": json.dumps(manifest, indent=2) + "\n",
        "requirements.txt": requirement + "\n",
        ".gitignore": _render("gitignore"),
        "README.md": _render("README.md", deploy_steps=_DEPLOY_STEPS[consumer]),
        # Without a folder to publish, Netlify would serve the project's source.
        "public/index.html": _render("index.html"),
    }


def _render(name: str, **values: str) -> str:
    template = (_TEMPLATES / f"{name}.template").read_text("utf-8")
    return re.sub(r"@@\{(\w+)\}", lambda field: values[field[1]], template).rstrip("\n") + "\n"
