"""A throw-away PgBouncer in front of a test's database, on a free loopback port."""

import contextlib
import copy
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from processes import DEADLINE, reserve_port, wait_until


class Pooler:
    """`settings` are PgBouncer's own. `url` and `database` lead through it."""

    def __init__(self, database, **settings):
        self.server = database.server
        self.folder = Path(tempfile.mkdtemp(prefix="busker-pooler-"))  # which it can reach
        self.reservation = reserve_port()
        self.port = self.reservation.getsockname()[1]
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.database = copy.copy(database)
        self.url = self.database.url = database.url_at(self.address)
        self.settings = {"listen_addr": "127.0.0.1", "listen_port": self.port,
                         "unix_socket_dir": "", "auth_type": "scram-sha-256", "auth_file": "users",
                         "server_login_retry": 0, **settings}
        (self.folder / "users").write_text(f'"busker" "{self.server.password}"\n')
        self._write_settings()
        run = ["setpriv", "--pdeathsig", "TERM"]
        if os.getuid() == 0:  # PgBouncer refuses root
            run += ["--reuid", "postgres", "--regid", "postgres", "--clear-groups"]
            for path in self.folder, *self.folder.iterdir():
                shutil.chown(path, "postgres")
        program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen([*run, program, "settings"], cwd=self.folder,
                                            stdout=log, stderr=log)
        wait_until(self._is_ready, "PgBouncer to start")

    def _write_settings(self):
        (self.folder / "settings").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.server.port}\n[pgbouncer]\n"
            + "".join(f"{name} = {value}\n" for name, value in self.settings.items()))

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    def change(self, **settings):
        """Its clients stay connected."""
        reloads = self.log.count("SIGHUP")
        self.settings.update(settings)
        self._write_settings()
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log.count("SIGHUP") > reloads, "PgBouncer to reload")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait(DEADLINE)
        self.reservation.close()
        shutil.rmtree(self.folder)
