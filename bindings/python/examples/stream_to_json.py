#!/usr/bin/python3
"""Prints a stream's protobuf payloads as JSON, one object to a line.

    protoc --include_imports --descriptor_set_out=shop.desc shop.proto
    stream_to_json.py shop.desc stream:orders
"""
import argparse
import json
import signal
import sys
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, json_format, message_factory
from google.protobuf.message import DecodeError

import busker_bus


def load_types(descriptor_set: Path) -> Any:
    """Gives a function from a type's full name to its class."""
    factory = message_factory.MessageFactory()
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptor_set.read_bytes()).file:
        factory.pool.Add(file)
    # Later versions of protobuf have moved this.
    class_of = getattr(message_factory, "GetMessageClass", None) or factory.GetPrototype
    return lambda name: class_of(factory.pool.FindMessageTypeByName(name))


def print_stream(options: argparse.Namespace) -> None:
    find_type = load_types(options.descriptor_set)
    with busker_bus.connect() as bus, bus.consumer(options.stream, limit=options.count) as messages:
        for message in messages:
            name = message.type or options.type
            try:
                payload = json_format.MessageToDict(find_type(name).FromString(message.payload))
            except (KeyError, DecodeError) as error:
                cause = "no such type" if isinstance(error, KeyError) else "malformed"
                print(f"offset {message.offset}: {name!r}: {cause}", file=sys.stderr)
            else:
                print(json.dumps({"offset": message.offset, "type": name, "payload": payload}),
                      flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("descriptor_set", type=Path)
    parser.add_argument("stream")
    parser.add_argument("--type", default="", help="the full name, for messages that carry none")
    parser.add_argument("--count", type=int, help="exit after this many messages")
    options = parser.parse_args()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        print_stream(options)
    except (busker_bus.Error, OSError) as error:
        sys.exit(str(error))
    except DecodeError:
        sys.exit(f"{options.descriptor_set} is not a descriptor set")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
