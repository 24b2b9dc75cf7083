# shellcheck shell=bash disable=SC2154 # run sources this after scripts/common.sh
# What the parts share: a folder outside the checkout, the release tarball, and builds of it.

if [[ -v TEST_INSTALL_DIR ]]; then
    mkdir -p "$TEST_INSTALL_DIR"
    work=$(realpath "$TEST_INSTALL_DIR")
else
    work=$(mktemp -d)
    trap 'rm -rf --one-file-system "$work"' EXIT
fi
jobs=-j$(nproc)
source_folder=$work/source

# Nothing but the installation under test may be found.
unset "${!UCX_@}" LD_LIBRARY_PATH PKG_CONFIG_PATH PYTHONPATH
export UCX_NET_DEVICES=lo

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# expect PATTERN COMMAND...: it succeeds, and prints a line that matches.
expect() {
    local output

    output=$("${@:2}" 2>&1) || fail "'${*:2}' gave status $?:"$'\n'"$output"
    grep -Eq -- "$1" <<<"$output" || fail "'${*:2}' did not print '$1':"$'\n'"$output"
}

# expect_refusal PATTERN COMMAND...: it fails, and prints a line that matches.
expect_refusal() {
    local output

    ! output=$("${@:2}" 2>&1) || fail "'${*:2}' succeeded"
    grep -Eq -- "$1" <<<"$output" || fail "'${*:2}' did not print '$1':"$'\n'"$output"
}

# expect_hello COMMAND...: it is examples/hello, and works on both transports that any host has.
expect_hello() {
    local transport

    for transport in sm tcp; do
        UCX_TLS=$transport expect 'received: hello from process' timeout 120 "$@"
    done
}

# copy_checkout FOLDER: what a clone would hold, had everything been committed.
copy_checkout() {
    need_packages git
    mkdir -p "$1"
    git -C "$root" ls-files -z --cached --others --exclude-standard |
        tar -c -C "$root" --null --ignore-failed-read -T - | tar -x --no-same-owner -C "$1"
}

# Unpacks the tarball of `make dist` in $source_folder.
need_tarball() {
    [[ ! -d $source_folder ]] || return 0
    need_configure
    mkdir -p "$work/dist"
    (cd "$work/dist" && quietly "$root/configure" --disable-dependency-tracking && quietly make dist)
    mkdir "$source_folder"
    tar -x --strip-components=1 -C "$source_folder" -f "$work"/dist/tagwire-*.tar.gz
}

# build_tarball NAME [CONFIGURE ARGUMENT]...: builds in $work/NAME, and installs in its `prefix`.
build_tarball() {
    local directory=$work/$1

    need_tarball
    mkdir -p "$directory"
    if [[ ! -f $directory/Makefile ]]; then
        (cd "$directory" && quietly ../source/configure --prefix="$directory/prefix" \
            --enable-werror --disable-dependency-tracking "${@:2}")
    fi
    quietly make -C "$directory" "$jobs" install
}

# plain_path: prints a folder with only a C compiler, make, and the commands of any Linux system.
plain_path() {
    local folder=$work/plain-path name

    if [[ ! -d $folder ]]; then
        mkdir "$folder"
        for name in cc gcc as ld ar nm ranlib make sh awk basename cat chmod cmp cp cut diff \
            dirname env expr find grep head install ln ls mkdir mv rm rmdir sed sleep sort touch \
            tr uname uniq wc xargs; do
            ln -s "$(command -pv "$name")" "$folder/"
        done
    fi
    echo "$folder"
}

# hide_headers FOLDER HEADER...: with -IFOLDER, each is as good as not installed.
hide_headers() {
    local header

    for header in "${@:2}"; do
        mkdir -p "$(dirname "$1/$header")"
        echo "#error $header is not installed" >"$1/$header"
    done
}
