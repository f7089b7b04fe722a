// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Delays for stress tests, which only the feature `delays` compiles in.

/// Marks a point between two steps of a lock-free protocol. With `delays`, one pass in eight
/// spins there, for anything from no time to a few milliseconds.
#[inline(always)]
pub fn window() {
    if cfg!(feature = "delays") {
        // The image has no data in which to keep a generator.
        let noise = crate::arch::cycles().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 57;
        if noise < 16 {
            (0..1 << noise).for_each(|_: u32| core::hint::spin_loop());
        }
    }
}
