# shellcheck shell=bash disable=SC2154 # run sources this after support.sh
# A cross-build for aarch64, with the core tests under qemu-user.

triplet=aarch64-linux-gnu
too_long='*Gibibytes*:MillionMessages.*'

# Debian has GoogleTest built only for the host, but has its source too.
cross_build_gtest() {
    local gtest=/usr/src/googletest/googletest

    [[ -f gtest.o ]] ||
        "$triplet-g++" -std=gnu++17 -I$gtest -I$gtest/include -c $gtest/src/gtest-all.cc -o gtest.o
    gtest_variables=(GTEST_CFLAGS="-isystem $gtest/include" GTEST_LIBS="$work/gtest.o")
}

# The target's OpenSSL, unpacked here, so that the host need not take on another architecture.
fetch_openssl() {
    local options=(-o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$work/lists"
        -o "Dir::Cache=$work/cache" -o Dir::State::status=/dev/null) package

    [[ ! -d openssl ]] || return 0
    mkdir -p lists/partial cache
    quietly apt-get "${options[@]}" update
    quietly apt-get "${options[@]}" download libssl3 libssl-dev
    for package in libssl*_arm64.deb; do
        dpkg-deb -x "$package" openssl
    done
}

check_aarch64() {
    local emulator=(qemu-aarch64 -L "/usr/$triplet" -E "LD_LIBRARY_PATH=$work/aarch64/prefix/lib:$work/openssl/usr/lib/$triplet")

    need_packages "gcc-$triplet" "g++-$triplet" libc6-dev-arm64-cross googletest qemu-user
    need_cuda_header
    cross_build_gtest
    fetch_openssl
    build_tarball aarch64 --host="$triplet" "${gtest_variables[@]}" CXXFLAGS=-O0 \
        CPPFLAGS="-isystem $work/openssl/usr/include -isystem $work/openssl/usr/include/$triplet"
    quietly make -C aarch64 "$jobs" test/api_test test/internal_test test/sum_test
    expect_hello "${emulator[@]}" aarch64/examples/.libs/hello
    "${emulator[@]}" aarch64/test/internal_test --gtest_brief=1
    "${emulator[@]}" aarch64/test/sum_test --gtest_brief=1
    echo "Left out, since emulation can outlast their deadlines: $too_long"
    "${emulator[@]}" aarch64/test/.libs/api_test --gtest_brief=1 --gtest_filter="-$too_long"
}
