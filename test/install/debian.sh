# shellcheck shell=bash disable=SC2154 # run sources this after support.sh
# The README's two commands in a bare Debian 12, where they must install all that they need.

debian=$work/debian

need_debian() {
    ((EUID == 0)) || fail "making a Debian root needs root"
    [[ ! -d $debian/tagwire ]] || return 0
    need_packages debootstrap
    quietly env PATH="$PATH:/usr/sbin" debootstrap --variant=minbase bookworm "$debian"
    # It shares the host's network, so it must find and trust package servers as the host does.
    cp --parents -L /etc/hosts /etc/resolv.conf "$debian"
    cp --parents -rL /usr/local/share/ca-certificates "$debian"
    # Packages may not start their servers.
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$debian/usr/sbin/policy-rc.d"
    copy_checkout "$debian/tagwire"
}

# in_debian COMMAND: its mounts and processes end with it. Under chroot, as opposed to pivot_root,
# the tests could make no user namespace.
in_debian() {
    local variables=(PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root) name

    for name in http_proxy https_proxy no_proxy PIP_INDEX_URL; do
        [[ ! -v $name ]] || variables+=("$name=${!name}")
    done
    # shellcheck disable=SC2016 # for the inner shell
    env -i "${variables[@]}" unshare --mount --pid --kill-child bash -ec '
        mount --bind "$0" "$0"
        cd "$0"
        mount -t proc proc proc
        mount --rbind /sys sys
        mount --rbind /dev dev
        pivot_root . mnt
        umount --lazy /mnt
        cd /tagwire
        "$1"' "$debian" "$1"
}

check_debian-demo() {
    need_debian
    expect 'received: hello from process' in_debian scripts/demo
}

check_debian-test() {
    need_debian
    in_debian scripts/test
}
