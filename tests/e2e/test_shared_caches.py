"""`rollout: {share_caches: true}`: a host starts with what its canary has compiled."""

import json

import pytest

from lab.compiling import install_small_server, playbook, roll_out_torch, service
from lab.programs import wait_until
from lab.reports import ids, says, summaries
from lab.rollouts import kill, outcomes
from lab.serving import HOOK
from lab.units import answer

INDUCTOR = "/tmp/torchinductor_nobody"
HOMES = "/var/lib/gpuform-home"


@pytest.fixture
def stack(toolkit):
    def make(kernels, cuda="13.0.1", **more):
        model = service(toolkit=cuda[:4], environment={"KERNELS": kernels}) | more
        return {"toolkits": [toolkit(cuda)], "services": [model]}

    return make


def compiled(nodes, port=8000):
    return [answer(node, port)["compiled"] for node in nodes]


def add_drains(gpuform):
    inventory = json.loads((gpuform.folder / "inventory.yaml").read_text())
    inventory["defaults"] = {"drain": {s: ["./hook", s, "${host}"] for s in ("before", "after")}}
    gpuform.write("inventory.yaml", json.dumps(inventory))
    (gpuform.folder / gpuform.write("hook", HOOK)).chmod(0o755)


def roll_out_and_lose_node1(gpuform, nodes, play):
    """Before the last host's turn the controller dies, and node1's agent stops. Returns that host's report."""
    install_small_server(nodes)
    add_drains(gpuform)
    hold = gpuform.folder / f"hold-after-{nodes[-2].name}"
    hold.touch()
    applying = gpuform.start("apply", play, "--yes")
    wait_until((gpuform.folder / f"held-after-{nodes[-2].name}").exists)
    kill(applying)
    hold.unlink()
    nodes[0].sh("systemctl stop gpuform-agent")
    return gpuform.hosts("rollout", "resume", "--max-unavailable", str(len(nodes)), expect=None)[-1]


def test_a_host_starts_with_what_its_canary_compiled(gpuform, boot, stack):
    nodes = boot(3)
    install_small_server(nodes)
    nodes[2].sh(f"mkdir {HOMES}; mount -t tmpfs -o size=8m,mode=755 none {HOMES}")
    play = playbook(gpuform, stack("a"), soak="1s")
    assert "gives its JIT caches to the hosts" in gpuform("plan", play, expect=None).stdout

    canary, warm, full = gpuform.hosts("apply", play, "--yes")
    assert compiled(nodes) == [["extension", "a"], [], ["extension"]]
    assert answer(nodes[1])["result"] == [13000, "a"]
    assert "start with the JIT caches of node1" in summaries(warm)
    assert "bring in the JIT caches that are ready" in summaries(warm)
    assert "cache.share" not in ids(canary) + ids(warm)
    assert (full["outcome"], full["state"]) == ("changed", "verified")
    assert "torch_extensions: it needs 256" in says(full, "cache.share")
    assert nodes[1].sh(f"cd {INDUCTOR}; ls *.bin") == "weights-of-node2.bin"
    assert nodes[1].sh(f"find {INDUCTOR} {HOMES}/nobody ! -user nobody") == ""

    # New arguments swap no cache, and may still need new kernels.
    gpuform("apply", playbook(gpuform, stack("ab")), "--yes", "--limit", "node1,node2")
    assert compiled(nodes[:2]) == [["b"], []]


@pytest.mark.heavy
def test_nothing_is_shared_unless_the_playbook_says_so(gpuform, boot, stack):
    nodes = boot(2)
    install_small_server(nodes)
    gpuform("apply", gpuform.playbook(stack("a")), "--yes")
    assert compiled(nodes) == [["extension", "a"]] * 2


@pytest.mark.heavy
def test_shared_caches_through_a_resume_a_rollback_and_gc(gpuform, boot, stack):
    nodes = boot(4)
    install_small_server(nodes)
    add_drains(gpuform)
    gpuform("apply", playbook(gpuform, stack("a", "12.8.1")), "--yes")
    kept = f"ls -d /tmp/.torchinductor_nobody.kept* {HOMES}/nobody/.cache/.torch* 2>&- || true"

    # The controller dies with node2 drained, and node4's drain will fail once it has the caches.
    (gpuform.folder / "hold-before-node2").touch()
    gpuform.write("exit-before-node4", "1")
    applying = gpuform.start("apply", playbook(gpuform, stack("a")), "--yes")
    wait_until((gpuform.folder / "held-before-node2").exists)
    assert answer(nodes[1])["result"] == [12080, "a"]
    kill(applying)
    (gpuform.folder / "hold-before-node2").unlink()
    result = gpuform.json("rollout", "resume", expect=1)
    assert outcomes(result) == ["changed"] * 3 + ["refused"]
    assert compiled(nodes[:3]) == [["extension", "a"], [], []]
    assert answer(nodes[2])["result"] == [13000, "a"]
    assert [says(h, "cache.share") for h in result["hosts"] if "cache.share" in ids(h)] == []
    gpuform("rollout", "abort", expect=None)

    gpuform("rollback", "node2", "--yes")
    assert answer(nodes[1]) == {"compiled": [], "result": [12080, "a"]}
    assert len(nodes[3].sh(kept).split()) == 2
    gpuform("gc", "node4", "--yes")
    assert nodes[3].sh(kept) == ""


@pytest.mark.heavy
def test_a_canary_that_cannot_be_asked_costs_a_cold_start(gpuform, boot, stack):
    nodes = boot(3)
    host = roll_out_and_lose_node1(gpuform, nodes, playbook(gpuform, stack("a")))
    assert (host["outcome"], host["state"]) == ("changed", "verified")
    assert "node1 did not give them" in says(host, "cache.share")
    assert compiled(nodes) == [["extension", "a"], [], ["extension", "a"]]


@pytest.mark.heavy
def test_the_next_canary_is_asked_when_the_first_gives_nothing(gpuform, boot, stack):
    nodes = boot(4)
    host = roll_out_and_lose_node1(gpuform, nodes, playbook(gpuform, stack("a"), canary=2))
    assert "start with the JIT caches of node2" in summaries(host)
    assert compiled(nodes[3:]) == [[]] and "cache.share" not in ids(host)


@pytest.mark.heavy
def test_instances_get_their_one_cache_over_ssh_but_not_against_a_policy(gpuform, boot, ssh, stack):
    nodes = boot(3)
    install_small_server(nodes)
    for node in nodes:
        ssh.admit(node)
    ssh.inventory(nodes)
    policy = "version: 1\ncommand_users: [nobody]\nfolders: [/usr/local/cuda*, /etc/*]\n"
    nodes[2].write("/etc/gpuform/policy.yaml", policy)
    instances = service("model@[0-1]", "800${instance}")
    instances["environment"] = {"KERNELS": "a", "PORT": "800${instance}"}
    play = playbook(gpuform, stack("") | {"services": [instances]})
    hosts = gpuform.hosts("apply", play, "--yes", "--ssh")
    assert compiled(nodes[1:2]) + compiled(nodes[1:2], 8001) == [[], []]
    assert "policy does not let gpuform share /tmp/torch" in says(hosts[2], "cache.share")
    assert answer(nodes[2])["compiled"] + answer(nodes[2], 8001)["compiled"] == ["a"]


@pytest.mark.heavy
def test_real_torch_compiles_nothing_on_the_second_host(gpuform, boot):
    hosts, (cold, warm) = roll_out_torch(gpuform, boot)
    print([host["out_of_service_seconds"] for host in hosts])
    assert {"cuda.cuda.o", "ops.so", "a graph"} <= set(cold["compiled"])
    assert warm == {"compiled": [], "result": True}
    assert "cache.share" not in ids(hosts[1])
