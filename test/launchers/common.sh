# shellcheck shell=bash
# Builds ./program in a folder of its own, and checks what it says under a launcher.
# shellcheck source=test/clients/launch.sh
source "$(dirname "${BASH_SOURCE[0]}")/../clients/launch.sh"

prefix=$root/build/release/prefix
export LD_LIBRARY_PATH=$prefix/lib UCX_TLS=all
unset RANK WORLD_SIZE MASTER_ADDR MASTER_PORT

# build_program NAME COMPILER [OPTION]...
build_program() {
    "${@:2}" -I"$prefix/include" "$root/test/launchers/program.c" -L"$prefix/lib" -lucp -o "$1"
}

# expect_groups LAUNCHER RANKS PROGRAM STEP...: each `group` must work, and nobody may complain.
expect_groups() {
    launch "$@"
    [[ $(<output) == "$(printf '%s\n' "${@:4}" | sed -n "s/^group$/group of $2/p")" ]] ||
        fail "$* said something else"
}

# expect_refusal TEXT COMMAND...
expect_refusal() {
    if timeout 60 "${@:2}" >output 2>&1 </dev/null || ! grep -qF -- "$1" output; then
        fail "${*:2} did not fail with '$1'"
    fi
}

build_program program cc
