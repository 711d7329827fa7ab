"""Makes sqlite.tar.xz and postgres.tar.xz, which tests/system/test_format_2.py reads. Each has a
store with something in every table, and shown.json: what the programs that made it showed of it.

They stand for the stores that users have, so never make them again once format 2 is released.

    BUSKER_BUILD=build/release PYTHONPATH=tests/support:build/release/python \\
        /usr/bin/python3 tests/data/format-2/make.py
"""

import contextlib
import json
import re
import subprocess
import tempfile
from pathlib import Path

import kept_stores
import kept_stores_2
from kept_stores import Store
from postgres import Database, Postgres
from processes import BUILD, Processes

HERE = Path(__file__).parent.resolve()
# The engine deletes trimmed records at once, unless it cannot.
KEEP_GARBAGE = """create function keep() returns trigger language plpgsql as
        $$ begin raise 'kept for the dump'; end $$;
    create trigger keep before delete on busker.garbage execute function keep()"""


def documented_tables() -> set[str]:
    """Each by the first word of its name, after any application's."""
    page = (HERE.parents[2] / "docs/internals/store.md").read_text()
    cells = re.findall(r"(?m)^\| (`[^|]+) \|", page[page.index("\n## Streams"):])
    return {"apps", *re.findall(r"`(?:@APP\.)?([a-z_]{2,})[.`]", " ".join(cells))}


def assert_no_table_is_empty(database: Database) -> None:
    tables = database.sql("select tablename from pg_tables where schemaname = 'busker'")
    for table in tables.split():
        assert database.sql(f"select 1 from busker.{table} limit 1"), table
    names = database.sql("select distinct encode(table_id, 'escape') from busker.rows")
    missing = documented_tables() - {*re.findall(r"(?m)^(?:@\w+\.)?(\w+)", names)}
    assert not missing, missing


def make(engine: str, store: Store, folder: Path) -> None:
    kept_stores.fill(store, BUILD)
    if isinstance(store.place, Database):
        store.place.sql(KEEP_GARBAGE)
    kept_stores_2.fill(store)
    if isinstance(store.place, Database):
        store.place.sql("drop function keep cascade")
        assert_no_table_is_empty(store.place)
    store.save(folder / "store")
    (folder / "shown.json").write_text(json.dumps(kept_stores.shown(store, BUILD)))
    subprocess.run(["tar", "-cJf", HERE / f"{engine}.tar.xz", "--owner=0", "--group=0",
                    "store", "shown.json"], cwd=folder, check=True)


with Postgres() as server:
    for name in "sqlite", "postgres":
        with tempfile.TemporaryDirectory() as temporary:
            root = Path(temporary)
            with contextlib.closing(Processes(root, root)) as processes:
                place = root / "data" if name == "sqlite" else server.new_database()
                make(name, Store(processes, place), root)
