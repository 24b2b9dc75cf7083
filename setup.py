"""Builds the Python package. Automake builds the library, which the extension then contains."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
SOURCES = "bindings/python/ucxx/_lib"
TOOLS = ("autoreconf", "automake", "libtoolize", "pkg-config", "make", "cc")


def cuda_options() -> list[str]:
    """Leaves an installed toolkit to configure, and else names NVIDIA's package."""
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    if (toolkit / "include" / "cuda.h").exists():
        return []
    packages = [Path(entry, "nvidia", "cuda_runtime").resolve() for entry in sys.path]
    return [f"--with-cuda={home}" for home in packages if (home / "include/cuda.h").exists()][:1]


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
    options = ["--sysconfdir=/etc", *cuda_options()]
    # An isolated build has NVIDIA's package in a new folder each time.
    last_options = directory / "configure-options"
    if not last_options.exists() or last_options.read_text() != repr(options):
        configure = os.path.relpath(ROOT / "configure", directory)
        if (directory / "Makefile").exists():
            shutil.rmtree(directory)
            directory.mkdir()
        subprocess.run([configure, *options], cwd=directory, check=True)
        last_options.write_text(repr(options))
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
