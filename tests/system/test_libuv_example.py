"""The example that runs a bus on libuv's loop."""

from processes import BUILD

EXAMPLE = BUILD / "examples" / "libuv_loop"


def test_it_serves_and_tells_of_its_connection_across_a_restart(processes, broker):
    beats = broker.subscribe("sub", "topic:alive")
    service = processes.start(EXAMPLE, broker.url)
    service.wait_err("queue:echo: connected")
    assert broker.run("call", "queue:echo", "hello").out == b"hello"
    beats.wait_out("alive")
    beats.stop()
    broker.restart()
    for address in "queue:echo", "topic:alive":
        service.wait_err(rf"(?s){address}: disconnected: \w.*{address}: connected")
    assert broker.run("call", "queue:echo", "quit").out == b"quit"
    assert service.wait() == 0, service
