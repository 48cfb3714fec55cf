"""Real artifact stores in the lab's network: Debian's nginx, and SeaweedFS for S3."""

import json
import re
import socket
import subprocess
from typing import NamedTuple

from lab.fixtures import HUB
from lab.programs import DEV_CACHE, TOP, run, wait_until
from lab.real import from_conda_forge

USER, PASSWORD = "deploy", "hunter2hunter2"


def free_port():
    with socket.create_server((HUB, 0)) as probe:
        return probe.getsockname()[1]


class StoreProcess:
    """A server that runs until its `with` block ends."""

    def start(self, command, port, log):
        with open(log, "w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent)

        def listens():
            assert self.process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex((HUB, port)) == 0

        wait_until(listens)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


class Request(NamedTuple):
    client: str
    user: str
    method: str
    path: str
    status: int


class Nginx(StoreProcess):
    """The manual's set-up, with `directives` added to its location. Its files are in `archives`."""

    def __init__(self, folder, directives="", tls=False):
        self.folder, self.port = folder, free_port()
        self.archives = folder / "root/gpuform"
        self.archives.mkdir(parents=True)
        self.url = f"{'https' if tls else 'http'}://{HUB}:{self.port}/gpuform"
        self.url_with_login = self.url.replace("://", f"://{USER}:{PASSWORD}@")
        (folder / "users").write_text(f"{USER}:{{PLAIN}}{PASSWORD}\n")
        manual = (TOP / "docs/artifacts.md").read_text()
        location = manual.partition("```nginx\n")[2].partition("```")[0]
        location = location.replace("/srv/store;", f"{folder}/root; {directives}")
        location = re.sub(r"/etc/nginx/\S+;", f"{folder}/users;", location)
        listen = f"listen {HUB}:{self.port}{' ssl' if tls else ''};"
        if tls:
            self.certificate = folder / "cert.pem"
            new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
            names = ["-subj", "/CN=store", "-addext", f"subjectAltName=IP:{HUB}"]
            files = ["-keyout", folder / "key.pem", "-out", self.certificate]
            run("openssl", "req", "-x509", *new_key, *names, *files)
            listen += f"ssl_certificate {self.certificate}; ssl_certificate_key {folder}/key.pem;"
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; user root; pid {folder}/pid; events {{}}
            http {{
                {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
                log_format brief '$remote_addr $remote_user $request_method $request_uri $status';
                access_log {folder}/access.log brief;
                server {{ {listen} {location} }}
            }}""")
        program = DEV_CACHE / "nginx/usr/sbin/nginx"
        self.start([program, "-c", folder / "nginx.conf"], self.port, folder / "error.log")

    def requests(self, method):
        lines = [line.split() for line in (self.folder / "access.log").read_text().splitlines()]
        return [Request(*words[:4], int(words[4])) for words in lines if words[2] == method]


class SeaweedFs(StoreProcess):
    """An S3 server with the bucket `fleet`, which only `keys` may read or write."""

    def __init__(self, folder):
        folder.mkdir()
        self.keys = {"AWS_ACCESS_KEY_ID": "fleetkey", "AWS_SECRET_ACCESS_KEY": "s3cr3t/+s3cr3t"}
        key = dict(zip(["accessKey", "secretKey"], self.keys.values(), strict=True))
        identity = {"name": "fleet", "credentials": [key], "actions": ["Admin", "Read", "Write"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        # Each worker has a network of its own, so the usual ports are free.
        self.endpoint = f"http://{HUB}:8333"
        self.url = f"s3://fleet/some=prefix?endpoint={self.endpoint}"
        command = [from_conda_forge("seaweedfs") / "bin/weed", "server", f"-dir={folder}"]
        command += [f"-ip={HUB}", "-master.telemetry=false", "-volume.max=20"]
        self.start([*command, "-s3", f"-s3.config={folder}/s3.json"], 8333, folder / "log")
        wait_until(lambda: self.curl("", "-X", "PUT", expect=None).returncode == 0)

    def curl(self, path, *arguments, **options):
        """A request for the bucket, which curl signs and not gpuform."""
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(self.keys.values())]
        signed += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--noproxy", "*"]
        return run("curl", "-qfsS", *signed, *arguments, f"{self.endpoint}/fleet{path}", **options)
