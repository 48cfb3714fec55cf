"""A mirror, index or repository in the lab's network, which can misbehave."""

import http.server
import re
import ssl
import threading
from urllib.parse import urlsplit


class Server(http.server.ThreadingHTTPServer):
    """Serves a folder. It also answers as a proxy, from the same folder."""

    def __init__(self, folder, certificate=None, address="127.0.0.1"):
        super().__init__((address, 0), Handler)
        self.folder = folder
        self.requests = []
        # Paths to bytes that replace the folder's.
        self.pages = {}
        # An archive's response ends after this many bytes.
        self.cut_after = None
        self.ranges = True
        self.errors_left = 0
        self.authorization = None
        self.url = f"{'https' if certificate else 'http'}://{address}:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def archive_requests(self):
        return [one for one in self.requests if urlsplit(one[0]).path.endswith((".xz", ".whl"))]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path.replace("/./", "/")
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(asked[1]) if asked and server.ranges else 0
        server.requests.append((self.path, start))
        file = server.folder / path.lstrip("/")
        if server.authorization not in (None, self.headers.get("Authorization")):
            return self.send_error(401)
        if server.errors_left > 0:
            server.errors_left -= 1
            return self.send_error(503)
        if path not in server.pages and not file.is_file():
            return self.send_error(404)
        body = server.pages[path] if path in server.pages else file.read_bytes()
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        self.wfile.write(body[start:][: server.cut_after if path.endswith(".xz") else None])

    def log_message(self, *_):
        pass
