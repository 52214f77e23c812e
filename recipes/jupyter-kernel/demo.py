# /// script
# requires-python = ">=3.11"
# dependencies = ["jupyter-client==8.10.0", "offshoot-recipe-kit", "offshoot-sandbox"]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""A Jupyter kernel is forked in the middle of a session, and the forks diverge."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from jupyter_client.blocking.client import BlockingKernelClient
from offshoot import Sandbox
from recipe_kit import OPTIONS, PATIENCE, Failure, build, check_equal, run, timed

PORTS = ("shell_port", "iopub_port", "stdin_port", "control_port", "hb_port")
FACTORS = (2, 3, 4)
TOTAL = "int(sales.units.sum())"


@contextmanager
def connect(sandbox: Sandbox) -> Iterator[BlockingKernelClient]:
    """An ordinary client, with the kernel's five ports forwarded."""
    info = json.loads(sandbox.files.read("/run/kernel.json"))
    with ExitStack() as stack:
        for name in PORTS:
            info[name] = stack.enter_context(sandbox.ports.forward(info[name])).port
        client = BlockingKernelClient()
        client.load_connection_info(info)
        # The heartbeat takes a kernel for dead after a second, which a busy host can exceed.
        client.start_channels(hb=False)
        stack.callback(client.stop_channels)
        client.wait_for_ready(PATIENCE)
        yield client


def cell(client: BlockingKernelClient, code: str) -> tuple[int, str | None]:
    """Runs a cell, and gives its number and its result as text."""
    messages: list[dict[str, Any]] = []
    reply = client.execute_interactive(code, timeout=PATIENCE, output_hook=messages.append)
    content = reply["content"]
    if content["status"] != "ok":
        raise Failure(f"`{code}` raised {content.get('ename')}: {content.get('evalue')}")
    results = (m["content"]["data"] for m in messages if m["msg_type"] == "execute_result")
    return content["execution_count"], next((data["text/plain"] for data in results), None)


def demo() -> None:
    tag = build("jupyter-kernel")
    with Sandbox(tag, **OPTIONS) as source, connect(source) as original, ExitStack() as stack:
        # There is no import here: the snapshot has done that.
        first, total = cell(original, f"sales = pd.DataFrame({{'units': [1, 2, 7]}}); {TOTAL}")
        check_equal(total, "10", "the kernel has a data frame")

        with timed(f"{len(FACTORS)} forks, until a client of each is ready"):
            children = stack.enter_context(source.fork(len(FACTORS), **OPTIONS))
            forks = [stack.enter_context(connect(child)) for child in children]

        with timed("two cells in each"):
            for fork, factor in zip(forks, FACTORS):
                cell(fork, f"sales.units *= {factor}")
            results = [cell(fork, TOTAL) for fork in forks]
        for result, factor in zip(results, FACTORS):
            wanted = first + 2, str(10 * factor)
            check_equal(result, wanted, f"a fork's Out[{wanted[0]}] is {wanted[1]}")

        promise = "the source's client is still connected, and its next cell sees no change"
        check_equal(cell(original, TOTAL), (first + 1, "10"), promise)


if __name__ == "__main__":
    run(demo)
