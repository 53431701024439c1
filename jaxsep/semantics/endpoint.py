"""A judge behind an OpenAI-compatible endpoint. No other part of jaxsep sends text anywhere."""

import contextlib
import dataclasses
import logging
import os
import re
import sqlite3
import urllib.parse
from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

lazy import openai

from jaxsep.caches import cache_folder
from jaxsep.data.completions import as_plain_data, read_samples
from jaxsep.data.questions import digest
from jaxsep.data.records import Record
from jaxsep.errors import InputError
from jaxsep.semantics.verdicts import read_verdict
from jaxsep.text.answers import Reply

KEY_VARIABLE = "JAXSEP_JUDGE_KEY"
_OPENAI_KEY_HOSTS = ("api.openai.com", "localhost", "127.0.0.1", "::1")
_RETRIES, _TIMEOUT_SECONDS, _CONNECT_SECONDS = 6, 120, 5
# A verdict is one word. A longer cap is for models that reason first, and is not the first try
# because a server counts it against the model's context.
_SHORT_REPLY, _LONG_REPLY = 64, 4096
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

    def __post_init__(self) -> None:
        # The address is stored with a run, so it must hold no secret, and no message repeats it.
        try:
            parts = urllib.parse.urlsplit(self.url)
            is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_address = False
        if not is_address:
            raise InputError(
                "Expected the judge's address as https://HOST/v1 or http://HOST:PORT/v1."
            )
        if parts.username or parts.password or parts.query or parts.fragment:
            raise InputError(
                f"The judge's address may hold no user name or query. Put a key in {KEY_VARIABLE}."
            )

    @property
    def is_trusted_with_openai_settings(self) -> bool:
        """They are not handed to another server just because they are in the environment."""
        is_named = self.url.rstrip("/") == os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
        return is_named or urllib.parse.urlsplit(self.url).hostname in _OPENAI_KEY_HOSTS

    def key(self) -> str:
        fallback = (
            os.environ.get("OPENAI_API_KEY", "") if self.is_trusted_with_openai_settings else ""
        )
        key = (os.environ.get(KEY_VARIABLE) or fallback).strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError("The judge's key holds characters that no key has.")
        return key


def endpoint_or(role: str, model: Any, url: str | None, concurrency: int) -> Any:
    """Returns the endpoint that serves a model, or without an address the model as it is given."""
    if url is None:
        return model
    if not (model and isinstance(model, str)):
        raise InputError(f"With --{role}_url, --{role} must name the model that it serves.")
    return Endpoint(url, model, concurrency)


class EndpointReferee:
    """Verdicts are cached on disk as they come. A reply that cannot be read is asked for again."""

    def __init__(self, endpoint: Endpoint):
        self.endpoint, self.batch = endpoint, 16 * endpoint.concurrency
        self._client = openai.OpenAI(
            base_url=endpoint.url,
            api_key=endpoint.key() or "none",
            max_retries=_RETRIES,
            timeout=openai.Timeout(_TIMEOUT_SECONDS, connect=_CONNECT_SECONDS),
        )
        self._options: dict[str, Any] = {"temperature": 0}
        self._cap_name, self._cap = "max_tokens", _SHORT_REPLY
        self._has_declined = False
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

    def choose(self, prompts: Sequence[str], words: Sequence[str]) -> list[str | None]:
        address = self.endpoint.url.rstrip("/"), self.endpoint.model
        keys = {prompt: digest(address, prompt) for prompt in prompts}
        try:
            with contextlib.closing(_open_cache()) as cache:
                look_up = "SELECT max(word) FROM verdicts WHERE key = ?"
                found = {p: cache.execute(look_up, [key]).fetchone()[0] for p, key in keys.items()}
                for prompt, word in self._verdicts([p for p in found if found[p] is None], words):
                    found[prompt] = word
                    if word:
                        cache.execute("REPLACE INTO verdicts VALUES (?, ?)", [keys[prompt], word])
        except sqlite3.Error as error:
            raise OSError(f"Cannot use the judge's cache in {cache_folder()}: {error}.") from error
        return [found[prompt] for prompt in prompts]

    def _verdicts(
        self, prompts: Sequence[str], words: Sequence[str]
    ) -> Iterator[tuple[str, str | None]]:
        # A ThreadPoolExecutor's requests would hold up the exit, after Ctrl-C or a failure.
        with ThreadPool(self.endpoint.concurrency) as pool:
            yield from pool.imap_unordered(lambda x: (x, self._verdict(x, words)), prompts)

    def _verdict(self, prompt: str, words: Sequence[str]) -> str | None:
        """Asks again with the longer cap if the shorter cut the reply, and keeps it if it helps."""
        reply = self._reply(prompt, cap := self._cap)
        if not (word := read_verdict(reply.text, words)) and reply.truncated and cap < _LONG_REPLY:
            word = read_verdict(self._reply(prompt, _LONG_REPLY).text, words)
            self._cap = _LONG_REPLY if word else self._cap
        return word

    def _reply(self, prompt: str, cap: int) -> Reply:
        cap_name = self._cap_name
        options: dict[str, Any] = self._options | {cap_name: cap}
        try:
            response = self._client.chat.completions.create(
                model=self.endpoint.model,
                messages=[{"role": "user", "content": prompt}],
                extra_headers=self._headers,
                **options,
            )
        except (openai.OpenAIError, ValueError) as error:
            status = getattr(error, "status_code", None)
            # The error's own text leaves out its code, and why a connection failed.
            detail = getattr(error, "body", None) or error.__cause__ or ""
            cause = f"Error {status}: {detail}" if status else f"{error} {detail}"
            # OpenAI's reasoning models take no temperature, and have another name for the cap.
            if status == 400 and "temperature" in options and "temperature" in cause:
                self._options = {}
                return self._reply(prompt, cap)
            if status == 400 and cap_name == "max_tokens" and "max_completion_tokens" in cause:
                self._cap_name = "max_completion_tokens"
                return self._reply(prompt, cap)
            if _DECLINED.search(cause):  # stopping would stop every rerun at the same prompt
                if not self._has_declined:
                    self._has_declined = True
                    _log.warning("%s Such prompts get no verdict.", self._failure(cause))
                return Reply("")
            cause = f"it refused the key. Set {KEY_VARIABLE}." if status == 401 else cause
            raise self._failure(cause) from None
        if getattr(response, "choices", None) is None:
            raise self._failure(
                f"expected a chat completion; got {getattr(response, 'error', response)}"
            )
        choices = as_plain_data(response.choices[:1])
        replies = (x.reply for own in choices for x in read_samples(Record("The judge", {}), own))
        reply = next(replies, None)
        return Reply("") if reply is None or reply.refused else reply

    def _failure(self, cause: str) -> InputError:
        """A server's complaint may quote the key, in whole or in part."""
        key = self.endpoint.key()
        parts = [key[n : n + 6] for n in range(max(len(key) - 5, bool(key)))]
        said = ("[key]" if any(part in word for part in parts) else word for word in cause.split())
        return InputError(f"The judge at {self.endpoint.url} failed: {' '.join(said):.300}")


def _open_cache() -> sqlite3.Connection:
    """It holds hashes and verdicts: no question, answer or key."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    cache = sqlite3.connect(cache_folder() / "verdicts.sqlite", timeout=60, isolation_level=None)
    cache.execute("PRAGMA synchronous = NORMAL")
    cache.execute("CREATE TABLE IF NOT EXISTS verdicts (key BLOB PRIMARY KEY, word TEXT)")
    return cache
