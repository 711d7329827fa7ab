"""build-release says what to do where the released commit cannot be had."""

import shutil

from release import ROOT


def copy_script(tmp_path):
    (tmp_path / "tests/upgrade").mkdir(parents=True)
    return shutil.copy(ROOT / "tests/upgrade/build-release", tmp_path / "tests/upgrade")


def test_in_a_source_archive(processes, tmp_path):
    processes.run(copy_script(tmp_path)).assert_fails(1, "source archive", "git clone")


def test_in_a_shallow_clone(processes, tmp_path):
    clone = processes.run("git", "clone", "--depth=1", "--no-checkout", ROOT.as_uri(), tmp_path)
    assert clone.status == 0, clone
    processes.run(copy_script(tmp_path)).assert_fails(1, "shallow", "git fetch --unshallow")
