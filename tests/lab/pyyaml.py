"""Reads YAML with the system's PyYAML, which is independent of gpuform's parser."""

import json

from lab.programs import run

# An editor follows YAML 1.2, in which a date is text.
TO_JSON = (
    "import json, sys, yaml;"
    "print(json.dumps(list(map(yaml.safe_load, json.load(sys.stdin))), default=str))"
)


def as_an_editor_reads(texts):
    return json.loads(run("/usr/bin/python3", "-c", TO_JSON, input=json.dumps(texts)).stdout)
