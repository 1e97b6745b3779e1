"""Writes a buffer into another process with Mooncake's transfer engine, and reads it back."""

import ctypes
import multiprocessing
import os
from multiprocessing.connection import Connection

from mooncake.engine import TransferEngine

SIZE = 16 << 20


def start() -> tuple[TransferEngine, int]:
    engine = TransferEngine()
    assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "") == 0
    buffer = engine.allocate_managed_buffer(SIZE)
    assert buffer
    return engine, buffer


def target(pipe: Connection) -> None:
    engine, buffer = start()
    pipe.send((f"127.0.0.1:{engine.get_rpc_port()}", buffer))
    pipe.recv()
    pipe.send(ctypes.string_at(buffer, SIZE))
    pipe.recv()


def main() -> None:
    pipe, other_end = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=target, args=(other_end,), daemon=True
    )
    process.start()
    other_end.close()
    engine, buffer = start()
    session, remote = pipe.recv()

    data = os.urandom(SIZE)
    ctypes.memmove(buffer, data, SIZE)
    assert engine.transfer_sync_write(session, buffer, remote, SIZE) == 0
    pipe.send("written")
    assert pipe.recv() == data

    ctypes.memset(buffer, 0, SIZE)
    assert engine.transfer_sync_read(session, buffer, remote, SIZE) == 0
    assert ctypes.string_at(buffer, SIZE) == data
    pipe.send("done")
    process.join()
    assert process.exitcode == 0


if __name__ == "__main__":
    main()
