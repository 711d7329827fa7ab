"""HTTP and SMTP servers on loopback that keep what they are sent, and fail or hang when told to."""

import base64
import contextlib
import email
import email.policy
import http.server
import socketserver
import threading
from types import SimpleNamespace

from processes import wait_until


class Server(socketserver.ThreadingTCPServer):
    """`status` is its answer to the next message, and None means never to answer."""

    def __init__(self, handler, scheme, status, tls):
        super().__init__(("127.0.0.1", 0), handler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{scheme}://{self.address}"
        self.status = self.healthy = status
        self.tls = tls
        self.tls_at_once = scheme.endswith("s")
        self.received = []
        self.connections = 0
        self.closing = threading.Event()
        self.daemon_threads = True
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def finish_request(self, request, client_address):
        self.connections += 1
        with contextlib.suppress(OSError):  # the client may be killed, or refuse our certificate
            if self.tls_at_once:
                request = self.tls.wrap_socket(request, server_side=True)
            super().finish_request(request, client_address)

    def answer(self, message):
        """Keeps the message, and returns the status for it."""
        message.status = self.status
        self.received.append(message)
        if message.status is None:
            self.hang()
        return message.status

    def hang(self):
        self.closing.wait()
        raise ConnectionAbortedError

    def heal(self):
        self.status = self.healthy

    def wait_for(self, count):
        wait_until(lambda: len(self.received) >= count, f"{count} messages at {self.url}")
        return self.received[:count]

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class HttpSession(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status = self.server.answer(SimpleNamespace(
            method=self.command, path=self.path, headers=self.headers, body=body,
            key=self.headers["Idempotency-Key"]))
        status, page = self.server.pages.get(self.path, (status, b"thanks"))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        if self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(page)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, *_):
        pass


class HttpServer(Server):
    busy = 503

    def __init__(self, scheme="http", tls=None):
        self.pages = {}  # path: (status, body)
        self.retry_after = None
        super().__init__(HttpSession, scheme, 200, tls)


class SmtpSession(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.secure, self.login = self.server.tls_at_once, None
        if self.server.mute:
            self.server.hang()
        self.say("220 test")
        while line := self.rfile.readline():
            verb, _, rest = line.decode().removesuffix("\r\n").partition(" ")
            getattr(self, verb.lower())(rest)

    def say(self, *lines):
        self.wfile.write("".join(line + "\r\n" for line in lines).encode())

    def ehlo(self, _):
        offers = ["250-STARTTLS"] if self.server.tls and not self.secure else []
        self.say("250-test", *offers, "250 AUTH PLAIN")

    def starttls(self, _):
        self.say("220 go ahead")
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()
        self.secure = True

    def auth(self, _):
        self.say("334 ")
        self.login = base64.b64decode(self.rfile.readline()).decode().split("\0")[1:]
        self.say("235 welcome" if self.login[1] == self.server.password else "535 no")

    def mail(self, sender):
        self.sender, self.recipients = sender.split()[0].removeprefix("FROM:"), []
        self.say("250 ok")

    def rcpt(self, recipient):
        self.recipients.append(recipient.removeprefix("TO:"))
        self.say("550 who?" if self.recipients[-1] in self.server.strangers else "250 ok")

    def data(self, _):
        """As a lax server does, it takes a dot on a line of its own whatever the line ends."""
        self.say("354 go on")
        raw = b""
        while (line := self.rfile.readline()).rstrip(b"\r\n") != b".":
            if not line:
                raise ConnectionAbortedError
            raw += line.removeprefix(b".")
        parsed = email.message_from_bytes(raw, policy=email.policy.default)
        status = self.server.answer(SimpleNamespace(
            sender=self.sender, recipients=self.recipients, secure=self.secure, login=self.login,
            raw=raw, headers=parsed, text=parsed.get_body().get_content(),
            key=parsed["Message-ID"]))
        self.say(f"{status} so be it")

    def quit(self, _):
        if self.server.status is None:
            self.server.hang()
        self.say("221 bye")


class SmtpServer(Server):
    busy = 451

    def __init__(self, scheme="smtp", tls=None):
        self.password = None
        self.mute = False  # it does not even greet
        self.strangers = set()
        super().__init__(SmtpSession, scheme, 250, tls)
