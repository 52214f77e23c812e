"""The JSON objects of the HTTP API, which are plain dicts at run time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

BranchMode = Literal["full", "diff", "live"]


class Network(TypedDict, total=False):
    egress: Literal["none", "public", "allow"]
    allow: list[str]
    error: str


class _MountPaths(TypedDict):
    host: str
    guest: str


class Mount(_MountPaths, total=False):
    read_only: bool


class SpawnOptions(TypedDict, total=False):
    """What a spawn or a fork takes as keywords."""

    ttl_secs: int | None
    env: Mapping[str, str] | None
    labels: Mapping[str, str] | None
    reseed: bool | None
    restart: Literal["never", "on-failure"] | None
    network: Network | None
    mounts: list[Mount] | None
    disk_limit_mib: int | None
    cpu_limit_percent: int | None


class SandboxInfo(TypedDict):
    id: str
    snapshot_tag: str
    status: Literal["running", "restarting", "failed"]
    restarts: int
    error: str | None
    created_at_unix: int
    pid: int | None
    labels: dict[str, str]
    network: Network
    mounts: list[Mount]
    memory_limit_mib: int | None
    disk_limit_mib: int | None
    cpu_limit_percent: int | None
    has_branched: bool
    branch_count: int
    netns: str | None
    guest_addr: str
    last_branch_memory_path: str | None


class _SnapshotBasics(TypedDict):
    tag: str
    dir: str
    created_at_unix: int
    status: Literal["writing", "ready", "failed"]
    bootable: bool


class SnapshotInfo(_SnapshotBasics, total=False):
    vcpus: int
    memory_mib: int
    branched_from: str
    pause_ms: int
    pause_us: int
    diff_ms: int
    diff_physical_bytes: int
    diff_logical_bytes: int
    warning: str


class ExecReply(TypedDict):
    stdout: str
    stderr: str
    exit_code: int
    timed_out: bool
    truncated: bool


class EvalReply(ExecReply):
    result: str | None
    value: Any
    error: str | None


class Pong(TypedDict):
    pong: bool
    numpy_version: str
    pid: int
    agent_lang: str
    warmup_ready: bool


class Version(TypedDict):
    version: str
    api: str
    accel: Literal["kvm", "emulated"]


class FileInfo(TypedDict):
    path: str
    kind: Literal["file", "dir", "other"]
    mode: str
    size: int
    modified_unix: int
    owner: str
    group: str
    link_target: str | None
