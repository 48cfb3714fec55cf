"""What happens between gpuform's units and the operator's: taking over, giving back, and ports."""

from lab.reports import says, summaries
from lab.units import SERVER, UNITS, answer, entry, environment, install_server, show

OWN = "[Service]\n{}\n[Install]\nWantedBy=multi-user.target\n"
OLD_SERVER = OWN.format("ExecStart=/usr/bin/python3 /srv/server.py\nEnvironment=PORT=8000 MARK=old")


def own_entry(*arguments, **more):
    """An entry for a unit of the operator's."""
    service = entry(*arguments, **more)
    del service["command"], service["user"]
    return service


def start_unit(node, text, name="web"):
    install_server(node)
    node.write(f"{UNITS}/{name}.service", text)
    node.sh(f"systemctl daemon-reload; systemctl enable -q --now {name}")


def test_another_servers_answers_do_not_verify_a_new_unit(gpuform, node):
    start_unit(node, OLD_SERVER, "old")
    gpuform.apply({"services": [own_entry("old", mark="old")]})
    refused = gpuform.apply({"services": [entry(mark="new")]}, expect=1)
    assert refused["outcome"] == "refused"
    assert "old.service already answers" in says(refused, "service.unit")

    # A unit of gpuform's is stopped when it leaves, so it can be renamed.
    gpuform.apply({"services": [entry("old", mark="1")]})
    node.sh(f"rm {UNITS}/.old.service.kept-*")
    gpuform.apply({"services": [entry(mark="new")]})
    assert answer(node)["mark"] == "new"
    copied = gpuform.apply({"services": [entry(mark="newer"), entry("copy")]}, expect=1)
    assert "web.service already answers" in says(copied, "service.unit")

    start_unit(
        node, "[Unit]\nRequires=web.service\n" + OWN.format("ExecStart=/bin/sleep 999"), "proxy"
    )
    assert "would stop proxy.service" in says(gpuform.apply({}, expect=1), "service.unit")
    back = gpuform.host("rollback", "node1", "--yes")
    assert "would stop proxy.service" in says(back, "service.unit") and answer(node)["mark"] == "1"


def test_a_unit_that_comes_back_has_its_folders_its_caches_and_its_program(gpuform, node, index):
    def stack(version, service):
        more = {"writable": ["kernels/cache"], "packages": [f"app=={version}", "kernels==1"]}
        return {"python": [environment(index, version) | more], "services": [service]}

    index.add("kernels", "1", {"kernels/__init__.py": ""})
    node.sh("useradd -m serve")
    start_unit(node, OWN.format("User=serve\nExecStart=/opt/venvs/app/bin/serve"))
    gpuform.apply(stack(1, own_entry(python="app")))
    tree = node.sh("readlink /opt/venvs/app")
    kernel = f"/home/serve/.triton/cache/{'Q' * 52}"
    node.sh(f"runuser -u serve -- sh -c 'mkdir -p {kernel}; touch {kernel}/k.cubin'")
    gpuform.apply(stack(2, entry(python="app", command=["serve"])))
    assert not node.has(f"{kernel}/k.cubin")

    refused = gpuform.host("rollback", "node1", "--to", "0", "--yes", expect=1)
    assert "web.service runs from /opt/venvs/app" in says(refused, "python.in_use")
    assert gpuform.host("rollback", "node1", "--yes")["state"] == "verified"
    assert node.sh("readlink /opt/venvs/app") == tree and node.has(f"{kernel}/k.cubin")
    node.sh("runuser -u serve -- touch /opt/venvs/app/lib/python3.11/site-packages/kernels/cache/a")


def test_the_operator_may_tune_a_unit_that_was_taken_over_and_may_take_it_back(gpuform, node):
    override = f"{UNITS}/web.service.d/override.conf"
    node.write(override, "[Service]\nNice=1\n")
    start_unit(node, OLD_SERVER)
    stack = {"services": [entry(mark="new")]}
    gpuform.apply(stack)
    node.write("/srv/editor", "#!/bin/sh\nprintf '[Service]\\nNice=2\\n' >\"$1\"\n", 0o755)
    node.sh("SYSTEMD_EDITOR=/srv/editor script -qec 'systemctl edit web' /dev/null")
    assert gpuform.host("drift", "node1")["state"] == "verified"
    gpuform.apply(stack)
    assert show(node, "Nice") == "2"
    gpuform.host("rollback", "node1", "--yes")
    assert show(node, "Nice") == "1" and node.sh(f"grep -rl Nice=2 {UNITS}")

    gpuform.apply(stack)
    node.write(f"{UNITS}/web.service", OLD_SERVER + "# Mine\n")
    node.sh("systemctl daemon-reload")
    assert gpuform.apply({"services": [own_entry(mark="mine")]})["state"] == "verified"
    assert node.sh(f"tail -1 {UNITS}/web.service") == "# Mine" and show(node, "Nice") == "0"
    assert (show(node, "UnitFileState"), answer(node)["uid"]) == ("enabled", 0)


def test_restart_never_holds_when_a_unit_is_given_back(gpuform, node):
    start_unit(node, OLD_SERVER)
    run = show(node, "InvocationID")
    gpuform.apply({"services": [entry(restart="never")]}, expect=None)
    assert show(node, "User") == "nobody"
    gpuform.host("rollback", "node1", "--yes", expect=None)
    assert (show(node, "User"), show(node, "InvocationID")) == ("", run)


def test_instances_give_way_to_a_new_unit_and_a_sick_one_goes_first(gpuform, node):
    def instances(port, mark):
        return entry("web@[0-1]", port + "${instance}", mark, command=["python3", "/srv/sick.py"])

    hangs = "import time\nif os.path.exists('/run/hang' + os.environ['PORT']): time.sleep(999)\n"
    install_server(node)
    node.write("/srv/sick.py", SERVER + hangs + "main()\n")
    gpuform.apply({"services": [instances("800", "1")]})
    router = entry("router", "8000", "router")
    report = gpuform.apply({"services": [instances("900", "1"), router]})
    assert "router.service takes the port of web@0.service" in summaries(report)
    assert answer(node)["mark"] == "router"

    node.sh("touch /run/hang9001; systemctl restart web@1; sleep 2; rm /run/hang9001")
    gpuform.apply({"services": [instances("900", "2"), router]})
    started = [int(show(node, "ActiveEnterTimestampMonotonic", f"web@{n}")) for n in (0, 1)]
    assert started[1] < started[0]
