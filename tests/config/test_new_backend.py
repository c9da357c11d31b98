"""A new kind of store takes one folder and the config schema, and costs other sites nothing."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]

TRIAL_SCHEMA = {
    "type": "object",
    "description": "A file of JSON.",
    "required": ["type", "file"],
    "properties": {
        "type": {"type": "string", "const": "trial"},
        "file": {"type": "string", "description": "Where the entries are."},
        "ttls": {"type": "array", "items": {"$ref": "#/$defs/TtlRule"}},
    },
    "additionalProperties": False,
}
TRIAL_BACKEND = """
    import json

    from fedify_netlify.core.kv import KvEntry, KvStore

    class TrialStore(KvStore):
        def __init__(self, file):
            super().__init__()
            self.file = file
            self.texts = json.loads(file.read_text()) if file.exists() else {}

        async def _get(self, key):
            text = self.texts.get(json.dumps(key))
            return text and KvEntry(key, json.loads(text))

        async def _set(self, key, text, expiry):
            self.texts[json.dumps(key)] = text
            self.file.write_text(json.dumps(self.texts))

        _delete = _list = None

    def build_store(site, name, config):
        return TrialStore(site.root / config.file)
"""
TRIAL_TRAITS = """
    from fedify_netlify.backend_api.traits import StoreTraits

    class TrialTraits(StoreTraits):
        has_cas = False

        def failures(self):
            if not self.config.file.endswith(".json"):
                yield ("file",), "it must end in .json"

    TRAITS = {"trial": TrialTraits}
"""


def python(project, *arguments):
    environ = {**os.environ, "PYTHONPATH": str(project.root)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=project.root, env=environ, capture_output=True, text=True)


def test_a_trial_store_takes_one_folder_and_the_schema(project):
    def run(*arguments, status=0):
        done = python(project, "-m", "fedify_netlify", *arguments)
        assert done.returncode == status, done.stderr
        return done.stdout

    for folder in ("fedify_netlify", "generated", "schemas"):
        shutil.copytree(CHECKOUT / folder, project.root / folder, symlinks=True)
    shutil.copy(CHECKOUT / "pyproject.toml", project.root)
    schema = json.loads(project.read("schemas/config.schema.json"))
    schema["$defs"]["TrialStoreConfig"] = TRIAL_SCHEMA
    schema["$defs"]["StoreConfig"]["oneOf"].append({"$ref": "#/$defs/TrialStoreConfig"})
    project.write("schemas/config.schema.json", schema)
    project.write("fedify_netlify/backends/trial/__init__.py", "")
    project.write("fedify_netlify/backends/trial/backend.py", TRIAL_BACKEND)
    project.write("fedify_netlify/backends/trial/config.py", TRIAL_TRAITS)
    assert "generated/models/config.py" in run("generate")

    project.configure(
        stores={"s": {"type": "trial", "file": "entries.txt"}},
        queues={"q": {"ordering": {"store": "s"}}},
    )
    problems = run("check", status=1)
    assert "stores.s.file: it must end in .json" in problems
    assert "ordering needs compare-and-set, which 's' lacks" in problems

    project.configure(stores={"s": {"type": "trial", "file": "entries.json"}})
    run("check")
    run("kv", "set", "greeting", '{"hello": "world"}')
    assert json.loads(run("kv", "get", "greeting")) == {"hello": "world"}
    assert "world" in project.read("entries.json")

    lint = "from importlinter.cli import lint_imports_command as lint; lint(['--no-cache'])"
    assert (done := python(project, "-c", lint)).returncode == 0, done.stdout
    project.write("fedify_netlify/cli/asking.py", "import fedify_netlify.backends.trial.config")
    project.write(
        "fedify_netlify/backends/trial/asking.py", "import fedify_netlify.backends.memory.config"
    )
    assert "2 kept, 2 broken" in python(project, "-c", lint).stdout


def test_a_site_is_built_without_traits_or_other_back_ends(project):
    script = """if True:
        import pathlib, sys
        from fedify_netlify.config.site import Site
        from fedify_netlify.generated.models.config import SiteConfig

        queues = {"q": {"ordering": {"store": "s"}}}
        config = {"version": 1, "stores": {"s": {"type": "netlify-blobs"}}, "queues": queues}
        Site(SiteConfig.from_wire(config), pathlib.Path()).federation("q")
        print(*(name for name in sys.modules if name.startswith("fedify_netlify.")))
    """
    modules = python(project, "-c", script).stdout.split()
    assert "fedify_netlify.backends.netlify.backend" in modules
    assert not [name for name in modules if name.endswith((".traits", ".netlify.config"))]
    assert not {"fedify_netlify.backends.cloudflare", "fedify_netlify.backends.postgres"} & set(
        modules
    )


def test_a_postgres_store_is_checked_without_its_driver(project):
    project.configure(stores={"s": {"type": "postgres"}})
    script = """if True:
        import sys
        sys.modules["psycopg"] = None
        from fedify_netlify.cli import main
        sys.exit(main(["check"]))
    """
    done = python(project, "-c", script)
    assert done.returncode == 0, done.stderr
