"""Key files, and the three ways in which keys fail to agree."""

import json
import re
import resource
import shutil
import signal

import pytest
import zmq.auth
from processes import BUILD, BUSKER, BUSKERD

ALICE = ["--key", "alice", "--server-key", "hub"]


@pytest.fixture
def keys(processes, tmp_path):
    for name in "hub", "alice", "bob":
        assert processes.run(BUSKER, "keygen", name).status == 0
    return tmp_path


@pytest.fixture
def locked(processes, keys):
    return processes.broker("--key", "hub", "--allow", "alice")


def test_keygen_writes_a_pair_that_zeromq_reads(processes, tmp_path):
    made = processes.run(BUSKER, "keygen", "k", umask=0)
    assert (made.status, made.out) == (0, b"")
    public, secret = zmq.auth.load_certificate(tmp_path / "k_secret")
    assert zmq.curve_public(secret) == public
    assert zmq.auth.load_certificate(tmp_path / "k") == (public, None)
    assert (tmp_path / "k_secret").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "k").stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize("taken", ["k", "k_secret"])
def test_keygen_replaces_nothing(processes, tmp_path, taken):
    (tmp_path / taken).write_text("precious")
    processes.run(BUSKER, "keygen", "k").assert_fails(1, f"{taken} exists")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {taken: "precious"}


def test_keygen_leaves_nothing_when_it_fails(processes, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    processes.run(BUSKER, "keygen", "k", preexec_fn=limit_file_size).assert_fails(1, "cannot write")
    processes.run(BUSKER, "keygen", "absent/k").assert_fails(1, "absent/k", "No such file")
    processes.run(BUSKER, "keygen", "k_secret").assert_fails(2, "k_secret")
    assert list(tmp_path.iterdir()) == []


def test_a_long_path_is_not_cut(processes, tmp_path):
    path = tmp_path / ("d" * 200) / ("k" * 200)
    path.parent.mkdir()
    assert processes.run(BUSKER, "keygen", path).status == 0
    broker = processes.broker("--key", path, "--allow", path)
    assert broker.run("--key", path, "--server-key", path, "pub", "topic:a", "m").status == 0


def test_position_tells_the_key_file_from_the_message_key(locked):
    sub = locked.subscribe("sub", "topic:a", "--json", "--count", 1, *ALICE)
    assert locked.run(*ALICE, "pub", "topic:a", "m", "--key", "customer-7").status == 0
    assert sub.wait() == 0
    assert json.loads(sub.out)["key"] == "customer-7"
    locked.run("pub", "topic:a", "m", *ALICE).assert_fails(2, "give --identity FILE")
    locked.run("--key", "alice", "pub", "topic:a", "m").assert_fails(2, "needs --server-key")


@pytest.mark.parametrize("options, cause", [
    (["--key", "bob", "--server-key", "hub"], "refused"),
    (["--key", "alice", "--server-key", "bob"], "server key"),
    ([], "encrypted"),
], ids=["refused key", "wrong server key", "plain client"])
def test_keys_that_do_not_agree_say_how(locked, options, cause):
    locked.run(*options, "pub", "topic:a", "m").assert_fails(1, cause)
    assert locked.run(*ALICE, "pub", "topic:a", "m").status == 0


def test_a_client_with_keys_refuses_a_plain_broker(broker, keys):
    broker.run(*ALICE, "pub", "topic:a", "m").assert_fails(1, "encrypt")


def test_allow_takes_files_and_directories(processes, keys):
    (keys / "clients" / "old").mkdir(parents=True)
    (keys / "clients" / "README").write_text("One public key for each client.\n")
    zmq.auth.create_certificates(keys / "clients", "carol")
    shutil.copy(keys / "bob_secret", keys / "clients")
    broker = processes.broker("--key", "hub_secret", "--allow", "clients", "--allow", "alice")
    for key, status in [("alice", 0), ("clients/carol.key", 0), ("bob", 1)]:
        pub = broker.run("--key", key, "--server-key", "hub", "pub", "topic:a", "m")
        assert pub.status == status, pub
    assert "skipped: clients/README" in broker.process.err


def test_allow_must_find_a_key(processes, keys):
    (keys / "empty").mkdir()
    for path, cause in [("empty", "holds no public keys"), ("absent", "No such file")]:
        buskerd = processes.run(BUSKERD, "--listen", "ipc://b", "--key", "hub", "--allow", path)
        buskerd.assert_fails(1, path, cause)


def test_files_saved_on_windows_read_the_same(locked, keys):
    for name in "alice_secret", "hub":
        text = (keys / name).read_bytes()
        (keys / name).write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n").rstrip())
    assert locked.run(*ALICE, "pub", "topic:a", "m").status == 0


def with_secret(value):
    return lambda text: re.sub(r'secret-key = ".*"', f'secret-key = "{value}"', text).encode()


@pytest.mark.parametrize("damage, cause", [
    (lambda text: b"", "holds no public-key"),
    (lambda text: text[:text.index("    secret-key")].encode(), "holds no secret-key"),
    (lambda text: text[:-10].encode(), "damaged"),
    (lambda text: text.replace("    secret-key", "  secret-key").encode(), "damaged"),
    (lambda text: text.replace("    secret-key", "            secret-key").encode(), "damaged"),
    (lambda text: text.replace("\ncurve", "\nother").encode(), "holds no public-key"),
    (lambda text: text.encode("utf-16"), "not UTF-8"),
    (lambda text: b"#" * 100_000, "too large"),
    (with_secret("short"), "secret-key is not a key"),
    (with_secret("~" * 40), "secret-key is not a key"),
    (with_secret("0" * 40), "secret-key is not a key"),
    (with_secret("1" * 40), "not a pair"),
])
def test_a_damaged_key_is_named_and_never_shown(processes, tmp_path, damage, cause):
    assert processes.run(BUSKER, "keygen", "k").status == 0
    path = tmp_path / "k_secret"
    secret = zmq.auth.load_certificate(path)[1].decode()
    path.write_bytes(damage(path.read_text()))
    for argv in [[BUSKER, "--key", "k", "--server-key", "k", "sub", "topic:a"],
                 [BUSKERD, "--listen", "ipc://b", "--key", "k", "--allow", "k"]]:
        refused = processes.run(*argv)
        refused.assert_fails(1, "k_secret", cause)
        assert refused.out == b""
        assert secret[:10] not in refused.err


def test_a_public_file_alone_is_no_key(processes, keys):
    (keys / "alice_secret").unlink()
    processes.run(BUSKER, *ALICE, "sub", "topic:a").assert_fails(1, "alice_secret", "No such file")


def test_a_revoked_key_is_reported_once_and_works_again_when_it_returns(processes, keys):
    (keys / "allowed").mkdir()
    for name in "alice", "bob":
        shutil.copy(keys / name, keys / "allowed")
    broker = processes.broker("--key", "hub", "--allow", "allowed")
    worker = broker.subscribe(*ALICE, "work", "queue:q", "--", "cat")
    reader = broker.subscribe(*ALICE, "sub", "stream:s")
    (keys / "allowed/alice").unlink()
    broker.process.send_signal(signal.SIGHUP)
    for client in worker, reader:
        client.wait_err("our key was refused")
    shutil.copy(keys / "alice", keys / "allowed")
    broker.process.send_signal(signal.SIGHUP)
    bob = ["--key", "bob", "--server-key", "hub"]
    for address in "queue:q", "stream:s":
        assert broker.run(*bob, "pub", address, "back").status == 0
    reader.wait_out("back")
    assert worker.err.count("refused") == reader.err.count("refused") == 1
    assert broker.process.err.count("refused the key") == 1


def test_the_library_reads_key_files_and_never_shows_a_secret(processes, keys, locked):
    def publish(key, server_key="hub"):
        return processes.run(BUILD / "tests/programs/keyed_publish", locked.url, key, server_key)

    assert (publish("alice").status, publish("alice_secret").status) == (0, 0)
    assert publish("bob").status == 1
    whole = (keys / "alice_secret").read_text()
    secret, other = (zmq.auth.load_certificate(keys / f"{name}_secret")[1].decode()
                     for name in ("alice", "bob"))
    (keys / "cut_secret").write_text(whole.replace(secret + '"', secret))
    (keys / "mixed_secret").write_text(whole.replace(secret, other))
    for key, cause in ("cut", "is damaged"), ("mixed", "not a pair"), ("gone", "No such file"):
        failed = publish(key)
        assert (failed.status, failed.out) == (1, b"")
        assert cause in failed.err and secret not in failed.err
