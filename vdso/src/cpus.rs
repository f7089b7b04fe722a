// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sets of CPUs, and the choice of one for work that can move.

use crate::key::Key;
use crate::sync::{AtomicU64, Ordering::Relaxed};
use vsched_uapi::VSCHED_MAX_CPUS;

const WORDS: usize = VSCHED_MAX_CPUS as usize / 64;

/// A [`CpuMask`] that threads share. Each word changes on its own.
pub type SharedCpuMask = [AtomicU64; WORDS];

/// A set of CPUs below [`VSCHED_MAX_CPUS`].
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[repr(transparent)]
pub struct CpuMask(pub [u64; WORDS]);

impl CpuMask {
    /// Reads a shared mask.
    #[inline]
    pub fn load(shared: &SharedCpuMask) -> Self {
        Self(core::array::from_fn(|word| shared[word].load(Relaxed)))
    }

    /// Writes a shared mask.
    #[inline]
    pub fn store(self, shared: &SharedCpuMask) {
        for (word, shared) in self.0.into_iter().zip(shared) {
            shared.store(word, Relaxed);
        }
    }

    /// Whether `cpu` is in the set.
    #[inline]
    pub fn contains(&self, cpu: u32) -> bool {
        let word = self.0.get(cpu as usize / 64);
        word.is_some_and(|word| word & 1 << (cpu % 64) != 0)
    }

    /// Adds or removes `cpu`. One past the limit is in no set.
    #[inline]
    pub fn set(&mut self, cpu: u32, present: bool) {
        if let Some(word) = self.0.get_mut(cpu as usize / 64) {
            *word = *word & !(1 << (cpu % 64)) | u64::from(present) << (cpu % 64);
        }
    }

    /// The CPUs that are in both sets.
    #[inline]
    pub fn and(self, other: &Self) -> Self {
        Self(core::array::from_fn(|word| self.0[word] & other.0[word]))
    }

    /// The CPUs, in order.
    #[inline]
    pub fn iter(mut self) -> impl Iterator<Item = u32> {
        let mut index = 0;
        core::iter::from_fn(move || {
            while *self.0.get(index)? == 0 {
                index += 1;
            }
            let word = self.0.get_mut(index)?;
            let bit = word.trailing_zeros();
            *word &= *word - 1;
            Some(index as u32 * 64 + bit)
        })
    }

    /// The CPU whose work is the least urgent, if that is less urgent than `than`.
    #[inline]
    pub fn least_urgent(self, mut than: Key, running: impl Fn(u32) -> Option<Key>) -> Option<u32> {
        let mut found = None;
        for cpu in self.iter() {
            if let Some(key) = running(cpu).filter(|&key| than.preempts(key)) {
                (found, than) = (Some(cpu), key);
                if key.is_none() {
                    break;
                }
            }
        }
        found
    }
}

impl FromIterator<u32> for CpuMask {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let mut mask = Self::default();
        cpus.into_iter().for_each(|cpu| mask.set(cpu, true));
        mask
    }
}
