"""Gives each test a private softhca fabric, driven through its control socket."""

import json
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest


class Fabric:
    """A running daemon, and the environment that puts a program on it."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = os.environ | environment

    def request(self, request: str, **fields: Any) -> Any:
        """Sends one line of JSON, and returns the answer or raises the refusal."""
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.connect(self.environment["SOFTHCA_SOCKET"])
            daemon.sendall(json.dumps({"request": request, **fields}).encode() + b"\n")
            with daemon.makefile() as answers:
                answer = json.loads(answers.readline())
        if "error" in answer:
            raise OSError(answer["error"]["errno"], answer["error"]["message"])
        return answer["ok"]

    @contextmanager
    def fault(self, rule: str) -> Iterator[str]:
        """Keeps a rule in force for a block, which fails if the rule never fires."""
        name = self.request("fault_add", rule=rule)["name"]
        try:
            yield name
        finally:
            status = self.request("fault_remove", name=name)
        assert status["hits"] > 0, f"{rule} never fired"

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        """Runs a verbs program to its end."""
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=60, check=False
        )


@pytest.fixture
def fabric() -> Iterator[Fabric]:
    """The fabric lasts until `cat` sees the end of its input, so it cannot outlive pytest."""
    script = "softhca env --format json | tr -d '\\n'; echo; cat"
    command = ["softhca", "run", "--private", "--", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout is not None
        yield Fabric(json.loads(holder.stdout.readline()))
