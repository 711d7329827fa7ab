"""The release's stores and backups open whole, and the release leaves today's alone."""

import re
import signal
import stat

import pytest
from kept_stores import Store, fill, shown
from postgres import Database
from release import NEW, OLD
from streams import succeed


def buskerd(store: Store, build, command: str, *more: object):
    return store.processes.run(build / "bin/buskerd", command, *store.options, *more)


def back_up(source: Store, build, target: Store):
    """Returns what a restore into `target` must be given."""
    if isinstance(source.place, Database):
        target.load(source.save(source.processes.folder / "dump"))
        return []
    file = target.place.with_suffix(".backup")
    assert buskerd(source, build, "backup", file).status == 0
    return [file]


def assert_refused(process) -> None:
    assert process.status == 1 and re.search("has (a newer format,|format) 2", process.err), process


def state_of(store: Store):
    if isinstance(store.place, Database):
        return store.place.dump()
    return {file.name: (file.read_bytes(), stat.S_IMODE(file.stat().st_mode))
            for file in store.place.iterdir()}


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_its_store_and_its_backup_show_what_they_showed(new_store, tmp_path, end):
    store, restored = new_store(), new_store()
    fill(store, OLD, end)
    expected = shown(new_store().load(store.save(tmp_path / "copy")), OLD)
    jobs = expected["stream:jobs"]["groups"]
    assert (jobs["gaps"]["left"], jobs["dead"]["redriven"], expected["position"]) == (
        [*range(1, 40, 2)], [0, 20], "line 2")
    backup = back_up(store, OLD, restored)

    assert shown(store, NEW) == expected
    assert buskerd(store, NEW, "verify").status == 0
    assert buskerd(restored, NEW, "restore", *backup).status == 0
    assert buskerd(restored, NEW, "verify").status == 0
    assert shown(restored, NEW) == expected


def test_a_backup_from_before_the_upgrade_is_a_way_back(new_store):
    store, restored = new_store(), new_store()
    old = store.broker(OLD)
    succeed(old, "pub", "stream:s", "before")
    store.end(old, signal.SIGTERM)
    backup = back_up(store, NEW, restored)  # the new package may be installed by then
    succeed(store.broker(NEW), "pub", "stream:s", "after")
    assert buskerd(restored, OLD, "restore", *backup).status == 0
    assert succeed(restored.broker(OLD), "sub", "stream:s", "--count", 1) == b"before\n"


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
@pytest.mark.parametrize("maker", [OLD, NEW], ids=["upgraded", "new"])
def test_it_refuses_a_store_of_format_2_and_leaves_it_untouched(processes, new_store, maker, end):
    store = new_store()
    for build in maker, NEW:
        broker = store.broker(build)
        succeed(broker, "pub", "stream:s", "x")
        store.end(broker, end)
    before = state_of(store)
    nowhere = "tcp://127.0.0.1:0"
    commands = [("bin/buskerd", "--listen", nowhere, "--http", "off", *store.options),
                ("tests/programs/teller", nowhere, store.options[1]),
                ("bin/buskerd", "verify", *store.options)]
    if isinstance(store.place, Database):
        commands += [("bin/buskerd", "restore", *store.options)]
    else:
        commands += [("bin/buskerd", "backup", *store.options, "backup")]
    for program, *arguments in commands:
        assert_refused(processes.run(OLD / program, *arguments))
        assert state_of(store) == before, arguments
    assert succeed(store.broker(NEW), "sub", "stream:s", "--count", 2) == b"x\nx\n"


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_it_refuses_a_backup_of_format_2(processes, new_store):
    store, target = new_store(), new_store()
    succeed(store.broker(NEW), "pub", "stream:s", "x")
    file, = back_up(store, NEW, target)
    before = file.read_bytes()
    assert_refused(buskerd(target, OLD, "restore", file))
    assert_refused(processes.run(OLD / "bin/buskerd", "verify", file))
    assert file.read_bytes() == before and not (target.place / "store.db").exists()


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_a_directory_that_it_has_open_is_not_upgraded(processes, new_store):
    store = new_store()
    old = store.broker(OLD)
    old.process.pause()
    processes.run(NEW / "bin/buskerd", "--listen", "tcp://127.0.0.1:0",
                  *store.options).assert_fails(1, "in use")
    old.process.resume()
    succeed(old, "pub", "stream:s", "x")
    old.restart()
    assert succeed(old, "sub", "stream:s", "--count", 1) == b"x\n"
