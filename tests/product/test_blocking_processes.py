"""The blocking API across forks, signals and exits. Each test is a process of its own."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.processes import free_port, stop, wait_for_port

STORE = """
import os, signal, sys, threading
from fedify_netlify import blocking
kv = blocking.NetlifyBlobsKvStore(blocking.get_store("processes", consistency="strong"))
kv.set(("before",), "the fork")
"""


def run(netlify, script):
    """In development mode, which warns of unclosed sockets. Nothing may reach stderr."""
    warnings = ["-X", "dev", "-W", "ignore:This process:DeprecationWarning"]
    quiet = "import logging; logging.getLogger('asyncio').setLevel('ERROR')\n"
    result = subprocess.run(
        [sys.executable, *warnings, "-c", quiet + STORE + textwrap.dedent(script)],
        env={**os.environ, **netlify.environ},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def test_forked_children_and_their_parent_each_get_their_own_answers(netlify):
    script = """
    import warnings

    def work(name):
        for number in range(15):
            kv.set((name,), [name, number])
            assert kv.get((name,)) == [name, number]

    listing = kv.list()
    next(listing)
    busy = threading.Thread(target=work, args=["thread"])
    busy.start()
    children = []
    for name in "abc":
        if not (child := os.fork()):
            # The parent's sockets are dropped unclosed, as they must be.
            warnings.simplefilter("ignore", ResourceWarning)
            work(name)
            try:
                next(listing)
            except TypeError as error:
                sys.exit(0 if "forked" in str(error) else 1)
            sys.exit(1)
        children.append(child)
    work("parent")
    busy.join()
    print([os.waitpid(child, 0)[1] for child in children], kv.get(("a",)))
    """
    assert run(netlify, script) == ["[0, 0, 0] ['a', 14]"]


def test_workers_of_gunicorn_preload_do_not_share_the_masters_connection(netlify, tmp_path):
    app = """
def app(environ, start_response):
    name = environ["PATH_INFO"]
    kv.set((name,), name)
    start_response("200 OK", [("x-pid", str(os.getpid()))])
    return [kv.get((name,)).encode()]
"""
    (tmp_path / "preloaded.py").write_text(STORE + app)
    port = free_port()
    options = f"--preload --workers 3 --bind 127.0.0.1:{port} --no-control-socket"
    server = subprocess.Popen(
        [sys.executable, "-m", "gunicorn", *options.split(), "preloaded:app"],
        cwd=tmp_path,
        env={**os.environ, **netlify.environ},
    )
    try:
        wait_for_port(port, server)
        paths = [f"/{number}" for number in range(60)]
        with (
            httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
            ThreadPoolExecutor(6) as pool,
        ):
            answers = list(pool.map(http.get, paths))
    finally:
        stop(server)
    assert [answer.text for answer in answers] == paths
    assert len({answer.headers["x-pid"] for answer in answers}) > 1


def test_it_works_until_the_very_end_and_leaves_nothing_open(netlify):
    script = """
    import asyncio, atexit
    from fedify_netlify.concurrency import bridge

    def use(name):
        bridge.wait(lambda: asyncio.get_running_loop().getaddrinfo("127.0.0.1", 0))
        print(name, kv.get(("before",)))

    atexit.register(use, "atexit")
    atexit.register(kv.close)
    threading.Thread(target=lambda: (threading.main_thread().join(), use("thread"))).start()
    """
    assert run(netlify, script) == ["thread the fork", "atexit the fork"]


def test_connections_are_closed_at_exit(netlify):
    script = """
    close = kv.asynchronous.blobs.aclose
    async def announce():
        await close()
        print("closed")
    kv.asynchronous.blobs.aclose = announce
    """
    assert run(netlify, script) == ["closed"]


INTERRUPTING_ROUTER = """
    import asyncio, httpx
    signal.signal(signal.SIGINT, signal.default_int_handler)
    caught = threading.Event()

    async def router(request):
        os.kill(os.getpid(), signal.SIGINT)
        try:
            while not caught.is_set():
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.3)
        except asyncio.CancelledError:
            print("cancelled")
            raise
        print("sent")
        return httpx.Response(200, headers={"x-awl-ack": "ack"})

    runtime = blocking.Runtime(transport=httpx.MockTransport(router))
    queue = blocking.NetlifyMessageQueue(
        blocking.AsyncWorkloadsClient(runtime=runtime), ordering_kv=kv
    )
"""


def test_ctrl_c_cancels_the_call_and_later_calls_work(netlify):
    script = """
    try:
        queue.enqueue({"type": "task"})
    except KeyboardInterrupt:
        print(kv.get(("before",)))
    """
    assert run(netlify, INTERRUPTING_ROUTER + script) == ["cancelled", "the fork"]


def test_ctrl_c_and_exit_leave_no_gap_in_an_ordering_key(netlify):
    script = """
    try:
        queue.enqueue({"type": "task"}, ordering_key="k")
    except KeyboardInterrupt:
        print("interrupted")
        caught.set()
    """
    assert run(netlify, INTERRUPTING_ROUTER + script) == ["interrupted", "sent"]
