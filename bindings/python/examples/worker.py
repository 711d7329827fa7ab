"""Answers `busker call queue:shout hello`."""
import busker_bus

with busker_bus.connect() as bus, bus.consumer("queue:shout") as jobs:
    for job in jobs:
        job.ack(job.text.upper())
