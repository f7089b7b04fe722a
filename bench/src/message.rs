// SPDX-License-Identifier: MIT OR Apache-2.0

//! The 64 bytes that the rows between processes carry.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Carries its number at both ends, so that a lost or cut message shows.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
#[repr(transparent)]
pub struct Message(pub [u64; 8]);

impl Message {
    #[inline]
    pub fn new(number: u64) -> Self {
        Self([number; 8])
    }

    #[inline]
    pub fn check(&self, number: u64) {
        assert!(self.0[0] == number && self.0[7] == number, "wrong message");
    }

    /// A server's answer.
    #[inline]
    pub fn reply(&self) -> Self {
        Self(self.0.map(|word| !word))
    }

    #[inline]
    pub fn check_reply(&self, number: u64) {
        self.check(!number);
    }
}
