"""Store and forward, while the device, the forwarder and the hub are killed."""

import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time

import pytest
from processes import BUILD, BUSKER, BUSKERD, wait_until
from streams import content, info, lines, objects, succeed, wait_for_start

FROM, TO = "stream:readings", "stream:all"


@pytest.fixture
def device(processes):
    return processes.broker()


@pytest.fixture
def hub(processes):
    return processes.broker()


def forward(device, hub, *options):
    return device.start("forward", FROM, hub.url, TO, *options)


def forward_once(device, hub, *options):
    forwarder = forward(device, hub, "--once", *options)
    assert forwarder.wait() == 0, forwarder


def wait_for_end(broker, end, address=TO):
    wait_until(lambda: info(broker, address)["end"] >= end, f"{end} messages in {address}")


def restart_with(broker, data):
    """Starts it again on a copy of this folder, or on an empty one."""
    broker.process.kill()
    shutil.rmtree(broker.data)
    if data:
        shutil.copytree(data, broker.data)
    broker.start_again()


def test_each_message_arrives_once_and_in_order_whatever_is_killed(device, hub):
    seed = int(os.environ.get("BUSKER_SEED", random.randrange(1 << 32)))
    print(f"BUSKER_SEED={seed}")
    chance = random.Random(seed)
    succeed(device, "retain", FROM, "--acked")
    forwarder = forward(device, hub, "--group", "hub")
    publisher = device.start("pub", FROM, stdin=subprocess.PIPE)
    enough, sent = threading.Event(), []

    def feed():
        with publisher.popen.stdin as pipe:
            while not enough.wait(0.002):
                sent.append(lines(20 * len(sent), 20 * len(sent) + 20, width=100))
                pipe.write(sent[-1])

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        for victims in chance.sample(["d", "f", "f", "h", "hf", "dfh"], 6):
            wait_for_end(hub, info(hub, TO)["end"] + 1)
            time.sleep(chance.random() / 50)
            brokers = [broker for key, broker in (("d", device), ("h", hub)) if key in victims]
            for process in [broker.process for broker in brokers] + [forwarder] * ("f" in victims):
                process.kill()
            for broker in brokers:
                broker.start_again()
            if "f" in victims:
                forwarder = forward(device, hub, "--group", "hub")
    finally:
        enough.set()
        feeder.join()
    assert publisher.wait() == 0
    assert wait_for_start(device, FROM, 20 * len(sent)) == 20 * len(sent)
    assert forwarder.stop() == 0, forwarder
    assert content(hub, TO).splitlines() == b"".join(sent).splitlines()
    assert info(device, FROM + ".dead.hub")["end"] == 0


def test_messages_stay_whole_and_devices_share_a_stream(processes, device, hub):
    messages = [{"payload": "a", "key": "k", "type": "shop.Sold", "headers": {"via": ["x", "y"]}},
                {"payload_base64": "/wA="}, {"payload": ""}, {"payload": "big" * 100_000}]
    other = processes.broker()
    forward_once(device, hub)
    for each in device, other:
        succeed(each, "pub", FROM, "--json", stdin="\n".join(map(json.dumps, messages)).encode())
    for each in device, other, device:
        forward_once(each, hub)
    local = {"address", "attempt", "offset", "time"}
    assert [{name: value for name, value in message.items() if name not in local}
            for message in objects(content(hub, TO, "--json"))] == messages * 2

    over_a_window = random.randbytes(6 << 20)
    succeed(device, "pub", FROM, "--file", "-", stdin=over_a_window)
    forward_once(device, hub)
    assert succeed(hub, "sub", TO, "--from", 8, "--count", 1, "--raw") == over_a_window


def test_what_has_expired_is_reported_and_is_no_loss_once_it_is_gone(device, hub):
    succeed(device, "pub", FROM, "first")
    succeed(device, "pub", FROM, "--expires", "1ms", stdin=lines(0, 3))
    forwarder = forward(device, hub, "--once", "--group", "hub")
    assert forwarder.wait() == 0 and "skipped 3 of the messages, which had" in forwarder.err
    succeed(device, "retain", FROM, "--acked")
    wait_for_start(device, FROM, 4)
    hub.restart()
    succeed(device, "pub", FROM, "last")
    forward_once(device, hub, "--group", "hub")
    assert content(hub, TO) == b"first\nlast\n"


def test_a_full_hub_is_waited_out_and_the_device_keeps_what_it_lacks(processes, device):
    hub = processes.broker("--max-store", "1MiB")
    sent = lines(0, 3000, width=1000)
    succeed(device, "pub", FROM, stdin=sent)
    succeed(device, "retain", FROM, "--acked")
    forwarder = forward(device, hub, "--group", "hub")
    forwarder.wait_err("full.*trying again")
    hub.options = ()
    hub.restart()
    wait_for_start(device, FROM, 3000)
    assert content(hub, TO) == sent


def test_what_retention_removed_is_reported(device, hub):
    succeed(device, "pub", FROM, "first")
    forward_once(device, hub)
    succeed(device, "pub", FROM, stdin=lines(0, 5))
    succeed(device, "retain", FROM, "--bytes", 1)
    wait_for_start(device, FROM, 6)
    succeed(device, "retain", FROM, "--clear")
    for later in b"", b"last":
        succeed(device, "pub", FROM, stdin=later)
        forwarder = forward(device, hub, "--once")
        assert forwarder.wait() == 1 and "lost 5 of the messages" in forwarder.err, forwarder
    forward_once(device, hub)
    assert content(hub, TO) == b"first\nlast\n"


def test_a_stream_that_is_replaced_is_not_read_from_the_old_place(device, hub):
    options = "--name", "pump", "--group", "hub"
    succeed(device, "pub", FROM, stdin=lines(0, 2, "old"))
    forward_once(device, hub, *options)
    hub.process.pause()
    forwarder = forward(device, hub, *options)
    forwarder.wait_err("waiting for the hub")
    restart_with(device, None)
    succeed(device, "pub", FROM, stdin=lines(0, 3, "new"))
    succeed(device, "retain", FROM, "--acked")
    hub.process.resume()
    assert forwarder.wait() == 1 and "has been replaced" in forwarder.err, forwarder
    forward_once(device, hub, *options)
    assert content(hub, TO) == lines(0, 2, "old") + lines(0, 3, "new")


def test_a_device_that_went_back_is_refused(device, hub, tmp_path):
    succeed(device, "pub", FROM, "a")
    device.process.stop()
    shutil.copytree(device.data, tmp_path / "copy")
    device.start_again()
    succeed(device, "pub", FROM, "b")
    forward_once(device, hub)
    restart_with(device, tmp_path / "copy")
    for forwarder in (forward(device, hub, *options) for options in ([], ["--once"])):
        assert forwarder.wait() == 1 and "may have been restored" in forwarder.err, forwarder


def take_image(device, folder):
    device.process.stop()
    shutil.copytree(device.data, folder)
    device.start_again()


def test_clones_of_an_empty_stream_each_deliver_all_of_theirs(processes, device, hub, tmp_path):
    succeed(device, "retain", FROM, "--acked")
    take_image(device, tmp_path / "image")
    clone = processes.broker()
    restart_with(clone, tmp_path / "image")
    sent = {"a": lines(0, 10, "a"), "b": lines(0, 15, "b")}
    forward(device, hub, "--group", "hub").wait_err("forwarding")
    succeed(clone, "pub", FROM, stdin=sent["b"])
    forward_once(clone, hub, "--group", "hub")
    succeed(device, "pub", FROM, stdin=sent["a"])
    wait_for_end(hub, 25)
    assert content(hub, TO) == sent["b"] + sent["a"]


@pytest.mark.parametrize("count", [3, 5])
def test_a_copy_that_grew_to_the_hubs_place_refuses_and_keeps_its_messages(device, hub, tmp_path,
                                                                           count):
    succeed(device, "retain", FROM, "--acked")
    succeed(device, "pub", FROM, "first")
    forward_once(device, hub, "--group", "hub")
    wait_for_start(device, FROM, 1)
    take_image(device, tmp_path / "image")
    succeed(device, "pub", FROM, stdin=b"same\n" * 3)
    forward_once(device, hub, "--group", "hub")
    restart_with(device, tmp_path / "image")
    succeed(device, "pub", FROM, stdin=b"same\n" * count)
    forward(device, hub, "--group", "hub", "--once").assert_fails(1, "cloned", "new name")
    forward_once(device, hub, "--group", "hub", "--name", "second")
    assert content(hub, TO) == b"first\n" + b"same\n" * (3 + count)


def test_files_that_are_put_back_under_a_running_forwarder_are_noticed(device, hub, tmp_path):
    succeed(device, "pub", FROM, "first")
    forward_once(device, hub, "--group", "hub")
    take_image(device, tmp_path / "copy")
    forwarder = forward(device, hub, "--group", "hub")
    succeed(device, "pub", FROM, stdin=lines(0, 3, "old"))
    wait_for_end(hub, 4)
    forwarder.pause()
    restart_with(device, tmp_path / "copy")
    succeed(device, "pub", FROM, stdin=lines(0, 5, "new"))
    forwarder.resume()
    assert forwarder.wait() == 1 and "may have been restored" in forwarder.err, forwarder
    assert objects(succeed(device, "info", FROM, "--json"))[0]["backlog"] >= 5
    assert content(hub, TO) == b"first\n" + lines(0, 3, "old")


def test_acks_that_were_under_way_release_nothing_in_files_that_are_put_back(device, hub, tmp_path):
    succeed(device, "pub", FROM, "first")
    forward_once(device, hub, "--group", "hub")
    take_image(device, tmp_path / "copy")
    forwarder = forward(device, hub, "--group", "hub")
    succeed(device, "pub", FROM, "old")
    wait_until(lambda: not objects(succeed(device, "info", FROM, "--json"))[0]["backlog"], "acks")
    hub.process.pause()
    succeed(device, "pub", FROM, stdin=lines(0, 3, "old"))
    wait_for_end(device, 5, FROM)
    device.process.pause()
    hub.process.resume()
    wait_for_end(hub, 5)
    forwarder.pause()
    restart_with(device, tmp_path / "copy")
    succeed(device, "pub", FROM, stdin=lines(0, 6, "new"))
    forwarder.resume()
    assert forwarder.wait() == 1 and "may have been restored" in forwarder.err, forwarder
    assert objects(succeed(device, "info", FROM, "--json"))[0]["backlog"] == 6


def test_a_restored_hub_is_sent_what_its_backup_lacks(processes, device, hub):
    forward(device, hub)
    succeed(device, "pub", FROM, "a")
    wait_for_end(hub, 1)
    assert processes.run(BUSKERD, "backup", "--data", hub.data, "saved").status == 0
    succeed(device, "pub", FROM, "b")
    wait_for_end(hub, 2)
    hub.process.kill()
    shutil.rmtree(hub.data)
    assert processes.run(BUSKERD, "restore", "--data", hub.data, "saved").status == 0
    succeed(device, "pub", FROM, "c")
    hub.start_again()
    wait_for_end(hub, 3)
    assert content(hub, TO) == b"a\nb\nc\n"


def test_a_second_forwarder_takes_over(device, hub):
    first = forward(device, hub)
    first.wait_err("forwarding")
    forward(device, hub).wait_err("forwarding")
    succeed(device, "pub", FROM, "a")
    assert first.wait() == 1
    wait_for_end(hub, 1)
    assert content(hub, TO) == b"a\n"


def test_the_hub_may_need_keys_of_its_own(processes, device):
    for name in "hub", "pump", "stranger":
        assert processes.run(BUSKER, "keygen", name).status == 0
    hub = processes.broker("--key", "hub", "--allow", "pump")
    succeed(device, "pub", FROM, "a")
    forward(device, hub, "--key", "stranger", "--hub-key", "hub").assert_fails(1, "key")
    forward_once(device, hub, "--key", "pump", "--hub-key", "hub")
    assert succeed(hub, "--key", "pump", "--server-key", "hub", "sub", TO, "--count", 1) == b"a\n"


@pytest.mark.parametrize("right", ["consume", "publish"])
def test_a_right_that_is_taken_away_is_reported_once_and_waited_for(processes, tmp_path, right):
    def grant(address):
        (tmp_path / "rights.ini").write_text(
            f"key = hub\nallow = root\n[access pump]\nkey = pump\n{right} = {address}\n")

    for name in "hub", "root", "pump":
        assert processes.run(BUSKER, "keygen", name).status == 0
    grant("stream:*")
    guarded, plain = processes.broker("--config", "rights.ini"), processes.broker()
    root = "--key", "root", "--server-key", "hub"
    if right == "consume":
        device, hub, at_device, at_hub, flag = guarded, plain, root, (), "--server-key"
    else:
        device, hub, at_device, at_hub, flag = plain, guarded, (), root, "--hub-key"
    forwarder = forward(device, hub, "--group", "hub", "--key", "pump", flag, "hub")
    succeed(device, *at_device, "pub", FROM, "a")
    succeed(hub, *at_hub, "sub", TO, "--count", 1)
    grant("stream:other")
    guarded.process.send_signal(signal.SIGHUP)
    forwarder.wait_err(right)
    succeed(device, *at_device, "pub", FROM, "b")
    grant("stream:*")
    guarded.process.send_signal(signal.SIGHUP)
    assert succeed(hub, *at_hub, "sub", TO, "--count", 2) == b"a\nb\n"
    assert forwarder.stop() == 0 and forwarder.err.count(right) == 1, forwarder


def test_what_cannot_be_forwarded_is_refused(processes, device):
    hub = processes.broker("--max-payload", "1KiB")
    device.run("forward", FROM, hub.url).assert_fails(2, "missing stream:TO")
    device.run("forward", "topic:a", hub.url, TO).assert_fails(2, "topic:a is not one")
    device.run("forward", FROM, hub.url, "queue:a").assert_fails(2, "queue:a is not one")
    device.run("forward", FROM, "hub", TO).assert_fails(2, "hub")
    forward(device, hub, "--hub-key", "k").assert_fails(2, "needs --identity")
    device.run("forward", FROM, device.url, FROM).assert_fails(1, "into itself")
    succeed(device, "pub", FROM, stdin=b"small\n" + b"x" * 2000 + b"\nlater")
    forwarder = forward(device, hub)
    assert forwarder.wait() == 1 and f"offset 1 of {FROM}" in forwarder.err, forwarder
    assert content(hub, TO) == b"small\n"


def test_the_device_example_stores_while_the_hub_is_away(processes, hub):
    def record(first, end):
        device = processes.start(BUILD / "examples" / "device", "data", hub.url,
                                 stdin=subprocess.PIPE)
        device.popen.stdin.write(lines(first, end))
        device.popen.stdin.flush()
        device.wait_for(lambda: device.out.count(b"stored") == end - first, "its readings")
        return device

    hub.process.pause()
    record(0, 10).kill()
    hub.process.resume()
    record(10, 20).kill()
    device = record(20, 30)
    wait_for_end(hub, 30, FROM)
    device.popen.stdin.close()
    assert device.wait() == 0, device
    assert content(hub, FROM) == lines(0, 30)
