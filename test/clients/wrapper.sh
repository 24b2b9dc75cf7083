# shellcheck shell=bash disable=SC2154,SC2016 # run-libraries sources this after launch.sh
# What tagwire-run does for any program.

# expect_end STATUS OUTPUT ARGUMENT...
expect_end() {
    local status=0

    "$tagwire_run" "${@:3}" >output 2>&1 || status=$?
    [[ $status == "$1" && $(<output) == "$2" ]] || fail "tagwire-run ${*:3} gave $status"
}

# expect_preload GIVEN RESULT
expect_preload() {
    LD_PRELOAD=$1 expect_end 0 "$2" sh -c "$use"'; echo "$LD_PRELOAD"'
}

check_wrapper() {
    local unused="ended without having used Tagwire on this host"
    local use="$prefix/bin/ucx_info -p -u t >/dev/null" library=$prefix/lib/libucp.so.0
    local -x UCX_TLS=self TMPDIR=$work/marks LC_ALL=C

    need_packages python3
    mkdir marks
    expect_end 3 "tagwire-run: sh $unused" sh -c 'exit 3'
    expect_end 4 '' sh -c "$use; exit 4"
    expect_end 0 '' -- "$tagwire_run" sh -c "$use"
    TMPDIR=/nonexistent expect_end 0 '' sh -c "$use"
    expect_end 127 'tagwire-run: cannot run ./absent: No such file or directory' ./absent
    expect_end 126 'tagwire-run: cannot run /dev/null: Permission denied' /dev/null
    expect_end 125 'tagwire-run: there is no option -n; see tagwire-run --help' -n 2 true
    ln -s "$(command -v sh)" './a shell'
    expect_end 0 '<><a b><--help>' './a shell' -c "$use"'; printf "<%s>" "$@"' sh '' 'a b' --help
    OMPI_MCA_pml=ob1 expect_end 0 'ob1, , 1' \
        sh -c "$use"'; echo $OMPI_MCA_pml, $OMPI_MCA_btl, $MPIR_CVAR_NOLOCAL'
    ln -s "$(cc -print-file-name=libm.so.6)" libucp-other.so
    expect_preload '' "$library"
    expect_preload libm.so.6 "libm.so.6:$library"
    expect_preload 'libm.so.6 ./libucp-other.so' "libm.so.6 $library:./libucp-other.so"
    cc -fsanitize=address -I"$prefix/include" "$root/examples/hello.c" "$library" -o sanitized
    UCX_TLS=sm "$tagwire_run" ./sanitized >output 2>&1 || fail "a program with AddressSanitizer"
    timeout 120 python3 "$root/test/clients/wrapper_signals.py" "$tagwire_run" >output 2>&1 ||
        fail "passing signals on"
    rmdir marks || fail "tagwire-run left a folder behind"
    echo "ok: tagwire-run"
}
