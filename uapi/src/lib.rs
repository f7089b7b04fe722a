// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ABI of `/dev/vsched` and its vDSO. `vsched.h` is the source, and documents every name.

#![no_std]

#[allow(missing_docs, non_camel_case_types)]
#[rustfmt::skip]
mod generated;
#[cfg(all(loom, feature = "model"))]
#[allow(missing_docs)]
pub mod model;
#[allow(non_camel_case_types)]
mod words;

pub use generated::*;

/// The unit in which the shared structures are mapped.
pub const PAGE_SIZE: usize = 4096;

// No structure straddles a page that is allocated on its own.
const _: () = {
    assert!(PAGE_SIZE % size_of::<vsched_queue>() == 0);
    assert!(PAGE_SIZE % size_of::<vsched_carrier>() == 0);
    assert!(PAGE_SIZE % size_of::<vsched_source>() == 0);
    assert!(size_of::<vsched_hints>() % PAGE_SIZE == 0);
    assert!(size_of::<vsched_lane>() % PAGE_SIZE == 0);
};
