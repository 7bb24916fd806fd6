"""A scripted model provider on loopback that keeps a ledger of what it bills.

It speaks the Responses API to Codex and chat completions to OpenCode. A prompt carries a marker
such as ``[[first]]``, and each request gets the next step scripted for its newest marker.
"""

import json
import random
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
MARKER = re.compile(r"\[\[([a-z0-9_]+)\]\]")
TITLE = "title"


@dataclass(frozen=True)
class Step:
    """One reply: a message, or the tool name and arguments that `call` makes of the request."""

    call: Callable[[Json], tuple[str, Json]] | None = None
    seconds: float = 0


class Provider(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.ledger: list[tuple[str, Counter[str]]] = []
        self._scripts: dict[str, deque[Step]] = {}
        self._random = random.Random(1)
        self._lock = threading.Lock()

    def script(self, marker: str, *steps: Step) -> str:
        """Return a prompt that gets `steps`, and plain messages after them."""
        self._scripts[marker] = deque(steps)
        return f"Carry out task [[{marker}]]."

    def bills(self, *markers: str) -> list[Counter[str]]:
        return [bill for marker, bill in self.ledger if marker in markers]

    def next_step(self, request: Json) -> tuple[str, Step]:
        items = request.get("input") or request["messages"]
        prompts = [i for i in items if i.get("role") == "user" or i.get("type") == "agent_message"]
        is_title = "You are a title generator" in json.dumps(items)
        marker = TITLE if is_title else MARKER.findall(json.dumps(prompts))[-1]
        script = self._scripts.get(marker)
        return marker, script.popleft() if script else Step()

    def bill(self, marker: str) -> tuple[int, Counter[str]]:
        with self._lock:
            draw = self._random.randrange
            bill = Counter(
                inputTokens=draw(9_000, 19_000),
                cachedInputTokens=draw(3_000, 7_000),
                outputTokens=draw(400, 1_000),
                reasoningOutputTokens=draw(50, 400),
            )
            bill["totalTokens"] = bill["inputTokens"] + bill["outputTokens"]
            self.ledger.append((marker, bill))
            return len(self.ledger), bill


def usage(bill: Counter[str], sent: str, received: str) -> Json:
    return {
        f"{sent}_tokens": bill["inputTokens"],
        f"{sent}_tokens_details": {"cached_tokens": bill["cachedInputTokens"]},
        f"{received}_tokens": bill["outputTokens"],
        f"{received}_tokens_details": {"reasoning_tokens": bill["reasoningOutputTokens"]},
        "total_tokens": bill["totalTokens"],
    }


def responses(request: Json, step: Step, number: int, bill: Counter[str]) -> Iterator[str]:
    response = {"id": f"resp_{number}", "object": "response", "model": request["model"]}
    content = [{"type": "output_text", "text": "Done."}]
    item: Json = {"type": "message", "role": "assistant", "content": content}
    if step.call:
        name, arguments = step.call(request)
        namespace, _, name = name.rpartition(".")
        item = {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
        item |= {"call_id": f"call_{number}"} | ({"namespace": namespace} if namespace else {})
    completed = response | {"usage": usage(bill, "input", "output")}
    for kind, event in (
        ("response.created", {"response": response}),
        ("response.output_item.done", {"item": item | {"id": f"item_{number}"}}),
        ("response.completed", {"response": completed}),
    ):
        yield f"event: {kind}\ndata: {json.dumps({'type': kind, **event})}\n\n"


def chat(request: Json, step: Step, number: int, bill: Counter[str]) -> Iterator[str]:
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": request["model"]}
    delta: Json = {"content": "Done."}
    if step.call:
        name, arguments = step.call(request)
        call = {"index": 0, "id": f"call_{number}", "type": "function"}
        function = {"name": name, "arguments": json.dumps(arguments)}
        delta = {"tool_calls": [call | {"function": function}]}
    reason = "tool_calls" if step.call else "stop"
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
        {"choices": [], "usage": usage(bill, "prompt", "completion")},
    ]
    yield from (f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks)
    yield "data: [DONE]\n\n"


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        marker, step = self.server.next_step(request)
        time.sleep(step.seconds)
        encode = responses if self.path.endswith("/responses") else chat
        body = "".join(encode(request, step, *self.server.bill(marker))).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
