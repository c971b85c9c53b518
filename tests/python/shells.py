"""Asking the program, and real shells, for completions."""

import os
import pty
import subprocess
from pathlib import Path

from support import cli, run

# What is typed before Tab, and the line after it. Nothing fits in the last.
CASES = {
    "opscope sum": "opscope summary",
    "opscope --v": "opscope --version",
    "opscope analyze --sal": "opscope analyze --salvage",
    "opscope analyse --cann=na": "opscope analyse --cann=native",
    "opscope analyse --cann=check --export d": "opscope analyse --cann=check --export db",
    "opscope run -o out --sh": "opscope run -o out --shapes",
    "opscope run --shapes trai": "opscope run --shapes train.py",
    "opscope analyse -o tra": "opscope analyse -o traces",
    "opscope analyse --output=tra": "opscope analyse --output=traces",
    "opscope top tra": "opscope top traces",
    "opscope run train.py --sh": "opscope run train.py --sh",
}


def offered(*words):
    kind, *lines = cli("--complete", *words).stdout.splitlines()
    return [line.partition("\t")[0] for line in lines] if kind == "words" else kind


def type_into(shell, setup, env):
    """Presses Tab in an interactive shell, and then has it save the line, and not run it."""
    keys = [setup, *(f"{typed}\t\x01echo \x05 >>lines" for typed in CASES), "exit", ""]
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    env = os.environ | env | {"TERM": "dumb", "HOME": os.getcwd(), "INPUTRC": os.devnull}
    try:
        os.write(screen, "\n".join(keys).encode())
        command = ["setsid", "--wait", "--ctty", *shell]
        subprocess.run(command, **streams, env=env, timeout=120, check=True)
    finally:
        os.close(screen)
        os.close(terminal)
    return Path("lines").read_text().splitlines()


def ask_fish(share, env):
    def complete(typed):
        script = f"set fish_complete_path {share}/fish/vendor_completions.d; complete -C '{typed}'"
        fitting = run("fish", "--no-config", "-c", script, env=env).stdout.splitlines()
        words = [line.partition("\t")[0] for line in fitting]
        return f"{typed.rpartition(' ')[0]} {' '.join(words)}" if words else typed

    return [complete(typed) for typed in CASES]


def assert_completes(shell, prefix):
    """`prefix` has the program in bin, and the scripts in share."""
    Path("train.py").touch()
    Path("traces").mkdir()
    share, env = prefix / "share", {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    if shell == "bash":
        setup = f". {share}/bash-completion/completions/opscope"
        lines = type_into(["bash", "--norc", "-i"], setup, env)
    elif shell == "zsh":
        setup = f"bindkey -e; fpath+={share}/zsh/site-functions; autoload compinit; compinit -uD"
        lines = type_into(["zsh", "-fi"], setup, env)
    else:
        lines = ask_fish(share, env | {"HOME": os.getcwd()})
    assert [line.rstrip("/") for line in lines] == list(CASES.values())
