# shellcheck shell=bash disable=SC2154 # it is sourced after scripts/common.sh
# The clients that Debian lacks, each installed under build/ when it is first needed.

# need_wheel FOLDER REQUIREMENT: without its dependencies, which would bring PyTorch and CUDA.
need_wheel() {
    [[ ! -d $root/build/$1 ]] || return 0
    need_python
    quietly alone "$root/build/python/bin/pip" install --no-deps --no-compile \
        --target "$root/build/$1" "$2"
}

# need_nixl VERSION: in build/nixl-VERSION, for build/python/bin/python.
need_nixl() {
    need_wheel "nixl-$1" "nixl-cu12==$1"
    need_python
    "$root/build/python/bin/python" -c 'import numpy' 2>/dev/null ||
        quietly alone "$root/build/python/bin/pip" install numpy
}

need_libucxx() {
    need_wheel libucxx 'libucxx-cu12==0.52.*'
}

can_have_ucc() {
    [[ -f $root/build/ucc/lib/libucc.so ]] || command -v micromamba >/dev/null
}

# With OpenUCX, whose libucs it needs. Scripts that run side by side may both ask for it.
need_ucc() {
    # shellcheck disable=SC2016
    quietly alone sh -c 'test -f "$1/lib/libucc.so" || micromamba create -y -p "$1" --no-deps \
        --override-channels -c conda-forge ucc=1.8 ucx=1.22' sh "$root/build/ucc"
}
