"""deploy/cloud-init.yaml. cloud-init is only unpacked, so that it never looks for a cloud."""

import hashlib
import json

import pytest

from lab.dist import add_libraries, dist, from_debian
from lab.fixtures import HUB
from lab.programs import TOP
from lab.server import Server

pytestmark = pytest.mark.unsanitized

PYTHON = "PYTHONPATH=/srv/cloud/usr/lib/python3/dist-packages python3"
VALIDATE = f"{PYTHON} /srv/cloud/usr/bin/cloud-init schema --config-file /srv/user-data 2>&1"
READ = "import json, yaml; print(json.dumps(yaml.safe_load(open('/srv/user-data'))))"


def test_the_example_is_valid_and_its_commands_provision_a_host(bare, redist):
    (node,) = bare(1)
    node.copy_in(from_debian("cloud-init", "cloud-init"), "/srv/cloud")
    node.sh("cd /srv/cloud; for deb in cloud-init*.deb python3*.deb; do dpkg-deb -x $deb .; done")
    example = (TOP / "deploy/cloud-init.yaml").read_text()
    node.write("/srv/user-data", example.replace("permissions:", "permission:"))
    assert "permission" in node.sh(VALIDATE, expect=1)
    node.write("/srv/user-data", example)
    assert node.sh(VALIDATE) == "Valid cloud-config: /srv/user-data"

    debs = {"CONTROLLER": dist("gpuform_*.deb"), "AGENT": dist("gpuform-*.deb")}
    with Server(redist, address=HUB) as site:
        example = example.replace("https://files.example.com", site.url)
        example = example.replace("[nvcc, nvrtc]", f'[cudart], mirror: "{site.url}"')
        for name, deb in debs.items():
            content = site.pages[f"/gpuform/{deb.name}"] = deb.read_bytes()
            example = example.replace(f"{name}_SHA256", hashlib.sha256(content).hexdigest())
        node.write("/srv/user-data", example)
        config = json.loads(node.sh(f"{PYTHON} -", input=READ))
        for file in config["write_files"]:
            node.write(file["path"], file["content"], int(file.get("permissions", "644"), 8))
        ((command,),) = config["runcmd"]
        add_libraries(node)

        path = f"/gpuform/{debs['AGENT'].name}"
        site.pages[path] += b"changed"
        assert "mismatch" in node.sh(f"{command} 2>&1", expect=100)
        assert "gpuform" not in node.packages()
        site.pages[path] = debs["AGENT"].read_bytes()
        # cloud-init gives its commands no home.
        node.sh(f"env -u HOME {command}")
    assert "verified, generation 1 of cuda13" in node.sh("gpuform status --local")
