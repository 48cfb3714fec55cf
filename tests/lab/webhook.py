"""A webhook on loopback that keeps what it is sent, and can refuse it."""

import http.server
import json
import queue
import threading


class Webhook(http.server.ThreadingHTTPServer):
    SECRET = "T000/B000/s3cr3t"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/services/{self.SECRET}"
        self.env = {"GPUFORM_WEBHOOK_URL": self.url}
        self.status = 200
        self.refused = []
        self.taken = queue.Queue()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def next(self):
        """The oldest message that it has taken, with its hosts' names as `names`."""
        message = self.taken.get(timeout=60)
        return message | {"names": [one["host"] for one in message["hosts"]]}

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        right = self.path.endswith(Webhook.SECRET) and "json" in self.headers["Content-Type"]
        status = self.server.status if right else 404
        (self.server.taken.put if status == 200 else self.server.refused.append)(message)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
