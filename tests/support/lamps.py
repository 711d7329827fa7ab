"""The house of tests/programs/lamps.c."""

from processes import BUILD, BUSKER


class House:
    """Houses of one test share a store, so only one may run at a time."""

    def __init__(self, processes, socket="house"):
        self.processes = processes
        self.url = f"ipc://{processes.logs}/{socket}"
        self.process = processes.start(BUILD / "tests/programs/lamps", self.url, "house-data")
        self.process.wait_err("ready")

    def run(self, *args, **popen):
        """A `busker` command aimed at it."""
        return self.processes.run(BUSKER, "-s", self.url, *args, **popen)
