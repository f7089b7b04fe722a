// SPDX-License-Identifier: GPL-2.0 OR MIT

use core::arch::asm;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) const SYS_IOCTL: usize = 29;
pub(crate) const SYS_FUTEX: usize = 98;

/// A typical rate of [`cycles`].
pub(crate) const CYCLES_PER_US: i64 = 10;

/// A counter of steady but unknown rate, the same in user space and in the kernel.
#[inline]
pub fn cycles() -> u64 {
    let time;
    // SAFETY: Reading `time` has no effect, and Linux lets user space do it for its own vDSO.
    unsafe { asm!("rdtime {}", out(reg) time, options(nomem, nostack)) };
    time
}

/// Adds 1 to `word`, and returns what it was. It is atomic on this CPU, but may undo what another
/// adds at the same moment.
#[inline]
pub fn increment(word: &AtomicU64) -> u64 {
    word.fetch_add(1, Relaxed)
}

/// # Safety
///
/// The system call must be sound with these arguments.
#[inline]
pub(crate) unsafe fn syscall(number: usize, args: [usize; 4]) -> isize {
    let result;
    // SAFETY: The caller vouches for the call, which changes no register but `a0` that a function
    // call would keep.
    unsafe {
        asm!(
            "ecall",
            in("a7") number,
            inlateout("a0") args[0] => result,
            in("a1") args[1],
            in("a2") args[2],
            in("a3") args[3],
            options(nostack),
        );
    }
    result
}
