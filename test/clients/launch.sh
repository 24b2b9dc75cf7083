# shellcheck shell=bash
# Starts MPI programs, and proves that Tagwire carried their traffic. The caller fills `launchers`.
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common.sh"

[[ -v TEST_IN_GUEST ]] || build release
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
export UCX_NET_DEVICES=lo

# shellcheck disable=SC2034
mpich_options="-launcher fork -localhost 127.0.0.1"
openmpi_anywhere="--allow-run-as-root --oversubscribe --bind-to none"
# shellcheck disable=SC2034
openmpi_options="$openmpi_anywhere
    --mca btl self --mca pml ucx --mca osc ucx --mca spml ucx
    --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any"
# shellcheck disable=SC2034
one_host="--mca plm isolated --mca oob_tcp_if_include lo"
# shellcheck disable=SC2034
tagwire_run=$root/build/release/prefix/bin/tagwire-run
declare -A launchers

fail() {
    cat output
    echo "FAILED: $* (UCX_TLS=$UCX_TLS)"
    exit 1
}

# launch CLIENT RANKS PROGRAM [ARGUMENT]...
launch() {
    # shellcheck disable=SC2086 # a launcher is a command with its options
    timeout 300 ${launchers[$1]} -n "${@:2}" >output 2>&1 </dev/null || fail "$*"
}

# The same, with proof from our log that each rank talked to another over our transport.
launch_on_tagwire() {
    rm -f log.*
    UCX_LOG_LEVEL=info UCX_LOG_FILE=$work/log.%p launch "$@"
    expect_logs_of "$2" "$*"
}

# expect_logs_of PROCESSES DESCRIPTION
expect_logs_of() {
    (($(grep -ls "UCX INFO  connected to .* over ${UCX_TLS#self,}/" log.* | wc -l) == $1)) ||
        fail "$2: not every rank used Tagwire's $UCX_TLS"
    ! grep -E 'UCX (ERROR|WARN)' log.* || fail "$2: Tagwire complained"
}

said_only_ok() {
    [[ $(<output) == ok ]] || fail "$* said more than ok"
}
