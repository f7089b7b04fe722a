// SPDX-License-Identifier: MIT OR Apache-2.0

//! The memory of tasks.
//!
//! `malloc` would be slower, could be locked by a parked carrier, and could not list the tasks.

use super::raw::Header;
use super::{RawTask, Task};
use crate::Result;
use crate::carrier::Section;
use crate::pages::Pages;
use crate::runtime::{Member, shut_down};
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::Arc;

/// Every slot is aligned to this, and a multiple of it in size.
pub(super) const GRAIN: usize = align_of::<Header>();
pub(super) const MAX_SLOT: usize = 2048;
const CHUNK: usize = 256 << 10;

/// A free slot keeps its header's `state` and `vtable`, and has this in place of its node.
type Link = Option<NonNull<Header>>;

/// Slots of any size, end to end. A slot is reused only for a task of the same size.
pub(crate) struct Slab {
    free: [Link; MAX_SLOT / GRAIN + 1],
    /// Each with the bytes of it that are slots.
    chunks: Vec<(Pages, usize)>,
    taken: usize,
    /// Set once it is closed, until its last slot is free.
    owner: Option<Arc<Member>>,
    is_closed: bool,
}

// SAFETY: The links lead into its own chunks.
unsafe impl Send for Slab {}

impl Slab {
    pub(crate) fn new() -> Self {
        Self {
            free: [None; MAX_SLOT / GRAIN + 1],
            chunks: Vec::new(),
            taken: 0,
            owner: None,
            is_closed: false,
        }
    }

    /// Puts `header` at the start of a slot of its `size`.
    #[inline]
    pub(super) fn insert(
        &mut self,
        size: usize,
        header: impl FnOnce() -> Header,
    ) -> Result<RawTask> {
        let slot = match self.free[size / GRAIN] {
            Some(slot) => {
                // SAFETY: The slot is free.
                self.free[size / GRAIN] = unsafe { slot.cast().read() };
                slot
            }
            None => self.grow(size)?,
        };
        self.taken += 1;
        // SAFETY: The slot is ours, and large enough.
        unsafe { slot.write(header()) };
        Ok(RawTask(slot))
    }

    #[cold]
    fn grow(&mut self, size: usize) -> Result<NonNull<Header>> {
        if self.is_closed {
            return Err(shut_down());
        }
        if self
            .chunks
            .last()
            .is_none_or(|(_, used)| used + size > CHUNK)
        {
            self.chunks.push((Pages::new(CHUNK)?, 0));
        }
        let (pages, used) = self.chunks.last_mut().expect("it has a chunk");
        *used += size;
        // SAFETY: The offset is within the chunk.
        Ok(unsafe { pages.start().byte_add(*used - size) })
    }

    /// Refuses new tasks. From now on its tasks keep `member`, whose slab it is, alive.
    pub(crate) fn close(&mut self, member: &Arc<Member>) {
        self.is_closed = true;
        self.free.fill(None);
        self.owner = (self.taken != 0).then(|| member.clone());
    }

    /// Adds to `tasks` those that the runtime has not finished with.
    pub(crate) fn list(&self, tasks: &mut Vec<Task>) {
        for (pages, used) in &self.chunks {
            let mut offset = 0;
            while offset < *used {
                // SAFETY: A slot starts there, and these two fields are valid even if it is free.
                let (slot, state, vtable) = unsafe {
                    let slot = pages.start::<Header>().byte_add(offset);
                    (slot, &(*slot.as_ptr()).state, (*slot.as_ptr()).vtable)
                };
                if state.acquire_if_owned() {
                    tasks.push(Task(RawTask(slot)));
                }
                offset += vtable.size;
            }
        }
    }
}

const _: () = assert!(offset_of!(Header, state) >= size_of::<Link>());

/// # Safety
///
/// `task` must have come from [`Slab::insert`] with `size`, and nothing may refer to it.
#[inline]
pub(super) unsafe fn free(task: RawTask, size: usize) {
    let member = task.member();
    if member.host.is_inherited() {
        return;
    }
    let slab = &member.lane(task.header().origin.into()).slab;
    let owner = slab.within(&Section::enter(), |slab| {
        slab.taken -= 1;
        if slab.is_closed {
            // Our own reference, since the member must outlast the unlocking.
            return if slab.taken == 0 {
                slab.owner.take()
            } else {
                slab.owner.clone()
            };
        }
        // SAFETY: The slot is now free.
        unsafe {
            task.0
                .cast::<Link>()
                .write(slab.free[size / GRAIN].replace(task.0))
        };
        None
    });
    drop(owner);
}
