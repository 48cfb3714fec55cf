"""Follows a rollout that runs in the background, and reads its result."""

import json


def outcomes(result):
    return [host.get("outcome") for host in result["hosts"]]


def names(*numbers):
    return [f"node{number}" for number in numbers]


def read_until(process, words):
    """Reads its progress up to the first line that has those words."""
    while words not in process.stderr.readline():
        assert process.poll() is None, process.communicate()


def kill(process):
    process.kill()
    process.communicate()


def result_of(process, status):
    """Waits for a command that was started with --json, and requires its exit status."""
    output, errors = process.communicate()
    assert process.returncode == status, output + errors
    return json.loads(output)
