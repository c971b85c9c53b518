#!/bin/sh
# Unpacks the distribution's aarch64 builds of opscope's libraries in the folder given. apt keeps its
# lists there too, so the system gets no second architecture, and no root is needed.
set -eu

mkdir -p "$1"
root=$(cd "$1" && pwd)

# qemu looks for each file in machine/ first. This clock source has the recorder read Arm's counter.
clock=$root/machine/sys/devices/system/clocksource/clocksource0
mkdir -p "$clock"
echo arch_sys_counter >"$clock/current_clocksource"
ln -sfn /usr/aarch64-linux-gnu/lib "$root/machine/lib"

packages='zlib1g zlib1g-dev libsqlite3-0 libsqlite3-dev libisal2 libisal-dev libzstd1 libzstd-dev
    libcmocka0 libcmocka-dev'
[ "$(cat "$root/unpacked" 2>/dev/null)" != "$packages" ] || exit 0
command -v apt-get >/dev/null || { echo "The cross build needs Debian's apt" >&2; exit 1; }

mkdir -p "$root/apt/lists/partial"
cd "$root/apt"
: >status
arm_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State=$PWD" \
        -o "Dir::State::status=$PWD/status" -o "Dir::Cache=$PWD" "$@"
}
arm_apt update
arm_apt download $packages

# Some links lead from /usr/lib to /lib by an absolute path, which would leave this folder.
mkdir -p "$root/usr/lib"
ln -sfn usr/lib "$root/lib"
for package in *.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
done
find "$root/usr/lib" -lname '/*' -exec sh -c 'ln -sf "$(basename "$(readlink "$1")")" "$1"' - {} \;
cd "$root"
rm -r apt
echo "$packages" >unpacked
