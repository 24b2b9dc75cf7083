"""The commands that are NOT run, as they build, install or are a whole suite.

For each, the check is only that it exists and knows the options that the manual gives it.
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib

from .pages import ROOT


def _assert_known(options, text):
    for option in options:
        assert re.search(rf"(?<![\w-]){re.escape(option)}(?![\w-])", text), f"unknown: {option}"


def _options(words):
    return [word.partition("=")[0] for word in words if word.startswith("--")]


def _script(name, *arguments):
    assert os.access(ROOT / name, os.X_OK), f"{name} cannot be run"
    _assert_known([word for word in arguments if not word.isdecimal()], (ROOT / name).read_text())


def _compare(name, *arguments):
    _script(name)
    parse = "from comparisons.__main__ import parse_options; parse_options()"
    subprocess.run([sys.executable, "-c", parse, *arguments], cwd=ROOT / "scripts", check=True)


def _stress(name, rounds, *command):
    _script(name)
    assert rounds.isdecimal()
    _script(*command)


def _configure(_, *arguments):
    with tempfile.TemporaryDirectory() as scratch:  # under some shells even --help leaves a file
        usage = subprocess.check_output([ROOT / "configure", "--help"], cwd=scratch, text=True)
    _assert_known(_options(arguments), usage + usage.replace("--with-", "--without-"))


def _make(_, *arguments):
    rules = (ROOT / "Makefile.in").read_text()
    for target in (word for word in arguments if re.fullmatch(r"[a-z][a-z-]*", word)):
        assert f"\n{target}:" in rules, f"there is no target {target}"


def _pip(_, verb, *arguments):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert verb in ("install", "wheel")
    assert set(re.findall(r"\[(\w+)\]", " ".join(arguments))) <= extras.keys()


def _venv(*words):
    """The tests run in such an environment."""
    assert re.fullmatch(r"python3 -m venv \S+|\. \S+/bin/activate", " ".join(words))


CHECKS = {
    r"scripts/compare\b": _compare,
    r"scripts/stress\b": _stress,
    r"scripts/|test/|\.ci/|\./autogen\.sh": _script,
    r"[./]+configure\b": _configure,
    r"make\b": _make,
    r"pip\b": _pip,
    r"python3 -m venv |\. ": _venv,
}


def check_for(command):
    """None for a command that is to be run."""
    return next((check for start, check in CHECKS.items() if re.match(start, command)), None)
