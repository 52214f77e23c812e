"""The client for asyncio. The blocking one is made from it, and its tests cover the details."""

import asyncio
import functools
import os

import pytest
from offshoot import AsyncSandbox, EvalError, OffshootError


def in_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


@in_loop
async def test_a_sandbox_forks_branches_and_rolls_back(offshoot_options, controller):
    source = AsyncSandbox("python", **offshoot_options)
    with pytest.raises(OffshootError, match="has not started"):
        await source.ping()

    async with source:
        await source.eval("x = 1")
        saved = await source.branch()
        await source.eval("x = 2")
        async with await source.fork(2) as children:
            assert await asyncio.gather(*(child.eval("x") for child in children)) == [2, 2]
        await source.rollback(saved["tag"])
        with pytest.raises(EvalError, match="KeyError: 1"):
            await source.eval("raise KeyError(x)")
        await source.controller.delete_snapshot(saved["tag"])

    ended = {sandbox.id for sandbox in [source, *children]}
    assert not ended & {info["id"] for info in controller.list_sandboxes()}


@in_loop
async def test_files_and_streams_carry_bytes(guest, tmp_path):
    sandbox, data = await AsyncSandbox.connect(guest.id), os.urandom(300_000)
    (tmp_path / "in").write_bytes(data)

    await sandbox.files.upload(tmp_path / "in", "/tmp/async")
    await sandbox.files.download("/tmp/async", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == data
    assert (await sandbox.commands.run("wc -c < /tmp/async")).stdout == "300000\n"

    async with await sandbox.start(["cat"], stdin=True) as cat:

        async def feed():
            await cat.write(data)
            await cat.close_stdin()

        feeding = asyncio.create_task(feed())
        assert b"".join([output.data async for output in cat]) == data
        await feeding


@in_loop
async def test_a_cancelled_wait_leaves_the_stream_usable(guest):
    sandbox = await AsyncSandbox.connect(guest.id)

    async with await sandbox.start(["cat"], stdin=True) as cat:
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(cat.wait(), 0.1)
        await cat.write("still here")
        await cat.close_stdin()

        assert (await cat.wait()).stdout == "still here"


@in_loop
async def test_a_forward_carries_connections_until_it_is_closed(guest, echo_port):
    sandbox = await AsyncSandbox.connect(guest.id)

    async with await sandbox.ports.forward(echo_port) as forward:
        idle, idle_writer = await asyncio.open_connection(forward.host, forward.port)
        idle_writer.write(b"x")
        assert await idle.read(1) == b"x"
        reader, writer = await asyncio.open_connection(forward.host, forward.port)
        writer.write(b"hello ")
        writer.write_eof()
        assert await reader.read() == b"hello bye"

    assert await idle.read() == b""
    writer.close()
    idle_writer.close()
