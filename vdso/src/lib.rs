// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scheduler core. It allocates nothing, and has two halves.
//!
//! - A [`lane`] orders one member's tasks on one CPU. It runs in the member, and [`calls`] is its
//!   C interface, which the injected image exports.
//! - The [`arbiter`] orders one CPU's lanes and carriers, and gives out the baton. It runs in the
//!   module.
//!
//! They meet only in the shared words of `vsched.h`, and agree through [`key`] and [`policy`].

#![cfg_attr(not(test), no_std)]

pub mod arbiter;
pub mod arch;
pub mod bitmap;
pub mod calls;
pub mod cpus;
pub mod heap;
pub mod kernel;
pub mod key;
pub mod lane;
pub mod lock;
pub mod node;
pub mod policy;
pub mod race;
pub mod ring;
pub mod source;
pub mod sync;
#[cfg(test)]
mod tests;
pub mod turn;
