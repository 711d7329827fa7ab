"""A throw-away PostgreSQL on a free loopback port.

The fixture `postgres` in tests/conftest.py is one server for all of a file's tests, and `database`
is a new, empty database on it:

    def test_streams(database, processes):
        broker = processes.broker("--store", database.url)
"""

import contextlib
import itertools
import os
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from processes import DEADLINE, reserve_port, wait_until

SCRIPT = Path(__file__).resolve().parents[2] / "tools/postgres-server"
BIN = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())

for name in [name for name in os.environ if name.startswith("PG")]:
    del os.environ[name]  # the user's settings could lead a test to a real server


class Database:
    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.url = self.url_at(server.address)

    def url_at(self, *addresses):
        """Its URL by way of others, each tcp://HOST:PORT, such as a relay's."""
        hosts = ",".join(address.removeprefix("tcp://") for address in addresses)
        return f"postgresql://busker:{self.server.password}@{hosts}/{self.name}"

    def psql(self, *options):
        """The command line."""
        return [BIN / "psql", "-XAtq", "-vON_ERROR_STOP=1", *options, self.url]

    def sql(self, statements):
        """Runs them as the superuser, and returns what psql prints: a|b for each row."""
        done = subprocess.run(self.psql("-c", statements), text=True,
                              capture_output=True, timeout=DEADLINE)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def dump(self):
        """What pg_dump prints, without the lines on which it puts a random key."""
        text = subprocess.check_output([BIN / "pg_dump", self.url], timeout=DEADLINE)
        return re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", text)

    def wait_for_session(self, condition, unless=lambda: False):
        query = f"select 1 from pg_stat_activity where datname = current_database() and {condition}"
        wait_until(lambda: self.sql(query) or unless(), condition)

    @contextlib.contextmanager
    def session(self):
        """Gives a function like `sql`, for statements that cannot wait for psql to start."""
        with subprocess.Popen(self.psql(), text=True,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as psql:
            def sql(statement):
                print(statement + r"; \echo END", file=psql.stdin, flush=True)
                rows = list(itertools.takewhile("END\n".__ne__, psql.stdout))
                assert psql.poll() is None, statement
                return "".join(rows).strip()

            yield sql


class Postgres:
    """`settings` are NAME=VALUE. With `primary`, it is a streaming standby of that server."""

    def __init__(self, *settings, primary=None):
        # A stopping server waits for each new connection to speak, which a muted relay prevents.
        self.settings = ["fsync=off", "authentication_timeout=10s", *settings]
        self.primary = primary
        self.password = primary.password if primary else secrets.token_hex(8)
        self.folder = Path(tempfile.mkdtemp(prefix="busker-postgres-"))  # which it can reach
        self.reservation = reserve_port()
        self.port = self.reservation.getsockname()[1]
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.admin = Database(self, "postgres")
        self.numbers = itertools.count()
        self.process = None
        self.start()

    def start(self):
        """Returns once it takes connections. Call it on a thread that outlives the server."""
        env = {"PATH": os.environ["PATH"], "PGPASSWORD": self.password,
               "PRIMARY_PORT": str(self.primary.port) if self.primary else ""}
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen([SCRIPT, self.folder, str(self.port), *self.settings],
                                            env=env, stdout=log, stderr=log)
        wait_until(self._is_ready, "PostgreSQL to start")

    def _is_ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return subprocess.call([BIN / "pg_isready", "-q", "-d", self.admin.url]) == 0

    def stop(self, number=signal.SIGINT):
        if self.process.poll() is None:
            self.process.send_signal(number)
            self.process.wait(DEADLINE)

    def crash(self):
        self.stop(signal.SIGQUIT)

    def new_database(self):
        name = f"test_{next(self.numbers)}"
        self.admin.sql(f"create database {name}")
        return Database(self, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.crash()
        self.reservation.close()
        shutil.rmtree(self.folder)
