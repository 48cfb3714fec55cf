"""The shipped playbooks on stock hosts, which have no compiler, no Python 3.12 and no unit.

The GPUs are simulated, and the standalone Pythons come from a mirror on loopback.
"""

import json
import shutil

import pytest

from lab.caches import fill_once, online
from lab.cpython import python_mirror
from lab.driver_layers import NEW
from lab.manual import Terminal
from lab.nodes import COMPILING, offer_stock_packages
from lab.programs import BIN, DEV_CACHE, TOP, wait_until
from lab.real import uv
from lab.reports import check, errors, summaries
from lab.wheels import NATIVE, Index, torch_files

# The lab's mirror has nvcc only in this update, and has no cuBLAS, which is 400 MB. Only the heavy
# tests wait for the whole soak.
SMALL_EDITS = {"{version: 13.0,": "{version: 13.0.1,", "cublasLt.h, ": "", "soak: 10m": "soak: 1s"}
SYSTEMS = ["debian12", "debian13"]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A vLLM in miniature. As Triton does, it compiles a module against Python.h before it can answer.
SMALL_SERVER = """
import http.server, json, os, subprocess, sys, sysconfig
def main():
    source = '#include <Python.h>\\nint minor = PY_MINOR_VERSION;'
    include = sysconfig.get_paths()["include"]
    out = os.path.expanduser("~/launcher.so")
    subprocess.run(["gcc", "-xc", "-", "-shared", "-I", include, "-o", out], input=source, text=True, check=True)
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"text": TEXT}], "prefix": sys.base_prefix}).encode())
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()
    http.server.HTTPServer(("127.0.0.1", int(sys.argv[-1])), Handler).serve_forever()
"""


def add_small_vllm(index, version, text):
    files = {
        "vllm/__init__.py": f"TEXT = {text!r}\n{SMALL_SERVER}",
        "vllm/entrypoints/cli/serve.py": "",
        f"vllm-{version}.dist-info/entry_points.txt": "[console_scripts]\nvllm = vllm:main\n",
    }
    index.add("vllm", version, files, ["torch", "triton", "flashinfer"])


@pytest.fixture
def small_sources(gpuform, tmp_path_factory, server):
    """The variables that give the vLLM playbook small wheels, and the lab's small toolkit."""
    with Index(tmp_path_factory.mktemp("index")) as index:
        add_small_vllm(index, "0.36.0", " Thursday")
        add_small_vllm(index, "0.37.0", " Wednesday")
        backends = "class backends:\n class cuda:\n  is_built = lambda: True"
        index.add(
            "torch", "2.14.0", torch_files("13.0") | {"torch/__init__.py": backends}, tag=NATIVE
        )
        index.add("triton", "3.8.0")
        index.add("flashinfer", "0.7", requires=["ninja"])
        index.add("ninja", "1.13", {"ninja-1.13.data/scripts/ninja": "#!/bin/sh\n"})
        sources = {"index": index.simple, "exclude_newer": "none", "cuda_mirror": server.url}
        yield sources | {"python": "3.11"}


def require_stock(node):
    assert node.run("sh", "-c", "command -v cc gcc g++ python3.12", expect=None).stdout == ""
    assert not node.has("/usr/include/python3*")


def set_variables(gpuform, node, **variables):
    hosts = {node.name: {"address": node.address, "vars": variables}}
    gpuform.write("inventory.yaml", json.dumps({"hosts": hosts}))


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def request(node, port, path, body):
    """The JSON that the node's server answers with, or None."""
    script = (
        "import sys, urllib.request as r; headers = {'Content-Type': 'application/json'};"
        "print(r.urlopen(r.Request(sys.argv[1], sys.argv[2].encode(), headers)).read().decode())"
    )
    url = f"http://127.0.0.1:{port}{path}"
    done = node.run("python3", "-c", script, url, json.dumps(body), expect=None)
    return json.loads(done.stdout) if done.returncode == 0 else None


@pytest.mark.memoized_nvcc
def test_the_first_guide(gpuform, ssh, driver_hosts, small_sources, tmp_path_factory):
    """Debian 13 has no Python 3.11, and so gets a standalone one."""
    (node,) = driver_hosts.create(1, "none", system="debian13")
    node.boot()
    ssh.admit(node)
    # The kernel's headers have brought gcc, but DKMS is to come with the driver.
    node.sh("dpkg --purge dkms")
    assert node.run("sh", "-c", "command -v g++ python3.12 nvidia-smi", expect=None).stdout == ""
    for packages in (COMPILING, ["dkms"]):
        offer_stock_packages(node, "debian13", packages)
    driver_hosts.offer([node], "debian")
    ssh.forget_fleet()
    for starter in ("inventory.yaml", "playbook.yaml"):
        (gpuform.folder / starter).unlink()
    with python_mirror(tmp_path_factory.mktemp("pythons")) as mirror:
        gpuform.env |= mirror.env | {"no_proxy": "*"}
        substitutes = SMALL_EDITS | {"python: 3.12}": json.dumps(small_sources)[1:]}
        faults = Terminal(ssh, [node]).follow("first-model.md", substitutes)
    assert not faults, faults
    assert not node.has("/etc/systemd/system/vllm.service") and not node.has("/opt/venvs/vllm")
    assert f"load nvidia {NEW}" in node.kernel_events() and node.boots() == 2
    assert not node.loaded() and not node.driver_packages()


def test_a_standalone_python_is_checked_and_kept(gpuform, stock_node, small_sources, tmp_path):
    node = stock_node("debian13")
    python = {"name": "ml", "path": "/opt/ml", "version": "3.11", "packages": ["ninja"]}
    stack = {"python": [python | {"index": small_sources["index"]}]}
    assert errors(gpuform.apply(stack, expect=1)) == ["python.interpreter"]
    with python_mirror(tmp_path) as mirror:
        gpuform.env |= mirror.env
        assert f"Python {mirror.version} (standalone)" in summaries(gpuform.apply(stack))
    ask = "import ssl, sqlite3, sysconfig; print(sysconfig.get_paths()['include'])"
    header = node.sh(f'runuser -u nobody -- /opt/ml/bin/python -c "{ask}"') + "/Python.h"
    assert header.startswith("/opt/gpuform/trees/python-ml-") and node.has(header)
    # A Python that comes later changes nothing, and the node mends its own from its archives.
    node.sh("ln -s /usr/bin/python3 /usr/local/bin/python3.11")
    assert gpuform.apply(stack, "--locked")["outcome"] == "unchanged"
    gpuform("gc", "--yes")
    node.sh(f"rm {header}")
    assert (
        "Python.h is missing"
        in check(gpuform.host("status", expect=None), "python.files")["evidence"]
    )
    gpuform.env["XDG_CACHE_HOME"] = str(tmp_path / "empty")
    assert gpuform.host("repair", node.name, "--yes")["state"] == "verified"


@pytest.mark.memoized_nvcc
def test_the_host_s_own_python_wins_and_gets_its_headers(gpuform, stock_node, small_sources):
    node = stock_node("debian12")
    require_stock(node)
    node.simulate_gpus()
    # A cloud image has never fetched apt's lists.
    node.sh("rm -r /var/lib/apt/lists/*")
    gpuform("init", "--from", "vllm")
    playbook = gpuform.folder / "vllm.yaml"
    for old, new in SMALL_EDITS.items():
        edit(playbook, old, new)
    set_variables(gpuform, node, user="serve", **small_sources)
    assert errors(gpuform.host("plan", playbook, expect=1)) == ["service.user"]
    set_variables(gpuform, node, **small_sources)
    assert "python3.11-dev is for triton in 'vllm'" in summaries(gpuform.host("plan", playbook))
    assert not node.has("/var/lib/apt/lists/*Packages*")
    assert gpuform.host("apply", playbook, "--yes")["state"] == "verified"
    assert request(node, 8000, "/", {})["prefix"] == "/usr"

    edit(playbook, "0.36.0", "0.37.0")
    failed = gpuform.host("apply", playbook, "--yes", expect=1)
    assert failed["outcome"] == "rolled_back" and "Wednesday" in json.dumps(failed)
    assert request(node, 8000, "/", {})["choices"] == [{"text": " Thursday"}]


@pytest.fixture
def python_3_12(gpuform, tmp_path_factory):
    with python_mirror(tmp_path_factory.mktemp("pythons"), "3.12") as mirror:
        gpuform.env |= mirror.env
        yield mirror


def lock_and_apply(gpuform, playbook, **options):
    """The lab has no route out, so the wheels are fetched first. The apply pins the Python."""
    online(BIN / "gpuform", "lock", playbook, "--fetch", "linux-x86_64", cwd=gpuform.folder)
    return gpuform.host("apply", playbook, "--yes", **options)


@pytest.mark.heavy
@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(("name", "port"), [("vllm", 8000), ("sglang", 30000)])
def test_a_shipped_serving_playbook(gpuform, stock_node, python_3_12, system, name, port):
    """Neither server starts without a GPU, so lab/server_stand_in.py answers in its process."""
    node = stock_node(system)
    require_stock(node)
    node.simulate_gpus(whole=True)
    node.write("/srv/stand-in/sitecustomize.py", (TOP / "tests/lab/server_stand_in.py").read_text())
    node.sh("systemctl set-environment PYTHONPATH=/srv/stand-in")
    playbook = shutil.copy(TOP / f"playbooks/{name}-blackwell.yaml", gpuform.folder)
    # NVIDIA's wheels take the place of its own server, which the tests cannot reach.
    set_variables(gpuform, node, cuda_source="pypi")
    report = lock_and_apply(gpuform, playbook, timeout=3600)
    print(json.dumps(report["findings"], indent=1))
    assert report["state"] == "verified" and not any(one["waived"] for one in report["findings"])
    imports = [one for one in report["checks"] if one["id"] == "python.import"]
    assert f"{name}." in json.dumps(imports) and {one["result"] for one in imports} == {"pass"}
    assert request(node, port, "/", {})["python"].startswith(python_3_12.version)


def download_model(folder):
    hub = ["tool", "run", "--python=/usr/bin/python3", "--from=huggingface-hub", "hf", "download"]
    files = ["--include=*.json", "--include=*.safetensors", "--exclude=*/*"]
    uv(*hub, MODEL, *files, "--local-dir", folder)


@pytest.mark.heavy
@pytest.mark.parametrize("system", SYSTEMS)
def test_a_real_model_keeps_answering(gpuform, stock_node, python_3_12, system):
    node = stock_node(system)
    require_stock(node)
    node.copy_in(fill_once(DEV_CACHE / "model-smollm2", download_model), "/srv/model")
    node.sh("chmod -R a+rX /srv/model")
    playbook = shutil.copy(TOP / "playbooks/transformers-cpu.yaml", gpuform.folder)

    def apply(expect=0, **variables):
        set_variables(gpuform, node, **{"model": "/srv/model"} | variables)
        return lock_and_apply(gpuform, playbook, expect=expect)

    def answer():
        question = [{"role": "user", "content": "What is the capital of Italy?"}]
        body = {"model": "/srv/model", "messages": question, "temperature": 0, "max_tokens": 16}
        reply = request(node, 8000, "/v1/chat/completions", body)
        return reply and reply["choices"][0]["message"]["content"]

    def serving_cuda():
        assert "Rome" in answer()
        maps = node.sh("cat /proc/$(systemctl show -P MainPID transformers)/maps")
        return {major for major in (12, 13) if f"libcudart.so.{major}" in maps}

    assert "message.content" in check(apply(torch="2.10.0"), "service.smoke")["evidence"]
    assert serving_cuda() == {12}
    assert apply()["generation"] == 2 and serving_cuda() == {13}

    # Weights that are all zero load and answer with 200, but generate nothing of use.
    node.sh("""cp -a /srv/model /srv/damaged; cd /srv/damaged; size=$(stat -c %s model.safetensors)
        truncate -s 1M model.safetensors; truncate -s $size model.safetensors""")
    failed = apply(expect=1, model="/srv/damaged", torch="2.14.0")
    assert failed["outcome"] == "rolled_back" and "choices[0].message.content" in json.dumps(failed)
    assert serving_cuda() == {13}

    assert gpuform.host("rollback", node.name, "--yes")["generation"] == 1
    assert serving_cuda() == {12}
    node.cut_power()
    node.boot()
    wait_until(answer, 600)
