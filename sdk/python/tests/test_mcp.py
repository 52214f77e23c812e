"""`offshoot mcp`, with the official Python client."""

import asyncio
import base64
import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import tomllib
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from programs import REPOSITORY, run, samples

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n...").decode()


class Tools:
    def __init__(self, session):
        self.session = session

    async def __call__(self, tool, **arguments):
        reply = await self.session.call_tool(tool, arguments)
        assert not reply.isError, reply.content
        return reply.structuredContent

    async def refusal(self, tool, **arguments):
        reply = await self.session.call_tool(tool, arguments)
        assert reply.isError
        return reply.content[0].text

    async def schemas(self):
        return {tool.name: tool.inputSchema for tool in (await self.session.list_tools()).tools}


@asynccontextmanager
async def serving(command=None, args=("mcp",), **variables):
    command, env = command or os.environ["OFFSHOOT"], os.environ | variables
    async with stdio_client(StdioServerParameters(command=command, args=args, env=env)) as streams:
        async with ClientSession(*streams) as session:
            await session.initialize()
            yield Tools(session)


def test_it_has_forkd_mcps_tools_with_their_arguments_and_the_manual_has_all(forkd_env):
    async def main():
        forkd = str(Path(sys.executable).with_name("forkd-mcp"))
        async with serving() as ours, serving(forkd, [], **forkd_env) as theirs:
            return await ours.schemas(), await theirs.schemas()

    ours, theirs = asyncio.run(main())

    assert len(theirs) == 11
    for name, schema in theirs.items():
        assert schema["properties"].keys() <= ours[name].get("properties", {}).keys(), name
        assert set(schema.get("required", [])) == set(ours[name].get("required", [])), name
    page = (REPOSITORY / "docs" / "mcp.md").read_text()
    assert [name for name in ours if f"`{name}`" not in page] == []


def test_a_session_works_forks_and_rolls_back():
    async def main(call):
        spawned = await call("spawn_sandboxes", snapshot_tag="python", egress="none")
        [source] = spawned["result"]
        it = {"sandbox_id": source["id"]}
        assert source["id"] in [each["id"] for each in (await call("list_sandboxes"))["result"]]
        assert (await call("get_sandbox", **it))["network"]["egress"] == "none"
        assert (await call("ping_sandbox", **it))["agent_lang"] == "python"
        await call("eval_code", **it, code="x = 1")
        await call("write_file", **it, path="/work/log", content="é READY")
        assert (await call("wait_for_text", **it, path="/work/log", marker="READY"))["found"]
        absent = await call("wait_for_text", **it, path="/absent", marker="x", timeout_secs=0)
        assert not absent["found"]

        [child] = (await call("fork_sandbox", **it))["result"]
        fork = {"sandbox_id": child["id"]}
        assert (await call("eval_code", **fork, code="x += 1; x"))["value"] == 2
        assert (await call("exec_command", **fork, args=["cat", "/work/log"]))[
            "stdout"
        ] == "é READY"
        assert await call("kill_sandbox", **fork) == {"id": child["id"], "killed": True}

        assert (await call("branch_sandbox", **it, tag="mcp", diff=True))["status"] == "ready"
        assert "mcp" in [each["tag"] for each in (await call("list_snapshots"))["result"]]
        await call("write_file", **it, path="/work/png", content=PNG, encoding="base64")
        [picture] = (await call.session.call_tool("read_file", it | {"path": "/work/png"})).content
        assert (picture.mimeType, picture.data) == ("image/png", PNG)
        await call("rollback_sandbox", **it, tag="mcp")
        files = (await call("list_files", **it, path="/work"))["result"]
        assert [file["path"] for file in files] == ["/work/log"]
        assert (await call("eval_code", **it, code="x"))["result"] == "1"
        await call("delete_snapshot", tag="mcp")
        await call("kill_sandbox", **it)

    async def session():
        async with serving() as call:
            await main(call)

    asyncio.run(session())


def test_a_session_with_a_tenants_key_sees_nothing_of_the_administrators(guest):
    async def main(key):
        async with serving(OFFSHOOT_TOKEN=key) as call:
            assert (await call("list_sandboxes"))["result"] == []
            assert (await call("list_snapshots"))["result"] == []
            ours = await call.refusal("exec_command", sandbox_id=guest.id, args=["true"])
            absent = await call.refusal("exec_command", sandbox_id="sb-absent", args=["true"])
            assert ours == absent.replace("sb-absent", guest.id)

    tenant = [os.environ["OFFSHOOT"], "tenant"]
    run([*tenant, "create", "model"])
    try:
        asyncio.run(main(run([*tenant, "key", "model"]).strip()))
    finally:
        run([*tenant, "rm", "model"])


def test_a_session_suspends_finds_and_updates_a_sandbox():
    labels = {"suite": "mcp suspend"}

    async def main(call):
        options = {"labels": labels, "ttl_secs": 600, "idle_suspend_secs": 500}
        [source] = (await call("spawn_sandboxes", snapshot_tag="python", **options))["result"]
        it = {"sandbox_id": source["id"]}
        await call("eval_code", **it, code="x = 1")

        assert (await call("suspend_sandbox", **it))["status"] == "suspended"
        found = await call("list_sandboxes", labels=labels, status="suspended")
        assert [each["id"] for each in found["result"]] == [source["id"]]
        [child] = (await call("fork_sandbox", **it, inherit=True))["result"]
        assert (child["labels"], child["idle_suspend_secs"]) == (labels, 500)
        await call("kill_sandbox", sandbox_id=child["id"])
        assert (await call("resume_sandbox", **it))["status"] == "running"
        assert (await call("eval_code", **it, code="x"))["value"] == 1

        assert (await call("update_sandbox", **it, labels={}))["expires_at_unix"] is not None
        assert (await call("update_sandbox", **it, no_ttl=True))["expires_at_unix"] is None
        assert (await call("list_sandboxes", labels=labels))["result"] == []
        changed = await call("set_network", **it, allow=["a.test:443"])
        assert changed["network"] == {"egress": "allow", "allow": ["a.test:443"]}
        await call("exec_command", **it, args=["getent", "ahostsv4", "b.test"])
        assert (await call("list_connections", **it))["result"][0]["status"] == "refused"
        assert "value" not in str((await call("list_secrets"))["result"])
        await call("write_file", **it, path="/w/a", content="new\n")
        assert (await call("diff_sandbox", **it, path="/w", patch=True))["patch"].endswith("+new\n")
        assert (await call("merge_sandbox", **it, **{"from": "python"}))["result"] == []
        assert "not both" in await call.refusal("update_sandbox", **it, ttl_secs=1, no_ttl=True)
        await call("kill_sandbox", **it)

    async def session():
        async with serving() as call:
            await main(call)

    asyncio.run(session())


def test_long_texts_come_in_parts_or_are_cut_in_the_middle(guest):
    text, it = "a" + "é" * 40_000, {"sandbox_id": guest.id}
    guest.files.write("/tmp/long", text)

    async def main():
        async with serving() as call:
            first = await call("read_file", **it, path="/tmp/long")
            rest = await call("read_file", **it, path="/tmp/long", offset=first["next_offset"])
            return first, rest, await call("exec_command", **it, args=["cat", "/tmp/long"])

    first, rest, shown = asyncio.run(main())

    assert (first["content"] + rest["content"], rest["next_offset"]) == (text, None)
    assert shown["truncated"] and "bytes are left out" in shown["stdout"]


def test_a_long_list_comes_in_pages(guest):
    guest.commands.run("mkdir /tmp/many; cd /tmp/many; seq 500 | xargs touch")
    it = {"sandbox_id": guest.id, "path": "/tmp/many"}

    async def main():
        async with serving() as call:
            first = await call("list_files", **it)
            return first, await call("list_files", **it, offset=first["next_offset"])

    first, rest = asyncio.run(main())

    assert (first["total"], "next_offset" in rest) == (500, False)
    assert len({file["path"] for file in first["result"] + rest["result"]}) == 500


def test_a_model_reads_a_job_in_parts_and_keeps_a_shell_session(sandbox):
    it = {"sandbox_id": sandbox.id}

    async def main():
        async with serving() as call:
            await call("exec_command", **it, args=["cd /tmp"], session="s")
            started = await call("start_job", **it, args=["pwd; cat"], session="s", open_stdin=True)
            job = it | {"job_id": started["id"]}
            await call("write_job", **job, text="é" * 20_000, eof=True)
            parts = [{"next_offset": 0, "output": "", "done": False}]
            while not parts[-1]["done"]:
                offset = parts[-1]["next_offset"]
                parts.append(await call("read_job", **job, offset=offset, wait_secs=30))
            assert (await call("kill_job", **job))["exit_code"] == 0
            assert len((await call("list_jobs", **it))["result"]) == 1
            return "".join(part["output"] for part in parts)

    assert asyncio.run(main()) == "/tmp\n" + "é" * 20_000


def test_the_model_is_told_the_cause_of_a_failure():
    async def main():
        async with serving() as call, serving(OFFSHOOT_URL="http://127.0.0.1:1") as alone:
            assert "absent not found" in await call.refusal("ping_sandbox", sandbox_id="absent")
            assert "snapshot_tag" in await call.refusal("spawn_sandboxes")
            files = {"tag": "new", "kernel": "/nonexistent", "rootfs": "/nonexistent"}
            assert "/nonexistent" in await call.refusal("create_snapshot", **files)
            assert "offshoot serve" in await alone.refusal("list_sandboxes")

    asyncio.run(main())


def test_each_set_up_in_the_manual_starts_it():
    servers = [json.loads(text).popitem()[1] for text in samples("json", "docs/mcp.md")]
    servers += [tomllib.loads(text).popitem()[1] for text in samples("toml", "docs/mcp.md")]
    path = f"{Path(os.environ['OFFSHOOT']).parent}:{os.environ['PATH']}"

    async def tags(server):
        async with serving(server["command"], server["args"], PATH=path) as call:
            return [each["tag"] for each in (await call("list_snapshots"))["result"]]

    assert len(servers) == 3
    assert all("python" in asyncio.run(tags(server["offshoot"])) for server in servers)
