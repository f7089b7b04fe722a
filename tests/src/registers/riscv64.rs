// SPDX-License-Identifier: MIT OR Apache-2.0

//! `f0` to `f31`, then 4 words of each vector register at most.

use super::Image;
use std::arch::asm;
use std::sync::atomic::AtomicU64;

const HWCAP_V: u64 = 1 << (b'V' - b'A');

/// Returns the rounding mode that it finds at the end.
pub(super) fn hold(from: &Image, to: &mut Image, mode: u64, counter: &AtomicU64, end: u64) -> u64 {
    let found;
    // SAFETY: The accesses stay within the images, and the rounding mode is put back.
    unsafe {
        asm!(
            ".macro each_register op",
            r".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            r"\op \n",
            ".endr",
            ".endm",
            ".macro load_float n", r"fld f\n, 8*\n(a0)", ".endm",
            ".macro store_float n", r"fsd f\n, 8*\n(a1)", ".endm",
            ".macro load_vector n", r"addi t0, a0, 256+32*\n", r"vle64.v v\n, (t0)", ".endm",
            ".macro store_vector n", r"addi t0, a1, 256+32*\n", r"vse64.v v\n, (t0)", ".endm",
            ".option push",
            ".option arch, +d, +v",
            "fsrm t1, a2",
            "each_register load_float",
            "beqz a5, 2f",
            "vsetivli zero, 4, e64, m1, ta, ma",
            "each_register load_vector",
            "2: ld t0, (a3)",
            "bltu t0, a4, 2b",
            "each_register store_float",
            "beqz a5, 3f",
            "each_register store_vector",
            "3: fsrm a2, t1",
            ".option pop",
            ".irp name,each_register,load_float,store_float,load_vector,store_vector",
            r".purgem \name",
            ".endr",
            in("a0") from, in("a1") to, inout("a2") mode => found, in("a3") counter, in("a4") end,
            in("a5") libc::getauxval(libc::AT_HWCAP) & HWCAP_V,
            out("fs0") _, out("fs1") _, out("fs2") _, out("fs3") _, out("fs4") _, out("fs5") _,
            out("fs6") _, out("fs7") _, out("fs8") _, out("fs9") _, out("fs10") _, out("fs11") _,
            clobber_abi("C"),
        );
    }
    found
}
