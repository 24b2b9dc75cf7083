# shellcheck shell=bash disable=SC2154 # run sources this after support.sh
# The parts that install the Python package, each into a new environment.

new_environment() {
    need_packages python3-dev python3-venv
    python3 -m venv --clear "$1"
}

# expect_working_package ENVIRONMENT COMMIT
expect_working_package() {
    local transport

    cp "$root/bindings/python/examples/echo.py" .
    for transport in sm,tcp tcp; do
        UCX_TLS=$transport expect '^hello$' timeout 120 "$1/bin/python" echo.py
    done
    expect "^commit:$2$" "$1/bin/python" -c 'import ucxx; print("commit:" + ucxx.__git_commit__)'
    expect 'Device: lo$' "$1/bin/ucx_info" -d -t tcp
    cc -I"$root/src" "$root/examples/hello.c" -o hello-on-wheel \
        "$1"/lib/python*/site-packages/ucxx/_lib/libucp-tagwire.so.0
    expect 'received: hello' "$1/bin/tagwire-run" ./hello-on-wheel
    expect '^usage: ucx_doctor' "$1/bin/ucx_doctor" --help
    expect 'py\.typed' ls "$1"/lib/python*/site-packages/ucxx
}

# package KIND: leaves a wheel or an sdist in KIND-source/dist.
package() {
    rm -rf "$1-source"
    copy_checkout "$1-source"
    new_environment packager
    quietly packager/bin/pip install build
    quietly packager/bin/python -m build "--$1" "$1-source"
}

# The build's folders are gone, and there is no compiler, when the wheel is installed.
check_wheel() {
    local environment="from wheel" # LD_PRELOAD cannot hold its space

    package wheel
    mv wheel-source/dist/*.whl .
    rm -r wheel-source packager
    new_environment "$environment"
    quietly env PATH=/nonexistent "$environment/bin/python" -m pip install "$(echo ./*.whl)[dask]"
    expect_working_package "$environment" ''
    quietly "$environment/bin/python" -c 'import distributed_ucxx'
}

# With no autotools, even though the generated files look older than their sources.
check_sdist() {
    local plain

    package sdist
    plain=$(plain_path)
    rm -rf sdist
    mkdir sdist
    tar -x --strip-components=1 -C sdist -f sdist-source/dist/*.tar.gz
    touch sdist/configure.ac
    tar -czf touched-sdist.tar.gz sdist
    new_environment from-sdist
    quietly env PATH="$plain" CC=cc LDSHARED='cc -shared' from-sdist/bin/pip install \
        --no-cache-dir touched-sdist.tar.gz
    expect_working_package from-sdist ''
}

check_git() {
    rm -rf repository
    copy_checkout repository
    git -C repository init -q
    git -C repository add -A
    git -C repository -c user.name=test -c user.email=test@example.invalid commit -qm 'A snapshot'
    new_environment from-git
    quietly from-git/bin/pip install "git+file://$work/repository"
    expect_working_package from-git "$(git -C repository rev-parse HEAD)"
}

# The library is built in the source folder, and then the package from that same folder.
check_in-tree() {
    rm -rf in-tree
    copy_checkout in-tree
    quietly in-tree/autogen.sh
    quietly env -C in-tree ./configure --prefix="$work/in-tree/prefix" CFLAGS=-O0
    quietly make -C in-tree "$jobs" install
    expect_hello in-tree/examples/hello
    new_environment from-tree
    quietly from-tree/bin/pip install ./in-tree
    expect_working_package from-tree ''
    expect_refusal 'make distclean' in-tree/scripts/demo
}
