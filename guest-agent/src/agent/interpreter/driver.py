"""The warm Python interpreter's side of the wire. session.rs has the other, and the format."""

from __future__ import annotations

import ast
import contextlib
import json
import linecache
import os
import select
import signal
import sys
import traceback
import types
from typing import Any

CHANNEL, INTERRUPT, LOOK_FOR_REFRESH = map(int, sys.argv[1:4])
# The most array elements to turn into JSON. Listing a huge array would exhaust the guest.
MAX_ELEMENTS = 1 << 20
# How many sources of past evals tracebacks and `inspect` can still show.
KEPT_SOURCES = 256


class Interrupted(BaseException):
    """Raised in an eval at its timeout."""


def read_exactly(count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        chunk = os.read(CHANNEL, count - len(data))
        if not chunk:
            os._exit(0)
        data += chunk
    return bytes(data)


def receive() -> list[str]:
    body = read_exactly(int.from_bytes(read_exactly(4), "little"))
    fields, at = [], 0
    while at < len(body):
        end = at + 4 + int.from_bytes(body[at : at + 4], "little")
        fields.append(body[at + 4 : end].decode())
        at = end
    return fields


def send(request: str, reply: dict[str, bytes]) -> None:
    fields = [request.encode()]
    for name, text in reply.items():
        fields += [name.encode(), text]
    body = b"".join(len(field).to_bytes(4, "little") + field for field in fields)
    data = memoryview(len(body).to_bytes(4, "little") + body)
    while data:
        data = data[os.write(CHANNEL, data) :]


def reseed() -> None:
    """Renews the global generators of the libraries that are loaded."""
    loaded: dict[str, Any] = sys.modules
    # A module that is still being imported has no generator yet, and seeds it when it does.
    for module, function in ("random", "seed"), ("numpy.random", "seed"), ("torch", "seed"):
        if hasattr(loaded.get(module), function):
            getattr(loaded[module], function)()
    if "_ssl" in loaded:
        loaded["_ssl"].RAND_add(os.urandom(32), 32.0)
    if "tempfile" in loaded:
        # It renews its generator when the process id changes, and a child keeps that.
        loaded["tempfile"]._name_sequence = None


def refresh(wants_reseed: str, *env: str) -> None:
    try:
        os.environ.update(zip(env[::2], env[1::2]))
        if wants_reseed:
            reseed()
    except BaseException:
        # No eval may run on generators that the siblings share.
        traceback.print_exc()
        os._exit(70)


def plain(value: Any) -> Any:
    """The JSON form of numpy's arrays and scalars."""
    if type(value).__module__ == "numpy" and value.size <= MAX_ELEMENTS:
        listed = value.tolist()
        if type(listed) is not type(value):
            return listed
    raise TypeError


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


class Driver:
    def __init__(self) -> None:
        # User code gets a `__main__` of its own, so that pickle finds what it defines.
        self.own_module = sys.modules["__main__"]
        self.scope = sys.modules["__main__"] = types.ModuleType("__main__")
        self.encoder = json.JSONEncoder(allow_nan=False, default=plain)
        self.pid = os.getpid()
        self.evals = 0
        self.in_eval = False

    def on_interrupt(self, *_: object) -> None:
        if self.in_eval:
            self.in_eval = False
            raise Interrupted

    def look_for_refresh(self, *_: object) -> None:
        """Takes a refresh in the middle of an eval. Only refreshes are sent during one."""
        if not self.in_eval:
            return
        self.in_eval = False
        while select.select([CHANNEL], [], [], 0)[0]:
            refresh(*receive()[2:])
        self.in_eval = True

    def run(self, source: str, limit: int) -> dict[str, bytes]:
        self.evals += 1
        name = f"<eval {self.evals}>"
        linecache.cache.pop(f"<eval {self.evals - KEPT_SOURCES}>", None)
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        # Like the built-in eval, allow blanks before a single line.
        tree = ast.parse(source if "\n" in source.strip() else source.strip(), name)
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr):
            exec(compile(tree, name, "exec", dont_inherit=True), vars(self.scope))
            return {}
        tree.body.pop()
        exec(compile(tree, name, "exec", dont_inherit=True), vars(self.scope))
        final = compile(ast.Expression(last.value), name, "eval", dont_inherit=True)
        value = eval(final, vars(self.scope))

        reply = {"result": encode(repr(value))}
        if len(reply["result"]) <= limit:
            with contextlib.suppress(Exception):
                reply["value"] = self.encoder.encode(value).encode()
        return reply

    def evaluate(self, source: str, limit: int) -> dict[str, bytes]:
        try:
            try:
                self.in_eval = True
                self.look_for_refresh()
                reply = self.run(source, limit)
            finally:
                self.in_eval = False
        except BaseException as error:
            reply = {"error": encode(report(error))}
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(Exception):
                stream.flush()
        if os.getpid() != self.pid:
            # The code called os.fork(), and this is the copy.
            os._exit(0)

        if len(reply.get("value", b"")) > limit:
            del reply["value"]
        if any(len(text) > limit for text in reply.values()):
            reply = {name: text[:limit] for name, text in reply.items()} | {"truncated": b""}
        return reply

    def serve(self) -> None:
        os.set_inheritable(CHANNEL, False)
        signal.signal(INTERRUPT, self.on_interrupt)
        signal.signal(LOOK_FOR_REFRESH, self.look_for_refresh)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [INTERRUPT, LOOK_FOR_REFRESH])
        sys.argv[:] = [""]
        sys.path[0] = ""
        # Whole lines leave at once, so that they outlive a timeout or a crash.
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        while True:
            request, kind, *fields = receive()
            if kind == "eval":
                send(request, self.evaluate(fields[0], int(fields[1])))
            else:
                refresh(*fields)
                send(request, {})


def report(error: BaseException) -> str:
    """Prints the traceback from the user's first frame on, and gives the one-line form."""
    trace = error.__traceback__
    while trace and not trace.tb_frame.f_code.co_filename.startswith("<eval "):
        trace = trace.tb_next
    with contextlib.suppress(Exception):
        if not isinstance(error, Interrupted):
            traceback.print_exception(type(error), error, trace)
        return f"{type(error).__name__}: {error}"
    return type(error).__name__


Driver().serve()
