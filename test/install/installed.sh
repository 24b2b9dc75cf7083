# shellcheck shell=bash disable=SC2154 # run sources this after builds.sh
# The parts that use an installation: its package files, headers and manual pages.

# expect_hello_on PREFIX PROGRAM: on that library, and not on another UCX of the system's.
expect_hello_on() {
    expect "libucp.so.0 => $1/lib/" ldd "$2"
    expect_hello "$2"
}

check_pkg-config() {
    local flags packages version

    need_bare_install
    export PKG_CONFIG_LIBDIR=$bare_prefix/lib/pkgconfig LD_LIBRARY_PATH=$bare_prefix/lib
    version=$("$bare_prefix/bin/ucx_info" -v | sed -n 's/^# Library version: //p')
    expect "^$version$" pkg-config --modversion ucx
    for packages in ucx 'ucx ucx-ucs ucx-uct'; do
        read -ra flags <<<"$(pkg-config --cflags --libs "$packages")"
        cc "$source_folder/examples/hello.c" "${flags[@]}" -o hello
        expect_hello_on "$bare_prefix" ./hello
    done
}

# configure_with_cmake PREFIX VERSION: in ./cmake-build
configure_with_cmake() {
    cmake -S "$root/test/install/cmake" -B cmake-build -U ucx_DIR -DCMAKE_PREFIX_PATH="$1" \
        -DWANTED="$2" -DHELLO="$source_folder/examples/hello.c"
}

check_cmake() {
    local prefix version

    need_packages cmake
    need_bare_install
    quietly make -C bare install DESTDIR="$work/staged"
    for prefix in "$bare_prefix" "$work/staged$bare_prefix"; do
        expect "headers in $prefix/include$" configure_with_cmake "$prefix" ''
        quietly cmake --build cmake-build
        expect_hello_on "$prefix" cmake-build/hello
        expect_hello_on "$prefix" cmake-build/hello_with_ucp_alone
    done
    for version in 1.17 '1.22.0;EXACT' 1.17...1.22; do
        quietly configure_with_cmake "$bare_prefix" "$version"
    done
    for version in 1.23 '1.17;EXACT' '1.17...<1.22' 1.17...1.21; do
        expect_refusal 'not accepted' configure_with_cmake "$bare_prefix" "$version"
    done
}

check_headers() {
    local flags=(-I"$bare_prefix/include" -Wall -Wextra -Wpedantic -Werror) headers header compiler

    need_packages clang
    need_bare_install
    mapfile -t headers < <(find "$bare_prefix/include" -name '*.h' -printf '%P\n')
    mkdir -p alone
    for header in "${headers[@]}"; do
        # Twice, for its guard. ISO C wants a declaration in every file.
        printf '#include <%s>\n#include <%s>\nextern int declared;\n' "$header" "$header" \
            >"alone/${header//\//_}"
    done
    for compiler in gcc clang; do
        "$compiler" "${flags[@]}" -fsyntax-only -std=c99 -x c alone/*
        "$compiler" "${flags[@]}" -fsyntax-only -std=c++11 -x c++ alone/*
    done

    # A function that is declared outside extern "C" would not link.
    {
        printf '#include <%s>\n' "${headers[@]}"
        nm -D --defined-only "$bare_prefix"/lib/libuc[ps].so |
            awk 'NF == 3 { print "auto address_of_" $3 " = " $3 ";" }' | sort -u
        echo 'int main() {}'
    } >every_function.cc
    c++ "${flags[@]}" every_function.cc -L"$bare_prefix/lib" -lucp -lucs -o every_function
}

# options_in < TEXT: all but -h and --help, which not every summary lists.
options_in() {
    grep -oP '(?<![\w-])--?[a-zA-Z][\w-]*' | grep -vxe -h -e --help | sort -u
}

check_manuals() {
    local tool page name

    need_packages groff-base python3
    need_bare_install
    for tool in "$bare_prefix"/bin/*; do
        page=$bare_prefix/share/man/man1/${tool##*/}.1
        diff /dev/null <(groff -man -ww -z "$page" 2>&1) || fail "groff cannot format $page"
        # The tags of the page's list, so that a mention in passing does not count.
        diff <("$tool" --help | options_in) \
            <(sed -n '/^\.TP/ { n; s/\\-/-/g; p }' "$page" | options_in) ||
            fail "the options of '${tool##*/} --help' (<) differ from its manual page's (>)"
    done
    for name in $("$bare_prefix/bin/ucx_perftest" -h | awk 'listed { print $1 } /^Tests:/ { listed = 1 }'); do
        expect "\b$name\b" sed -n '/^\.SH TESTS/,/^\.SH/p' "$bare_prefix/share/man/man1/ucx_perftest.1"
    done
}
