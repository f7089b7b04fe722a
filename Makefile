# SPDX-License-Identifier: MIT OR Apache-2.0
# What users type. The kernel's build system reads Kbuild instead of this file.

define HELP
make run                    boot Linux in QEMU, load vsched.ko and run the demo
make run APP=DIR [ARGS=..]  the same for your own crate; BIN= picks one of its programs
make shell [APP=DIR]        the same guest with a shell, and vschedctl
make test                   everything: lint, host tests, the demo, kselftests
make lint                   rustfmt, clippy, rustdoc and shellcheck
make host-test              the unit, property and loom tests
make bare-metal             boot the core with no Linux, and check the order of its tasks
make kselftest              the kselftests, on 1 and 4 CPUs; TESTS= and CASE= pick some
make torture                the foreign suite, the full counts, and the kselftests on a debug kernel
make foreign                Linux's selftests and stress-ng, with vsched and without
make bench [ROWS=..]        the benchmarks beside their peers
make module                 only vsched.ko, for the guest
make KDIR=DIR               only vsched.ko, for your kernel, as build/kmod/vsched.ko
make compat                 the kselftests on Debian's own Linux 7.2 and 7.3, on x86-64
make metadata [KDIR=DIR]    first, if that kernel's headers lack the Rust metadata
make install [KDIR=DIR]     build and install for your kernel; DESTDIR= and PREFIX= as usual
make uninstall              remove that
make deb                    a Debian package that builds the module with DKMS
make install-test           try both ways of installing, in a scratch system
make clean                  remove build/; the toolchain and the kernel stay cached

SMP= sets the guest's CPUs, ARCH= its architecture and TIMEOUT= its watchdog in seconds.
endef

.DEFAULT_GOAL := $(if $(KDIR),module,help)
.PHONY: help run shell test lint host-test exports bare-metal kselftest compat bench module clean
.PHONY: script-test metadata install uninstall deb install-test torture foreign
.NOTPARALLEL:
unexport ARGS

# The user's kernel, and where its Rust metadata goes if its headers have none.
kernel = $(or $(KDIR),/lib/modules/$(shell uname -r)/build)
config_sum = $(firstword $(shell cksum '$(kernel)/.config' 2>/dev/null))
metadata = $(CURDIR)/build/metadata-$(config_sum)
kernel_with_metadata = $(or $(realpath $(metadata)),$(kernel))

help:
	@: $(info $(HELP))

run:
	@scripts/run $(value ARGS)

# The kselftests come last, so that their count is the last line.
test: lint host-test exports script-test bare-metal run kselftest

shell lint bare-metal kselftest foreign:
	@scripts/$@

host-test:
	@# In the root, for its bindgen.
	@scripts/cargo test -p vsched-uapi
	@cargo test -p vsched-vdso -p vsched-macros -p vsched-userlib
	@# One at a time: the core's models swap the atomics of vsched-uapi, and userlib's must not.
	@for package in vsched-vdso vsched-userlib; do RUSTFLAGS='--cfg loom' cargo test \
		--target-dir build/target-loom --release --lib -p $$package loom || exit; done

compat:
	@for series in 7.2 7.3; do ARCH=x86_64 LINUX=$$series scripts/kselftest || exit; done

torture: foreign
	@SMP=$${SMP:-4} VSCHED_TORTURE=1 TESTS=abi,reload scripts/kselftest
	@SMP=$${SMP:-4} VSCHED_TORTURE=1 TESTS=torture DELAYS=1 scripts/kselftest
	@DEBUG_KERNEL=1 scripts/kselftest

exports:
	@scripts/check-exports

script-test:
	@for test in scripts/tests/*; do $$test || exit; done

bench:
	@bench/run $(ROWS)

module:
ifdef KDIR
	@scripts/check-kernel '$(KDIR)' --no-metadata
	$(MAKE) -C '$(kernel_with_metadata)' M='$(CURDIR)' MO='$(CURDIR)/build/kmod' modules
else
	@scripts/module
endif

metadata:
	@test -e '$(kernel_with_metadata)/rust/libkernel.rmeta' || \
		scripts/rust-metadata '$(kernel)' '$(metadata)'

install:
	@packaging/install '$(kernel)'

uninstall:
	@packaging/install --remove

deb:
	@packaging/deb

install-test:
	@packaging/tests/install

clean:
	rm -rf build
