# shellcheck shell=bash disable=SC2154 # run sources this after support.sh
# The parts that build the tarball.

declare -A optional_headers=([verbs]=infiniband/verbs.h [mlx5]=infiniband/mlx5dv.h
    [rdmacm]=rdma/rdma_cma.h [numa]=numaif.h [cuda]=cuda.h [nvtx]=nvtx3/nvToolsExt.h)
bare_prefix=$work/bare/prefix

# expect_left_out COUNT PREFIX: so many transports say that they are not built in.
expect_left_out() {
    expect "^$1$" awk '/unavailable.*built without/ { count++ } END { print count + 0 }' <("$2/bin/ucx_info" -d)
}

# Installs in $bare_prefix, with nothing but a C compiler and make, and no optional header.
need_bare_install() {
    local plain

    [[ ! -d $bare_prefix ]] || return 0
    need_tarball
    hide_headers "$work/bare/hidden" "${optional_headers[@]}"
    plain=$(plain_path)
    (
        cd "$work/bare" || exit
        PATH=$plain
        unset CONFIG_SHELL
        quietly ../source/configure --prefix="$bare_prefix" --enable-werror --without-verbs \
            --without-cuda --without-numa CPPFLAGS=-Ihidden CFLAGS=-O0
        quietly make "$jobs" install
    )
}

check_tarball() {
    need_bare_install
    expect_left_out 6 "$bare_prefix"
    expect 'sums: through the host' "$bare_prefix/bin/ucx_info" -d
    expect_hello bare/examples/hello
    expect '^Final: +8 ' "$bare_prefix/bin/ucx_perftest" --local -s 8 -n 10 -w 1
    expect_refusal 'path has a space' env -C "$(mktemp -d -p .)" ../source/configure --prefix='/a b'
}

# What a folder installs after it is configured anew must not name its former prefix, nor lack
# the parts that it has gained. All is compiled again, so this is also the build with clang.
check_reconfigure() {
    local prefix=$work/reconfigured/new-prefix

    need_packages clang
    need_cuda_header
    need_bare_install
    rm -rf reconfigured
    cp -a bare reconfigured
    (cd reconfigured && quietly ../source/configure --prefix="$prefix" --enable-werror \
        --with-verbs --with-numa --with-cuda="$CUDA_HOME" CC=clang CFLAGS=-O0)
    quietly make -C reconfigured "$jobs" install
    expect_left_out 0 "$prefix"
    expect_hello reconfigured/examples/hello
    mkdir -p "$prefix/etc/ucx"
    echo UCX_RNDV_THRESH=12345 >"$prefix/etc/ucx/ucx.conf"
    expect '^UCX_RNDV_THRESH=12345$' "$prefix/bin/ucx_info" -c
    expect "$prefix/lib/libucp" "$prefix/bin/ucx_info" -v
    ! grep -rlF "$bare_prefix" "$prefix" || fail "these files name the former prefix"
}

# configure must notice each absence by itself, and refuse if the part was asked for.
check_optional() {
    local -A transports_lost=([verbs]=4 [mlx5]=4 [rdmacm]=4 [numa]=0 [cuda]=2 [nvtx]=0)
    local -A option=([verbs]=verbs [mlx5]=verbs [rdmacm]=verbs [numa]=numa [cuda]=cuda)
    local name hidden

    need_cuda_header
    for name in "${!optional_headers[@]}"; do
        hidden=$work/without-$name/hidden
        hide_headers "$hidden" "${optional_headers[$name]}"
        build_tarball "without-$name" CPPFLAGS="-I$hidden" CFLAGS=-O0
        expect_left_out "${transports_lost[$name]}" "without-$name/prefix"
        expect_hello "without-$name/examples/hello"
        [[ -v option[$name] ]] || continue
        expect_refusal "error: --with-${option[$name]} needs" env -C "$(mktemp -d -p .)" \
            ../source/configure CPPFLAGS="-I$hidden" "--with-${option[$name]}"
    done
}

# Optimized, since some warnings come only then.
check_compilers() {
    local -A cxx=([gcc]=g++ [clang]=clang++)
    local cc

    need_packages clang libgtest-dev libjsoncpp-dev
    need_cuda_header
    for cc in "${!cxx[@]}"; do
        build_tarball "$cc-optimized" CC="$cc" CXX="${cxx[$cc]}" CXXFLAGS=-O0 \
            --with-verbs --with-numa --with-cuda="$CUDA_HOME"
        quietly make -C "$cc-optimized" "$jobs" check
        expect_hello "$cc-optimized/examples/hello"
        "$cc-optimized/test/internal_test" --gtest_brief=1
        "$cc-optimized/test/api_test" --gtest_brief=1
    done
}

check_distcheck() {
    need_tarball
    copy_checkout checkout
    rm -r checkout/.ci checkout/.gitignore
    (cd checkout && find . -type f | sort) >in-checkout
    (cd "$source_folder" && find . -type f | sort) >in-tarball
    diff /dev/null <(comm -23 in-checkout in-tarball) || fail "the tarball lacks those files"
    quietly make -C dist "$jobs" distcheck
}
