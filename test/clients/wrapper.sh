# shellcheck shell=bash disable=SC2154,SC2016 # run-libraries sources this after launch.sh
# What tagwire-run does for any program.

# expect_end STATUS OUTPUT ARGUMENT...
expect_end() {
    local status=0

    "$tagwire_run" "${@:3}" >output 2>&1 || status=$?
    [[ $status == "$1" && $(<output) == "$2" ]] || fail "tagwire-run ${*:3} gave $status"
}

# Runs a Python statement, in which `start` starts a script that has said that it is ready.
with_parent() {
    timeout 60 python3 -c 'import signal, subprocess, sys
def start(script):
    child = subprocess.Popen([sys.argv[1], "bash", "-c", script], stdin=-1, stdout=-1)
    child.stdout.readline()
    return child
exec(sys.argv[2])' "$tagwire_run" "$1" >output 2>&1 || fail "$1"
}

check_wrapper() {
    local unused="ended without having used Tagwire on this host"
    local use="$prefix/bin/ucx_info -p -u t >/dev/null"
    local -x UCX_TLS=self TMPDIR=$work/marks LC_ALL=C

    need_packages python3
    mkdir marks
    expect_end 3 "tagwire-run: sh $unused" sh -c 'exit 3'
    expect_end 4 '' sh -c "$use; exit 4"
    expect_end 0 '' -- "$tagwire_run" sh -c "$use"
    TMPDIR=/nonexistent expect_end 0 '' sh -c "$use"
    expect_end 127 'tagwire-run: cannot run ./absent: No such file or directory' ./absent
    expect_end 126 'tagwire-run: cannot run /dev/null: Permission denied' /dev/null
    OMPI_MCA_pml=ob1 LD_PRELOAD=libm.so.6 expect_end 0 "ob1 1 libm.so.6:$prefix/lib/libucp.so.0" \
        sh -c "$use"'; echo $OMPI_MCA_pml $MPIR_CVAR_NOLOCAL $LD_PRELOAD'
    with_parent 'it = start("trap \"exit 7\" USR1; echo; while :; do read -t 0.1; done")
it.send_signal(signal.SIGUSR1); assert it.wait() == 7'
    with_parent 'it = start("echo; read"); it.terminate(); assert it.wait() == -signal.SIGTERM'
    # The program's output ends only if the program does.
    with_parent "it = start('$use; echo; read'); it.kill(); assert it.stdout.read() == b''"
    rmdir marks || fail "tagwire-run left a folder behind"
    echo "ok: tagwire-run"
}
