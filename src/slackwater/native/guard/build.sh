#!/bin/sh
# Usage: build.sh OUTPUT
#
# The guard runs on the C library of the tenant's image. So it is linked against none, which leaves its
# imports without versions, and uses only what both glibc 2.17 and musl have. libdl is for glibc before 2.34.
set -eu
here=$(dirname "$0")
compiler=${CC:-gcc}
case $($compiler -dumpmachine) in aarch64*) for_machine=-mno-outline-atomics ;; *) for_machine= ;; esac
exec $compiler -std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -Werror -nostdlib $for_machine \
    -shared -fPIC -fvisibility=hidden -ftls-model=initial-exec -fno-stack-protector -U_FORTIFY_SOURCE \
    -Wl,--version-script="$here/versions.map",-soname,slackwater-guard.so,-Bsymbolic-functions,-z,now \
    -o "$1" "$here"/*.c -Wl,--no-as-needed -l:libdl.so.2
