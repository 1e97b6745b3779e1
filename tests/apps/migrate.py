"""Migrates a QEMU guest over rdma: and compares its memory on both sides."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

URI = "rdma:127.0.0.1:4444"
MEMORY = 128 << 20
LOADED = 48 << 20


class Qemu:
    """A guest with only its firmware, driven by QMP on standard input and output."""

    def __init__(self, *options: str) -> None:
        command = [
            "qemu-system-x86_64",
            "-accel",
            "tcg",
            "-m",
            f"{MEMORY}B",
            "-nodefaults",
        ]
        command += ["-display", "none", "-qmp", "stdio", *options]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.events: list[dict[str, Any]] = []
        self.read()
        self.call("qmp_capabilities")
        self.call(
            "migrate-set-capabilities",
            capabilities=[{"capability": "events", "state": True}],
        )

    def read(self) -> dict[str, Any]:
        assert self.process.stdout
        # The RDMA code prints lines of its own among the messages.
        line = next(line for line in self.process.stdout if line.startswith("{"))
        message: dict[str, Any] = json.loads(line)
        assert "error" not in message, message
        if "event" in message:
            self.events.append(message)
        return message

    def call(self, name: str, **arguments: Any) -> None:
        print(
            json.dumps({"execute": name, "arguments": arguments}),
            file=self.process.stdin,
            flush=True,
        )
        while "return" not in self.read():
            pass

    def finish_migration(self) -> None:
        def states() -> set[str]:
            return {
                event["data"]["status"]
                for event in self.events
                if event["event"] == "MIGRATION"
            }

        while "completed" not in states():
            assert "failed" not in states()
            self.read()

    def memory(self, name: str) -> bytes:
        self.call("pmemsave", val=0, size=MEMORY, filename=name)
        return Path(name).read_bytes()


def main() -> None:
    pattern = os.urandom(LOADED)
    Path("pattern").write_bytes(pattern)
    source = Qemu("-device", f"loader,file=pattern,addr={16 << 20},force-raw=on")
    destination = Qemu("-S", "-incoming", "defer")
    try:
        destination.call("migrate-incoming", uri=URI)
        source.call("migrate", uri=URI)
        source.finish_migration()
        destination.finish_migration()
        arrived = destination.memory("destination")
        assert arrived == source.memory("source")
        assert arrived[16 << 20 :].startswith(pattern)
    finally:
        for qemu in source, destination:
            qemu.process.kill()
            qemu.process.wait()


if __name__ == "__main__":
    main()
