"""NIXL's block transfers between two agents: on the OpenUCX in its wheel, and on Tagwire."""

import tempfile
from functools import partial
from pathlib import Path

from .session import BUILD, KIB, MIB, ROOT, TAGWIRE, RunFailed, Session, median_ratio, notes_of, run
from .speed import FIGURES, LEVEL, figures
from .table import Table

VERSION = "1.5.2"
SIZES = (16 * KIB, 128 * KIB, MIB, 4 * MIB, 16 * MIB)
LARGE_TARGET = 1.5
PROGRAM = [BUILD / "python" / "bin" / "python", ROOT / "test" / "clients" / "nixl_program.py"]
INSTALL = 'source "$0/scripts/common.sh"; source "$0/test/clients/packages.sh"; need_nixl "$1"'


def launch(session: Session, transport: str, sizes: list[int], is_ours: bool) -> dict[str, str]:
    command = ["taskset", "-c", ",".join(session.cpus), *PROGRAM, *sizes]
    settings = {"PYTHONPATH": str(BUILD / f"nixl-{VERSION}"), "UCX_TLS": f"self,{transport}"}
    if not is_ours:
        # Its shared memory cannot report a failed peer, which NIXL asks for, so it needs tcp too.
        return notes_of(run(command, settings | {"UCX_TLS": f"self,{transport},tcp"}))
    with tempfile.NamedTemporaryFile() as log:
        settings |= {"UCX_LOG_LEVEL": "info", "UCX_LOG_FILE": log.name}
        output = run([TAGWIRE / "bin" / "tagwire-run", *command], settings)
        if f" over {transport}/" not in Path(log.name).read_text():
            raise RunFailed(f"NIXL did not use Tagwire's {transport}")
    return notes_of(output)


def blocks(session: Session) -> None:
    title = f"NIXL {VERSION}, for each block of a transfer"
    table = Table(session, title, ["Transport", "Test", "Bytes"], [*FIGURES, "Target"])
    for transport in ("sm", "tcp"):
        rows = [
            (operation, size)
            for operation in ("write", "read")
            for size in SIZES
            if session.wants(transport, operation, size)
        ]
        if not rows:
            continue
        run(["bash", "-c", INSTALL, ROOT, VERSION])
        sizes = sorted({size for _, size in rows})
        contenders = [partial(launch, session, transport, sizes, each) for each in (False, True)]
        results = session.alternate(contenders, 5)
        for operation, size in rows:
            theirs, ours = ([float(it[f"{operation} {size}"]) for it in runs] for runs in results)
            target = LARGE_TARGET if size >= MIB else LEVEL
            met = median_ratio(theirs, ours) >= target
            table.add([transport, operation, size], [*figures(theirs, ours), target], met)
