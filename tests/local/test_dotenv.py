"""What the test kit and `dev` take from .env, and what code that loads it can reach."""

import base64
import json
import os
import select
import socket
import subprocess
import sys

import pytest

from fedify_netlify import load
from fedify_netlify.testing import LocalPlatform


async def test_a_database_on_another_machine_is_left_out(tmp_path):
    (tmp_path / "fedify-netlify.yaml").write_text("version: 1\n")
    (tmp_path / ".env").write_text(
        "FAR_DB=postgres://db.invalid/shop\nCOPIED_DB=${FAR_DB}\n"
        "NEAR_DB=postgres://localhost/shop\nSHOP_API=https://api.invalid\n"
    )
    async with LocalPlatform(load(tmp_path)):
        names = {"FAR_DB", "COPIED_DB", "NEAR_DB", "SHOP_API"}
        names = set(filter(os.environ.get, names))
    assert names == {"NEAR_DB", "SHOP_API"}


LOADS_IT = """\
import os, dotenv
from fedify_netlify import blocking, load

dotenv.load_dotenv(".env")
print("filled:", [name for name in ("NETLIFY_DB_URL", "COPY", "SITE_ID") if os.environ[name]])
dotenv.load_dotenv(".env", override=True)
federation = load().federation("main")

@federation.task("write")
def write(ctx):
    with blocking.load() as site:
        for name in STORES:
            try:
                site.stores[name].set(["a"], 1)
                print(name, "written")
            except Exception as error:
                print(name, "refused:", error)
"""
IN_A_TEST = """\
from fedify_netlify import load
from fedify_netlify.testing import LocalPlatform

with LocalPlatform(load()) as platform:
    import app
    app.write.blocking.enqueue()
    platform.drain_blocking()
"""


@pytest.mark.parametrize("is_test", [False, True])
def test_code_that_loads_dotenv_itself_reaches_no_real_site(tmp_path, is_test):
    with socket.create_server(("127.0.0.1", 0)) as real:
        port = real.getsockname()[1]
        url = f"http://127.0.0.1:{port}"
        context = {"siteID": "real", "token": "real", "edgeURL": url, "uncachedEdgeURL": url}
        # With `hostaddr`, the name is never looked up.
        database = f"hostaddr=127.0.0.1 port={port} connect_timeout=2 host="
        (tmp_path / ".env").write_text(
            f"URL={url}\nAWL_API_KEY=real\nAWL_API_KEY_P2=real\nSITE_ID=1\n"
            f"NETLIFY_BLOBS_CONTEXT={base64.b64encode(json.dumps(context).encode()).decode()}\n"
            f"NETLIFY_DB_URL={database}db.invalid\nCOPY=${{NETLIFY_DB_URL}}\n"
            f"OTHER={database}other.invalid\n"
        )
        stores = {"blobs": {"type": "netlify-blobs"}, "live": {"type": "postgres"}}
        # Unlike a test, `dev` may use a database that is not the site's.
        for name in ("COPY", "OTHER")[: 1 + is_test]:
            stores[name.lower()] = {"type": "postgres", "url": f"${{{name}}}"}
        consumer = {"type": "remote", "url": url, "handler": "app:federation"}
        site = {"version": 1, "stores": stores, "queues": {"main": {"consumer": consumer}}}
        (tmp_path / "fedify-netlify.yaml").write_text(json.dumps(site))
        (tmp_path / "app.py").write_text(f"STORES = {[*stores]}\n{LOADS_IT}")
        command = ["-m", "fedify_netlify", "dev", "--", "python", "-c"]
        command.append("import app; app.write.blocking.enqueue()")
        result = subprocess.run(
            [sys.executable, *(["-c", IN_A_TEST] if is_test else command)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert not select.select([real], [], [], 0)[0]
    assert "filled: ['SITE_ID']\n" in result.stdout, result.stderr
    assert "blobs written" in result.stdout
    assert result.stdout.count("refused:") == len(stores) - 1
