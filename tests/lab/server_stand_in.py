"""Answers for a model server that cannot start without a GPU, as a node's sitecustomize module.

It acts only in the main process of the server's unit. There it imports the real server, and has the
real parser read the unit's arguments. Then it answers in the server's place, with a fixed text.
"""

import argparse
import http.server
import json
import os
import sys
import traceback


def vllm_port(arguments):
    import vllm.entrypoints.cli.serve  # noqa: F401
    from vllm.entrypoints.common.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = make_arg_parser(FlexibleArgumentParser())
    return parser.parse_args(arguments[arguments.index("serve") + 1 :]).port


def sglang_port(arguments):
    import sglang.srt.entrypoints.http_server  # noqa: F401
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    return parser.parse_args(arguments[arguments.index("sglang.launch_server") + 1 :]).port


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        answer = {"text": " Thursday,"}
        self.wfile.write(json.dumps(answer | {"choices": [answer], "python": sys.version}).encode())

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()


if os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid()):
    read_port = vllm_port if "serve" in sys.orig_argv else sglang_port
    try:
        http.server.HTTPServer(("127.0.0.1", read_port(sys.orig_argv)), Handler).serve_forever()
    finally:
        # Python would only print the error, and go on to the real server.
        traceback.print_exc()
        os._exit(1)
