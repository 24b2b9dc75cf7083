"""Builds the programs of test/bench, when a section first needs one."""

import functools
from pathlib import Path

from .session import BUILD, ROOT, TAGWIRE, run


def build(compiler: str, sources: list[str], flags: list[str]) -> Path:
    program = BUILD / "bench" / sources[0]
    program.parent.mkdir(exist_ok=True)
    paths = [ROOT / "test" / "bench" / f"{source}.c" for source in sources]
    run([compiler, "-O2", "-std=gnu11", "-D_GNU_SOURCE", *paths, *flags, "-o", program])
    return program


@functools.cache
def floor() -> Path:
    return build("cc", ["floor", "processes"], ["-lm", "-lssl"])


@functools.cache
def mpi_bench() -> Path:
    return build("mpicc.openmpi", ["mpi_bench"], ["-ldl"])


@functools.cache
def scale() -> Path:
    sources = ["scale", "fan_in", "footprint", "matching", "peers", "processes"]
    flags = [f"-I{TAGWIRE}/include", f"-L{TAGWIRE}/lib", "-lucp", "-lucs", "-ldl"]
    return build("cc", sources, flags)
