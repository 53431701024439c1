"""As much of Cloud Storage's JSON API as TensorStore, gcsfs and Orbax use, on loopback."""

import contextlib
import email
import http.server
import itertools
import json
import threading
import urllib.parse


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        url = urllib.parse.urlsplit(self.path)
        self.query = dict(urllib.parse.parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        _, is_object, name = url.path.partition("/b/bucket/o")
        name = urllib.parse.unquote(name[1:])
        with self.server.lock:
            if url.path.startswith("/upload"):
                self.upload()
            elif name:
                self.on_object(name)
            elif is_object:
                self.list_objects()
            else:
                self.reply(
                    200 if url.path.rstrip("/").endswith("/b/bucket") else 404, {"name": "bucket"}
                )

    do_GET = do_POST = do_PUT = do_DELETE = handle_request

    def upload(self):
        name, content, kind = self.query.get("name"), self.body, self.query["uploadType"]
        if kind == "multipart":
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            about, data = email.message_from_bytes(head + content).get_payload()
            name, content = json.loads(about.get_payload())["name"], data.get_payload(decode=True)
        elif kind == "resumable":
            query = urllib.parse.urlencode(
                {"uploadType": "media", "name": json.loads(content)["name"]}
            )
            return self.reply(200, {}, Location=f"{self.server.url}/upload?{query}")
        if self.precondition_holds(name):
            self.server.objects[name] = str(next(self.server.generations)), content
            self.reply(200, self.describe(name))

    def on_object(self, name):
        if name not in self.server.objects:
            return self.reply(404, {"error": {"code": 404, "message": "No such object"}})
        generation, content = self.server.objects[name]
        if not self.precondition_holds(name):
            return
        if self.command == "DELETE":
            del self.server.objects[name]
            return self.reply(204, b"")
        if self.query.get("alt") != "media":
            return self.reply(200, self.describe(name))
        headers = {"x-goog-generation": generation}
        if not (wanted := self.headers.get("Range")):
            return self.reply(200, content, **headers)
        first, last = wanted.removeprefix("bytes=").split("-")
        span = (
            slice(int(first), int(last) + 1 if last else None) if first else slice(-int(last), None)
        )
        start, stop, _ = span.indices(len(content))
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
        self.reply(206, content[span], **headers)

    def list_objects(self):
        prefix, items, folders = self.query.get("prefix", ""), [], set()
        low, high = self.query.get("startOffset", ""), self.query.get("endOffset", "\uffff")
        for name in sorted(self.server.objects):
            if name.startswith(prefix) and low <= name < high:
                folder, is_nested, _ = name.removeprefix(prefix).partition("/")
                if is_nested and "delimiter" in self.query:
                    folders.add(f"{prefix}{folder}/")
                else:
                    items.append(self.describe(name))
        self.reply(200, {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)})

    def precondition_holds(self, name):
        generation = self.server.objects.get(name, "0")[0]
        if self.query.get("ifGenerationMatch", generation) != generation:
            return self.reply(412, {})
        return self.query.get("ifGenerationNotMatch") != generation or self.reply(304, b"")

    def describe(self, name):
        generation, content = self.server.objects[name]
        return {
            "bucket": "bucket",
            "name": name,
            "generation": generation,
            "size": str(len(content)),
        }

    def reply(self, status, content, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve():
    """Yields gs://bucket's objects, and variables that send every client here and nowhere else."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"127.0.0.1:{server.server_port}"
        server.url, server.objects = f"http://{address}", {}
        server.lock, server.generations = threading.Lock(), itertools.count(1)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            **dict.fromkeys(["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], server.url),
            **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"], address),
            **dict.fromkeys(["FSSPEC_GS", "FSSPEC_GCS"], '{"token": "anon"}'),
            "GOOGLE_APPLICATION_CREDENTIALS": "none.json",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "GCSFS_NO_TELEMETRY": "true",
            "NO_GCE_CHECK": "true",
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
        }
        try:
            yield server.objects, variables
        finally:
            server.shutdown()
