// SPDX-License-Identifier: MIT OR Apache-2.0

//! A link's memory, and the news of its peer.
//!
//! ```text
//! | Header | slots to the listener ... | slots from the listener ... |
//! ```

use super::board::{Board, NO_LOAN, Token};
use super::half::Half;
use super::ring::{Cursor, Progress};
use crate::carrier::Section;
use crate::source::{Source, Watcher};
use rustix::io::Errno;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::task::Waker;
use vsched_uapi::*;

/// In `Presence::place`, above a priority.
pub(super) const CPU_SHIFT: u32 = 16;

/// The start of a link's memory. Each pair is the connecting end's and then the listening end's.
#[repr(C)]
pub(super) struct Header {
    /// By the end that writes it.
    rings: [[Progress; 2]; 2],
    pub(super) ends: [Presence; 2],
}

/// What an end says of itself. A wrong value only upsets when it is run.
#[repr(C, align(64))]
pub(super) struct Presence {
    /// Its CPU plus 1 and its priority, as of its last wait.
    pub(super) place: AtomicU32,
    /// The priority of its call plus 1, or 0. The server clears it.
    pub(super) loan: AtomicU32,
    /// Not 0 once it has been dropped.
    pub(super) has_closed: AtomicU32,
}

/// The part of an end that hears its source.
pub(super) struct Line {
    memory: NonNull<Header>,
    bytes: usize,
    pub(super) board: Arc<Board>,
    /// `None` at the connecting end, whose board has no other link.
    token: Option<Token>,
    /// All the `VSCHED_READY_*` bits so far, but the bell.
    news: AtomicU32,
}

// SAFETY: It owns the mapping, which is used only as atomics are.
unsafe impl Send for Line {}
// SAFETY: As above.
unsafe impl Sync for Line {}

impl Line {
    /// Maps the memory of `source`, whose news is to go to `board`.
    pub(super) fn map(
        source: &Source,
        board: Arc<Board>,
        token: Option<Token>,
    ) -> Result<Self, Errno> {
        let mut memory = vsched_link_memory {
            size: size_of::<vsched_link_memory>() as u32,
            source: source.index(),
            address: 0,
            bytes: 0,
        };
        let host = &source.member().host;
        // SAFETY: The command reads and writes one `vsched_link_memory`.
        unsafe { host.call(VSCHED_IOC_MAP, &raw mut memory as usize) }?;
        Ok(Self {
            memory: NonNull::new(memory.address as _).expect("the kernel never maps address 0"),
            bytes: memory.bytes as usize,
            board,
            token,
            news: AtomicU32::new(0),
        })
    }

    /// The outgoing and the incoming half of the end `side`, unless the memory is too small.
    ///
    /// # Safety
    ///
    /// The line must outlive them.
    pub(super) unsafe fn halves(&self, strides: [usize; 2], side: usize) -> Option<(Half, Half)> {
        // The listener chose the size, and with it the capacity.
        let room = self.bytes.checked_sub(size_of::<Header>())?;
        let capacity = room
            .checked_div(strides[0] + strides[1])
            .unwrap_or(usize::MAX / 2);
        // SAFETY: The slots of both rings fit behind the header, and the caller keeps the line.
        let half = |writer: usize| unsafe {
            let first = self
                .memory
                .add(1)
                .cast::<u8>()
                .add(writer * capacity * strides[0]);
            let cursor = Cursor::new(
                &self.header().rings[writer],
                capacity as u64,
                writer == side,
            );
            Half::new(cursor, first, capacity, strides[writer])
        };
        (capacity != 0).then(|| (half(side), half(1 - side)))
    }

    #[inline]
    pub(super) fn hear(&self, news: u32) {
        if news & !VSCHED_READY_BELL != 0 {
            self.news.fetch_or(news, Release);
        }
    }

    #[inline]
    pub(super) fn news(&self) -> u32 {
        self.news.load(Acquire)
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: The mapping is aligned and large enough, and any bits are valid for atomics.
        unsafe { self.memory.as_ref() }
    }

    #[inline]
    pub(super) fn loan(&self) -> u32 {
        self.header().ends[0]
            .loan
            .load(Relaxed)
            .wrapping_sub(1)
            .min(NO_LOAN)
    }
}

impl Watcher for Line {
    #[inline]
    fn notice(&self, section: &Section, news: u32, _: u32) -> Option<Waker> {
        self.hear(news);
        self.board.post(section, self.token, || self.loan())
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and the link that points into it is gone.
        let _ = unsafe { rustix::mm::munmap(self.memory.as_ptr().cast(), self.bytes) };
    }
}
