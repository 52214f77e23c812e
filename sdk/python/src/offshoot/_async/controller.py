"""The HTTP API, a method for a route."""

from __future__ import annotations

import math
import os
import ssl
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, cast

from .._context import Context
from .._requests import (
    command_body,
    drain_path,
    list_query,
    network_body,
    pairs,
    present,
    sandbox_path,
    secret_path,
    show_warnings,
    snapshot_path,
    spawn_body,
    stdin_fields,
    update_body,
)
from ..wire import (
    BranchMode,
    ConnectionInfo,
    EvalReply,
    ExecReply,
    Network,
    NodeInfo,
    Pong,
    SandboxInfo,
    SandboxStatus,
    SecretInfo,
    SnapshotInfo,
    SpawnOptions,
    UpdateOptions,
    Version,
)
from . import builds
from .concurrency import blocking
from .events import AsyncEvents
from .transport import AsyncTransport

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncController:
    """A daemon. It has the methods of forkd's `Controller`, and gives the same dicts.

    `base_url` and `token` default to `OFFSHOOT_URL` and `OFFSHOOT_TOKEN`, then to forkd's
    variables, then to the local daemon. `timeout` is how many seconds to wait for a reply. Without
    it, a spawn, fork, BRANCH, rollback, suspend or resume may take any time, and the rest 60
    seconds. Exec and eval always wait as long as their `timeout_secs` needs.
    """

    def __init__(
        self,
        base_url: str | None = None,
        token: str | None = None,
        timeout: float | None = None,
        *,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        self._transport = AsyncTransport(base_url, token, timeout, ssl_context)

    @property
    def base_url(self) -> str:
        return self._transport.base_url

    @property
    def token(self) -> str | None:
        return self._transport.token

    async def version(self) -> Version:
        return cast(Version, await self._transport.call("GET", "/version"))

    async def list_snapshots(self) -> list[SnapshotInfo]:
        return cast(list[SnapshotInfo], await self._transport.call("GET", "/v1/snapshots"))

    async def get_snapshot(self, tag: str) -> SnapshotInfo:
        return cast(SnapshotInfo, await self._transport.call("GET", snapshot_path(tag)))

    async def delete_snapshot(
        self, tag: str, *, cascade: bool = False, force: bool = False
    ) -> None:
        """If others name it as their parent, `cascade` deletes them too, and `force` keeps them."""
        query = {"cascade": cascade, "force": force}
        await self._transport.call("DELETE", snapshot_path(tag), params=query, long=True)

    async def build(
        self,
        folder: str | os.PathLike[str] | None,
        tag: str,
        *,
        dockerfile: str | os.PathLike[str] | None = None,
        files: Mapping[str, str | bytes] | None = None,
        build_args: Mapping[str, str] | None = None,
        target: str | None = None,
        start: bool = False,
        network: bool | None = None,
        vcpus: int | None = None,
        memory_mib: int | None = None,
        disk_mib: int | None = None,
        cpu: str | None = None,
        force: bool = False,
        on_log: Callable[[str], object] | None = None,
    ) -> SnapshotInfo:
        """Sends a folder that has a `recipe.toml` or a `Dockerfile`, and builds it as `tag`.

        `dockerfile` is a path from the folder, and `files` are added to what is sent. `start`
        runs the image's `ENTRYPOINT` and `CMD` before the snapshot. `on_log` gets each line of
        the log. If no daemon is at the default address, one is started.
        """
        context = await blocking(Context, folder, dockerfile, files)
        query = present(
            tag=tag,
            dockerfile=context.dockerfile,
            build_arg=pairs("a build argument", build_args),
            target=target,
            start=start or None,
            network=network,
            vcpus=vcpus,
            memory_mib=memory_mib,
            disk_mib=disk_mib,
            cpu=cpu,
            force=force,
        )
        return await builds.send(self._transport, context, query, on_log)

    async def spawn_sandboxes(
        self,
        snapshot_tag: str,
        n: int = 1,
        per_child_netns: bool = False,
        memory_limit_mib: int | None = None,
        prewarm: bool = False,
        live_fork: bool = False,
        hugepages: bool = False,
        **options: Unpack[SpawnOptions],
    ) -> list[SandboxInfo]:
        """Starts `n` children of a snapshot: all of them, or none.

        If no daemon is at the default address, the `offshoot` program is asked to start one.
        """
        body = spawn_body(
            options,
            snapshot_tag=snapshot_tag,
            n=n,
            per_child_netns=per_child_netns,
            memory_limit_mib=memory_limit_mib,
            prewarm=prewarm,
            live_fork=live_fork,
            hugepages=hugepages,
        )
        return _children(await self._transport.create_or_start("/v1/sandboxes", body))

    async def fork_sandbox(
        self,
        sandbox_id: str,
        n: int = 1,
        *,
        memory_limit_mib: int | None = None,
        **options: Unpack[SpawnOptions],
    ) -> list[SandboxInfo]:
        """Starts `n` children of a sandbox. `inherit` keeps its labels, limits and deadline."""
        path = sandbox_path(sandbox_id, "/fork")
        body = spawn_body(options, n=n, memory_limit_mib=memory_limit_mib)
        return _children(await self._transport.create(path, body))

    async def list_sandboxes(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        status: SandboxStatus | None = None,
        limit: int | None = None,
        after: str | None = None,
        usage: bool = False,
    ) -> list[SandboxInfo]:
        """The sandboxes that have all of `labels`, and `status`, in the order of their ids.

        For the next page, give the last id as `after`. A page shorter than `limit` is the last.
        With `usage`, each has its last use, CPU time and memory.
        """
        query = list_query(labels, status=status, limit=limit, after=after, usage=usage or None)
        if query:
            await self._transport.require("paging", "filters and pages")
        reply = await self._transport.call("GET", "/v1/sandboxes", params=query or None)
        return cast(list[SandboxInfo], reply)

    async def get_sandbox(self, sandbox_id: str) -> SandboxInfo:
        return cast(SandboxInfo, await self._transport.call("GET", sandbox_path(sandbox_id)))

    async def update_sandbox(
        self, sandbox_id: str, **changes: Unpack[UpdateOptions]
    ) -> SandboxInfo:
        """Sets the deadline to `ttl_secs` from now, or with None removes it. Replaces `labels`."""
        path, body = sandbox_path(sandbox_id), update_body(changes)
        return cast(SandboxInfo, await self._transport.call("PATCH", path, json=body))

    async def set_network(self, sandbox_id: str, **network: Unpack[Network]) -> SandboxInfo:
        """Replaces the policy or `bandwidth_mbps`. Connections that are now forbidden are cut."""
        path, body = sandbox_path(sandbox_id, "/network"), network_body(network)
        return cast(SandboxInfo, await self._transport.call("PUT", path, json=body))

    async def list_connections(self, sandbox_id: str) -> list[ConnectionInfo]:
        """A sandbox's newest connections and look-ups, allowed or refused, the oldest first."""
        path = sandbox_path(sandbox_id, "/connections")
        return cast(list[ConnectionInfo], await self._transport.call("GET", path))

    async def set_secret(self, name: str, value: str, hosts: Sequence[str]) -> SecretInfo:
        """Makes or replaces a secret, whose value is only ever sent to `hosts`."""
        if isinstance(hosts, str):
            raise TypeError('hosts is a list, such as ["api.example.com:443"]')
        await self._transport.require_or_start("secrets", "secrets")
        body = {"value": value, "hosts": list(hosts)}
        return cast(SecretInfo, await self._transport.call("PUT", secret_path(name), json=body))

    async def list_secrets(self) -> list[SecretInfo]:
        """The secrets, without their values."""
        return cast(list[SecretInfo], await self._transport.call("GET", "/v1/secrets"))

    async def delete_secret(self, name: str) -> None:
        await self._transport.call("DELETE", secret_path(name))

    async def list_nodes(self) -> list[NodeInfo]:
        """The daemons behind a gateway, and their loads."""
        return cast(list[NodeInfo], await self._transport.call("GET", "/v1/nodes"))

    async def drain_node(self, name: str) -> list[str]:
        """Moves a node's sandboxes to other nodes, and returns their ids."""
        reply = await self._transport.call("POST", drain_path(name), long=True)
        return cast(dict[str, list[str]], reply)["moved"]

    async def undrain_node(self, name: str) -> None:
        """Lets a node that has been drained have sandboxes again."""
        await self._transport.call("DELETE", drain_path(name))

    async def suspend_sandbox(self, sandbox_id: str) -> SandboxInfo:
        """Saves a sandbox and frees its memory. It keeps its id, and any call wakes it."""
        path = sandbox_path(sandbox_id, "/suspend")
        return cast(SandboxInfo, await self._transport.call("POST", path, long=True))

    async def resume_sandbox(self, sandbox_id: str) -> SandboxInfo:
        """Wakes a sandbox, or revives a failed one from its last suspend."""
        path = sandbox_path(sandbox_id, "/resume")
        return cast(SandboxInfo, await self._transport.call("POST", path, long=True))

    async def kill_sandbox(self, sandbox_id: str) -> None:
        await self._transport.call("DELETE", sandbox_path(sandbox_id))

    async def branch_sandbox(
        self,
        sandbox_id: str,
        tag: str | None = None,
        diff: bool = False,
        measure_diff: bool = False,
        mode: BranchMode | None = None,
        wait: bool = True,
        *,
        parent_tag: str | None = None,
    ) -> SnapshotInfo:
        """Saves a sandbox as a snapshot. Without `wait`, it may still be `writing`."""
        # All modes are alike, but the daemon keeps forkd's rules on which goes with what.
        if mode is None and not measure_diff:
            mode = "diff" if diff or parent_tag else None if wait else "live"
        body = present(
            tag=tag,
            mode=mode,
            diff=diff and mode is None,
            measure_diff=measure_diff,
            wait=wait,
            parent_tag=parent_tag,
        )
        path = sandbox_path(sandbox_id, "/branch")
        return cast(SnapshotInfo, await self._transport.create(path, body))

    async def rollback_sandbox(self, sandbox_id: str, tag: str) -> SandboxInfo:
        """Takes a sandbox back to a snapshot. It keeps its id."""
        path, body = sandbox_path(sandbox_id, "/rollback"), {"tag": tag}
        return cast(SandboxInfo, await self._transport.call("POST", path, json=body, long=True))

    async def exec_command(
        self,
        sandbox_id: str,
        args: Sequence[str],
        timeout_secs: float | None = 30,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        stdin: str | bytes | None = None,
        output_limit: int | None = None,
        keep_tail: bool = False,
        session: str | None = None,
    ) -> ExecReply:
        path = sandbox_path(sandbox_id, "/exec")
        body = command_body(args, timeout_secs, env=env, cwd=cwd, user=user)
        options = present(output_limit=output_limit, keep_tail=keep_tail or None, session=session)
        options |= stdin_fields(stdin)
        if timeout_secs is None:
            options["timeout_secs"] = None
        if newer := sorted(options.keys() - {"stdin"}):
            await self._transport.require("commands", f"this use of `{newer[0]}`")
        runs_for = math.inf if timeout_secs is None else timeout_secs
        reply = await self._transport.call("POST", path, json=body | options, runs_for=runs_for)
        return cast(ExecReply, reply)

    async def eval_code(self, sandbox_id: str, code: str, timeout_secs: float = 30) -> EvalReply:
        path = sandbox_path(sandbox_id, "/eval")
        body = {"code": code, "timeout_secs": math.ceil(timeout_secs)}
        reply = await self._transport.call("POST", path, json=body, runs_for=timeout_secs)
        return cast(EvalReply, reply)

    async def ping_sandbox(self, sandbox_id: str) -> Pong:
        return cast(Pong, await self._transport.call("POST", sandbox_path(sandbox_id, "/ping")))

    async def sandbox_logs(self, sandbox_id: str) -> str:
        """The guest's console."""
        console = await self._transport.read("GET", sandbox_path(sandbox_id, "/logs"))
        return console.decode(errors="replace")

    async def events(self, last_event_id: str | None = None) -> AsyncEvents:
        """Subscribes to all that happens from now on, or after `last_event_id`."""
        return await AsyncEvents._subscribe(self._transport, last_event_id)


def _children(reply: list[SandboxInfo]) -> list[SandboxInfo]:
    for child in reply[:1]:
        show_warnings(child.get("warnings", []))
    return reply
