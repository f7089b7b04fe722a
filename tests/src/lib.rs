// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the kselftests share. Each file or folder in `src/bin` is one test program.

pub mod harness;
pub mod kinds;
pub mod parties;
pub mod registers;
pub mod scene;
pub mod system;
