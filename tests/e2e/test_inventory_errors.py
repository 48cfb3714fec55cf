"""A playbook that takes a variable from an inventory which cannot be used."""

import json

import pytest

COMMANDS = [["validate"], ["lock"], ["bundle"], ["plan"], ["plan", "--explain", "a"], ["apply"]]


@pytest.mark.parametrize(
    "inventory, flags, words",
    [
        (None, [], "there is no inventory at inventory.yaml"),
        (None, ["-i", "gone.yaml"], "there is no inventory at gone.yaml"),
        ("hosts: {a: [", [], "inventory.yaml:"),
        ("hosts: {a: {adress: 10.0.0.1}}", [], "Did you mean 'address'?"),
        ("hosts: {a: {}}", [], "gpus"),
    ],
)
def test_the_inventorys_own_error_is_given(gpuform, inventory, flags, words):
    gpuform.write("play.yaml", "hosts: gpus\nstack: {packages: ['${rack}']}")
    (gpuform.folder / "inventory.yaml").unlink(missing_ok=True)
    if inventory:
        gpuform.write("inventory.yaml", inventory)
    for command, *more in COMMANDS:
        said = gpuform(command, "play.yaml", *more, *flags, expect=2).stderr
        assert words in said and "is not set" not in said, command


def test_a_variable_that_no_inventory_would_explain_is_the_playbooks_fault(gpuform):
    stack = {"packages": ["${tool}", "${tol}"]}
    gpuform.write("play.yaml", json.dumps({"vars": {"tool": "make"}, "stack": stack}))
    gpuform.write("inventory.yaml", "hosts: {a: {}}")
    assert "'tol' is not set" in gpuform("plan", "play.yaml", expect=2).stderr
    (gpuform.folder / "inventory.yaml").unlink()
    assert "Did you mean 'tool'?" in gpuform("validate", "play.yaml", expect=2).stderr
