# shellcheck shell=bash
# Shared by the other scripts, which source it: installing packages, and building.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_packages=(autoconf automake g++ gcc libtool make pkg-config libibverbs-dev librdmacm-dev
    libnuma-dev)
# libtool runs for every file, and starts sooner under Debian's sh than under bash.
export CONFIG_SHELL=/bin/sh

as_root=()
((EUID == 0)) || as_root=(sudo)

# For a step that changes what scripts share, since they may run side by side.
alone() {
    flock --close "$root/scripts/common.sh" "$@"
}

update_package_lists() {
    alone "${as_root[@]}" apt-get update -qq
}

# Installs the Debian packages that are missing. Elsewhere, installing them is up to the user.
need_packages() {
    local missing=() package

    command -v dpkg-query >/dev/null || return 0
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    echo "Installing ${missing[*]}" >&2
    update_package_lists
    alone "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Shows a command's output only if it fails.
quietly() {
    local output

    output=$("$@" 2>&1) || {
        echo "$output" >&2
        return 1
    }
}

# Sets CUDA_HOME to the toolkit or, where none is installed, to NVIDIA's packages with its headers.
need_cuda_header() {
    local packages=$root/build/cuda

    export CUDA_HOME=${CUDA_HOME:-/usr/local/cuda}
    [[ ! -f $CUDA_HOME/include/cuda.h ]] || return 0
    CUDA_HOME=$packages/nvidia/cuda_runtime
    [[ ! -d $packages/nvidia/nvtx ]] || return 0
    need_python
    quietly alone "$root/build/python/bin/pip" install --no-deps --upgrade --target "$packages" \
        nvidia-cuda-runtime-cu12 nvidia-nvtx-cu12
}

# on_cuda_double BUILD_DIRECTORY COMMAND...: with the stand-in as libcuda.so.1.
on_cuda_double() {
    local double=$1/test/doubles/cuda/.libs

    TEST_CUDA_DOUBLE=$double LD_LIBRARY_PATH=$double${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "${@:2}"
}

need_configure() {
    if [[ -f $root/config.status ]]; then
        echo "./configure has been run in $root itself; run 'make distclean' there first" >&2
        return 1
    fi
    [[ -x $root/configure ]] || quietly "$root/autogen.sh"
}

# build NAME [CONFIGURE ARGUMENT]...: builds in build/NAME, and installs in build/NAME/prefix.
build() {
    local directory=$root/build/$1

    shift
    need_packages "${build_packages[@]}"
    echo "Building in ${directory#"$root"/}" >&2
    need_configure
    mkdir -p "$directory"
    if [[ ! -f $directory/Makefile ]]; then
        (cd "$directory" && quietly ../../configure --prefix="$directory/prefix" "$@")
    fi
    quietly make -C "$directory" -j"$(nproc)" install
}

# As build, and the test programs too: all, or the one that `only_program` names.
build_tests() {
    local directory=$root/build/$1

    need_packages libgtest-dev libjsoncpp-dev locales
    need_cuda_header
    # It may have been configured without the parts that the tests demand.
    if ! grep -qs -- --with-cuda "$directory/config.status" || ! grep -qs jsoncpp "$directory/Makefile"; then
        rm -f "$directory/Makefile"
    fi
    build "$@" --with-verbs --with-numa --with-cuda="$CUDA_HOME"
    quietly make -C "$directory" -j"$(nproc)" "${only_program:-check}"
}

# Takes the one program out of Debian's package, because installing that would start a server.
need_promtool() {
    local folder=$root/build/prometheus

    [[ ! -x $folder/usr/bin/promtool && -z $(command -v promtool) ]] || return 0
    command -v dpkg-query >/dev/null || return 0
    update_package_lists
    mkdir -p "$folder"
    (cd "$folder" && quietly apt-get download prometheus)
    dpkg-deb --fsys-tarfile "$folder"/prometheus_*.deb | tar -x -C "$folder" ./usr/bin/promtool
    rm "$folder"/prometheus_*.deb
}

need_python() {
    need_packages python3-dev python3-venv
    [[ -x $root/build/python/bin/pip ]] || alone python3 -m venv "$root/build/python"
}

# Makes build/python, an environment with what the bindings' tests and linters need.
need_python_tools() {
    need_python
    quietly alone "$root/build/python/bin/pip" install -r "$root/bindings/python/tests/requirements.txt"
}

# Installs the package there, as a user would.
build_python() {
    need_packages "${build_packages[@]}"
    need_python_tools
    echo "Building the Python package in build/python" >&2
    quietly alone "$root/build/python/bin/pip" install "$root"
}
