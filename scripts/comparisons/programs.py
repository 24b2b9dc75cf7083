"""Builds the programs of test/bench, when a section first needs one."""

import functools
from pathlib import Path

from . import conda
from .session import BUILD, ROOT, TAGWIRE, run

ON_TAGWIRE = [f"-I{TAGWIRE}/include", f"-L{TAGWIRE}/lib", "-lucp", "-lucs"]


def build(compiler: str, sources: list[str], flags: list[str], suffix: str = "") -> Path:
    program = BUILD / "bench" / (sources[0] + suffix)
    program.parent.mkdir(exist_ok=True)
    paths = [ROOT / "test" / "bench" / f"{source}.c" for source in sources]
    run([compiler, "-O2", "-std=gnu11", "-D_GNU_SOURCE", *paths, *flags, "-o", program])
    return program


def on_mpich() -> list[str]:
    prefix = conda.mpich()
    return [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi", "-ldl"]


@functools.cache
def floor() -> Path:
    return build("cc", ["floor", "processes"], ["-lm", "-lssl"])


@functools.cache
def delay() -> Path:
    return build("cc", ["delay"], ["-lm"])


@functools.cache
def mpi_bench() -> Path:
    return build("mpicc.openmpi", ["mpi_bench"], ["-ldl"])


@functools.cache
def mpi_bench_on_mpich() -> Path:
    return build("cc", ["mpi_bench"], on_mpich(), "_mpich")


@functools.cache
def fabric_bench() -> Path:
    """Built on the system's libfabric, whose binary interface later versions keep."""
    return build("cc", ["fabric_bench", "processes"], ["-lfabric"])


@functools.cache
def scale() -> Path:
    sources = ["scale", "fan_in", "footprint", "matching", "peers", "processes"]
    return build("cc", sources, [*ON_TAGWIRE, "-ldl"])


@functools.cache
def collectives() -> Path:
    return build("cc", ["collectives"], ON_TAGWIRE)


@functools.cache
def collectives_on_mpich() -> Path:
    return build("cc", ["collectives"], ["-DON_MPI", *on_mpich()], "_mpich")


@functools.cache
def collectives_on_openmpi() -> Path:
    return build("mpicc.openmpi", ["collectives"], ["-DON_MPI", "-ldl"], "_openmpi")
