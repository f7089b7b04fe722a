# SPDX-License-Identifier: MIT OR Apache-2.0
# shellcheck shell=bash
# The files beside the module, which `make install` and the Debian package share.

# each_file ACTION PREFIX: calls `ACTION MODE PATH COMMAND...` for each file.
# COMMAND prints its contents, given the checkout $TOP and the built $VSCHEDCTL.
each_file() {
	local prefix=$2 zsh=site-functions
	[[ $prefix != /usr || ! -e /etc/debian_version ]] || zsh=vendor-completions
	$1 755 "$prefix/bin/vschedctl" cat "$VSCHEDCTL"
	$1 644 "$prefix/include/vsched.h" cat "$TOP/uapi/vsched.h"
	$1 644 "$prefix/lib/modules-load.d/vsched.conf" echo vsched
	$1 644 "$prefix/lib/sysusers.d/vsched.conf" echo 'g vsched -'
	$1 644 "$prefix/lib/udev/rules.d/70-vsched.rules" cat "$TOP/packaging/70-vsched.rules"
	$1 644 "$prefix/share/bash-completion/completions/vschedctl" "$VSCHEDCTL" completions bash
	$1 644 "$prefix/share/fish/vendor_completions.d/vschedctl.fish" "$VSCHEDCTL" completions fish
	$1 644 "$prefix/share/zsh/$zsh/_vschedctl" "$VSCHEDCTL" completions zsh
	$1 644 "$prefix/share/man/man1/vschedctl.1" "$VSCHEDCTL" man
}

# put MODE PATH COMMAND...: makes what COMMAND prints the file PATH under $DESTDIR.
put() {
	say INSTALL "$DESTDIR$2"
	"${@:3}" | install -D -m "$1" /dev/stdin "$DESTDIR$2"
}
