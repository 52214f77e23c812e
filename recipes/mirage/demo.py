# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "aioboto3==15.5.0",
#     "boto3==1.40.61",
#     "mfusepy==3.1.1",
#     "mirage-ai[fuse,s3]==0.0.7",
# ]
# ///
"""Forks grep and cat an S3 bucket through a mirage workspace, and hold no credentials."""

from __future__ import annotations

import argparse
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import boto3
from botocore.exceptions import BotoCoreError, ClientError
from mirage import MountMode, Workspace
from mirage.vfs.s3 import S3VFS, S3Config

OFFSHOOT = os.environ.get("OFFSHOOT", "offshoot")
TAG = "python"
SERVICES = ("api", "billing", "search")
LOG_LINES = 8000

# Where a guest could find a key. The search is outside, since one inside would need the key.
DUMP = """
cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/cmdline /proc/mounts
dmesg
tar -c /data /etc /home /root /run /tmp
"""


class Failure(Exception):
    """A step failed, or gave a wrong result."""


def check(holds: bool, promise: str) -> None:
    if not holds:
        raise Failure(f"not true: {promise}")
    print(f"ok: {promise}", flush=True)


def offshoot(*args: str) -> str:
    done = subprocess.run([OFFSHOOT, *args], stdout=subprocess.PIPE)
    if done.returncode != 0:
        raise Failure(f"`offshoot {' '.join(args)}` exited with {done.returncode}")
    return done.stdout.decode(errors="replace")


def run(sandbox: str, *command: str) -> str:
    return offshoot("exec", sandbox, "--timeout-secs", "120", "--", *command)


def log_path(service: str) -> str:
    return f"/data/s3/logs/{service}.log"


def error_line(service: str) -> str:
    return f"ERROR {service} ran out of connections\n"


def log(service: str) -> str:
    """A log that takes several reads, with its one error at the end."""
    lines = (f"INFO {service} answered request {n}\n" for n in range(LOG_LINES))
    return "".join(lines) + error_line(service)


@contextmanager
def sample_logs(session: boto3.Session, bucket: str, prefix: str) -> Iterator[None]:
    s3 = session.client("s3")
    written = []
    try:
        for service in SERVICES:
            key = f"{prefix}logs/{service}.log"
            s3.put_object(Bucket=bucket, Key=key, Body=log(service).encode())
            written.append(key)
        yield
    finally:
        for key in written:
            s3.delete_object(Bucket=bucket, Key=key)


@contextmanager
def mounted(config: S3Config, parent: Path) -> Iterator[str]:
    """A new folder in `parent` that shows the workspace. This process answers its reads."""
    folder = tempfile.mkdtemp(prefix="mirage-", dir=parent.resolve())
    workspace = Workspace({"/data/s3": S3VFS(config)}, mode=MountMode.READ)
    try:
        # Not "/", which also has the history of mirage's own shell.
        yield workspace.add_fuse_mount("/data", folder)
    finally:
        # Not `close()`: in 0.0.7 it can raise, as it ends the mount's S3 client on the wrong loop.
        # The client ends with the process, and asyncio need not report that.
        workspace.remove_fuse_mount("/data")
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)
        os.rmdir(folder)


@contextmanager
def forks(folder: str, name: str) -> Iterator[list[str]]:
    """One fork for each service, of a sandbox that has the folder at /data and no network."""
    options = ("--mount", f"{folder}:/data:ro", "--egress", "none", "--env", f"DEMO={name}")
    sandboxes = offshoot("spawn", "--tag", TAG, *options).split()
    try:
        files = sorted(run(sandboxes[0], "find", "/data", "-type", "f").split())
        check(files == sorted(map(log_path, SERVICES)), f"{sandboxes[0]} sees only the logs")
        sandboxes += offshoot("fork", sandboxes[0], "-n", str(len(SERVICES))).split()
        yield sandboxes[1:]
    finally:
        offshoot("kill", *sandboxes)


def check_fork(fork: str, service: str, name: str, keys: list[str]) -> None:
    path = log_path(service)
    found = run(fork, "grep", "-r", f"ERROR {service}", "/data")
    check(found == f"{path}:{error_line(service)}", f"{fork} greps the error of {service}")

    refusal = run(fork, "sh", "-c", f"(echo spoiled > {path}) 2>&1 || true")
    check("Read-only file system" in refusal, f"{fork} cannot write")
    check(run(fork, "cat", path) == log(service), f"{fork} cats {path} whole")

    dump = run(fork, "sh", "-c", f"({DUMP}) 2>/dev/null || true")
    if f"DEMO={name}" not in dump or error_line(service) not in dump:
        raise Failure(f"the dump of {fork} lacks its environment or its files")
    check(not any(key in dump for key in keys), f"{fork} sees no credentials")


def demo(bucket: str, parent: Path) -> None:
    session = boto3.Session()
    found = session.get_credentials()
    if found is None:
        raise Failure("no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    credentials = found.get_frozen_credentials()
    keys = [k for k in (credentials.access_key, credentials.secret_key, credentials.token) if k]

    name = f"offshoot-demo-{uuid.uuid4().hex}"
    # mirage finds the credentials, the region and the endpoint where boto3 does.
    config = S3Config(bucket=bucket, key_prefix=f"{name}/")
    with sample_logs(session, bucket, f"{name}/"), mounted(config, parent) as folder:
        if all(snapshot["tag"] != TAG for snapshot in json.loads(offshoot("images", "--json"))):
            offshoot("build", "python-numpy", "--tag", TAG)
        with forks(folder, name) as children:
            check(len(children) == len(SERVICES), f"{len(SERVICES)} forks run")
            for fork, service in zip(children, SERVICES):
                check_fork(fork, service, name, keys)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bucket", help="a bucket in which to put three sample logs for a while")
    parser.add_argument("folder", type=Path, help="a folder under the daemon's --allow-path")
    args = parser.parse_args()
    # An exception unwinds, so the sandboxes, the mount and the samples go.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        demo(args.bucket, args.folder)
    except (Failure, BotoCoreError, ClientError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
