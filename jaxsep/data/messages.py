"""The messages of a chat, as OpenAI, Anthropic and ShareGPT write them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxsep.data.completions import is_reasoning, message_text
from jaxsep.data.questions import Messages
from jaxsep.data.records import Record

_CONTENTS = ("content", "text", "parts", "refusal", "value")
_MEDIA = re.compile("image|audio|video|file|document|inline_?[dD]ata")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "model", "ai"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
    "function_call": "tool_call",
}


class Message(NamedTuple):
    record: Record
    role: str  # "system", "user", "assistant", "tool" or "tool_call"
    text: str | None  # None if it only calls a tool, or carries what a tool gave
    tool_results: list[str]


def messages_field(record: Record) -> str | None:
    """Returns the field that lists the messages. `conversation` may instead hold an id."""
    if record.has("messages"):
        return "messages"
    names = () if record.has("turns") else ("conversations", "conversation")
    return next((x for x in names if any(isinstance(y, Mapping) for y in record.items(x))), None)


def listed_records(record: Record, name: str, kind: str) -> Iterator[Record]:
    """Yields the turns or messages in a field. A bare text is a question."""
    for number, item in enumerate(record.items(name), 1):
        fields = item if isinstance(item, Mapping) else {"question": item}
        yield (
            item if isinstance(item, Record) else Record(f"{record.where}, {kind} {number}", fields)
        )


def read_messages(record: Record, field: str) -> Iterator[Message]:
    for message in listed_records(record, field, "message"):
        if not (role := _ROLES.get(name := message.text("role", "from").lower())):
            raise message.error(f"expected the role system, user, assistant or tool; got {name!r}.")
        if not any(map(message.has, (*_CONTENTS, "tool_calls", "function_call"))):
            raise message.error(f"no content. Its fields are {list(message.fields)[:10]}.")
        content = next((x for x in map(message.exactly, _CONTENTS) if x is not None), None)
        if role == "tool":
            yield Message(message, role, None, [message.as_text(as_passage(content), "content")])
            continue
        parts = content if isinstance(content, list) else [content]
        objects = [x for x in parts if isinstance(x, Mapping)]
        results = [as_passage(x.get("content")) for x in objects if x.get("type") == "tool_result"]
        texts = [
            part.get("text", part.get("refusal")) if isinstance(part, Mapping) else part
            for part in parts
            if not (isinstance(part, Mapping) and is_reasoning(part))
        ]
        found = [message.as_text(text, "content") for text in texts if text is not None]
        yield Message(message, role, "\n".join(found) if found else None, results)


def chat_of(record: Record, field: str) -> Messages:
    """Returns the roles and texts in a field, for a prompt. A call to a tool is its JSON."""
    system = message_text(record.get("system"))  # where Anthropic and ShareGPT put it
    chat = [("system", record.as_text(system, "system message"))] if system else []
    for message, role, text, results in read_messages(record, field):
        content = message.get("content", "parts")
        parts = [x for x in content if isinstance(x, Mapping)] if isinstance(content, list) else []
        if media := _MEDIA.search(" ".join(str(x.get("type") or list(x)) for x in parts)):
            raise message.error(f"the model reads only text, and this has a part with {media[0]}.")
        calls = [x for x in parts if x.get("type") == "tool_use"]
        calls += message.items("tool_calls") + message.items("function_call")
        chat += [("tool", result) for result in results]
        said = "\n".join(filter(None, [text, *map(as_passage, calls)]))
        if role == "user" and not (said or results):
            raise message.error("the user's message is empty.")
        if said or role == "assistant":
            chat.append(("assistant" if role == "tool_call" else role, said))
    if not any(role == "user" for role, _ in chat):
        raise record.error(f"no message from the user in {field}.")
    return tuple(chat)


def chat_field(record: Record, question: str) -> str | None:
    """Returns the field that holds a row's question as a chat. It may be the question's own."""
    names = question, messages_field(record) or question
    lists = ((name, record.items(name)) for name in names)
    return next((name for name, items in lists if any(map(_is_message, items))), None)


def _is_message(item: Any) -> bool:
    return isinstance(item, Mapping) and any(map(Record("", item).has, ("role", "from")))


def as_dicts(chat: Iterable[Sequence[str]]) -> dict[str, Any]:
    """Returns a chat as a record's `messages`, or no field if there is none."""
    messages = [{"role": role, "content": text} for role, text in chat]
    return {"messages": messages} if messages else {}


def before_reply(chat: Messages) -> Messages:
    """Returns a chat without the assistant's messages at its end."""
    return chat[: max(n for n, (role, _) in enumerate(chat, 1) if role != "assistant")]


def last_question(chat: Messages) -> str:
    return [text for role, text in chat if role == "user"][-1]


def as_passage(content: Any) -> str:
    """Returns what a tool gave as text. Structured data becomes JSON."""
    is_parts = isinstance(content, list) and all(
        isinstance(part, Mapping) and part.get("type") == "text" for part in content
    )
    if is_parts or content is None or isinstance(content, str):
        return message_text(content) or ""
    return json.dumps(content, ensure_ascii=False, default=str)
