"""Small wheels, and a package index that serves them beside uv's real one."""

import base64
import contextlib
import functools
import hashlib
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from lab.caches import fill_once, online
from lab.programs import DEV_CACHE, run
from lab.server import Handler, Server

UV_VERSION = "0.13.15"
NATIVE = "py3-none-manylinux_2_17_x86_64"


def build_wheel(folder, name, version, files=None, requires=(), tag="py3-none-any"):
    """Writes a wheel into `folder` and returns its path. `files` maps paths to bytes or text."""
    stem = re.sub(r"[-_.]+", "_", name)
    info = f"{stem}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {line}" for line in requires]
    pure = str(tag.endswith("-any")).lower()
    files = ({f"{stem}/__init__.py": ""} if files is None else files) | {
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: lab\nRoot-Is-Purelib: {pure}\nTag: {tag}\n",
    }
    files = {key: one.encode() if isinstance(one, str) else one for key, one in files.items()}
    record = ""
    for key, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        record += f"{key},sha256={digest},{len(content)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    path = Path(folder) / f"{stem}-{version}-{tag}.whl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for key, content in files.items():
            member = zipfile.ZipInfo(key)
            member.external_attr = 0o100755 << 16 if ".data/scripts/" in key else 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return path


@functools.cache
def library(source="", soname=None, needs=(), flags=()):
    """A shared library's bytes, from C++. It names each soname of `needs`, which need not exist."""
    with tempfile.TemporaryDirectory() as folder:
        for needed in needs:
            Path(folder, needed).write_bytes(library(soname=needed))
        command = ["c++", "-shared", "-fPIC", "-xc++", "-", "-xnone", "-o", "out", *flags]
        command += [f"-Wl,-soname,{soname}"] if soname else []
        run(*command, "-Wl,--no-as-needed", *needs, input=source, cwd=folder)
        return Path(folder, "out").read_bytes()


def torch_files(cuda, line_type="int"):
    """A torch in miniature. From 2.10 the real one's `line_type` is unsigned."""
    source = f"""namespace c10::cuda {{
        void c10_cuda_check_implementation(int, const char*, const char*, {line_type}, bool) {{}}
        int device_count() {{ return 0; }} }}"""
    return {
        "torch/__init__.py": "",
        "torch/version.py": f"from typing import Optional\ncuda: Optional[str] = {cuda!r}\n",
        "torch/lib/libc10_cuda.so": library(source, "libc10_cuda.so"),
    }


def kernel_files(major, line_type="int"):
    """An extension of that torch, which needs that major's libcudart."""
    source = f"""namespace c10::cuda {{
        void c10_cuda_check_implementation(int, const char*, const char*, {line_type}, bool);
        int device_count(); }}
        void launch() {{
          c10::cuda::c10_cuda_check_implementation(c10::cuda::device_count(), "", "", 1, true); }}"""
    needs = ("libc10_cuda.so", f"libcudart.so.{major}")
    return {
        "sgl_kernel/__init__.py": "",
        "sgl_kernel/common_ops.abi3.so": library(source, needs=needs),
    }


def download_uv(folder):
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
    online(*pip, "--only-binary=:all:", "--dest", folder, f"uv=={UV_VERSION}")


@functools.cache
def uv_wheel():
    """uv's own wheel for this machine, fetched once with pip."""
    return next(fill_once(DEV_CACHE / f"uv-wheel-{UV_VERSION}", download_uv).glob("*.whl"))


class Index(Server):
    """A simple index at `simple` of the files in `folder`. Unlike Server, it serves any range."""

    def __init__(self, folder, uv=True, **options):
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(folder, **options)
        self.RequestHandlerClass = IndexHandler
        self.simple = f"{self.url}/simple"
        self.hashes = True
        # What the address of each page must end with.
        self.query = ""
        # Bytes of each file that were sent.
        self.sent = {}
        if uv:
            (folder / uv_wheel().name).symlink_to(uv_wheel())

    def add(self, name, version, *arguments, **options):
        """Takes what build_wheel does."""
        return build_wheel(self.folder, name, version, *arguments, **options)

    def page(self, project):
        links = []
        for file in sorted(self.folder.iterdir()):
            if re.sub(r"[_.]+", "-", re.split(r"-\d", file.name)[0].lower()) == project:
                sha256 = hashlib.sha256(file.read_bytes()).hexdigest()
                fragment = f"#sha256={sha256}" if self.hashes else ""
                links.append(
                    f'<a href="/{file.name.replace("+", "%2B")}{fragment}">{file.name}</a>'
                )
        return "\n".join(links).encode() or None


class IndexHandler(Handler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0].replace("%2B", "+")
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        server.requests.append((path, int(asked[1] or 0) if asked else 0))
        if server.authorization not in (None, self.headers.get("Authorization")):
            return self.send_error(401)
        file, page = server.folder / path.lstrip("/"), path.startswith("/simple/")
        if page and not self.path.endswith(server.query):
            return self.send_error(403)
        if path in server.pages:
            body = server.pages[path]
        elif page:
            body = server.page(path.split("/")[2])
        else:
            body = file.read_bytes() if file.is_file() else None
        if body is None:
            return self.send_error(404)
        ranged, size = bool(asked and server.ranges), len(body)
        self.send_response(206 if ranged else 200)
        if ranged:
            start = int(asked[1]) if asked[1] else max(0, size - int(asked[2]))
            body = body[start : int(asked[2]) + 1 if asked[1] and asked[2] else None]
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{size}")
        if server.ranges:
            self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Type", "text/html" if page else "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            server.sent[file.name] = server.sent.get(file.name, 0) + len(body)
            # A client that only wanted the headers has gone.
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()


@pytest.fixture
def index(tmp_path_factory):
    """An index with uv and the package `tool`."""
    with Index(tmp_path_factory.mktemp("index")) as started:
        started.add("tool", "1.0")
        yield started
