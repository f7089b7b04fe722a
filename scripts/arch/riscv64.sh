# SPDX-License-Identifier: MIT OR Apache-2.0
# shellcheck shell=bash disable=SC2034 # The scripts that source this use them.
# All that the scripts know about the RISC-V guest.

DEBIAN_ARCH=riscv64
ELF_MACHINE=243
KERNEL_ARCH=riscv
KERNEL_IMAGE=arch/riscv/boot/Image
KBUILD_TOOLS=(LLVM=1)
RUST_TARGET=riscv64gc-unknown-linux-gnu
CROSS_COMPILE=riscv64-linux-gnu-
LOADER=/lib/ld-linux-riscv64-lp64d.so.1

# Without ioeventfd a write to a console is done when the guest's store retires,
# so that the host's timing stays out of instruction counts.
QEMU=(qemu-system-riscv64 -M virt -global virtio-mmio.ioeventfd=off)
# For the kselftests, which check that preemption keeps the vector registers.
QEMU_WIDEST_CPU=rv64,v=true
# For those on several CPUs. Without it Linux has OpenSBI flush the others' TLBs,
# and OpenSBI 1.6 waits for ever for a CPU that goes offline just then.
QEMU_HOTPLUG_MACHINE=aia=aplic-imsic
QEMU_VIRTIO_SERIAL=virtio-serial-device
