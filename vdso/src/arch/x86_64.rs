// SPDX-License-Identifier: GPL-2.0 OR MIT

use core::arch::{asm, x86_64::_rdtsc};
use core::sync::atomic::AtomicU64;

pub(crate) const SYS_IOCTL: usize = 16;
pub(crate) const SYS_FUTEX: usize = 202;

// The kernel's target makes every indirect call through this thunk, and the image must share that
// target with the kernel's `core`. In user space, a plain jump will do.
#[cfg(vsched_image)]
core::arch::global_asm!(
    ".globl __x86_indirect_thunk_r11",
    ".hidden __x86_indirect_thunk_r11",
    "__x86_indirect_thunk_r11: jmp r11",
    "int3",
);

/// A typical rate of [`cycles`].
pub(crate) const CYCLES_PER_US: i64 = 3000;

/// A counter of steady but unknown rate, the same in user space and in the kernel.
#[inline]
pub fn cycles() -> u64 {
    // SAFETY: Every x86-64 processor has the instruction.
    unsafe { _rdtsc() }
}

/// Adds 1 to `word`, and returns what it was. It is atomic on this CPU, but may undo what another
/// adds at the same moment.
#[inline]
pub fn increment(word: &AtomicU64) -> u64 {
    let mut value = 1;
    // SAFETY: To other CPUs this is a relaxed load and a relaxed store of `word`.
    unsafe { asm!("xadd [{}], {}", in(reg) word.as_ptr(), inout(reg) value, options(nostack)) };
    value
}

/// # Safety
///
/// The system call must be sound with these arguments.
#[inline]
pub(crate) unsafe fn syscall(number: usize, args: [usize; 4]) -> isize {
    let result;
    // SAFETY: The caller vouches for the call, which changes only the registers named here.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") args[0],
            in("rsi") args[1],
            in("rdx") args[2],
            in("r10") args[3],
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}
