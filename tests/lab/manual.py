"""The manual's pages, and a terminal that follows a guide as its reader would.

A guide is the section of a page whose heading starts with `## Guide:`. In it, a `yaml` block whose
first line is `# FILE` is saved under that name. In a `console` block, each `$ ` line is run and
must print the lines below it, where `...` stands for any text or lines. Times and sizes may differ.
A comment on the command changes what is expected of it:

    # exits with 1      that status, and not 0
    # a little later    it is run until it prints that
    # until Ctrl-C      it is interrupted once it has printed that
"""

import re
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass

from lab.programs import BIN, TOP

PAGES = [TOP / "README.md", TOP / "CONTRIBUTING.md", *sorted((TOP / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
GUIDE = re.compile(r"^## Guide:.*?(?=^## |\Z)", re.MULTILINE | re.DOTALL)
ANSWERED = re.compile(r"^(.*\[y/N\]) y\n", re.MULTILINE)
VARYING = re.compile(r"\d{4}-\d\d-\d\dT[\d:]+Z|\b[\d.]+ (?:[KMG]i)?B\b")
PATIENCE = 20


def blocks(markdown):
    """Yields the language and the text of each fenced block."""
    for indent, language, text in BLOCK.findall(markdown):
        yield language, re.sub(f"(?m)^{indent}", "", text)


def shows(shown, printed):
    """Whether a guide's lines tell the truth about an output."""

    def lines(text):
        return [
            " ".join(line.split()) for line in VARYING.sub("_", text).splitlines() if line.strip()
        ]

    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in lines(shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in lines(printed))))


@dataclass
class Step:
    command: str
    shown: str

    def fault(self, status, out, errors):
        """What differs from the guide, or None. Progress goes to `errors`, and is not shown."""
        said = re.search(r"# .*exits with (\d)", self.command)
        questions = ANSWERED.findall(self.shown)
        if (
            status == (int(said[1]) if said else 0)
            and shows(ANSWERED.sub("", self.shown), out or errors)
            and all(question in errors for question in questions)
        ):
            return None
        return f"$ {self.command}\nexited with {status}, and printed:\n{out}{errors}"


class Terminal:
    """A shell on the machine `ops`, which knows the nodes as gpu01, gpu02 and so on."""

    def __init__(self, ssh, nodes):
        self.controller = ssh.controller
        names = {f"gpu{node.number:02}": node for node in nodes}
        for name, node in names.items():
            ssh.know(node, name)
        lines = [f"{node.address} {name}\n" for name, node in names.items()]
        self.controller.write(".hosts", "127.0.0.1 localhost ops\n" + "".join(lines))
        # ssh itself would look in this machine's own home folder.
        ssh.config(
            f"IdentityFile {ssh.usual_key}\nIdentityAgent none\nUserKnownHostsFile {ssh.known_hosts}\n"
        )

    def start(self, step, **streams):
        script = f"""
            mount --bind .hosts /etc/hosts; hostname ops
            ssh() {{ command ssh -F ~/.ssh/config "$@"; }}
            {step.command}"""
        env = self.controller.env | {"PATH": f"{BIN}:/usr/bin:/bin"}
        command = ["unshare", "--mount", "--uts", "bash", "-ec", script]
        return subprocess.Popen(
            command,
            cwd=self.controller.folder,
            env=env,
            text=True,
            stdin=subprocess.PIPE,
            **streams,
        )

    def attempt(self, step):
        with tempfile.TemporaryFile("a+") as out, tempfile.TemporaryFile("a+") as errors:

            def printed():
                return [file.seek(0) or file.read() for file in (out, errors)]

            with self.start(step, stdout=out, stderr=errors) as process:
                if "# until Ctrl-C" in step.command:
                    persist(lambda: process.poll() is None and step.fault(0, *printed()))
                    process.send_signal(signal.SIGINT)
                process.communicate("y\n" * len(ANSWERED.findall(step.shown)))
            print(f"$ {step.command}", *printed(), sep="\n")
            return step.fault(process.returncode, *printed())

    def follow(self, page, substitutes=None):
        """Returns what differs from the page's guide.

        `substitutes` replace words in its files, and in the playbooks that its commands write.
        """
        (guide,) = GUIDE.findall((TOP / "docs" / page).read_text())
        faults, unused = [], set(substitutes or {})

        def substituted(text):
            for old, new in (substitutes or {}).items():
                if old in text:
                    unused.discard(old)
                text = text.replace(old, new)
            return text

        for language, text in blocks(guide):
            assert language in ("yaml", "console"), f"nothing would test this block:\n{text}"
            if language == "yaml":
                self.controller.write(re.match(r"# (\S+)\n", text)[1], substituted(text))
                continue
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                step = Step(command, shown)
                if "# a little later" in command:
                    faults.append(persist(lambda step=step: self.attempt(step)))
                else:
                    faults.append(self.attempt(step))
                if written := re.search(r"^made +a playbook: (\S+)", shown, re.MULTILINE):
                    file = self.controller.folder / written[1]
                    file.write_text(substituted(file.read_text()))
        assert faults and not unused
        return "\n".join(filter(None, faults))


def persist(attempt):
    """Returns the last fault, once there is none or patience is spent."""
    deadline = time.monotonic() + PATIENCE
    while (fault := attempt()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return fault
