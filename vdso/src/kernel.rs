// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a lane asks of the kernel under it.

use crate::arch::{SYS_FUTEX, SYS_IOCTL, syscall};
use crate::sync::AtomicU32;
use vsched_uapi::*;

/// The way from a lane to its arbiter, and to sleep. Errors are negative errno values.
pub trait Kernel {
    /// `VSCHED_IOC_HAND_OFF`, for the member that `handle` names.
    fn hand_off(handle: i32, carrier: u32, timeout_ms: u32) -> i32;
    /// `VSCHED_IOC_KICK`.
    fn kick(handle: i32, cpu: u32, carrier: u32) -> i32;
    /// Sleeps if `word` is `value`, for about a millisecond at most.
    fn wait(word: &AtomicU32, value: u32);
    /// Wakes the threads that wait on `word`.
    fn wake(word: &AtomicU32);
}

/// Linux with the module loaded; a handle is a file descriptor.
pub struct Linux;

impl Linux {
    #[inline]
    fn ioctl(fd: i32, command: u32, argument: usize) -> i32 {
        // SAFETY: These commands take their argument by value, and touch only the shared words.
        unsafe { syscall(SYS_IOCTL, [fd as usize, command as usize, argument, 0]) as i32 }
    }

    #[inline]
    fn futex(word: &AtomicU32, operation: usize, value: u32, timeout: Option<&[u64; 2]>) {
        const PRIVATE: usize = 128;
        let word = core::ptr::from_ref(word) as usize;
        let timeout = timeout.map_or(0, |time| core::ptr::from_ref(time) as usize);
        // SAFETY: Waiting and waking only read `word` and `timeout`, which is a `timespec`.
        unsafe {
            syscall(
                SYS_FUTEX,
                [word, operation | PRIVATE, value as usize, timeout],
            )
        };
    }
}

impl Kernel for Linux {
    #[inline]
    fn hand_off(fd: i32, carrier: u32, timeout_ms: u32) -> i32 {
        let argument = (timeout_ms as usize) << VSCHED_HAND_OFF_TIMEOUT_SHIFT | carrier as usize;
        Self::ioctl(fd, VSCHED_IOC_HAND_OFF, argument)
    }

    #[inline]
    fn kick(fd: i32, cpu: u32, carrier: u32) -> i32 {
        let argument = carrier << VSCHED_KICK_CARRIER_SHIFT | cpu;
        Self::ioctl(fd, VSCHED_IOC_KICK, argument as usize)
    }

    #[inline]
    fn wait(word: &AtomicU32, value: u32) {
        const FUTEX_WAIT: usize = 0;
        Self::futex(word, FUTEX_WAIT, value, Some(&[0, 1_000_000]));
    }

    #[inline]
    fn wake(word: &AtomicU32) {
        const FUTEX_WAKE: usize = 1;
        Self::futex(word, FUTEX_WAKE, i32::MAX as u32, None);
    }
}
