// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a member needs of the module: its pages, its calls, and a seat for each carrier.

mod device;
mod image;

pub(crate) use device::Device as Host;
use vsched_uapi::vsched_settings;

/// The domain to join.
pub(crate) struct Request<'a> {
    pub(crate) name: &'a str,
    pub(crate) owner: u32,
    pub(crate) settings: vsched_settings,
}
