// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the kselftests share. Each file or folder in `src/bin` is one test program.

pub mod harness;
pub mod kinds;
pub mod parties;
pub mod registers;
pub mod scene;
pub mod system;

/// The examples of the pages that need the module, which only a guest can run.
#[cfg(all(doctest, target_arch = "riscv64"))]
mod pages {
    #[doc = include_str!("../../docs/io.md")]
    struct Io;
}
