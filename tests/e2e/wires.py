"""How each provider's API spells one reply and its bill."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """One reply: a message, or the tool name and arguments that `call` makes of the request."""

    call: Callable[[Json], tuple[str, Json]] | None = None
    seconds: float = 0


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


def messages(request: Json, step: Step, number: int, bill: Counter[str]) -> Iterator[str]:
    """Anthropic's API states the input first and the output last."""
    start = {
        "input_tokens": bill["inputTokens"] - bill["cachedInputTokens"],
        "cache_read_input_tokens": bill["cachedInputTokens"],
        "cache_creation_input_tokens": 0,
        "output_tokens": 1,
    }
    end = {
        "output_tokens": bill["outputTokens"],
        "output_tokens_details": {"thinking_tokens": bill["reasoningOutputTokens"]},
    }
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Done."}
    if step.call:
        name, arguments = step.call(request)
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    reason = "tool_use" if step.call else "end_turn"
    events: list[tuple[str, Json]] = [
        ("message_start", {"message": message | {"model": request["model"], "usage": start}}),
        ("content_block_start", {"index": 0, "content_block": block}),
        ("content_block_delta", {"index": 0, "delta": delta}),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": {"stop_reason": reason}, "usage": end}),
        ("message_stop", {}),
    ]
    for kind, event in events:
        yield f"event: {kind}\ndata: {json.dumps({'type': kind, **event})}\n\n"


def gemini_reply(part: Json, bill: Counter[str]) -> str:
    counts = {
        "promptTokenCount": bill["inputTokens"],
        "cachedContentTokenCount": bill["cachedInputTokens"],
        "candidatesTokenCount": bill["outputTokens"] - bill["reasoningOutputTokens"],
        "thoughtsTokenCount": bill["reasoningOutputTokens"],
        "totalTokenCount": bill["totalTokens"],
    }
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return json.dumps({"candidates": [candidate], "usageMetadata": counts})


def gemini(request: Json, step: Step, number: int, bill: Counter[str]) -> Iterator[str]:
    part: Json = {"text": "Done."}
    if step.call:
        name, arguments = step.call(request)
        part = {"functionCall": {"name": name, "args": arguments}}
    yield f"data: {gemini_reply(part, bill)}\n\n"


def gemini_router(request: Json, step: Step, number: int, bill: Counter[str]) -> Iterator[str]:
    """The answer to the request with which Gemini CLI picks a model."""
    answer = {"complexity_reasoning": "", "complexity_score": 90}
    yield gemini_reply(
        {"text": json.dumps(answer | {"reasoning": "", "model_choice": "pro"})}, bill
    )


BY_PATH = {
    "/responses": responses,
    "/chat/completions": chat,
    "/messages": messages,
    ":streamGenerateContent": gemini,
    ":generateContent": gemini_router,
}
