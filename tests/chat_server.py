"""An HTTP server on this machine that speaks the chat completions protocol."""

import contextlib
import http.server
import inspect
import json
import re
import threading


def fair_reply(prompt):
    """Texts entail each other, and an answer is right, by the evenness of their lengths."""
    if found := re.search("Answer 1: (.*)\nPossible Answer 2: (.*)\n", prompt):
        return "Entailment." if len(found[1]) % 2 == len(found[2]) % 2 else "neutral"
    return "Yes" if len(re.search(r"proposed answer is: (.*)\.\n", prompt)[1]) % 2 else "no."


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(
            {
                **body,
                "key": self.headers["Authorization"],
                "path": self.path,
                "headers": str(self.headers),
            }
        )
        reply = self.server.respond(body)
        if inspect.isgenerator(reply):
            return self.stream(reply)
        if isinstance(reply, tuple):
            status, said = reply
            content = said if isinstance(said, dict) else {"error": {"message": said}}
        else:
            message = {"role": "assistant", "content": reply}
            status, content = 200, {"choices": [{"index": 0, "message": message}]}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"object": "list", "data": [{"id": "mock"}]}')

    def stream(self, parts):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with contextlib.closing(parts), contextlib.suppress(ConnectionError):
            for part in parts:
                self.wfile.write(part)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64


@contextlib.contextmanager
def running():
    """Set `reply` to a function of the prompt, or `respond` to one of the whole request.

    It gives a text, (status, message or body), or a generator of bytes to stream.
    """
    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.reply = [], fair_reply
        server.respond = lambda body: server.reply(body["messages"][0]["content"])
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
