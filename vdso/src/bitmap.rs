// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The two-level bitmap of the priorities at which a lane has ready tasks, after its first.

use crate::sync::{AtomicU64, Ordering::Relaxed};
use vsched_uapi::{VSCHED_PRIORITIES, vsched_lane};

/// A view of a lane's bitmap. Only the holder of the lane's lock may change it.
#[derive(Clone, Copy)]
pub struct Levels<'a>(pub &'a vsched_lane);

impl<'a> Levels<'a> {
    #[inline]
    fn word(self, group: u32) -> &'a AtomicU64 {
        &self.0.levels[group as usize % self.0.levels.len()]
    }

    /// Marks `priority` as having tasks.
    #[inline]
    pub fn insert(self, priority: u32) {
        let (word, groups) = (self.word(priority / 64), &self.0.level_groups);
        word.store(word.load(Relaxed) | 1 << (priority % 64), Relaxed);
        groups.store(groups.load(Relaxed) | 1 << (priority / 64 % 64), Relaxed);
    }

    /// Marks `priority` as having none.
    #[inline]
    pub fn remove(self, priority: u32) {
        let (word, groups) = (self.word(priority / 64), &self.0.level_groups);
        let rest = word.load(Relaxed) & !(1 << (priority % 64));
        word.store(rest, Relaxed);
        if rest == 0 {
            groups.store(groups.load(Relaxed) & !(1 << (priority / 64 % 64)), Relaxed);
        }
    }

    /// The most urgent priority that has tasks.
    #[inline]
    pub fn first(self) -> Option<u32> {
        self.first_among(self.0.level_groups.load(Relaxed))
    }

    /// The most urgent priority that has tasks and is less urgent than `priority`.
    #[inline]
    pub fn first_after(self, priority: u32) -> Option<u32> {
        if priority >= VSCHED_PRIORITIES {
            return None;
        }
        let group = priority / 64;
        match self.word(group).load(Relaxed) & !1 << (priority % 64) {
            0 => self.first_among(self.0.level_groups.load(Relaxed) & !1 << group),
            word => Some(group * 64 + word.trailing_zeros()),
        }
    }

    #[inline]
    fn first_among(self, groups: u64) -> Option<u32> {
        let group = core::num::NonZeroU64::new(groups)?.trailing_zeros();
        Some(group * 64 + self.word(group).load(Relaxed).trailing_zeros() % 64)
    }
}
