"""`gpuform serve`, as a test drives it."""

import json
import re
import subprocess
import urllib.request

from lab.programs import BIN, wait_until


class Serving:
    """`gpuform serve` on a free port. Leaving it requires a clean stop."""

    def __init__(self, gpuform, *arguments, env=None):
        listen = [] if "--listen" in arguments else ["--listen", "127.0.0.1:0"]
        self.log_file = gpuform.folder / "serve.log"
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [BIN / "gpuform", "serve", "--json", *listen, *arguments],
                cwd=gpuform.folder,
                env=gpuform.env | (env or {}),
                text=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        printed = ""
        while not printed.endswith("}\n") and (line := self.process.stdout.readline()):
            printed += line
        assert '"url"' in printed, printed + self.log()
        self.url = json.loads(printed)["url"]

    def log(self):
        return self.log_file.read_text()

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url + path, timeout=60) as response:
            return response.read().decode()

    def api(self, path):
        return json.loads(self.get("api/v1/" + path))

    def metric(self, series):
        """The value of a series as /metrics writes it, or None."""
        found = re.search(rf"^{re.escape(series)} (\S+)$", self.get("metrics"), re.MULTILINE)
        return found and float(found[1])

    def wait_for(self, seconds=60, **states):
        """Waits until so many hosts are in each state."""
        wanted = {f'gpuform_hosts{{state="{state}"}}': count for state, count in states.items()}
        wait_until(lambda: all(self.metric(s) == count for s, count in wanted.items()), seconds)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.process.terminate()
            try:
                assert self.process.wait(60) == 0, self.log()
            finally:
                self.kill()
        self.process.stdout.close()
