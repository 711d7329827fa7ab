"""Every version must open the stores in tests/data/format-2, and find in them what was stored."""

import json
import tarfile
from pathlib import Path

import pytest
from kept_stores import Store, shown
from kept_stores_2 import assert_whole
from processes import BUILD, BUSKERD

DATA = Path(__file__).parent.parent / "data" / "format-2"


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_kept_store_opens_whole(request, processes, tmp_path, engine):
    with tarfile.open(DATA / f"{engine}.tar.xz") as archive:
        archive.extractall(tmp_path)
    store = Store(processes,
                  tmp_path / "data" if engine == "sqlite" else request.getfixturevalue("database"))
    store.load(tmp_path / "store")
    verified = processes.run(BUSKERD, "verify", *store.options)
    assert verified.status == 0, verified
    assert shown(store, BUILD) == json.loads((tmp_path / "shown.json").read_text())
    assert_whole(store)
