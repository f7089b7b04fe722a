// SPDX-License-Identifier: MIT OR Apache-2.0

//! How urgent a task is.

use crate::{Error, Result};
use std::fmt;
use vsched_uapi::VSCHED_PRIORITIES;

/// One of 4,096 levels. The lower number is the more urgent, and sorts first.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Priority(u16);

impl Priority {
    /// 0.
    pub const MOST_URGENT: Self = Self(0);
    /// 2,048: that of a task spawned from outside any task.
    pub const DEFAULT: Self = Self(VSCHED_PRIORITIES as u16 / 2);
    /// 4,095.
    pub const LEAST_URGENT: Self = Self(VSCHED_PRIORITIES as u16 - 1);

    /// # Panics
    ///
    /// If `level` is above 4,095. `try_from` returns an error instead.
    #[track_caller]
    pub const fn new(level: u16) -> Self {
        assert!(level <= Self::LEAST_URGENT.0, "a priority is 0 to 4095");
        Self(level)
    }

    /// Its number.
    #[inline]
    pub const fn get(self) -> u16 {
        self.0
    }

    /// From a word of the core, which keeps flags above it.
    #[inline]
    pub(crate) const fn from_raw(raw: u32) -> Self {
        Self((raw % VSCHED_PRIORITIES) as u16)
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl TryFrom<u16> for Priority {
    type Error = Error;

    fn try_from(level: u16) -> Result<Self> {
        let priority = (level <= Self::LEAST_URGENT.0).then_some(Self(level));
        priority.ok_or_else(|| Error::invalid(format!("a priority is 0 to 4095, not {level}")))
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
