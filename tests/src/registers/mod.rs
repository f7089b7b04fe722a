// SPDX-License-Identifier: MIT OR Apache-2.0

//! Holding known values in every float and vector register.

#[cfg_attr(target_arch = "riscv64", path = "riscv64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use std::sync::atomic::AtomicU64;

/// The contents of the registers, in a layout of the architecture's.
type Image = [u64; 512];

/// Fills the registers from `seed` and picks a rounding mode by it, spins until `counter` has
/// reached `target`, and panics if any of them has changed.
pub fn hold(seed: u64, counter: &AtomicU64, target: u64) {
    let wanted: Image = std::array::from_fn(|index| {
        (seed << 16 | index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    });
    // What this machine has no register for stays as it is.
    let mut found = wanted;
    let mode = seed % 4;
    let found_mode = arch::hold(&wanted, &mut found, mode, counter, target);
    assert_eq!(found_mode, mode, "the rounding mode has changed");
    let changed = wanted.iter().zip(&found).position(|(a, b)| a != b);
    assert_eq!(changed, None, "a word of the registers has changed");
}
