"""Shell completion agrees with what the program takes."""

import re

import pytest

from shells import assert_completes, offered
from support import PROGRAM, cli


def test_the_options_offered_are_parsed():
    for verb in offered(""):
        for option in offered(verb, "-"):
            # The unknown option ends the verb before it does anything, or is taken for a value.
            status = 0 if option in ("-h", "--help") else 2
            if option != "-m":
                refusal = cli(verb, option, "--wrong", "--wrong", status=status).stderr
                assert f"unknown option {option}" not in refusal


def test_the_values_offered_are_taken():
    for option in ("--cann", "--export"):
        values = offered("analyse", option, "")
        refusal = cli("analyse", "absent", option, "wrong", status=2).stderr.splitlines()[0]
        assert values == re.split(", | or ", refusal.partition("; give ")[2])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["report", "--before", ""], "files"),
        (["summary", "--rows", ""], []),
        (["summary", "--rows", "3", ""], "files"),
        (["summary", "--", "-"], "files"),
        (["trigger", "--shapes", ""], "folders"),
        (["run", "-m", "module", "-"], "files"),
        (["doctor", ""], ["-h", "--help"]),
    ],
)
def test_what_fits(words, expected):
    assert offered(*words) == expected


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(name, marks=pytest.mark.slow) for name in ("zsh", "fish"))]
)
def test_in_a_shell(shell):
    assert_completes(shell, PROGRAM.parents[1])
