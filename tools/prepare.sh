# shellcheck shell=bash
# Sourced by quickstart, tests/run and .ci/run from the top of the checkout: installs and builds.

has_apt() {
    command -v apt-get >/dev/null && command -v dpkg-query >/dev/null
}

# Installs those of the Debian packages that are missing.
install_packages() {
    local package missing=() as_root=()
    for package in "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    if ! has_apt || ! command -v "${as_root[0]:-env}" >/dev/null; then
        echo "Install these packages (as Debian names them), then try again: ${missing[*]}" >&2
        echo 'docs/clusters.md has the names on other systems, and a way that needs no root.' >&2
        return 1
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq || true # One unreachable source need not stop us.
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs only what cannot be found, so that conda or a module system can supply the rest.
# Arguments are PACKAGE:PROGRAM or PACKAGE:PKG-CONFIG-NAME.
require() {
    local need missing=()
    for need in "$@"; do
        command -v "${need#*:}" >/dev/null || pkg-config --exists "${need#*:}" 2>/dev/null || missing+=("${need%%:*}")
    done
    [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

require_build_tools() {
    require "build-essential:${CC:-cc}" meson:meson ninja-build:ninja pkg-config:pkg-config \
        libyaml-dev:yaml-0.1 zlib1g-dev:zlib libdeflate-dev:libdeflate libjansson-dev:jansson \
        libarchive-dev:libarchive libjpeg-dev:libjpeg libpng-dev:libpng libutf8proc-dev:libutf8proc \
        libsodium-dev:libsodium libtiff-dev:libtiff-4 libwebp-dev:libwebpdemux \
        libcurl4-openssl-dev:libcurl libexpat1-dev:expat
    # Elsewhere these may have no .pc file, and meson looks further.
    if has_apt; then require libopenblas-dev:openblas; fi
    if has_apt && [ -z "${CONDA_PREFIX:-}" ]; then install_packages libcsv-dev libgif-dev libstb-dev; fi
}

# conda-forge lacks libcsv and stb, so this copies Debian's into a conda prefix. Neither ties the
# programs to this machine's glibc.
copy_csv_and_stb() {
    install_packages libcsv-dev libstb-dev
    cp -r /usr/include/{csv.h,stb} "$1/include"
    cp "/usr/lib/$(uname -m)-linux-gnu/libcsv.a" "$1/lib"
}

# build DIRECTORY [MESON OPTION]...
build() {
    local directory=$1 log
    shift
    echo "Building in $directory/" >&2
    if [ -f "$directory/build.ninja" ]; then set -- configure "$@"; else set -- setup "$@"; fi
    log=$(meson "$@" "$directory" 2>&1 && ninja -C "$directory" 2>&1) || { tail -n 60 <<<"$log" >&2 && return 1; }
}
