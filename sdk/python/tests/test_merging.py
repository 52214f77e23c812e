"""Diff, merge and best-of-N."""

import asyncio
import signal
import threading

import pytest
from offshoot import AsyncSandbox, MergeConflictError, Sandbox


def forks_of(source):
    return [it.id for it in Sandbox.list() if it.info["parent_id"] == source.id]


def test_the_best_fork_is_kept_compared_and_merged(sandbox):
    alone = threading.Lock()

    def attempt(fork, index):
        assert alone.acquire(blocking=False)
        fork.files.write("/w/answer", f"{index}\n")
        alone.release()
        return [float("nan"), -2, None][index]

    winner = sandbox.best_of(3, attempt, concurrency=1)

    with winner.sandbox as fork:
        assert (winner.index, winner.score, forks_of(sandbox)) == (1, -2, [fork.id])
        assert fork.patch(path="/w").endswith(b"+++ b/answer\n@@ -0,0 +1,1 @@\n+1\n")
        assert [it["path"] for it in sandbox.merge(fork)] == ["/w", "/w/answer"]
        assert fork.diff(sandbox) == []
        sandbox.files.write("/w/answer", "mine\n")
        with pytest.raises(MergeConflictError) as conflict:
            sandbox.merge(fork.id, dry_run=True)
        assert conflict.value.conflicts == ["/w/answer"]


@pytest.mark.parametrize(
    ("end", "error"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (
            lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1),
            KeyboardInterrupt,
        ),
    ],
)
def test_a_best_of_n_that_raises_or_is_interrupted_leaves_no_fork(sandbox, end, error):
    def attempt(fork, index):
        if index:
            end()
        fork.exec(["sleep", "600"], None)

    # A shell's background job ignores SIGINT itself.
    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(error):
        sandbox.best_of(2, attempt)

    assert forks_of(sandbox) == []


@pytest.mark.parametrize("during_fork", [True, False])
def test_a_best_of_n_that_is_cancelled_leaves_no_fork(sandbox, during_fork):
    async def cancel():
        source, begun = await AsyncSandbox.connect(sandbox.id), asyncio.Event()

        async def attempt(fork, _):
            begun.set()
            await fork.exec(["sleep", "600"], None)

        running = asyncio.ensure_future(source.best_of(2, attempt))
        await (asyncio.sleep(0) if during_fork else begun.wait())
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    asyncio.run(cancel())

    assert sandbox.refresh()["branch_count"] == 1
    assert forks_of(sandbox) == []
