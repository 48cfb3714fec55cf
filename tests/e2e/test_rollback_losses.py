"""A rollback asks before it drops what was done by hand in a managed environment."""

from lab.reports import says
from lab.tenant import environment
from lab.wheels import Index

EDITED = "/opt/env/lib/python3.11/site-packages/tool/__init__.py"


def test_a_rollback_needs_leave_to_lose_an_edit(gpuform, node, tmp_path):
    with Index(tmp_path / "index") as index:
        for version in ("1.0", "2.0"):
            index.add("tool", version)
            gpuform.apply(environment(index, "/opt/env", packages=[f"tool=={version}"]))
    node.sh(f"echo '# by hand' >> {EDITED}")
    for target in ("0", "1"):
        report = gpuform.host("rollback", "node1", "--to", target, "--yes", expect=1)
        assert "an edit to tool/__init__.py of tool 2.0" in says(report, "python.losses")
    assert node.sh(f"cat {EDITED}") == "# by hand"
    report = gpuform.host("rollback", "node1", "--yes", "--discard-local")
    assert (report["generation"], report["state"]) == (1, "verified")
    assert node.sh(f"cat {EDITED}") == ""
