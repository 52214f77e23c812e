"""The model of a demo: an OpenAI-compatible endpoint, or a scripted one on loopback."""

from __future__ import annotations

import argparse
import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from . import Failure

Json = dict[str, Any]


@dataclass(frozen=True)
class Model:
    name: str
    base_url: str
    api_key: str = field(repr=False)
    scripted: bool = False


class Call:
    """A turn in which the model calls a tool."""

    def __init__(self, tool: str, /, **arguments: object) -> None:
        self.tool = tool
        self.arguments = arguments


# A turn is an answer or a call, or makes one from the results of the tools so far.
Turn = str | Call | Callable[[list[str]], str | Call]
# The turns that follow each cue. The cue that counts is the one in the user's newest message
# that has any. So there is no state, and forks of a conversation can each go on from it.
Script = Mapping[str, Sequence[Turn]]


def last_result(results: list[str]) -> str:
    """A turn that answers with what the last tool gave."""
    return results[-1]


@contextmanager
def choose_model(description: str | None, script: Script) -> Iterator[Model]:
    """The model that the command line and the environment name."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--dry-run", action="store_true", help="use a scripted model")
    parser.add_argument(
        "--model",
        default=os.environ.get("OPENAI_MODEL"),
        help="a model at OPENAI_BASE_URL, with the key OPENAI_API_KEY (default: OPENAI_MODEL)",
    )
    args = parser.parse_args()
    if not args.dry_run:
        yield _live(args.model)
        return
    with scripted(script) as model:
        yield model


def _live(name: str | None) -> Model:
    url, key = os.environ.get("OPENAI_BASE_URL"), os.environ.get("OPENAI_API_KEY")
    if not url and not key:
        raise Failure("no model: give --dry-run, or set OPENAI_BASE_URL, OPENAI_API_KEY or both")
    if not name:
        raise Failure("no model's name: give --model, or set OPENAI_MODEL")
    url = url or "https://api.openai.com/v1"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise Failure(f"OPENAI_BASE_URL is {url!r}, not a URL such as http://127.0.0.1:8000/v1")
    # The clients insist on a key, which a local server may not need.
    return Model(name, url, key or "none")


@contextmanager
def scripted(script: Script) -> Iterator[Model]:
    """Serves `script` as chat completions, until the end of the block."""

    class Handler(BaseHTTPRequestHandler):
        # Connections stay open, as a real endpoint's do.
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            request = self.rfile.read(int(self.headers["Content-Length"]))
            try:
                if self.path != "/v1/chat/completions":
                    raise Failure(f"there is no {self.path}")
                status, reply = 200, _complete(script, json.loads(request))
            except Exception as error:
                # Clients do not retry a 400.
                status, reply = 400, {"error": {"message": f"the scripted model: {error!r}"}}
            body = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    # A proxy cannot reach this machine's loopback.
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"
    os.environ["no_proxy"] = unproxied if unproxied == "*" else f"127.0.0.1,{unproxied}"
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/v1"
            yield Model("scripted", url, "none", scripted=True)
        finally:
            server.shutdown()


def _complete(script: Script, request: Json) -> Json:
    turn = _next_turn(script, request["messages"])
    message: Json = {"role": "assistant", "content": turn}
    if isinstance(turn, Call):
        offered = [tool["function"]["name"] for tool in request.get("tools", [])]
        if turn.tool not in offered:
            raise Failure(f"the tool {turn.tool} is not among {offered}")
        function = {"name": turn.tool, "arguments": json.dumps(turn.arguments)}
        call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [call]}
    reason = "tool_calls" if isinstance(turn, Call) else "stop"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }


def _next_turn(script: Script, messages: list[Json]) -> str | Call:
    taken = 0
    for message in reversed(messages):
        taken += message["role"] == "assistant"
        cues = [cue for cue in script if message["role"] == "user" and cue in _text(message)]
        if not cues:
            continue
        turns = script[cues[0]]
        if taken >= len(turns):
            raise Failure(f"the script for {cues[0]!r} has ended, at {_text(messages[-1])!r}")
        turn = turns[taken]
        results = [_text(each) for each in messages if each["role"] == "tool"]
        return turn if isinstance(turn, str | Call) else turn(results)
    raise Failure(f"no message has any of the cues {list(script)}")


def _text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)
