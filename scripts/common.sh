# shellcheck shell=bash
# Shared by the other scripts, which source it: installing packages, and building.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_packages=(autoconf automake g++ gcc libtool make pkg-config libibverbs-dev librdmacm-dev
    libnuma-dev libssl-dev)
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

# need_checks NAME...: the calling script has a function check_NAME for each.
need_checks() {
    local check

    for check in "$@"; do
        if ! declare -F "check_$check" >/dev/null; then
            echo "There is no part '$check'; the head of $0 lists them" >&2
            exit 2
        fi
    done
}

# Calls those functions, and says what each cost.
run_checks() {
    local check TIMEFORMAT

    for check in "$@"; do
        TIMEFORMAT="$check took %0R s (CPU: %0U s user, %0S s system)"
        time "check_$check"
    done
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

# run_suite BUILD_DIRECTORY NAME
run_suite() {
    local command=("$1/test/$2_test" --gtest_brief=1)

    [[ $2 != isolation ]] || need_packages iproute2 nftables
    [[ $2 != gpu ]] || command=(on_cuda_double "$1" "${command[@]}")
    "${command[@]}"
}

need_configure() {
    if [[ -f $root/config.status ]]; then
        echo "./configure has been run in $root itself; run 'make distclean' there first" >&2
        return 1
    fi
    [[ -x $root/configure ]] || quietly "$root/autogen.sh"
}

# in_build NAME COMMAND...: runs it in build/NAME, where scripts that run side by side take turns.
in_build() {
    local directory=$root/build/$1

    mkdir -p "$directory"
    quietly flock --close "$directory" env -C "$directory" "${@:2}"
}

# configure_build NAME [ARGUMENT]...: unless that has been done.
configure_build() {
    need_packages "${build_packages[@]}"
    need_configure
    in_build "$1" sh -c 'test -f Makefile || ../../configure "$@"' sh --prefix="$root/build/$1/prefix" "${@:2}"
}

# build NAME [CONFIGURE ARGUMENT]...: builds in build/NAME, and installs in build/NAME/prefix.
build() {
    echo "Building in build/$1" >&2
    configure_build "$@"
    in_build "$1" make -j"$(nproc)" install
}

# The C++ is all tests, and most of a build. It compiles a quarter sooner with line numbers as its
# only debugging information, and with GCC collecting its garbage less often.
test_cxxflags="-g1 --param ggc-min-heapsize=1000000"

# As configure_build, with all that the tests demand.
configure_tests() {
    local directory=$root/build/$1

    need_packages libgtest-dev libjsoncpp-dev locales
    need_cuda_header
    # It may have been configured without them.
    if [[ -f $directory/Makefile ]] &&
        ! { grep -q -- --with-cuda "$directory/config.status" && grep -q jsoncpp "$directory/Makefile"; }; then
        rm "$directory/Makefile"
    fi
    configure_build "$1" CXXFLAGS="$test_cxxflags" "${@:2}" --with-verbs --with-numa --with-cuda="$CUDA_HOME"
}

# As build, and the test programs too.
build_tests() {
    configure_tests "$@"
    build "$1"
    in_build "$1" make -j"$(nproc)" check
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
    quietly alone "$root/build/python/bin/pip" install --no-compile \
        -r "$root/bindings/python/tests/requirements.txt"
}

# install_python NAME [PIP OPTION]...: installs the package as a user would, but with assertions and
# unoptimized, which halves the time. It is built in a folder of its own, so that a user's
# `pip install` does not take up those objects. The extensions go under build/NAME.
install_python() {
    local settings=$root/build/$1/setup.cfg

    printf '[build]\nbuild_base = %s\nbuild_lib = %s\n' "$root/build/python/objects" "$root/build/$1/package" >"$settings"
    CFLAGS=-O0 CPPFLAGS="-DUCS_CHECKS_ASSERTIONS ${CPPFLAGS-}" DIST_EXTRA_CONFIG=$settings \
        quietly alone "$root/build/python/bin/pip" install "${@:2}" "$root"
}

build_python() {
    need_packages "${build_packages[@]}"
    need_python_tools
    echo "Building the Python package in build/python" >&2
    install_python python
}
