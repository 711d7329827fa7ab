"""The HTTP and mail storages, against servers on loopback."""

import contextlib
import json
import random
import re
import socket
import ssl
import subprocess
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from effect_servers import HttpServer, SmtpServer
from processes import BUILD, BUSKER, wait_until

PROGRAM = BUILD / "tests" / "programs" / "effects"
SENDER = "shop@example.org"
ANN = "ann@example.org"
SECRET = "hunter2"


def pairs(fields):
    for name, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            yield name, value


class App:
    """tests/programs/effects.c"""

    def __init__(self, processes, env=None, folder="data", **settings):
        self.launch = lambda: processes.start(
            PROGRAM, folder, *(f"{name}={value}" for name, value in pairs(settings)),
            stdin=subprocess.PIPE, env=env)
        self.processes = processes
        self.jobs = 0
        self.start()

    def start(self):
        self.process = self.launch()
        self.asked = 0

    def ask(self, line):
        self.process.popen.stdin.write(line.encode() + b"\n")
        self.process.popen.stdin.flush()
        self.asked += 1
        self.process.wait_for(lambda: self.process.out.count(b"\n") == self.asked, line[:40])
        return self.process.out.decode().split("\n")[-2]

    def send(self, kind, **fields):
        self.ask(" ".join([kind, *(
            f"{name}={(value if isinstance(value, bytes) else value.encode()).hex()}"
            for name, value in pairs(fields))]))
        self.jobs += 1

    def status(self):
        *numbers, error, text = self.ask("status").split("|", 5)
        offset, rebuilding, at, attempts = map(int, numbers)
        return SimpleNamespace(offset=offset, rebuilding=rebuilding, at=at, attempts=attempts,
                               error=error, text=text)

    def wait_status(self, condition):
        def check():
            status = seen["latest"] = self.status()
            return condition(status) and status

        seen = {}
        return wait_until(check, seen)

    def settle(self):
        self.wait_status(lambda now: now.offset == self.jobs and not (now.error or now.rebuilding))

    def stuck(self, cause, attempts=1):
        """Waits until the latest job has failed for this cause."""
        status = self.wait_status(lambda now: now.error and now.at == self.jobs - 1
                                  and now.attempts >= attempts and cause in now.text)
        assert status.offset < self.jobs
        assert SECRET not in status.text + self.process.err
        return status

    def refuses(self, cause, kind, **fields):
        self.send(kind, **fields)
        self.stuck(cause)
        self.ask(f"skip {self.jobs - 1}")

    def busker(self, *args):
        return self.processes.run(BUSKER, "-s", self.ask("url"), *args)

    def projection(self, verb, *options):
        return self.busker("projection", verb, "test", "sender", *options)

    def dead(self):
        self.settle()
        listing = self.projection("dead", "--json")
        assert listing.status == 0, listing
        return [json.loads(line) for line in listing.out.splitlines()]

    def close(self):
        self.process.popen.stdin.close()
        assert self.process.wait() == 0, self.process
        assert self.process.out.count(b"\n") == self.asked  # libcurl printed nothing


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@pytest.fixture
def web(cleanup):
    return cleanup(HttpServer())


@pytest.fixture
def post(cleanup):
    return cleanup(SmtpServer())


@pytest.fixture
def start(processes, web, post):
    """Starts the program, by default with both storages aimed at the two servers."""
    apps = []

    def start(**settings):
        settings = dict(base=web.url, smtp=post.url, sender=SENDER, plaintext=1) | settings
        apps.append(App(processes, **{k: v for k, v in settings.items() if v is not None}))
        return apps[-1]

    yield start
    for app in apps:
        app.close()


@pytest.fixture(params=["http", "mail"])
def either(request, web, post):
    """A server, and a way to have a numbered message sent to it."""
    if request.param == "http":
        return web, lambda app, n: app.send("http", body=str(n)), lambda got: int(got.body)
    return post, lambda app, n: app.send("mail", to=ANN, text=str(n)), lambda got: int(got.text)


def make_certificate(folder, name):
    subprocess.run("openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out ca.pem "
                   f"-subj /CN=test -addext subjectAltName={name}".split(),
                   cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    return SimpleNamespace(context=context, file=folder / "ca.pem")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"), "IP:127.0.0.1")


def test_requests_arrive_as_declared_and_in_order_on_one_connection(start, web):
    app = start(base=web.url + "/v1", name=["Authorization", "X-Tier"], value=["Bearer t", "gold"])
    body = random.Random(1).randbytes(1_200_000)  # large enough for libcurl to want an Expect
    app.send("http", url="orders?full=1", body=body, name=["x-tier", "X-Empty"], value=["é", " "])
    app.send("http", method="PUT", url="/users/", escaped="a/b?c#d é\r\n", body="{}",
             name="Content-Type", value="application/json")
    for method in "DELETE", "HEAD", "POST":
        app.send("http", method=method)
    app.settle()

    assert [(got.method, got.path, got.body) for got in web.received] == [
        ("POST", "/v1/orders?full=1", body),
        ("PUT", "/v1/users/a%2Fb%3Fc%23d%20%C3%A9%0D%0A", b"{}"),
        ("DELETE", "/v1", b""), ("HEAD", "/v1", b""), ("POST", "/v1", b"")]
    first, second = (got.headers for got in web.received[:2])
    assert first.get_all("X-Tier") == ["é".encode().decode("latin-1")]
    assert (first["Authorization"], first["X-Empty"], first["Expect"]) == ("Bearer t", "", None)
    assert first["Content-Type"] == "application/octet-stream"
    assert (second.get_all("Content-Type"), second["X-Tier"]) == (["application/json"], "gold")
    assert len({got.key for got in web.received}) == 5
    assert web.connections == 1


def test_a_projector_reads_over_http_within_a_bound(start, web):
    web.pages = {"/rate": (200, b"1.\0" * 100), "/none": (404, b"?" * 301),
                 "/big": (200, b"x" * 301), "/broken": (500, b""), "/empty": (200, b"")}
    app = start(max_response=300)
    app.refuses("the response is over 300 bytes", "http", fetch="big")
    app.refuses("status 500", "http", fetch="broken")
    for page in "rate", "none", "empty":
        app.send("http", fetch=page, url="big")  # an intent's response may be cut short
    app.settle()
    assert [got.body for got in web.received if got.method == "POST"] == [
        b"1.\0" * 100, b"absent", b""]


def test_text_cannot_change_a_request(start, web):
    app = start()
    for cause, fields in [
        ("X-Name has a control character", dict(name="X-Name", value=SECRET + "\r\nX-Admin: 1")),
        ("control character", dict(name="X-Name", value="a\nb")),
        ("control character", dict(name="X-Name", value="a\0b")),
        ("not a token", dict(name="X-Admin: 1\r\nX", value="a")),
        ("not a token", dict(name="", value="a")),
        ("cannot be set", dict(name="content-length", value="0")),
        ("cannot be set", dict(name="Idempotency-Key", value="mine")),
        ("over 8192 bytes", dict(name="X", value="a" * 8192)),
        ("at most 100 headers", dict(name=["X"] * 101)),
        ("method", dict(method="GET /admin HTTP/1.1\r\nX:")),
        ("method", dict(method="CONNECT")),
        ("no body", dict(method="HEAD", body="x")),
        ("needs bsk_url_escape", dict(url="a HTTP/1.1\r\nX-Admin: 1")),
        ("a path below it", dict(url=web.url + "/admin")),
        (". or ..", dict(url="users/", escaped="..")),
        (". or ..", dict(url="users/%2e%2E%2fadmin")),
        (". or ..", dict(url="users/a%00/../admin")),
        ("at most 8192 bytes", dict(url="a" * 8192)),
        ("does not fit", dict(escaped="/" * 22)),
        ("takes only bsk_intend_email", dict(storage="mail")),
    ]:
        app.refuses(cause, "http", **fields)
    app.send("http", url="@" + web.address)
    app.settle()
    assert [got.path for got in web.received] == ["/@" + web.address]
    assert app.ask("count") == "1"


def test_only_http_is_spoken_and_no_redirect_or_unasked_proxy_is_followed(start, web, cleanup,
                                                                          tmp_path):
    proxy = cleanup(HttpServer())
    (tmp_path / "private").write_text("private")
    web.pages = {"/moved": (307, b"")}
    app = start(base=None, env=dict(http_proxy=proxy.url, all_proxy=proxy.url, no_proxy="",
                                    NO_PROXY=""))
    app.refuses("scheme must be one of http,https", "http", fetch=f"file://{tmp_path}/private")
    app.refuses("scheme must be", "http", url=f"gopher://ann:{SECRET}@{web.address}/")
    app.refuses("malformed", "http", url=web.address)
    app.refuses(f"POST to {web.address}: status 307", "http",
                url=f"http://ann:{SECRET}@{web.address}/moved")
    assert {got.path for got in web.received} == {"/moved"}
    assert not proxy.connections
    app.close()

    app = start(proxy=proxy.url, env=dict(no_proxy="*"))
    app.send("http", url="far")
    assert proxy.wait_for(1)[0].path == web.url + "/far"


def test_mail_arrives_as_declared_in_short_ascii_lines_on_one_connection(start, post):
    app = start(sender_name="Café, \"Zoë\" <x@y>")
    crowd = [f"reader-{n}@example.org" for n in range(97)]
    pieces = [".", "\n.\n", "\r\n.\r\n", "\r.\r", "RCPT TO:<eve@example.org>", " \n", "=41", "日本語",
              "\0", "x" * 1200, "\n"]
    letters = [
        ("Your order (no. 7)", "Thanks.\n"),
        ("Grüße aus 東京 🎉 " * 20, "".join(random.Random(2).choices(pieces, k=3000))),
        ("=?UTF-8?Q?a=0D=0ABcc:_eve@example.org?=", "."),
        ("long " * 400 + "end", "\n\nBcc: eve@example.org\r"),
        ("", ""),
    ]
    for subject, text in letters:
        app.send("mail", to=[ANN, "o'neil+x@example.org"], cc=crowd, bcc="boss@example.org",
                 subject=subject, text=text)
    app.settle()

    for got, (subject, text) in zip(post.received, letters, strict=True):
        assert got.headers.get("Subject", "") == subject
        assert got.text == re.sub("\r\n|\r|\n", "\r\n", text)
        assert got.sender == f"<{SENDER}>"
        assert got.recipients == [
            f"<{each}>" for each in (ANN, "o'neil+x@example.org", *crowd, "boss@example.org")]
        assert got.headers["To"] == f"{ANN}, o'neil+x@example.org"
        assert [each.addr_spec for each in got.headers["Cc"].addresses] == crowd
        assert b"boss" not in got.raw
        (sender,) = got.headers["From"].addresses
        assert (sender.display_name, sender.addr_spec) == ("Café, \"Zoë\" <x@y>", SENDER)
        assert got.headers["Date"].datetime
        assert re.fullmatch(r"<[-0-9a-z]+@example\.org>", got.key)
        assert got.headers.get_content_type() == "text/plain" and not got.headers.defects
        lines = got.raw.split(b"\r\n")
        assert [line for line in lines if not re.fullmatch(rb"[\t -~]{0,78}", line)] == []
    assert b"\r\nSubject: Your order (no. 7)\r\n" in post.received[0].raw
    assert len({got.key for got in post.received}) == len(letters)
    assert post.connections == 1


def test_text_cannot_add_a_header_or_a_recipient(start, post):
    app = start()
    for address in (f"{ANN}>\r\nRCPT TO:<eve@example.org", f"{ANN}, eve@example.org", f"{ANN}\n",
                    f"Ann <{ANN}>", "eve%example.net@example.org", "ann", "@example.org", ""):
        app.refuses("is not one plain mail address", "mail", to=ANN, bcc=address)
    for cause, fields in [
        ("subject has a control character", dict(to=ANN, subject="hi\r\nBcc: eve@example.org")),
        ("subject has a control character", dict(to=ANN, subject="hi\n\nbody")),
        ("subject is not UTF-8", dict(to=ANN, subject=b"\xf0")),
        ("subject is over", dict(to=ANN, subject="x" * 4097)),
        ("text is not UTF-8", dict(to=ANN, text=b"\xff")),
        ("needs a recipient", dict(text="hi")),
        ("at most 100 recipients", dict(to=[ANN] * 100, cc=ANN)),
        ("takes only bsk_intend_http", dict(to=ANN, storage="http")),
    ]:
        app.refuses(cause, "mail", **fields)
    assert not post.connections


def test_a_mistyped_address_is_a_dead_letter_and_later_mail_goes_on(start, post):
    post.strangers = {"<gone@example.org>", "<late@example.org>"}
    app = start()
    app.send("mail", to=[ANN, "gone@example.org"], text="0")
    app.send("mail", to="late@example.org", text="1")
    app.send("mail", to=ANN, text="2")
    app.settle()
    post.status = 554
    app.send("mail", to=ANN, text="3")
    app.settle()
    post.heal()
    app.process.kill()
    app.start()

    dead = app.dead()
    assert [(each["offset"], each["reason"].removeprefix(f"mail: SMTP to {post.address}: "))
            for each in dead] == [(0, "status 550 for <gone@example.org>: who?"),
                                  (1, "status 550 for <late@example.org>: who?"),
                                  (3, "status 554: so be it")]
    assert [got.text for got in post.received] == ["2", "3"]
    assert json.loads(app.busker("projections", "test", "--json").out)["dead_letters"] == 3
    assert b"so be it" in app.projection("dead", "--offset", 3).out

    post.strangers.remove("<late@example.org>")
    assert app.projection("redrive", "--offset", 3).out == b"sent 1 dead letter\n"
    redrive = app.projection("redrive")
    assert redrive.status == 1 and "1 failed, and is kept" in redrive.err
    assert re.fullmatch(rb"offset 0 of partition 0: .*: who\?\nsent 1 dead letter\n", redrive.out)
    assert [(got.text, got.key) for got in post.received[2:]] == [
        (str(each["offset"]), f"<{each['stable_key']}@example.org>") for each in (dead[2], dead[1])]

    app.projection("discard").assert_fails(1, "--yes", "1 dead letter")
    assert app.projection("discard", "--partition", 1, "--yes").out.startswith(b"discarded 0")
    assert app.projection("discard", "--yes").out == b"discarded 1 dead letter\n"
    assert app.dead() == [] and len(post.received) == 4


def test_a_status_means_done_or_refused_for_good_or_try_again(start, web):
    done = [("POST", 201), ("POST", 303), ("DELETE", 404), ("DELETE", 410)]
    refused = [("POST", 400), ("POST", 404), ("PUT", 410), ("DELETE", 405), ("POST", 422)]
    again = [302, 401, 403, 408, 409, 425, 429, 500]
    words = f"no\r\n{SECRET}\n".encode()
    web.pages = {f"/{status}": (status, words) for status in range(200, 600)}
    app = start()
    for method, status in done + refused:
        app.send("http", method=method, url=str(status))
    app.settle()
    assert len(web.received) == len(done + refused)
    for status in again:
        app.refuses(f"status {status}", "http", url=str(status))
    assert [each["reason"] for each in app.dead()] == [
        f"http: {method} to {web.address}: status {status}: no  {SECRET}"
        for method, status in refused]


def test_retry_after_is_honoured_in_seconds_or_as_a_date(start, web):
    web.pages = {"/": (429, b""), "/rate": (503, b"")}
    app = start()
    for header, fields in [("3600", {}), (formatdate(time.time() + 3700, usegmt=True), {}),
                           ("3600", dict(fetch="rate"))]:
        web.retry_after = header
        app.send("http", **fields)
        assert re.search(r"retry after 3[67]\d\d s", app.stuck("retry after").text)
        time.sleep(0.1)  # its own backoff would have tried again after 10 ms
        assert len(web.received) == app.jobs
        app.ask(f"skip {app.jobs - 1}")


@pytest.mark.parametrize("setting, cause", [
    (f"base=ftp://ann:{SECRET}@127.0.0.1/", "the base URL: a URL's scheme"),
    (f"base=http://127.0.0.1/?token={SECRET}", "cannot have a query"),
    (f"proxy=gopher://ann:{SECRET}@127.0.0.1", "the proxy"),
    (f"smtp=http://ann:{SECRET}@127.0.0.1", "smtp,smtps"),
    ("sender=a@b\r\nRCPT TO:<eve@example.org>", "the sender"),
    ("sender_name=a\r\nBcc: eve@example.org", "the sender's name"),
    ("timeout=-1", "negative"),
])
def test_a_bad_option_is_refused_at_once(processes, post, setting, cause):
    program = processes.run(PROGRAM, "data", setting, f"smtp={post.url}", f"sender={SENDER}")
    program.assert_fails(1, cause)
    assert SECRET not in program.err


def test_tls_is_verified_and_mail_needs_it_by_default(start, post, cleanup, certificate):
    https = cleanup(HttpServer("https", certificate.context))
    smtps = cleanup(SmtpServer("smtps", certificate.context))
    starttls = cleanup(SmtpServer("smtp", certificate.context))
    login = dict(user="ann", password=SECRET, plaintext=0)
    app = start(base=https.url, **login)
    app.refuses("certificate", "http")
    app.refuses("STARTTLS", "mail", to=ANN)
    app.close()
    assert not https.received and not post.received

    for server in smtps, starttls:
        jobs, app = app.jobs, start(base=https.url, smtp=server.url, ca=certificate.file, **login)
        app.jobs = jobs
        app.send("http")
        app.send("mail", to=ANN)
        assert "denied" in app.stuck("Login denied").error
        server.password = SECRET
        app.settle()
        app.close()
        assert [(got.secure, got.login) for got in server.received] == [(True, ["ann", SECRET])]
    assert len(https.received) == 2


@pytest.mark.parametrize("scheme, trusted", [("smtps", False), ("smtp", False), ("smtp", True)])
def test_a_certificate_that_is_unknown_or_for_another_host_gets_nothing(
        start, cleanup, certificate, tmp_path, scheme, trusted):
    shown = make_certificate(tmp_path, "DNS:other.example.org" if trusted else "IP:127.0.0.1")
    https = cleanup(HttpServer("https", shown.context))
    smtp = cleanup(SmtpServer(scheme, shown.context))
    app = start(base=https.url, smtp=smtp.url, ca=(shown if trusted else certificate).file,
                plaintext=0)
    app.refuses("certificate", "http")
    app.refuses("certificate", "mail", to=ANN)
    assert not https.received and not smtp.received and app.dead() == []


def test_a_failing_server_is_visible_and_is_tried_again_under_the_same_key(start, either):
    server, send, number = either
    app = start()
    send(app, 0)
    app.settle()
    server.status = server.busy
    send(app, 1)
    assert server.address in app.stuck(f"status {server.busy}", attempts=3).text
    send(app, 2)
    server.heal()
    app.settle()
    first, *tries, last = server.received
    assert [number(got) for got in server.received] == [0, *[1] * len(tries), 2]
    assert [got.status for got in tries] == [server.busy] * (len(tries) - 1) + [server.healthy]
    assert len({got.key for got in tries}) == 1 and tries[0].key not in (first.key, last.key)
    assert app.ask("count") == "3"


def test_a_hanging_server_times_out(start, either):
    server, send, _ = either
    app = start(timeout=300)
    server.status = None
    send(app, 0)
    server.wait_for(1)
    assert app.stuck(server.address).error == "timeout"
    server.heal()
    app.settle()
    assert len({got.key for got in server.received}) == 1
    server.status = None  # so a mail server will not answer QUIT either
    app.close()


def test_closing_interrupts_a_transfer(start, web, post, cleanup):
    mute = cleanup(SmtpServer())
    mute.mute = True
    web.status = post.status = None
    apps = [start(folder=f"data{n}", timeout=3600_000, smtp=smtp.url)
            for n, smtp in enumerate([post, post, post, mute])]
    apps[0].send("http")
    apps[1].send("http", fetch="rate")
    for app in apps[2:]:
        app.send("mail", to=ANN)
    wait_until(lambda: len(web.received) == 2 and post.received and mute.connections, "the hangs")
    for app in apps:
        app.process.popen.stdin.close()
    for app in apps:
        app.close()

    post.heal()
    apps[2].start()
    apps[2].settle()
    first, second = post.received
    assert first.key == second.key
    post.status = None  # so it will not answer QUIT
    apps[2].close()


def test_an_absent_server_is_named(start, cleanup):
    unheard = cleanup(socket.socket())  # it holds the port, but does not listen
    unheard.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{unheard.getsockname()[1]}"
    app = start(base=f"http://{address}", smtp=f"smtp://{address}")
    app.refuses(f"POST to {address}: Failed to connect", "http")
    app.refuses(f"SMTP to {address}: Failed to connect", "mail", to=ANN)


def test_a_kill_on_either_side_of_an_effect_loses_nothing_and_a_rebuild_repeats_nothing(start,
                                                                                        either):
    server, send, number = either
    app = start()
    for n, status in enumerate([server.busy, None]):  # before it took effect; after, unconfirmed
        server.status = status
        seen = len(server.received)
        send(app, n)
        server.wait_for(seen + 1)
        app.process.kill()
        server.heal()
        app.start()
        app.settle()
    for n in range(2, 5):  # wherever the kill lands
        send(app, n)
        app.process.kill()
        app.start()
    app.settle()
    assert {number(got) for got in server.received if got.status == server.healthy} == {*range(5)}
    assert len({(number(got), got.key) for got in server.received}) == 5
    assert len({got.key for got in server.received}) == 5

    seen = len(server.received)
    app.ask("rebuild")
    send(app, 5)
    app.settle()
    assert [number(got) for got in server.received[seen:]] == [5]
    assert app.ask("count") == "6"


def test_two_applications_share_a_storage(start, either):
    server, send, number = either
    app = start(twin=1)
    for n in range(10):
        send(app, n)
    received = server.wait_for(20)
    assert sorted(map(number, received)) == sorted([*range(10)] * 2)
    assert len({got.key for got in received}) == 20
    assert server.connections <= 2
