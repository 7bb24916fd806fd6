"""A scripted model provider on loopback that keeps a ledger of what it bills.

A prompt carries a marker such as ``[[first]]``, and each request gets the next step scripted for
its newest marker.
"""

import json
import random
import re
import threading
import time
from collections import Counter, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from wires import BY_PATH, Json, Step

MARKER = re.compile(r"\[\[([a-z0-9_]+)\]\]")
TITLE = "title"


class Provider(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.ledger: list[tuple[str, Counter[str]]] = []
        self._scripts: dict[str, deque[Step]] = {}
        self._random = random.Random(1)
        self._lock = threading.Lock()

    def script(self, marker: str, *steps: Step) -> str:
        """Return a prompt that gets `steps`, and plain messages after them."""
        self._scripts[marker] = deque(steps)
        return f"Carry out task [[{marker}]]."

    def steps_left(self, marker: str) -> int:
        """How many of its scripted steps have not been asked for yet."""
        return len(self._scripts[marker])

    def bills(self, *markers: str) -> list[Counter[str]]:
        return [bill for marker, bill in self.ledger if marker in markers]

    def next_step(self, request: Json, is_aside: bool) -> tuple[str, Step]:
        items = request.get("input") or request.get("contents") or request["messages"]
        prompts = [i for i in items if i.get("role") == "user" or i.get("type") == "agent_message"]
        is_title = not request.get("tools") and not is_aside
        # Codex offers its tools even when it asks for a title.
        is_title |= "single-line task title" in json.dumps(request)
        marker = TITLE if is_title else MARKER.findall(json.dumps(prompts))[-1]
        script = self._scripts.get(marker)
        return marker, script.popleft() if script and not is_aside else Step()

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


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = self.path.partition("?")[0]
        encode = next((wire for end, wire in BY_PATH.items() if path.endswith(end)), None)
        if encode is None:
            return self.send_error(404)
        is_streamed = not path.endswith(":generateContent")
        marker, step = self.server.next_step(request, is_aside=not is_streamed)
        time.sleep(step.seconds)
        body = "".join(encode(request, step, *self.server.bill(marker))).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if is_streamed else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
