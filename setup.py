"""Builds the Python package. Automake builds the library, which the extension then contains."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
SOURCES = "bindings/python/ucxx/_lib"
TOOLS = ("autoreconf", "automake", "libtoolize", "pkg-config", "make", "cc")


def build_library(directory: Path) -> None:
    missing = [tool for tool in TOOLS if shutil.which(tool) is None]
    if missing:
        raise SystemExit(
            f"Building Tagwire needs {', '.join(missing)}. "
            "On Debian: apt install autoconf automake libtool pkg-config make gcc python3-dev"
        )
    directory.mkdir(parents=True, exist_ok=True)
    if not (ROOT / "configure").exists():
        subprocess.run([ROOT / "autogen.sh"], check=True)
    if not (directory / "Makefile").exists():
        configure = os.path.relpath(ROOT / "configure", directory)
        subprocess.run([configure, "--sysconfdir=/etc"], cwd=directory, check=True)
    variables = ["includedir=include", "library_path=built into the ucxx package"]
    targets = ["ucx_info", "install-data-local"]
    subprocess.run(["make", f"-j{os.cpu_count()}", *variables, *targets], cwd=directory, check=True)


def git_commit() -> str:
    if shutil.which("git") is None:
        return ""
    return subprocess.run(
        ["git", "rev-parse", "HEAD"], capture_output=True, text=True
    ).stdout.strip()


class BuildWithLibrary(build_ext):
    def run(self) -> None:
        directory = Path(self.build_temp).resolve() / "tagwire"
        build_library(directory)
        for extension in self.extensions:
            if extension.name == "ucxx._lib.libucxx":
                extension.include_dirs += [SOURCES, str(directory / "include")]
                extension.extra_objects = [str(directory / ".libs" / "libtagwire.a")]
                extension.depends += extension.extra_objects
                extension.define_macros = [("GIT_COMMIT", f'"{git_commit()}"')]
                # Hidden symbols cannot be confused with those of another UCX in the process.
                extension.extra_link_args = ["-Wl,--exclude-libs,ALL", "-pthread", "-ldl"]
        super().run()
        shutil.copy(directory / "ucx_info", Path(self.get_ext_fullpath("ucxx._lib.arr")).parent)


setup(
    version=re.findall(r"\[tagwire\], \[(.*?)\]", (ROOT / "configure.ac").read_text())[0],
    ext_modules=cythonize(
        [Extension(f"ucxx._lib.{name}", [f"{SOURCES}/{name}.pyx"]) for name in ("arr", "libucxx")],
        build_dir="build/cython",
        include_path=["bindings/python"],
        language_level=3,
    ),
    cmdclass={"build_ext": BuildWithLibrary},
)
