"""The controller, as a test drives it."""

import json
import subprocess

from lab.programs import BIN, run


class Controller:
    """gpuform in a folder of its own, with none of this machine's settings."""

    def __init__(self, folder, cache):
        self.folder = folder
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(folder),
            "GPUFORM_STATE": str(folder / "state"),
            "XDG_CACHE_HOME": str(cache),
            "PIP_CONFIG_FILE": "/dev/null",
            # Only a test that has a mirror of standalone Pythons may look for one.
            "UV_PYTHON_DOWNLOADS": "never",
        }

    def __call__(self, *arguments, env=None, **options):
        env = self.env | (env or {})
        return run(BIN / "gpuform", *arguments, cwd=self.folder, env=env, **options)

    def start(self, *arguments):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [BIN / "gpuform", *arguments]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def hosts(self, *arguments, **options):
        return self.json(*arguments, **options)["hosts"]

    def host(self, *arguments, **options):
        (only,) = self.hosts(*arguments, **options)
        return only

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return name

    def playbook(self, stack, name="test"):
        return self.write("play.yaml", json.dumps({"version": 1, "name": name, "stack": stack}))

    def apply(self, stack, *arguments, **options):
        """Applies a stack to the one node, and returns its report."""
        return self.host("apply", self.playbook(stack), "--yes", *arguments, **options)
