// SPDX-License-Identifier: MIT OR Apache-2.0

//! `ymm0` to `ymm15`.

use super::Image;
use std::arch::asm;
use std::sync::atomic::AtomicU64;

const DEFAULT_MXCSR: u32 = 0x1f80;
const ROUNDING_SHIFT: u32 = 13;

/// Returns the rounding mode that it finds at the end.
pub(super) fn hold(from: &Image, to: &mut Image, mode: u64, counter: &AtomicU64, end: u64) -> u64 {
    assert!(is_x86_feature_detected!("avx"), "this test needs AVX");
    let mut mxcsr = [
        DEFAULT_MXCSR | (mode as u32) << ROUNDING_SHIFT,
        DEFAULT_MXCSR,
    ];
    // SAFETY: The accesses stay within the arrays, and the rounding mode is put back.
    unsafe {
        asm!(
            "ldmxcsr [rdx]",
            ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            r"vmovdqu ymm\n, [rdi + 32*\n]",
            ".endr",
            "2: cmp [rcx], r8",
            "jb 2b",
            ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            r"vmovdqu [rsi + 32*\n], ymm\n",
            ".endr",
            "stmxcsr [rdx]",
            "ldmxcsr [rdx + 4]",
            in("rdi") from, in("rsi") to, in("rdx") &raw mut mxcsr, in("rcx") counter, in("r8") end,
            clobber_abi("C"),
        );
    }
    (mxcsr[0] >> ROUNDING_SHIFT & 3).into()
}
