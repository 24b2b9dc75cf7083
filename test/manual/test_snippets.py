"""Every fenced block of the manual. docs/contributing.md says how each language is checked."""

import re
import shlex

import pytest

from . import long_commands
from .pages import PAGES, ROOT, snippets
from .sandbox import HOST, Sandbox

SNIPPETS = [snippet for page in PAGES for snippet in snippets(page)]
# test/torch runs the last two, since it has PyTorch.
LANGUAGES = ("sh", "python", "c", "cmake", "mermaid", "python torch", "sh torch")
EXAMPLES = sorted((ROOT / "examples").rglob("*.c"))

# What a snippet may run. The sandbox shares the host's files, so think before adding to these.
TOOLS = r"ucx_(info|perftest|doctor)|tagwire(_sweep|-run)"
OWN_PROGRAMS = rf"\./\w+|{TOOLS}|python|cd|mkdir|export|for|done|echo|sleep"
OTHER_PROGRAMS = r"cc|mv|chmod|openssl|mpi(cc|exec|run)\.(mpich|openmpi)"

START_SERVER = "exec {server}< <(ucx_perftest); read -u $server"  # its first line: it listens
AWAIT_TWO_WORKERS = "until (($(grep -c tagwire-doctor /proc/net/unix) >= 2)); do sleep 0.1; done"


def of_language(language):
    chosen = [snippet for snippet in SNIPPETS if snippet.language == language]
    return pytest.mark.parametrize("snippet", chosen, ids=str)


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)


def commands(text):
    lines = (line.partition(" #")[0].strip() for line in text.replace("\\\n", " ").splitlines())
    return [
        part for line in lines if not line.startswith("#") for part in line.split(" && ") if part
    ]


def adapted(program, command):
    """The manual's two hosts are one here, which may be slow, and benchmarks are cut short."""
    if program == "sleep":
        return [AWAIT_TWO_WORKERS, command]
    if program != "ucx_perftest":
        return [command]
    if command == program:
        return []  # a server, which each client starts for itself
    if "--calibrate" not in command:
        command += " -n 10 -w 1"
    if " HOST" in command:
        return [START_SERVER, command.replace(" HOST", " 127.0.0.1"), "wait $!"]
    return [command]


def assert_shown(snippet, output):
    def general(text):
        return re.sub(
            r"0x[0-9a-f]{9,}|(?<![\w])\d+(?:[.,]\d+)*(?: m?s\b)?", "N", " ".join(text.split())
        )

    for line in snippet.output.replace("node1", HOST).splitlines():
        assert general(line) in general(output), f"{line}\nis not in\n{output}"


def test_no_block_is_left_unchecked():
    assert [str(each) for each in SNIPPETS if each.language not in LANGUAGES] == []


@of_language("sh")
def test_commands_work(snippet, sandbox):
    script = []
    for command in commands(snippet.text):
        program = re.sub(r"^(\w+=\S+ )+", "", command).split()[0]
        if check := long_commands.check_for(command):
            check(*shlex.split(command))
        elif re.fullmatch(OTHER_PROGRAMS, program):
            sandbox.need(program)
            script.append(command)
        else:
            assert re.fullmatch(OWN_PROGRAMS, program), f"no test knows how to check: {command}"
            script += adapted(program, command)
    if "-m cuda" in snippet.text:
        sandbox.add_cuda_double()
    assert_shown(snippet, sandbox.run("\n".join(script)))


@of_language("python")
def test_python_runs(snippet, sandbox, tmp_path):
    (tmp_path / "snippet.py").write_text(snippet.text)
    assert_shown(snippet, sandbox.run("python snippet.py"))


@of_language("c")
def test_c_is_from_an_example(snippet):
    parts = [" ".join(part.split()) for part in snippet.text.split("\n...\n")]
    in_order = ".*".join(map(re.escape, parts))
    assert any(re.search(in_order, " ".join(path.read_text().split())) for path in EXAMPLES)


@of_language("cmake")
def test_cmake_builds_hello(snippet, sandbox, tmp_path):
    sandbox.need("cmake")
    head = "cmake_minimum_required(VERSION 3.13)\nproject(hello C)\nadd_executable(hello hello.c)\n"
    (tmp_path / "CMakeLists.txt").write_text(head + snippet.text)
    output = sandbox.run("cmake -DCMAKE_PREFIX_PATH=$HOME/tagwire .; make; ./hello")
    assert "received: hello" in output


@of_language("mermaid")
def test_a_diagram_shows_functions_and_moves_that_exist(snippet):
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.[ch]"))
    assert [name for name in re.findall(r"\buc[pt]_\w+", snippet.text) if name not in source] == []
    if table := re.search(r"%% (UCP_\w+)", snippet.text):
        rows = re.findall(rf"\[{table[1]}_(\w+)\] = (TO[^,]*)", source)
        legal = {(old, new) for old, moves in rows for new in re.findall(r"\((\w+)\)", moves)}
        drawn = set(re.findall(r"(\w+) --> (\w+)", snippet.text))
        assert drawn and drawn <= legal


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_manual_runs_each_example(example):
    scripts = "".join(snippet.text for snippet in SNIPPETS if snippet.language == "sh")
    assert re.search(rf"\./{example.stem}\b", scripts)
