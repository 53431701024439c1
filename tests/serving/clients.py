"""A server in this process, and the official client for it."""

import contextlib
import re
import time

import httpx2
import openai
from absl import flags

from jaxsep.cli import serve
from jaxsep.serving.server import listening_socket


def chat(text):
    return [{"role": "user", "content": text}]


@contextlib.contextmanager
def serving(*arguments):
    serve.define_flags(values := flags.FlagValues())
    values(["serve", *map(str, arguments)])
    with listening_socket("127.0.0.1", 0) as listening, serve.server_of(values).running(listening):
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/v1"
        with openai.OpenAI(base_url=url, api_key="theirs", max_retries=0) as client:
            yield client


def ask(client, messages, **options):
    return client.chat.completions.create(model="any", messages=messages, **options)


def metric(client, name):
    page = httpx2.get(str(client.base_url.join("/metrics"))).text
    return float((re.findall(rf"(?m)^jaxsep_{re.escape(name)} (.*)", page) or [0])[0])


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.05)
    return False
