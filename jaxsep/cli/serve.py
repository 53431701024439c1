"""Serve chat completions with risks: from a detector's model, or in front of another server.

It listens on this machine alone, unless JAXSEP_SERVER_KEY holds a key for clients to give.
"""

import contextlib
from typing import Any

from absl import flags

from jaxsep.cli import score
from jaxsep.cli.flags import define_dtype, define_nli, define_threshold, loaded_judge
from jaxsep.cli.process import tell
from jaxsep.cli.unused import note_unused
from jaxsep.defaults import NLI
from jaxsep.errors import InputError
lazy from jaxsep.evidence.judging import check_labels
lazy from jaxsep.sampling.endpoint import Endpoint
lazy from jaxsep.serving.checker import Checker
lazy from jaxsep.serving.gate import Limits
lazy from jaxsep.serving.generator import Generator
lazy from jaxsep.serving.local import LocalChats
lazy from jaxsep.serving.proxy import Proxy
lazy from jaxsep.serving.server import Server, listening_socket, server_key


def define_flags(values: flags.FlagValues) -> None:
    about = "The detector whose model answers. With --upstream, one by sentence joins the check."
    flags.DEFINE_string("detector", None, about, values)
    about = "An OpenAI-compatible address, such as http://localhost:8080/v1, to stand in front of."
    flags.DEFINE_string("upstream", None, about, values)
    flags.DEFINE_string("host", "127.0.0.1", "The address to listen on.", values)
    flags.DEFINE_integer("port", 8000, "With 0, any that is free.", 0, 65535, values)
    score.define_model(values)
    define_nli(values, f"{NLI} with --upstream, and otherwise none")
    define_dtype(values)
    define_threshold(values)
    for name, default, about in [
        ("max_body_bytes", 8 << 20, "The largest request."),
        ("max_tokens", 4096, "The most tokens that a request may ask a detector's model for."),
        ("max_requests", 128, "How many requests may be running or waiting."),
        ("cache_tokens", None, "The KV cache's size. By default what fits, or 16384 on a CPU."),
        ("drain_seconds", 60, "How long requests may go on after SIGTERM."),
    ]:
        flags.DEFINE_integer(name, default, about, 1, flag_values=values)
    about = "Seconds that the upstream may stay silent, or a check may take."
    flags.DEFINE_float("timeout", 300, about, 0.01, flag_values=values)


def main(values: flags.FlagValues) -> None:
    if not (values.detector or values.upstream):
        raise InputError("Give --detector to serve its model, or --upstream to stand before one.")
    with listening_socket(values.host, values.port) as listening:
        server = server_of(values)
        with contextlib.suppress(KeyboardInterrupt), server.running(listening) as thread:
            thread.join()
    tell("Stopped.")


def server_of(values: flags.FlagValues) -> Server:
    upstream = values.upstream and Endpoint(values.upstream, "", role="model")
    detector: Any = score.detector_of(values) if values.detector else None
    if detector and detector.stopping:
        raise InputError(
            "The detector is for an endpoint's model. Serve that with --upstream alone."
        )
    checker, workers = None, list[Any]()
    if upstream or values.nli or values.nli_url:
        check_labels(judge := loaded_judge(values))
        if detector:
            detector.answerer.model.make_room_for(lambda *_: judge.device_bytes)
        checker = Checker(judge, values.threshold, values.timeout, detector if upstream else None)
        workers.append(checker)
    else:
        note_unused(values, ("threshold", "timeout"), "without --upstream or --nli")
    chats: LocalChats | Proxy
    if upstream and checker:
        note_unused(values, ("max_tokens", "cache_tokens"), "with --upstream")
        chats = Proxy(upstream, checker, values.timeout, passes_keys=not server_key())
    else:
        workers.append(generator := Generator(detector, values.cache_tokens, values.max_requests))
        chats = LocalChats(detector, generator, values.max_tokens)
    limits = Limits(values.max_body_bytes, values.max_requests)
    return Server(chats, checker, workers, limits, values.drain_seconds)
