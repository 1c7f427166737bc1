"""Serves any number of one release's engines from one process, since importing a release is slow.

`POST /engines` starts an engine and gives its URL. An engine's `GET /seen` lists what its code made of each
request, and its `POST /try` runs a list of requests without remembering them.
"""

import json
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# The engines' code keeps state in globals, so it runs one request at a time.
turn = threading.Condition()


def plain(value):
    """Makes JSON of the engines' own objects."""
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    if fields := getattr(value, "__struct_fields__", None) or getattr(value, "__dataclass_fields__", None):
        return {name: getattr(value, name) for name in fields}
    if hasattr(value, "tolist"):
        return value.tolist()
    return vars(value) if hasattr(value, "__dict__") else repr(value)


def snapshot(value):
    return json.loads(json.dumps(value, default=plain, skipkeys=True), parse_constant=str)


def listen(answer):
    """Starts a server whose `answer(path, headers, body)` gives a status and JSON."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            size = int(self.headers.get("content-length", 0))
            body = json.loads(self.rfile.read(size)) if size else None
            try:
                status, reply = answer(self.path, self.headers, body)
            except Exception:
                status, reply = 500, {"error": {"message": traceback.format_exc()}}
            data = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def routes_of(engine):
    seen = []

    def run(path, headers, body):
        record = {"path": path, "body": snapshot(body)}
        with turn:
            try:
                return engine.generate(path, headers, body, record), record
            except Exception:
                record["crash"] = traceback.format_exc()
                return None, record

    def answer(path, headers, body):
        if path == "/seen":
            return 200, seen
        if path == "/try":
            return 200, [run(each["path"], each["headers"], each["body"])[1] for each in body]
        if body is None:
            known = {"/health": {}, "/v1/models": {"data": [{"id": "demo", "max_model_len": 2048}]}, **engine.pages}
            return (200, known[path]) if path in known else (404, {})
        if path not in engine.paths:
            return 404, {}
        reply, record = run(path, headers, body)
        seen.append(record)
        return (200, reply) if reply else (500, {"error": {"message": record["crash"]}})

    return answer


def serve(make_engine):
    def start(_path, _headers, options):
        with turn:
            engine = make_engine(**options)
        return 200, {"port": listen(routes_of(engine))}

    print(f"listening on {listen(start)}", flush=True)
    sys.stdin.read()
