# Generated from the OpenAPI document by sdk/generate_wire.py. Do not edit.

from collections.abc import Mapping
from typing import Any, Literal, Optional

from typing_extensions import NotRequired, TypeAlias, TypedDict

BranchMode: TypeAlias = Literal["full", "diff", "live"]


class ConnectionInfo(TypedDict):
    """
    A TCP connection of a sandbox, or its look-up of a name.
    """

    address: Optional[str]
    at_unix: int
    error: Optional[str]
    host: Optional[str]
    """
    The guest chooses this text. A connection has the name that its address was looked up by.
    """
    kind: Literal["connection", "lookup"]
    port: Optional[int]
    received_bytes: int
    secrets: list[str]
    """
    The names of the secrets that its requests carried.
    """
    sent_bytes: int
    status: Literal["open", "closed", "cut", "refused", "failed", "resolved", "not_found"]
    """
    The policy has `refused` it, or has `cut` it since. `failed` has any other cause.
    """


class EvalReply(TypedDict):
    error: Optional[str]
    exit_code: int
    result: Optional[str]
    """
    The `repr` of a final expression.
    """
    stderr: str
    stdout: str
    timed_out: bool
    truncated: bool
    value: Any
    """
    The JSON form of `result`, where it has one.
    """


class ExecReply(TypedDict):
    exit_code: int
    """
    -N after signal N, 124 after the timeout, and 126 or 127 if it could not be run.
    """
    stderr: str
    stdout: str
    timed_out: bool
    truncated: bool


class FileChange(TypedDict):
    change: Literal["added", "modified", "deleted"]
    """
    A file is `modified` if its contents, type, permissions or owner differ.
    """
    is_dir: bool
    path: str


class FileInfo(TypedDict):
    group: str
    kind: Literal["file", "dir", "other"]
    link_target: Optional[str]
    mode: str
    """
    In octal.
    """
    modified_unix: int
    owner: str
    path: str
    size: int


class JobInfo(TypedDict):
    """
    A command that runs in the background, or has done so.
    """

    command: str
    """
    The start of its program and arguments, joined by spaces.
    """
    exit_code: Optional[int]
    """
    Null while it runs.
    """
    id: int
    output_end: int
    """
    How many bytes it has written to both streams.
    """
    output_start: int
    """
    The offset of the oldest byte of output that is kept.
    """
    pid: int
    started_at_unix: int
    timed_out: bool


class Mount(TypedDict):
    guest: str
    host: str
    """
    A folder under one of the daemon's `--allow-path`.
    """
    read_only: NotRequired[bool]


class Network(TypedDict):
    """
    In a request, a policy or a limit that is left out stays as the sandbox or its source has it.
    """

    allow: NotRequired[list[str]]
    """
    Each is a CIDR or a host name, with a port or without.
    """
    bandwidth_mbps: NotRequired[int]
    """
    The limit in each direction, in megabits a second. 0 is none.
    """
    deny: NotRequired[list[str]]
    """
    The public addresses that it may not reach. Each is a CIDR, with a port or without.
    """
    egress: NotRequired[Literal["none", "public", "allow", "deny"]]
    """
    `none`, `public`, `allow` or `deny`. It may be left out beside a list.
    """
    error: NotRequired[str]
    """
    In a reply: why the host could not give the sandbox a link.
    """


class NodeInfo(TypedDict):
    """
    A daemon. One that is asked directly lists only itself, as `local`.
    """

    available_memory_mib: int
    error: Optional[str]
    """
    Why it is lost. Its figures are then the last that it gave.
    """
    max_sandboxes: int
    memory_mib: int
    name: str
    sandboxes: int
    """
    Those that run or restart.
    """
    status: Literal["ready", "draining", "lost"]
    """
    A node that is `draining` gets no new sandbox. One that is `lost` does not answer.
    """


class OutputPiece(TypedDict):
    data_base64: str
    stream: Literal["stdout", "stderr"]


class Pong(TypedDict):
    agent_lang: str
    numpy_version: str
    pid: int
    pong: bool
    warmup_ready: bool


class SandboxEvent(TypedDict):
    """
    The data of one server-sent event. Later releases may add types.
    """

    count: NotRequired[int]
    """
    For `missed`: how many events were lost, if that is known.
    """
    duration_us: NotRequired[int]
    """
    For `sandbox_started`: how long that took. For `sandbox_branched`: the pause.
    """
    error: NotRequired[str]
    """
    For `sandbox_failed`: how its guest ended.
    """
    reason: NotRequired[str]
    """
    For `sandbox_ended`: `killed`, `expired`, `stopped` or `evicted`.
    """
    sandbox_id: NotRequired[str]
    tag: NotRequired[str]
    time_unix_ms: int
    type: Literal[
        "sandbox_started",
        "sandbox_suspended",
        "sandbox_resumed",
        "sandbox_rolled_back",
        "sandbox_branched",
        "sandbox_failed",
        "sandbox_restarted",
        "sandbox_ended",
        "sandbox_moved",
        "snapshot_ready",
        "snapshot_failed",
        "snapshot_deleted",
        "missed",
    ]


SandboxStatus: TypeAlias = Literal["running", "suspended", "restarting", "failed"]


class SecretInfo(TypedDict):
    """
    No reply has a secret's value.
    """

    hosts: list[str]
    name: str
    placeholder: str
    """
    What the variable of this name holds in a sandbox.
    """
    updated_at_unix: int


class SessionInfo(TypedDict):
    """
    A shell session.
    """

    last_used_unix: int
    name: str
    user: str
    """
    The user who made it. No other can use it.
    """


class SnapshotInfo(TypedDict):
    bootable: bool
    branched_from: NotRequired[str]
    created_at_unix: int
    diff_logical_bytes: NotRequired[int]
    diff_ms: NotRequired[int]
    diff_physical_bytes: NotRequired[int]
    dir: str
    memory_mib: NotRequired[int]
    pause_ms: NotRequired[int]
    pause_us: NotRequired[int]
    shared: NotRequired[bool]
    """
    It is there, and true, if the administrator lets every tenant use the snapshot.
    """
    status: Literal["writing", "ready", "failed"]
    tag: str
    vcpus: NotRequired[int]
    warning: NotRequired[str]
    warnings: NotRequired[list[str]]
    """
    In the reply that makes it: what was ignored of the request or the image.
    """


class SpawnOptions(TypedDict):
    """
    What a spawn or a fork takes as keywords.
    """

    cpu_limit_percent: NotRequired[Optional[int]]
    """
    100 is one CPU.
    """
    disk_limit_mib: NotRequired[Optional[int]]
    """
    The most that each may write.
    """
    env: NotRequired[Optional[Mapping[str, str]]]
    """
    For the interpreter and every command. Children inherit them.
    """
    idle_suspend_secs: NotRequired[Optional[int]]
    """
    Each is suspended after this long with no call, stream or connection.
    """
    inherit: NotRequired[Optional[bool]]
    """
    For a fork: whether the children keep the source's labels, limits, idle time and deadline.
    """
    labels: NotRequired[Optional[Mapping[str, str]]]
    mounts: NotRequired[Optional[list[Mount]]]
    network: NotRequired[Optional[Network]]
    reseed: NotRequired[Optional[bool]]
    """
    Whether to renew the interpreter's generators. By default they are.
    """
    restart: NotRequired[Optional[Literal["never", "on-failure"]]]
    secrets: NotRequired[Optional[list[str]]]
    """
    The names of their secrets, in place of their source's. Each variable holds a placeholder.
    """
    ttl_secs: NotRequired[Optional[int]]
    """
    Each is killed this long after the reply.
    """


class UpdateOptions(TypedDict):
    """
    What an update takes as keywords.
    """

    labels: NotRequired[Optional[Mapping[str, str]]]
    """
    These replace all of its labels.
    """
    ttl_secs: NotRequired[Optional[int]]
    """
    The sandbox is killed this long from now. Null removes the deadline.
    """


class Usage(TypedDict):
    """
    What a sandbox takes of its host.
    """

    cpu_ms: int
    """
    Since it started or last woke. It is 0 while it has no process, and so is its memory.
    """
    last_used_unix: int
    """
    When its last call, stream or connection ended. While one is open, this is now.
    """
    memory_bytes: int
    """
    The host memory that it does not share, which is what `memory_limit_mib` limits.
    """


class Version(TypedDict):
    accel: Literal["kvm", "emulated"]
    """
    What the daemon's guests run on.
    """
    api: str
    features: NotRequired[list[str]]
    """
    What it offers beyond the first release, such as `idempotency`.
    """
    version: str


class JobOutput(TypedDict):
    """
    A part of a job's output.
    """

    done: bool
    """
    Whether the job has ended, and has no output after this.
    """
    dropped: int
    """
    How many bytes between the offset and the first piece are no longer kept.
    """
    job: JobInfo
    next_offset: int
    pieces: list[OutputPiece]


class SandboxInfo(TypedDict):
    branch_count: int
    cpu_limit_percent: Optional[int]
    created_at_unix: int
    disk_limit_mib: Optional[int]
    error: Optional[str]
    expires_at_unix: NotRequired[Optional[int]]
    """
    Its deadline.
    """
    guest_addr: str
    """
    For forkd's clients. Nothing listens there.
    """
    has_branched: bool
    id: str
    idle_suspend_secs: NotRequired[Optional[int]]
    labels: dict[str, str]
    last_branch_memory_path: Optional[str]
    memory_limit_mib: Optional[int]
    mounts: list[Mount]
    netns: Optional[str]
    network: Network
    node: NotRequired[str]
    """
    Where it is. Only a gateway says.
    """
    parent_id: NotRequired[Optional[str]]
    """
    The sandbox that it was forked from.
    """
    pid: Optional[int]
    restarts: int
    secrets: NotRequired[list[str]]
    """
    The names of its secrets, if it has any.
    """
    snapshot_tag: str
    status: SandboxStatus
    usage: NotRequired[Usage]
    """
    In a list that has been asked for it.
    """
    warnings: NotRequired[list[str]]
    """
    In the reply that starts it: the fields of the request that were ignored.
    """
