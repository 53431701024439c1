"""An OpenAI-compatible endpoint: its address, its key, and a client that adapts to it."""

import dataclasses
import logging
import os
import re
import threading
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any

lazy import openai

from jaxsep.data.completions import Sample, as_plain_data, read_samples
from jaxsep.data.questions import one_line
from jaxsep.data.records import Record
from jaxsep.errors import InputError

_OPENAI_KEY_HOSTS = ("api.openai.com", "localhost", "127.0.0.1", "::1")
_RETRIES, _TIMEOUT_SECONDS, CONNECT_SECONDS = 6, 120, 5
_SLOWEST = 10  # tokens a second, which a long reply is waited for
# What a server may refuse, and a request can go without. The least missed come first.
_OPTIONAL = ("top_k", "logprobs", "seed", "top_p", "temperature")
# How Azure, OpenAI, llama.cpp and vLLM decline a prompt that is flagged or too long.
_DECLINED = re.compile(
    "content_filter|invalid_prompt|context_length_exceeded"
    "|exceed_context_size_error|maximum context length"
)
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Endpoint:
    url: str
    model: str
    concurrency: int = 8
    role: str = "judge"  # or "model"

    def __post_init__(self) -> None:
        # The address is stored with a run, so it must hold no secret, and no message repeats it.
        try:
            parts = urllib.parse.urlsplit(self.url)
            is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_address = False
        if not is_address:
            raise InputError(
                f"Expected the {self.role}'s address as https://HOST/v1 or http://HOST:PORT/v1."
            )
        if parts.username or parts.password or parts.query or parts.fragment:
            raise InputError(
                f"The {self.role}'s address may hold no user name or query. "
                f"Put a key in {self.key_variable}."
            )

    @property
    def identity(self) -> dict[str, str]:
        """An endpoint gives no revision. Its model's name stands in, so that a server may move."""
        return {"name": self.model, "revision": self.model, "url": self.url}

    @property
    def key_variable(self) -> str:
        return f"JAXSEP_{self.role.upper()}_KEY"

    @property
    def is_trusted_with_openai_settings(self) -> bool:
        """They are not handed to another server just because they are in the environment."""
        is_named = self.url.rstrip("/") == os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
        return is_named or urllib.parse.urlsplit(self.url).hostname in _OPENAI_KEY_HOSTS

    def key(self) -> str:
        fallback = (
            os.environ.get("OPENAI_API_KEY", "") if self.is_trusted_with_openai_settings else ""
        )
        key = (os.environ.get(self.key_variable) or fallback).strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"The {self.role}'s key holds characters that no key has.")
        return key

    def without_key(self, text: str) -> str:
        """A server's complaint may quote the key, in whole or in part."""
        key = self.key()
        parts = [key[n : n + 6] for n in range(max(len(key) - 5, bool(key)))]
        return re.sub(
            r"""[^\s"'\\]+""",
            lambda word: "[key]" if any(x in word[0] for x in parts) else word[0],
            text,
        )


def endpoint_or(role: str, model: Any, url: str | None, concurrency: int) -> Any:
    """Returns the endpoint that serves a model, or without an address the model as it is given."""
    if url is None:
        return model
    if not (model and isinstance(model, str)):
        raise InputError(f"With --{role}_url, --{role} must name the model that it serves.")
    return Endpoint(url, model, concurrency, "model" if role == "model" else "judge")


class Client:
    """Asks for chat completions, with retries. Any thread may call it.

    Attributes:
        refused: The parameters that the server has refused, which are no longer sent.
    """

    def __init__(self, endpoint: Endpoint):
        self.endpoint, self.refused = endpoint, frozenset[str]()
        self._client = openai.OpenAI(
            base_url=endpoint.url,
            api_key=endpoint.key() or "none",
            max_retries=_RETRIES,
        )
        self._slots, self._has_declined = threading.Semaphore(endpoint.concurrency), False
        # The client also takes headers from the environment, and they may hold secrets.
        custom = [
            x.partition(":")[0].strip()
            for x in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
        ]
        names = ["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)]
        withheld = () if endpoint.is_trusted_with_openai_settings else names
        self._headers: dict[str, Any] = {
            x: openai.omit for x in withheld if x.lower() != "authorization"
        }
        self._headers["Authorization"] = f"Bearer {self._client.api_key}"

    def complete(self, messages: Sequence[Mapping[str, str]], **options: Any) -> list[Sample]:
        """Returns the choices, which may be fewer than `n`, and none for a declined prompt."""
        refused = self.refused
        while True:
            sent = {name: value for name, value in options.items() if name not in refused}
            if "max_tokens" in refused:  # OpenAI's reasoning models have another name for it
                sent["max_completion_tokens"] = options["max_tokens"]
            try:
                choices = self._choices(messages, sent)
                break
            except (openai.OpenAIError, ValueError) as error:
                status = getattr(error, "status_code", None)
                # The error's own text leaves out its code, and why a connection failed.
                detail = getattr(error, "body", None) or error.__cause__ or ""
                cause = f"Error {status}: {detail}" if status else f"{error} {detail}".strip()
            if declined := _DECLINED.search(
                cause
            ):  # stopping would stop every rerun at the same prompt
                if not self._has_declined:
                    self._has_declined = True
                    _log.warning("%s declined a prompt: %s.", self.endpoint.url, declined[0])
                return []
            if status == 401:
                raise self._failure(f"it refused the key. Set {self.endpoint.key_variable}.")
            if not (status in (400, 403, 422, 500) and (name := _blamed(sent, cause))):
                raise self._failure(cause)
            refused = (refused - {"n"}) | self.refused | {name}  # `n` was only a guess
        self.refused |= refused  # only now, since it may have been something else that failed
        return [x for own in choices for x in read_samples(Record(self.endpoint.url, {}), own)]

    def _choices(self, messages: Any, options: dict[str, Any]) -> list[Any]:
        cap = options.get("max_tokens") or options["max_completion_tokens"]
        with self._slots:
            response = self._client.chat.completions.create(
                model=self.endpoint.model,
                messages=messages,
                extra_headers=self._headers,
                extra_body=options,
                timeout=openai.Timeout(_TIMEOUT_SECONDS + cap / _SLOWEST, connect=CONNECT_SECONDS),
            )
        if not isinstance(getattr(response, "choices", None), list):
            got = getattr(response, "error", response)
            raise ValueError(f"expected a chat completion; got {got}")
        return as_plain_data(response.choices) or [None]

    def _failure(self, cause: str) -> InputError:
        role, url = self.endpoint.role, self.endpoint.url
        return InputError(
            f"The {role} at {url} failed: {one_line(self.endpoint.without_key(cause)):.300}"
        )


def _blamed(sent: Mapping[str, Any], cause: str) -> str | None:
    """Returns the parameter to try without. Servers refuse `n` in too many ways to recognise."""
    if "max_tokens" in sent and "max_completion_tokens" in cause:
        return "max_tokens"
    return next((x for x in (*_OPTIONAL, "n") if x in sent and (x in cause or x == "n")), None)
