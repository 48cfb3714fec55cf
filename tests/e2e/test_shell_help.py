"""The man pages and the completions, in the real man, bash and zsh."""

import os
import pty
import re
import select
import signal
import subprocess

import pytest

from lab.programs import BIN, run

PROGRAMS = ["gpuform", "gpuform-agent"]
# Each prints the line as it stands at Ctrl-T, and clears it.
SHELLS = {
    "bash": (
        ["bash", "--norc", "-i"],
        """. ./gpuform.bash; . ./gpuform-agent.bash; bind -x '"\\C-t": echo "<<$READLINE_LINE>>"; READLINE_LINE='""",
    ),
    "zsh": (
        ["zsh", "-f", "-i"],
        """fpath=($PWD $fpath); autoload compinit; compinit -u -D; bindkey -e; show() { print -r "<<$BUFFER>>"; BUFFER= }; zle -N show; bindkey '^T' show""",
    ),
}
LINES = {
    "gpuform ap": "gpuform apply",
    "gpuform --json cert is": "gpuform --json cert issue",
    "gpuform apply pla": "gpuform apply play.yaml",
    "gpuform apply play.yaml --no-d": "gpuform apply play.yaml --no-drain",
    "gpuform status -i pla": "gpuform status -i play.yaml",
    "gpuform status pla": "gpuform status pla",
    "gpuform status --no-d": "gpuform status --no-d",
    "gpuform cert issue ann --role op": "gpuform cert issue ann --role operator",
    "gpuform cert issue --role=vi": "gpuform cert issue --role=viewer",
    "gpuform drift gpu01 --de": "gpuform drift gpu01 --deep",
    "gpuform rollout abort --ro": "gpuform rollout abort --rollback",
    "gpuform-agent do": "gpuform-agent doctor",
    "gpuform-agent doctor --elf pla": "gpuform-agent doctor --elf play.yaml",
    "gpuform-agent pro": "gpuform-agent pro",
}


def generated(program, kind):
    return run(BIN / program, "generate", kind).stdout


def read_until(terminal, pattern):
    seen = ""
    while not (found := re.search(pattern, seen)):
        assert select.select([terminal], [], [], 120)[0], seen
        seen += os.read(terminal, 4096).decode(errors="replace")
    assert not re.search("_arguments|not found|bad ", seen), seen
    return found


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_choices_and_files(shell, tmp_path):
    for program in PROGRAMS:
        (tmp_path / f"{program}.bash").write_text(generated(program, "bash"))
        (tmp_path / f"_{program}").write_text(generated(program, "zsh"))
    (tmp_path / "play.yaml").touch()
    command, setup = SHELLS[shell]
    terminal, its_end = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], its_end)
    env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "TERM": "vt100"}
    with subprocess.Popen(
        ["setsid", "--ctty", *command], cwd=tmp_path, env=env, **streams
    ) as child:
        try:
            os.write(terminal, f"{setup}; PS1=ready$((6 * 7))\n".encode())
            read_until(terminal, "ready42")
            for typed, wanted in LINES.items():
                os.write(terminal, f"{typed}\t\x14".encode())
                assert read_until(terminal, "<<(.*)>>")[1].strip() == wanted
        finally:
            child.send_signal(signal.SIGKILL)
            os.close(terminal)
            os.close(its_end)


def helps(*command):
    """Yields this command and each one below it, with its --help."""
    text = run(BIN / command[0], *command[1:], "--help").stdout
    yield " ".join(command), text
    for name in re.findall(r"^  ([\w-]+)", text.partition("Subcommands:")[2], re.M):
        yield from helps(*command, name)


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_man_page_has_every_command_and_flag_of_the_help(program):
    env = os.environ | {"MANWIDTH": "200", "LC_ALL": "C.UTF-8"}
    page = run("man", "--warnings", "--local-file", "-", input=generated(program, "man"), env=env)
    assert page.stderr == ""
    top, *rest = re.split(r"^   (gpuform.*)\n", page.stdout, flags=re.M)
    sections = {program: top} | dict(zip(rest[::2], rest[1::2], strict=True))
    commands = dict(helps(program))
    assert sections.keys() == commands.keys()
    for command, text in commands.items():
        flags = set(re.findall(r"^  (?:-\w,)?(--[\w-]+)", text, re.M))
        listed = set(re.findall(r"^ {7}(?:-\w, )?(--[\w-]+)", sections[command], re.M))
        assert listed | {"--help"} == flags, command
