# /// script
# requires-python = ">=3.11"
# dependencies = ["httpx==0.29.0", "mcp==2.4.1", "offshoot-recipe-kit", "offshoot-sandbox"]
#
# [tool.uv.sources]
# offshoot-recipe-kit = { path = "../kit", editable = true }
# offshoot-sandbox = { path = "../../sdk/python", editable = true }
# ///
"""In each child, a browser, a VS Code server, Jupyter and an MCP server answer on their ports."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import mcp
from offshoot import Sandbox
from recipe_kit import OPTIONS, PATIENCE, Failure, build, check, check_equal, run, timed

CHILDREN = 3
BROWSER, VSCODE, JUPYTER, MCP = 9222, 8080, 8888, 8931


@contextmanager
def service(child: Sandbox, port: int) -> Iterator[httpx.Client]:
    """A client of one of the child's ports, to which a status of 400 or more is a failure."""

    def refuse(response: httpx.Response) -> None:
        if response.is_error:
            raise Failure(f"port {port} gave {response.status_code} for {response.url.path}")

    with (
        child.ports.forward(port) as forward,
        httpx.Client(
            base_url=forward.url,
            timeout=PATIENCE,
            follow_redirects=True,
            trust_env=False,
            event_hooks={"response": [refuse]},
        ) as client,
    ):
        yield client


async def navigate(server: str, page: str) -> str:
    async with mcp.Client(server, read_timeout_seconds=PATIENCE) as client:
        result = await client.call_tool("browser_navigate", {"url": page})
    return "".join(part.text for part in result.content if part.type == "text")


def use(child: Sandbox) -> None:
    """Saves a file in Jupyter, and opens a page through MCP. Both bear the child's id."""
    with service(child, JUPYTER) as jupyter:
        check("JupyterLab" in jupyter.get("/lab").text, f"{child.id}: JupyterLab's page loads")
        note = {"type": "file", "format": "text", "content": child.id}
        headers = {"X-XSRFToken": jupyter.cookies["_xsrf"]}
        jupyter.put("/api/contents/note.txt", json=note, headers=headers)

    with child.ports.forward(MCP) as forward:
        page = f"data:text/html,<title>{child.id}</title>"
        said = asyncio.run(navigate(f"{forward.url}/mcp", page))
    if f"Page Title: {child.id}" not in said:
        raise Failure(f"the MCP server of {child.id} did not open the page:\n{said}")


def inspect(child: Sandbox) -> None:
    """Finds both again, each through another service."""
    with service(child, VSCODE) as vscode:
        check("workbench" in vscode.get("/").text, f"{child.id}: VS Code's page loads")
        note = vscode.get("/vscode-remote-resource", params={"path": "/workspace/note.txt"})
    check_equal(note.text, child.id, f"{child.id}: VS Code reads the file that Jupyter saved")

    with service(child, BROWSER) as browser:
        tabs = [tab["title"] for tab in browser.get("/json/list").json() if tab["type"] == "page"]
    check_equal(tabs, [child.id], f"{child.id}: Chromium has only the page that MCP opened")


def demo() -> None:
    # The MCP server pings its client, which logs a ping that comes while it closes as an error.
    logging.getLogger("mcp.client.streamable_http").setLevel(logging.CRITICAL)
    tag = build("agent-workbench")
    with timed(f"starting {CHILDREN} children"):
        children = Sandbox.spawn(tag, CHILDREN, **OPTIONS)
    with children:
        for child in children:
            with timed(f"Jupyter and MCP in {child.id}"):
                use(child)
        # Only now, so that one child's work would show if it had reached another.
        for child in children:
            with timed(f"VS Code and Chromium in {child.id}"):
                inspect(child)


if __name__ == "__main__":
    run(demo)
