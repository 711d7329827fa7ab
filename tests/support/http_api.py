"""A client of buskerd's HTTP API. It checks every answer against docs/reference/openapi.json.

    api = Api(processes.broker(*API))
    assert api.publish("stream:orders", b"2 lamps").json == {"offset": 0}
"""

import hashlib
import http.client
import json
import socket
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import jsonschema
from processes import DEADLINE

API = "--api", "127.0.0.1:0"
SPEC = json.loads((Path(__file__).resolve().parents[2] / "docs/reference/openapi.json").read_text())
JSON_LINES = {"Content-Type": "application/jsonl"}
EVENTS = {"Accept": "text/event-stream"}


def resolve(part):
    while "$ref" in part:
        _, _, kind, name = part["$ref"].split("/")
        part = SPEC["components"][kind][name]
    return part


def validate(value, schema):
    jsonschema.Draft202012Validator({**schema, "components": SPEC["components"]}).validate(value)
    return value


def access(name, token, **rights):
    """A section of a configuration file."""
    return "".join([f"[access {name}]\n",
                    f"token = sha256:{hashlib.sha256(token.encode()).hexdigest()}\n",
                    *(f"{right} = {patterns}\n" for right, patterns in rights.items())])


def json_lines(*objects):
    return "".join(json.dumps(each) + "\n" for each in objects).encode()


class Answer:
    """A request that has been sent. Its answer is read when it is first looked at."""

    def __init__(self, connection, operation):
        self.connection = connection
        self.operation = operation
        self._response = self._body = None

    @property
    def response(self):
        if not self._response:
            self._response = self.connection.getresponse()
            described = resolve(self.operation["responses"][str(self._response.status)])
            kind = self._response.getheader("Content-Type")
            self.schema = described["content"][kind]["schema"] if kind else None
            assert kind or "content" not in described
        return self._response

    @property
    def status(self):
        return self.response.status

    @property
    def body(self):
        if self._body is None:
            self._body = self.response.read()
            self.close()
        return self._body

    @property
    def json(self):
        return validate(json.loads(self.body), self.schema)

    @property
    def lines(self):
        assert self.status == 200, self.body
        return [validate(json.loads(line), self.schema) for line in self.body.splitlines()]

    @property
    def payloads(self):
        return [line["payload"] for line in self.lines]

    def next_line(self):
        return validate(json.loads(self.response.readline()), self.schema)

    def next_event(self):
        """The next with data, as a dict of its fields. `last_id` follows every id."""
        fields = {}
        while (line := self.response.readline().decode()) != "\n" or "data" not in fields:
            assert line, "the events ended"
            name, _, value = line.rstrip("\n").partition(": ")
            fields[name] = json.loads(value) if name == "data" else value
            if name == "id":
                self.last_id = value
        return fields

    def assert_error(self, status, name, *causes):
        assert (self.status, self.json["error"]) == (status, name), self.body
        for cause in causes:
            assert cause in self.json["message"], self.body

    def close(self):
        if self._response:
            self._response.close()
        self.connection.close()


class Api:
    def __init__(self, broker, token=None):
        self.broker = broker
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    @property
    def url(self):
        return self.broker.process.wait_out(r"api on (\S+)\n")[1]

    def socket(self):
        url = urlsplit(self.url)
        return socket.create_connection((url.hostname, url.port), DEADLINE)

    def send(self, name, body=None, headers=None, **query):
        """Returns at once. A parameter's name loses any last underscore, so `from_` is `from`."""
        (method, operation), = SPEC["paths"][f"/v1/{name}"].items()
        query = urlencode({key.rstrip("_"): value for key, value in query.items()}, doseq=True)
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=DEADLINE)
        connection.request(method.upper(), f"/v1/{name}?{query}", body,
                           {**self.headers, **(headers or {})})
        return Answer(connection, operation)

    def ask(self, name, *args, **query):
        """Returns once the answer's headers have come."""
        answer = self.send(name, *args, **query)
        assert answer.status
        return answer

    def publish(self, address, body=b"", headers=None, **query):
        return self.ask("publish", body, headers, address=address, **query)

    def read(self, address, headers=None, **query):
        return self.ask("read", None, headers, address=address, **query)

    def take(self, address, **query):
        """A job, which must come."""
        answer = self.ask("take", address=address, **{"wait": f"{DEADLINE}s", **query})
        assert answer.status == 200, answer.body
        return answer.json

    def settle(self, name, job, body=None, **query):
        return self.ask(name, body, token=job["token"], **query)
