"""A chat completions server on 127.0.0.1 whose every reply a test chooses."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    body: str
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    body: dict
    headers: dict

    @property
    def text(self):
        return self.body["messages"][-1]["content"]


SILENCE = Reply("")  # holds the connection until the server stops
HANG_UP = Reply("")


def completion(content, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
    usage = {"prompt_tokens": 100, "completion_tokens": 7}
    return Reply(json.dumps({"model": "served-2027", "choices": choices, "usage": usage}))


def grade(score, reason="as scripted"):
    return completion(json.dumps({"reason": reason, "score": score}))


def error(status, message="scripted", code=None, retry_after="0"):
    body = json.dumps({"error": {"message": message, "code": code}})
    return Reply(body, status, {"Retry-After": retry_after})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(body, {name.lower(): value for name, value in self.headers.items()})
        self.server.requests.append(request)
        reply = self.server.answer(request)
        if reply is SILENCE:
            self.server.stopped.wait()
        elif reply is not HANG_UP:
            with suppress(ConnectionError):
                self.send(reply)

    def send(self, reply):
        data = reply.body.encode()
        self.send_response(reply.status)
        usual = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (usual | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.requests, self.stopped = answer, [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"


@contextmanager
def serving(answer=lambda request: grade(1)):
    """`answer` maps a `Request` to a `Reply`, and can be replaced while the server runs."""
    with Server(answer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.stopped.set()
            server.shutdown()
