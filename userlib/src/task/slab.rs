// SPDX-License-Identifier: MIT OR Apache-2.0

//! The memory of tasks.
//!
//! `malloc` would be slower, could be locked by a parked carrier, and could not list the tasks.

use super::raw::Header;
use super::{RawTask, Task};
use crate::Result;
use crate::carrier::{Carrier, Section};
use crate::pages::Pages;
use crate::runtime::{Member, shut_down};
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::Arc;

/// Every slot is aligned to this, and a multiple of it in size.
pub(super) const GRAIN: usize = align_of::<Header>();
pub(super) const MAX_SLOT: usize = 2048;
const CHUNK: usize = 256 << 10;

/// A free slot keeps its header's `state` and `size`, and has this in place of its node.
type Link = Option<NonNull<Header>>;

/// Slots of any size, end to end. A slot is reused only for a task of the same size.
#[repr(C)]
pub(crate) struct Slab {
    /// Each with the bytes of it that are slots.
    chunks: Vec<(Pages, usize)>,
    /// While it is open, all its slots. Once it is closed, those that are not free.
    slots: usize,
    /// Set once it is closed, until its last slot is free.
    owner: Option<Arc<Member>>,
    is_closed: bool,
    free: [Link; MAX_SLOT / GRAIN + 1],
}

// SAFETY: The links lead into its own chunks.
unsafe impl Send for Slab {}

impl Slab {
    pub(crate) fn new() -> Self {
        Self {
            free: [None; MAX_SLOT / GRAIN + 1],
            chunks: Vec::new(),
            slots: 0,
            owner: None,
            is_closed: false,
        }
    }

    /// Puts `header` at the start of a slot of its `size`.
    #[inline(always)]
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
        // SAFETY: The slot is ours, and large enough.
        unsafe { slot.write(header()) };
        Ok(RawTask(slot))
    }

    /// # Safety
    ///
    /// `task` must have come from this slab, and nothing may refer to it.
    #[inline(always)]
    unsafe fn push(&mut self, task: RawTask) {
        // SAFETY: Its size is one that `insert` has used as an index, and the slot is now free.
        unsafe {
            let list = self
                .free
                .get_unchecked_mut(usize::from(task.header().size) / GRAIN);
            task.0.cast::<Link>().write(list.replace(task.0));
        }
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
        self.slots += 1;
        // SAFETY: The offset is within the chunk.
        Ok(unsafe { pages.start().byte_add(*used - size) })
    }

    /// Refuses new tasks. From now on its tasks keep `member`, whose slab it is, alive.
    pub(crate) fn close(&mut self, member: &Arc<Member>) {
        self.is_closed = true;
        for list in &mut self.free {
            self.slots -=
            // SAFETY: Each slot of the list is free.
                std::iter::successors(list.take(), |slot| unsafe { slot.cast().read() }).count();
        }
        self.owner = (self.slots != 0).then(|| member.clone());
    }

    /// Adds to `tasks` those that the runtime has not finished with.
    pub(crate) fn list(&self, tasks: &mut Vec<Task>) {
        for (pages, used) in &self.chunks {
            let mut offset = 0;
            while offset < *used {
                // SAFETY: A slot starts there, and these two fields are valid even if it is free.
                let (slot, state, size) = unsafe {
                    let slot = pages.start::<Header>().byte_add(offset);
                    (slot, &(*slot.as_ptr()).state, (*slot.as_ptr()).size)
                };
                if state.acquire_if_owned() {
                    tasks.push(Task(RawTask(slot)));
                }
                offset += usize::from(size);
            }
        }
    }
}

const _: () = assert!(offset_of!(Header, state) >= size_of::<Link>());

/// # Safety
///
/// `task` must have come from [`Slab::insert`], and nothing may refer to it.
#[inline(always)]
pub(super) unsafe fn free(task: RawTask) {
    let section = Section::enter();
    // A carrier keeps its member alive, and is never in a forked child.
    let lane = section
        .carrier()
        .map(Carrier::lane)
        .filter(|&lane| std::ptr::eq(lane, task.origin()));
    // SAFETY: The caller vouches for the task.
    let push = |slab: &mut Slab| (!slab.is_closed).then(|| unsafe { slab.push(task) });
    let is_freed = lane
        .and_then(|lane| lane.slab.within(&section, push))
        .is_some();
    drop(section);
    if !is_freed {
        // SAFETY: As above.
        unsafe { free_elsewhere(task) }
    }
}

/// # Safety
///
/// See [`free`].
#[inline(never)]
unsafe fn free_elsewhere(task: RawTask) {
    let member = task.member();
    if member.host.is_inherited() {
        return;
    }
    // The task may be all that keeps the member, which must outlast the unlocking.
    let _member = Carrier::of(member).is_none().then(|| member.share());
    let _owner = task.origin().slab.within(&Section::enter(), |slab| {
        if !slab.is_closed {
            // SAFETY: The caller vouches for the task.
            unsafe { slab.push(task) };
            return None;
        }
        slab.slots -= 1;
        slab.owner.take_if(|_| slab.slots == 0)
    });
}
