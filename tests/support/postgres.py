"""A real PostgreSQL server on loopback, started as root or not."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import psycopg

from tests.support.node import conda_install, unless_quick
from tests.support.processes import free_port, stop, wait_until

PASSWORD = "a-password-for-tests"


@cache
def programs():
    """The folder that holds initdb and postgres."""
    unless_quick("PostgreSQL")
    folders = []
    if initdb := shutil.which("initdb"):
        folders.append(Path(initdb).resolve().parent)
    if shutil.which("pg_config"):
        answer = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
        folders.append(Path(answer.stdout.strip()))
    for folder in folders:
        if (folder / "initdb").exists() and (folder / "postgres").exists():
            return folder
    return conda_install("postgres", "postgresql", "initdb")


class PostgresServer:
    """A context manager. `url` is a superuser's address, with a password."""

    def __init__(self):
        self._directory = Path(tempfile.mkdtemp(prefix="pg-"))
        self._tables = itertools.count(1)
        self._programs = programs()
        self._as_user = {}
        secret = self._directory / "password"
        secret.write_text(PASSWORD)
        if os.geteuid() == 0:
            self._drop_root(secret)
        options = ["-A", "password", "-U", "postgres", "-E", "UTF8", "--locale=C", "-N"]
        made = subprocess.run(
            [self._programs / "initdb", "-D", "data", f"--pwfile={secret}", *options],
            cwd=self._directory,
            capture_output=True,
            text=True,
            **self._as_user,
        )
        assert made.returncode == 0, made.stderr
        self.port = free_port()
        self.url = self.url_for()
        self.environ = {"NETLIFY_DB_URL": self.url}
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self._directory, ignore_errors=True)

    def url_for(self, *, user="postgres", password=PASSWORD, port=None, database="postgres"):
        host = f"127.0.0.1:{port or self.port}"
        return f"postgresql://{user}:{password}@{host}/{database}?sslmode=disable"

    def new_table(self):
        """A name that no test has used."""
        return f"kv_{next(self._tables)}"

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    def sql(self, statement, parameters=None):
        with self.connect() as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        log = self._directory / "log"
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off"]
        with log.open("a") as output:
            self._process = subprocess.Popen(
                [self._programs / "postgres", "-D", "data", "-p", str(self.port)]
                + [word for setting in settings for word in ("-c", setting)],
                cwd=self._directory,
                stdout=output,
                stderr=output,
                **self._as_user,
            )

        def answers():
            assert self._process.poll() is None, log.read_text()
            with suppress(psycopg.OperationalError):
                return self.sql("SELECT 1")

        wait_until(answers, "PostgreSQL")

    def crash(self):
        """An immediate shutdown: the next start recovers as it would after a power cut."""
        self._process.send_signal(signal.SIGQUIT)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(30)
        stop(self._process)

    def _drop_root(self, secret):
        nobody = pwd.getpwnam("nobody")
        self._as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        for path in (self._directory, secret):
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
        # conda-forge's build lies in the checkout, which may be in root's home. It has its own
        # path built in, so it is installed again (from the cache) and not copied.
        if not all(folder.stat().st_mode & 0o001 for folder in self._programs.parents):
            self._programs = conda_install(self._directory / "pg", "postgresql", "initdb")


class LossyProxy:
    """Forwards to the server. `lose(b"UPDATE")` lets such a statement run, and drops its answer."""

    def __init__(self, server):
        self._port = server.port
        self._doomed = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = server.url_for(port=self._listener.getsockname()[1])
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        _hang_up(self._listener)

    def lose(self, containing, times=1):
        self._doomed += [containing] * times

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._port))
                losing = threading.Event()
                for carry in (self._requests, self._answers):
                    threading.Thread(
                        target=carry, args=(client, server, losing), daemon=True
                    ).start()

    def _requests(self, client, server, losing):
        with suppress(OSError):
            while data := client.recv(65536):
                if self._doomed and self._doomed[0] in data:
                    self._doomed.pop(0)
                    losing.set()
                server.sendall(data)
        _hang_up(server)

    def _answers(self, client, server, losing):
        with suppress(OSError):
            while (data := server.recv(65536)) and not losing.is_set():
                client.sendall(data)
        _hang_up(client)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
