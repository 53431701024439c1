"""A judge behind an OpenAI-compatible endpoint."""

from collections.abc import Sequence
from multiprocessing.pool import ThreadPool

from jaxsep.caches import DiskCache
from jaxsep.data.questions import digest
from jaxsep.sampling.endpoint import Client, Endpoint
from jaxsep.semantics.verdicts import read_verdict
from jaxsep.text.answers import Reply

# A verdict is one word. A longer cap is for models that reason first, and is not the first try
# because a server counts it against the model's context.
_SHORT_REPLY, _LONG_REPLY = 64, 4096


class EndpointReferee:
    """Verdicts are cached on disk as they come. A reply that cannot be read is asked for again."""

    def __init__(self, endpoint: Endpoint):
        self.endpoint, self.batch = endpoint, 16 * endpoint.concurrency
        self._client, self._cap = Client(endpoint), _SHORT_REPLY
        self._cache = DiskCache("verdicts")  # of hashes and words: no question, answer or key

    def choose(self, prompts: Sequence[str], words: Sequence[str]) -> list[str | None]:
        address = self.endpoint.url.rstrip("/"), self.endpoint.model
        keys = {prompt: digest(address, prompt) for prompt in prompts}
        found = {prompt: self._cache.get(key) for prompt, key in keys.items()}
        # A ThreadPoolExecutor's requests would hold up the exit, after Ctrl-C or a failure.
        with ThreadPool(self.endpoint.concurrency) as pool:
            asked = [prompt for prompt, word in found.items() if word is None]
            for prompt, word in pool.imap_unordered(lambda x: (x, self._verdict(x, words)), asked):
                found[prompt] = word
                if word:
                    self._cache.put({keys[prompt]: word})
        return [found[prompt] for prompt in prompts]

    def _verdict(self, prompt: str, words: Sequence[str]) -> str | None:
        """Asks again with the longer cap if the shorter cut the reply, and keeps it if it helps."""
        reply = self._reply(prompt, cap := self._cap)
        if not (word := read_verdict(reply.text, words)) and reply.truncated and cap < _LONG_REPLY:
            word = read_verdict(self._reply(prompt, _LONG_REPLY).text, words)
            self._cap = _LONG_REPLY if word else self._cap
        return word

    def _reply(self, prompt: str, cap: int) -> Reply:
        messages = [{"role": "user", "content": prompt}]
        choices = self._client.complete(messages, temperature=0, max_tokens=cap)
        reply = choices[0].reply if choices else None
        return Reply("") if reply is None or reply.refused else reply
