# shellcheck shell=bash
# What the tests on an emulated machine share. Sourced from the top of the checkout, with
# $subject set to what is being tested.
# shellcheck source=tools/prepare.sh
. tools/prepare.sh

parts=${XDG_CACHE_HOME:-$HOME/.cache}/fedavg/guest

skip() {
    printf '\n*** SKIPPED: %s did not run, because %s. ***\n\n' "${subject:?}" "$1"
    exit 0
}

# require_emulator PACKAGE...
require_emulator() {
    if [ "$(uname -m)" != x86_64 ] || [ "$(id -u)" != 0 ] || ! has_apt; then
        skip 'it needs root on Debian for x86-64'
    fi
    install_packages "$@" || skip 'its emulator cannot be installed'
}

# prepare_guest PACKAGE...: installs the packages, and unpacks a kernel and its tools in $parts, so
# that the host gains no kernel and no service.
prepare_guest() {
    local image
    require_emulator cpio kmod "$@"
    [ ! -e "$parts/complete" ] || return 0
    rm -rf "$parts" && mkdir -p "$parts"
    apt-get update -qq || true
    image=$(apt-cache depends linux-image-amd64 | grep -om1 'linux-image-[0-9].*') || skip 'there is no Debian kernel to boot'
    (cd "$parts" && apt-get download -qq "$image" busybox-static nfs-{common,kernel-server} rpcbind libwrap0 2>/dev/null) ||
        skip 'its kernel and tools cannot be downloaded'
    find "$parts" -maxdepth 1 -name '*.deb' -exec dpkg-deb -x {} "$parts" \; -delete
    [ -e "$parts/lib/modules" ] || { mkdir -p "$parts/lib" && ln -s ../usr/lib/modules "$parts/lib/modules"; }
    depmod -b "$parts" "$(ls "$parts/lib/modules")"
    touch "$parts/complete"
}

# make_initrd FOLDER MODULE...: prints an archive of the folder, after adding busybox and the
# modules, which are numbered in the order that they must be loaded in.
make_initrd() {
    local folder=$1 number=100 action module
    shift
    mkdir -p "$folder/bin"
    cp "$(find "$parts" -path '*bin/busybox' -type f)" "$folder/bin"
    modprobe -d "$parts" -S "$(ls "$parts/lib/modules")" --all --show-depends "$@" |
        while read -r action module _; do
            [ "$action" != insmod ] || compgen -G "$folder/*-${module##*/}" >/dev/null ||
                cp "$module" "$folder/$((number++))-${module##*/}"
        done
    (cd "$folder" && find . | cpio --quiet --create --format newc)
}
