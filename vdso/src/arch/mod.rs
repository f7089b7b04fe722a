// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What differs between processors: the cycle counter, counting, and the system call instruction.

#[cfg_attr(target_arch = "riscv64", path = "riscv64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod this;

pub use this::*;
