import asyncio

import pytest
from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock
from offshoot import OffshootError
from offshoot.integrations.autogen import SandboxCodeExecutor


def executor():
    return SandboxCodeExecutor(network={"egress": "none"})


async def execute(on, *blocks):
    code = [CodeBlock(code, language) for language, code in blocks]
    done = await on.execute_code_blocks(code, CancellationToken())
    return done.exit_code, done.output


def test_blocks_run_until_one_fails():
    async def main():
        async with executor() as on:
            blocks = [("Python", "x = 2; x"), ("bash", "echo $((x = 3)); exit 7"), ("py", "x = 4")]
            assert await execute(on, *blocks) == (7, "2\n3")
            assert await execute(on, ("python", "x")) == (0, "2")
            assert await execute(on) == (0, "")

            code, output = await execute(on, ("python", "1 / 0"))
            assert code == 1 and "ZeroDivisionError" in output
            code, output = await execute(on, ("cobol", "STOP RUN."))
            assert code == 1 and "'cobol'" in output

            on.timeout_secs = 1
            for block in [("sh", "sleep 1000"), ("python", "import time; time.sleep(1000)")]:
                code, output = await execute(on, block)
                assert code == 124 and output.endswith("[timed out]")

    asyncio.run(main())


def test_a_token_cancels_the_wait():
    async def main():
        async with executor() as on:
            token = CancellationToken()
            blocks = [CodeBlock("touch /started; sleep 1000", "sh")]
            waiting = asyncio.ensure_future(on.execute_code_blocks(blocks, token))
            await on.sandbox.commands.run("until [ -e /started ]; do sleep 0.1; done", 600)
            token.cancel()
            with pytest.raises(asyncio.CancelledError):
                await waiting

    asyncio.run(main())


def test_a_restarted_fork_starts_anew_and_ends_with_the_block(controller):
    before = controller.list_sandboxes()

    async def main():
        async with executor() as on:
            await execute(on, ("python", "x = 1"))
            async with on.fork(2) as (kept, restarted):
                await restarted.restart()
                assert await execute(kept, ("python", "'x' in dir()")) == (0, "True")
                assert await execute(restarted, ("python", "'x' in dir()")) == (0, "False")
            with pytest.raises(OffshootError, match="not running"):
                await execute(kept, ("python", "x"))

    asyncio.run(main())

    assert [each["id"] for each in controller.list_sandboxes()] == [each["id"] for each in before]
