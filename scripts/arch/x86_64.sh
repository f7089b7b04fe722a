# SPDX-License-Identifier: MIT OR Apache-2.0
# shellcheck shell=bash disable=SC2034 # The scripts that source this use them.
# All that the scripts know about the x86-64 guest, which boots Debian's own kernel.

DEBIAN_ARCH=amd64
ELF_MACHINE=62
KERNEL_ARCH=x86
KERNEL_IMAGE=vmlinuz
KBUILD_TOOLS=()
RUST_TARGET=x86_64-unknown-linux-gnu
CROSS_COMPILE=x86_64-linux-gnu-
LOADER=/lib64/ld-linux-x86-64.so.2

STOCK_FLAVOUR=cloud-amd64
STOCK_DRIVERS=(uio uio_pci_generic)
# On a busy host, a CPU that times its delay loop can hang the boot, and the check
# of the timer's interrupt can fail. Nothing emulated needs exact delays.
STOCK_OPTIONS='lpj=10000000 no_timer_check sysrq_always_enabled'

# Five levels of page tables are slow to emulate.
QEMU=(qemu-system-x86_64 -M q35 -cpu 'max,la57=off')
QEMU_VIRTIO_SERIAL=virtio-serial-pci,ioeventfd=off
