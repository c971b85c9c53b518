#!/bin/sh
# Installs the missing system packages of the groups given, which find_missing lists, if it may, and
# otherwise names them. Only missing packages that have no substitute are an error.
set -eu

python=${PYTHON:-python3}
has() { command -v "$1" >/dev/null 2>&1; }
has_header() { echo "#include <$1>" | ${CC:-cc} -E - >/dev/null 2>&1; }
has_chromium() { has chromium || has chromium-browser; }
has_libfuzzer() { (CC=clang; links_with -fsanitize=address,fuzzer-no-link); }
has_python_headers() {
    "$python" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
}
links_with() {
    scratch=$(mktemp)
    echo 'int main(void) { return 0; }' | ${CC:-cc} -x c - -o "$scratch" "$@" && found=0 || found=1
    rm -f "$scratch"
    return $found
}

required='' optional=''
# need required|optional DEBIAN_NAME FEDORA_NAME CHECK...
need() {
    kind=$1 name=$2
    has apt-get || name=$3
    shift 3
    "$@" >/dev/null 2>&1 && return
    if [ "$kind" = required ]; then required="$required $name"; else optional="$optional $name"; fi
}

find_missing() {
    required='' optional=''
    for group in "$@"; do
        case $group in
        build)
            need required g++ gcc-c++ has "${CXX:-c++}"
            need required cmake cmake has cmake
            need required python3 python3 has "$python"
            need required python3-venv python3-pip "$python" -c 'import ensurepip'
            need required python3-dev python3-devel has_python_headers
            need required zlib1g-dev zlib-devel has_header zlib.h
            need required libsqlite3-dev sqlite-devel has_header sqlite3.h
            need optional libisal-dev isa-l-devel has_header isa-l/igzip_lib.h
            need optional libzstd-dev libzstd-devel has_header zstd.h
            ;;
        test)
            need required libcmocka-dev libcmocka-devel has_header cmocka.h
            need required pkg-config pkgconf has pkg-config
            need required gcc 'libasan libubsan' links_with -fsanitize=address,undefined
            need required gcc libtsan links_with -fsanitize=thread
            ;;
        browser)
            need required chromium chromium has_chromium
            ;;
        bench)
            need required valgrind valgrind-devel has_header valgrind/callgrind.h
            ;;
        dist)
            need required patchelf patchelf has patchelf
            ;;
        shells)
            need required zsh zsh has zsh
            need required fish fish has fish
            ;;
        aarch64)
            need required gcc-aarch64-linux-gnu gcc-aarch64-linux-gnu has aarch64-linux-gnu-gcc
            need required libc6-dev-arm64-cross libc6-dev-arm64-cross \
                test -e /usr/aarch64-linux-gnu/include/stdio.h
            need required qemu-user qemu-user has qemu-aarch64
            ;;
        fuzz)
            need required clang clang has clang
            need required libclang-rt-dev compiler-rt has_libfuzzer
            need required llvm llvm has llvm-symbolizer
            ;;
        lint)
            need required clang-format clang-tools-extra has clang-format
            need required clang-tidy clang-tools-extra has clang-tidy
            ;;
        *)
            echo "There is no group of packages named $group" >&2
            exit 2
            ;;
        esac
    done
}

find_missing "$@"
[ -n "$required$optional" ] || exit 0

as_root=none
if [ "$(id -u)" = 0 ]; then as_root=env; elif sudo -n true 2>/dev/null; then as_root='sudo -n env'; fi
if [ "$as_root" != none ]; then
    has apt-get && { $as_root apt-get update -qq || true; }
    # One at a time, so that a name which this system lacks does not stop the others.
    for package in $required $optional; do
        echo "Installing $package"
        if has apt-get; then
            $as_root DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$package" >/dev/null || true
        elif has dnf; then
            $as_root dnf install -y -q "$package" || true
        fi
    done
    find_missing "$@"
fi

[ -z "$optional" ] || echo "For faster and more kinds of compression, install:$optional" >&2
[ -z "$required" ] || { echo "Install these packages, and run make again:$required" >&2; exit 1; }
