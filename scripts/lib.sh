# SPDX-License-Identifier: MIT OR Apache-2.0
# shellcheck shell=bash
# Paths and helpers that every script shares.

set -euo pipefail

TOP=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${VSCHED_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/vsched}
ARCH=${ARCH:-riscv64}
BUILD=$TOP/build
ROOT_PATH=/usr/sbin:/usr/bin
MODULE_BUILD=$BUILD/kmod-$ARCH${DEBUG_KERNEL:+-debug}${DELAYS:+-delays}
export TOP BUILD MODULE_BUILD ARCH VSCHED_CACHE=$CACHE

# A hook for mmdebstrap, which passes the new root as $1.
# shellcheck disable=SC2016,SC2034
ADD_BACKPORTS='sed -n "s/ trixie main/ trixie-backports main/p" "$1/etc/apt/sources.list" \
	>"$1/etc/apt/sources.list.d/backports.list"'

say() { printf '  %-8s%s\n' "$1" "${*:2}" >&2; }

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

[[ -e $TOP/scripts/arch/$ARCH.sh ]] || die "there is no guest for ARCH=$ARCH; use riscv64 or x86_64"
# shellcheck source=scripts/arch/riscv64.sh
. "$TOP/scripts/arch/$ARCH.sh"

[[ ! ${DEBUG_KERNEL:-} || ! ${STOCK_FLAVOUR:-} ]] || die "only ARCH=riscv64 has a debug kernel"
if [[ ${LINUX:-} ]]; then
	[[ ${STOCK_FLAVOUR:-} ]] || die "LINUX picks among Debian's kernels: add ARCH=x86_64, or use KERNEL_SOURCE"
	[[ $LINUX =~ ^[0-9]+\.[0-9]+$ ]] || die "LINUX is a series such as 7.2, not '$LINUX'"
	MODULE_BUILD+=-$LINUX
fi

# Starts the calling script again inside the toolchain root, unless it is there.
enter_root() { [[ ${VSCHED_IN_ROOT:-} ]] || exec "$TOP/scripts/in-root" "$(realpath "$0")" "$@"; }

# Leaves the toolchain of scripts/rust for the root's own, which built Debian's kernels.
use_kernel_rust() { PATH=$ROOT_PATH; }

# Lets the root see the crate in the folder $1, and any workspace around it.
bind_crate() {
	local folder=$1
	while [[ $folder ]]; do
		[[ ! -f $folder/Cargo.toml ]] || export VSCHED_BIND=${VSCHED_BIND:-}:$folder
		folder=${folder%/*}
	done
}

# apt-get, for downloads: the root has only one user, so apt cannot drop to another.
apt_get() { apt-get -o APT::Sandbox::User=root -qq "$@" >&2; }

# A short name for a cache entry, made from the files that it is built from.
key_of() { cat "$@" | sha256sum | cut -c1-12; }

# once STAMP COMMAND...: runs COMMAND unless it has finished before. Concurrent
# callers wait for the first, and an interrupted COMMAND runs again.
once() {
	local stamp=$1 lock
	[[ -e $stamp ]] && return
	mkdir -p "$(dirname "$stamp")"
	exec {lock}>"$stamp.lock"
	flock "$lock"
	if [[ ! -e $stamp ]]; then
		"${@:2}"
		touch "$stamp"
	fi
	exec {lock}>&-
}

# logged LOG COMMAND...: runs a long COMMAND with its output in LOG. Shows the
# latest line now and then, and the end of LOG on failure.
logged() {
	local log=$1
	mkdir -p "$(dirname "$log")"
	"${@:2}" 2>&1 | {
		local line shown=$SECONDS
		while IFS= read -r line; do
			printf '%s\n' "$line"
			if ((SECONDS - shown >= 15)); then
				shown=$SECONDS
				say "" "${line:0:100}"
			fi
		done >"$log"
	} || {
		tail -n 40 "$log" >&2
		die "$2 failed; its whole output is in $log"
	}
}
