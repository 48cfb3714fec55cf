"""Units that run containers: with the real Podman, and with a stand-in for Docker."""

import json

import pytest

from lab import programs
from lab.docker import install_docker_stand_in
from lab.podman import PACKAGES, import_image, install_podman, write_spec
from lab.programs import wait_until
from lab.reports import answers, check, errors, finding, ids, says, summaries
from lab.units import answer, entry, show

DRIVER = "580.105.08"
GPUS = "--device nvidia.com/gpu=all"
QUADLET = """[Container]
Image=example.com/server:one
AddDevice=nvidia.com/gpu=all
Exec=--port 8000
Environment=MARK=${MARK}
PodmanArgs=--cgroups=disabled
[Install]
WantedBy=multi-user.target
"""


@pytest.fixture
def podman_node(stock_node):
    def start(system):
        node = stock_node(system, *PACKAGES)
        node.simulate_gpus(driver=DRIVER, count=1)
        install_podman(node)
        write_spec(node, DRIVER)
        import_image(node, "example.com/server:one", CUDA_VERSION="13.0.1", RELEASE="one")
        return node

    return start


def model(**environment):
    url = "http://127.0.0.1:8000/"
    service = {
        "unit": "model",
        "environment": environment,
        "ready": {"get": url, "timeout": "2m"},
        "smoke": {"get": url, "expect": {"contains": "good"}},
    }
    return {"services": [service]}


def use_gpu(node, port=8000):
    """Has NVML list the server on that port, if there is one."""
    node.sh(f"pgrep -f '^/server --port {port}' > /run/gpu-pid || rm /run/gpu-pid")


def test_podman_serves_through_a_rollout_and_a_rollback(gpuform, podman_node):
    nodes = [podman_node("debian12"), podman_node("debian12")]
    options = f"--rm --replace --name model -e MARK {GPUS}"
    command = f"podman run {options} example.com/server:${{TAG}} --port 8000"
    for node in nodes:
        import_image(node, "example.com/server:two", CUDA_VERSION="13.0.1", RELEASE="two")
        node.write("/etc/systemd/system/model.service", f"[Service]\nExecStart={command}\n")

    def apply(expect=0, **environment):
        for node in nodes:
            use_gpu(node)
        return gpuform.hosts("apply", gpuform.playbook(model(**environment)), "-y", expect=expect)

    def served():
        return [node.get(8000) for node in nodes]

    assert [one["state"] for one in apply(TAG="one", MARK="good")] == ["verified"] * 2
    assert served() == ["one good"] * 2
    report = apply(TAG="two", MARK="good")[0]
    assert served() == ["two good"] * 2
    assert "server:two has CUDA 13.0" in check(report, "container.cuda")["evidence"]

    runs = [show(node, "InvocationID", "model") for node in nodes]
    refused = apply(TAG="absent", MARK="good", expect=1)[0]
    assert "podman pull example.com/server:absent" in says(refused, "container.image")
    assert [show(node, "InvocationID", "model") for node in nodes] == runs

    canary, other = apply(TAG="one", MARK="wrong", expect=1)
    assert canary["outcome"] == "rolled_back" and "service.restored" in ids(canary)
    assert "change.halted" in ids(other) and show(nodes[1], "InvocationID", "model") == runs[1]
    assert served() == ["two good"] * 2

    gpuform("rollback", "all", "-y")
    assert served() == ["one good"] * 2


def test_a_restart_is_refused_for_what_would_keep_the_container_from_its_gpus(gpuform, podman_node):
    node = podman_node("debian12")
    words = f"podman run --rm -e MARK {GPUS} example.com/server:one --port 8000".split()

    def apply(mark, **options):
        stack = model(MARK=mark)
        stack["services"][0] |= {"command": words, "user": "root"}
        return gpuform.apply(stack, **options)

    assert apply("good")["state"] == "verified"
    run = show(node, "InvocationID", "model")
    report = gpuform.host("doctor")
    assert [one["name"] for one in report["services"]] == ["model.service"]
    assert report["findings"] == [] and answers(report, "model.service") == ["yes"] * 3
    assert "/server" in json.dumps(check(report, "loader.resolve"))

    # Podman does start with this spec, since the old library is still there.
    node.sh(f"mkdir /srv/old; cp /usr/lib/libcuda.so.{DRIVER} /srv/old/libcuda.so.570.133.07")
    write_spec(node, "570.133.07", "/run/cdi", libraries="/srv/old")
    stale = "/run/cdi/nvidia.yaml names the libraries of driver 570.133.07"
    assert stale in says(gpuform.host("doctor", expect=1), "container.cdi")
    assert stale in says(gpuform.host("status", expect=1), "container.cdi")
    assert stale in says(apply("good too", expect=1), "container.cdi")

    node.sh("rm -r /run/cdi")
    write_spec(node, DRIVER, version="0.7.0")
    assert "unresolvable CDI devices" in node.run(*words, expect=None).stderr
    assert "Podman 4.3.1 ignores" in says(apply("good too", expect=1), "container.cdi")

    node.simulate_gpus(driver="570.133.07", count=1)
    write_spec(node, "570.133.07")
    refused = apply("good too", expect=1)
    assert "too old for CUDA 13.0 of the image" in says(refused, "driver.old")
    assert show(node, "InvocationID", "model") == run and node.get(8000) == "one good"


def test_a_quadlet_is_adopted_and_restarted_and_a_loose_container_is_left(gpuform, podman_node):
    node = podman_node("debian13")
    node.write("/etc/containers/systemd/model.container", QUADLET)
    node.sh("systemctl daemon-reload; systemctl start model")
    node.sh(f"podman run -d --name notebook {GPUS} example.com/server:one --port 9000")
    wait_until(lambda: node.get(8000) and node.get(9000))

    report = gpuform.host("doctor")
    assert ids(report) == ["container.loose"] and "notebook" in says(report, "container.loose")
    unit, process = [one["name"] for one in report["services"]]
    assert unit == "model.service" and process.startswith("process ")

    run = show(node, "InvocationID", "model")
    assert "podman start -a notebook" in says(gpuform.host("adopt"), "adopt.unrebuildable")
    assert "unit: model" in (gpuform.folder / "adopted.yaml").read_text()
    assert gpuform.host("apply", "adopted.yaml", "-y")["state"] == "verified"
    assert show(node, "InvocationID", "model") == run

    change = ["apply", gpuform.playbook(model(MARK="good"), name="adopted"), "-y"]
    use_gpu(node, 9000)
    assert errors(gpuform.host(*change, expect=1)) == ["gpu.busy"]
    use_gpu(node)
    # A fault in the container's own root is found, and does not bar the restart that cures it.
    node.sh("find /proc/$(cat /run/gpu-pid)/root/lib -name libc.so.6 -delete")
    broken = gpuform.host("doctor", "--unit", "model", expect=1)
    assert finding(broken, "loader.missing")["affects"] == ["model.service"]
    # The change would reload systemd, and so bring in an image that nothing has looked at.
    node.sh("sed -i s/:one/:two/ /etc/containers/systemd/model.container")
    assert "model.container has changed" in says(gpuform.host(*change, expect=1), "check.unknown")
    node.write("/etc/containers/systemd/model.container", QUADLET)
    node.sh("systemctl daemon-reload")
    assert "restart model.service" in summaries(gpuform.host(*change))
    assert node.get(8000) == "one good"
    gpuform("rollback", "node1", "-y")
    assert node.get(8000) == "one " and node.get(9000) == "one "


def test_a_container_of_docker_does_not_keep_its_own_unit_from_restarting(gpuform, node):
    node.simulate_gpus(count=1)
    install_docker_stand_in(node)
    words = ["docker", "run", "--rm", "--name=model", "--gpus=all", "-ePORT", "-eMARK", "server:1"]
    gpuform.apply({"services": [entry(command=words, user="root")]})
    assert "docker-c1.scope" in node.run("gpuform-agent", "reload-systemd", expect=4).stderr
    # A new command needs a reload of systemd, and the container is on a GPU.
    second = entry(command=[*words, "--verbose"], user="root", mark="second")
    assert gpuform.apply({"services": [second]})["state"] == "verified"
    assert answer(node)["mark"] == "second"

    node.sh("systemctl stop docker")
    assert "does not run" in finding(gpuform.host("status", expect=3), "check.unknown")["cause"]


def test_a_container_that_outlives_its_client_is_ended_before_the_next_start(gpuform, node):
    node.simulate_gpus(count=1)
    install_docker_stand_in(node)
    # A first process with no handler does not get the SIGTERM that the client passes on.
    node.sh("sed -i /^trap/d /usr/bin/docker; sed -i \"1i trap '' TERM\" /srv/hook.sh")
    words = ["docker", "run", "--rm", "--name=model", "--gpus=all", "-ePORT", "-eMARK", "server:1"]
    gpuform.apply({"services": [entry(command=words, user="root")]})
    old = int(node.sh("cat /run/gpu-pid"))
    second = entry(command=words, user="root", mark="second")
    assert gpuform.apply({"services": [second]})["state"] == "verified"
    assert answer(node)["mark"] == "second"
    assert node.run("kill", "-0", str(old), expect=None).returncode != 0
    node.sh("kill -9 $(cat /run/gpu-pid)")


@pytest.mark.parametrize("system", ["debian12", "debian13"])
def test_a_name_is_taken_unless_its_container_removes_itself(gpuform, podman_node, system):
    node = podman_node(system)
    command = f"podman run --rm --name model {GPUS} example.com/server:one --port 8000"
    unit = f"[Service]\nKillMode=mixed\nExecStart={command}\n"
    node.write("/etc/systemd/system/model.service", unit)
    node.sh("systemctl start model")
    wait_until(lambda: node.get(8000))
    assert gpuform.host("doctor", "--unit", "model")["findings"] == []

    node.sh(f"systemctl stop model; {command.replace('run --rm', 'create --replace')}")
    assert "already in use" in node.run(*command.split(), expect=None).stderr
    taken = gpuform.host("doctor", "--unit", "model", expect=1)
    assert "does not free the name model" in says(taken, "service.environment")


@pytest.mark.parametrize("options", ["run --env-file a.env", "compose -f /srv/app/compose.yml up"])
def test_a_containers_secrets_are_hidden_in_its_journal(gpuform, node, options):
    node.write("/srv/app/a.env", "HF_TOKEN=first-secret\nAPI_KEY=other-secret\n")
    if "compose" in options:
        node.write("/srv/app/a.env", "HF_TOKEN=first-secret\n")
        node.write("/srv/app/compose.yml", "environment:\n  API_KEY: 'other-secret'\n")
    node.write("/srv/engine.py", 'raise SystemExit("no use: first-secret and other-secret")')
    command = f"/usr/bin/python3 /srv/engine.py {options}"
    unit = f"[Service]\nWorkingDirectory=/srv/app\nExecStart={command}\n"
    node.write("/etc/systemd/system/model.service", unit)
    report = json.dumps(gpuform.apply(model(MARK="good"), expect=1))
    assert "no use: (hidden) and (hidden)" in report and "-secret" not in report


@pytest.mark.parametrize("options", ["start -a made", "compose -f /srv/app/compose.yml up"])
def test_secrets_that_only_the_engine_is_told_of_are_hidden_too(gpuform, node, options):
    node.simulate_gpus(count=1)
    install_docker_stand_in(node)
    node.write("/etc/model/keys", "HF_TOKEN=first-secret\nAPI_KEY='other-secret'\n")
    service = {"image": "server:1", "env_file": "/etc/model/keys"}
    node.write("/srv/app/compose.yml", json.dumps({"services": {"llm": service}}))
    node.write("/srv/www/index.html", "no use: first-secret and other-secret\n")
    node.write("/usr/bin/docker", "#!/bin/sh\nexec python3 -m http.server -d /srv/www\n", 0o755)
    unit = f"[Service]\nExecStart=/usr/bin/docker {options}\n"
    node.write("/etc/systemd/system/model.service", unit)
    node.sh("systemctl start model")
    wait_until(lambda: node.get(8000))
    report = json.dumps(gpuform.apply(model(), expect=1))
    assert "no use: (hidden) and (hidden)" in report and "-secret" not in report


def test_another_users_container_of_the_same_name_is_not_the_units(gpuform, podman_node):
    node = podman_node("debian12")
    command = f"podman run --rm --name model {GPUS} example.com/server:one --port 9000"
    node.sh(f"useradd -m serving; {command.replace('run', 'run -d')}")
    wait_until(lambda: node.get(9000))
    node.write("/srv/wait.c", "int pause(void);\nint main(void) { return pause(); }\n")
    programs.run("cc", node.root / "srv/wait.c", "-o", node.root / "srv/podman")
    node.write(
        "/etc/systemd/system/model.service", f"[Service]\nUser=serving\nExecStart=/srv/{command}"
    )
    node.sh("systemctl start model")
    assert "model" in says(gpuform.host("doctor", expect=None), "container.loose")
