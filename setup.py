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
from setuptools.command.sdist import sdist

ROOT = Path(__file__).resolve().parent
SOURCES = "bindings/python/ucxx/_lib"
GROUP_SOURCES = "bindings/python/tagwire"
IS_SDIST = (ROOT / "PKG-INFO").exists()


def require(tools: list[str], packages: str) -> None:
    missing = [tool for tool in tools if shutil.which(tool) is None]
    if missing:
        raise SystemExit(
            f"Building Tagwire needs {', '.join(missing)}. On Debian: apt install {packages}"
        )


def generate_configure() -> None:
    require(
        ["autoreconf", "automake", "libtoolize", "pkg-config"],
        "autoconf automake libtool pkg-config",
    )
    subprocess.run([ROOT / "autogen.sh"], check=True)


def cuda_options() -> list[str]:
    """Leaves an installed toolkit to configure, and else names NVIDIA's package."""
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    if (toolkit / "include" / "cuda.h").exists():
        return []
    packages = [Path(entry, "nvidia", "cuda_runtime").resolve() for entry in sys.path]
    return [f"--with-cuda={home}" for home in packages if (home / "include/cuda.h").exists()][:1]


def unconfigured_source(scratch: Path) -> Path:
    """A tree in which ./configure has run cannot also be built from another folder."""
    if not (ROOT / "config.status").exists():
        return ROOT
    subprocess.run(["make", "distdir", f"distdir={scratch}"], cwd=ROOT, check=True)
    return scratch


def build_library(directory: Path) -> None:
    require(["make"], "make gcc python3-dev")
    directory.mkdir(parents=True, exist_ok=True)
    if not (ROOT / "configure").exists():
        generate_configure()
    configure = unconfigured_source(directory.with_name("source")) / "configure"
    command = [os.path.relpath(configure, directory), "--sysconfdir=/etc", *cuda_options()]
    if IS_SDIST:
        # Unpacking may have shuffled the files' times, which would make make call the autotools.
        command.append("--disable-maintainer-mode")
    # An isolated build has NVIDIA's package in a new folder each time.
    last_command = directory / "configure-command"
    if not last_command.exists() or last_command.read_text() != repr(command):
        shutil.rmtree(directory)
        directory.mkdir()
        subprocess.run(command, cwd=directory, check=True)
        last_command.write_text(repr(command))
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    variables = ["includedir=include", "library_path=built into the ucxx package"]
    targets = ["ucx_info", "tagwire-run", "libucp.la", "install-data-local"]
    subprocess.run(["make", jobs, *variables, *targets], cwd=directory, check=True)


def git_commit() -> str:
    """Empty for an archive, even one that was unpacked inside another repository."""
    if shutil.which("git") is None or not (ROOT / ".git").exists():
        return ""
    return subprocess.run(
        ["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True
    ).stdout.strip()


class SdistWithConfigure(sdist):
    def run(self) -> None:
        if not IS_SDIST:
            generate_configure()
        super().run()


class BuildWithLibrary(build_ext):
    def run(self) -> None:
        directory = Path(self.build_temp).resolve() / "tagwire"
        build_library(directory)
        for extension in self.extensions:
            if extension.name == "ucxx._lib.libucxx":
                extension.include_dirs += [SOURCES, GROUP_SOURCES, str(directory / "include")]
                extension.extra_objects = [str(directory / ".libs" / "libtagwire.a")]
                extension.depends += extension.extra_objects
                extension.define_macros = [("GIT_COMMIT", f'"{git_commit()}"')]
                # Hidden symbols cannot be confused with those of another UCX in the process.
                extension.extra_link_args = ["-Wl,--exclude-libs,ALL", "-pthread", "-ldl"]
        super().run()
        package = Path(self.get_ext_fullpath("ucxx._lib.arr")).parent
        for program in ("ucx_info", "tagwire-run"):
            shutil.copy(directory / program, package)
        # tagwire-run may have to preload it by its bare name, which no other UCX must share.
        shutil.copy(directory / ".libs" / "libucp.so.0", package / "libucp-tagwire.so.0")


def extensions() -> list[Extension]:
    """The module tagwire._core goes into libucxx's file, so that they share the library."""
    modules = [Extension(f"ucxx._lib.{n}", [f"{SOURCES}/{n}.pyx"]) for n in ("arr", "libucxx")]
    modules.append(Extension("tagwire._core", [f"{GROUP_SOURCES}/_core.pyx"]))
    arr, libucxx, core = cythonize(
        modules, build_dir="build/cython", include_path=["bindings/python"], language_level=3
    )
    libucxx.sources += core.sources
    libucxx.depends += core.depends
    return [arr, libucxx]


setup(
    version=re.findall(r"\[tagwire\], \[(.*?)\]", (ROOT / "configure.ac").read_text())[0],
    ext_modules=extensions(),
    cmdclass={"build_ext": BuildWithLibrary, "sdist": SdistWithConfigure},
)
