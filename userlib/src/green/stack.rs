// SPDX-License-Identifier: MIT OR Apache-2.0

//! Pooled stacks with guard pages.

use crate::pages::Pages;
use crate::runtime::Member;
use crate::{Error, ErrorKind, Result};
use corosensei::stack::StackPointer;
use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};

/// Wide, because not every architecture's compiler probes a large frame.
const GUARD: usize = 64 << 10;
/// One mapping holds up to this much of stacks.
const CHUNK: usize = 32 << 20;
/// Free stacks of one size beyond these give their memory back.
const WARM: usize = 1024;
/// What each stack has beyond its size, for its [`colour`].
const HEADROOM: usize = vsched_uapi::PAGE_SIZE;
const MADV_GUARD_INSTALL: i32 = 102;

/// Where a stack is.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    /// Its lowest address, which is its guard's.
    start: StackPointer,
    pub(super) size: usize,
}

impl Extent {
    pub(super) fn guard(self) -> Range<usize> {
        self.start.get()..self.start.get() + GUARD
    }

    fn bottom(self) -> *mut libc::c_void {
        self.guard().end as _
    }
}

/// The stacks of one size.
struct Class {
    size: usize,
    /// It has room for every stack, so that freeing one never allocates.
    free: Vec<StackPointer>,
    count: usize,
    /// What is left of the last chunk.
    unused: Range<usize>,
}

#[derive(Default)]
pub(crate) struct StackPool {
    classes: Vec<Class>,
    chunks: Vec<Pages>,
}

impl StackPool {
    #[inline]
    fn class(&mut self, size: usize) -> Option<&mut Class> {
        self.classes.iter_mut().find(|class| class.size == size)
    }

    #[cold]
    fn grow(&mut self, size: usize) -> Result<StackPointer> {
        super::overflow::watch();
        let index = self
            .classes
            .iter()
            .position(|class| class.size == size)
            .unwrap_or_else(|| {
                self.classes.push(Class {
                    size,
                    free: Vec::new(),
                    count: 0,
                    unused: 0..0,
                });
                self.classes.len() - 1
            });
        let (class, stride) = (&mut self.classes[index], GUARD + size + HEADROOM);
        if class.unused.is_empty() {
            // The pool doubles, so that locked memory is at most twice what is used.
            let bytes = stride * class.count.min(CHUNK / stride).max(1);
            let chunk = Pages::new(bytes)?;
            let start = chunk.start::<u8>().as_ptr() as usize;
            class.unused = start..start + bytes;
            self.chunks.push(chunk);
        }
        let start = class.unused.start;
        guard(start)?;
        class.unused.start += stride;
        class.count += 1;
        class.free.reserve(class.count);
        Ok(StackPointer::new(start).expect("nothing is mapped at 0"))
    }
}

fn guard(start: usize) -> Result<()> {
    // SAFETY: The range is in a chunk, and nothing uses it. Linux refuses the first call before
    // 6.13 and for locked memory; the second uses up a mapping.
    let is_guarded = unsafe {
        libc::madvise(start as _, GUARD, MADV_GUARD_INSTALL) == 0
            || libc::mprotect(start as _, GUARD, libc::PROT_NONE) == 0
    };
    is_guarded.then_some(()).ok_or_else(|| {
        let cause = io::Error::last_os_error();
        Error::new(
            ErrorKind::Limit,
            format!("cannot guard a stack: {cause}; raise vm.max_map_count"),
        )
    })
}

/// Up to 31 cache lines to leave unused, or the busy ends of all stacks would share a few cache sets.
#[inline]
fn colour(start: StackPointer) -> usize {
    (start.get().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - 5)) * 64
}

/// A stack, which goes back to its member's pool when it is dropped.
pub(super) struct Stack {
    extent: Extent,
    /// Where its first frame goes.
    base: StackPointer,
    member: NonNull<Member>,
}

impl Stack {
    /// # Safety
    ///
    /// `member` must outlive the result.
    #[inline(always)]
    pub(super) unsafe fn new(member: &Member, size: usize) -> Result<Self> {
        let size = size.next_multiple_of(vsched_uapi::PAGE_SIZE);
        let mut pool = member.stacks.lock();
        let start = match pool.class(size).and_then(|class| class.free.pop()) {
            Some(start) => start,
            None => pool.grow(size)?,
        };
        Ok(Self {
            extent: Extent { start, size },
            base: start.saturating_add(GUARD + size + HEADROOM - colour(start)),
            member: member.into(),
        })
    }

    #[inline]
    pub(super) fn extent(&self) -> Extent {
        self.extent
    }
}

impl Drop for Stack {
    #[inline(always)]
    fn drop(&mut self) {
        let Extent { start, size } = self.extent;
        // SAFETY: `new` requires it.
        let mut pool = unsafe { self.member.as_ref() }.stacks.lock();
        let Some(class) = pool.class(size) else {
            return;
        };
        if class.free.len() >= WARM {
            // SAFETY: Nothing uses the stack any more.
            unsafe { libc::madvise(self.extent.bottom(), size + HEADROOM, libc::MADV_DONTNEED) };
        }
        class.free.push(start);
    }
}

// SAFETY: The bounds are aligned to cache lines, the memory is this stack's alone, and a guard lies below it.
unsafe impl corosensei::stack::Stack for Stack {
    #[inline]
    fn base(&self) -> StackPointer {
        self.base
    }

    #[inline]
    fn limit(&self) -> StackPointer {
        self.extent.start
    }
}

/// The calling thread's stack for signal handlers, so that parking uses none of a task's.
pub(crate) struct SignalStack<'a>(Option<Stack>, std::marker::PhantomData<&'a Member>);

impl<'a> SignalStack<'a> {
    /// For the handlers that ours chains to, and a signal that arrives while it is parked.
    const ROOM: usize = 64 << 10;

    pub(crate) fn new(member: &'a Member) -> Result<Self> {
        let stack =
// SAFETY: The result borrows the member.
            unsafe { Stack::new(member, Self::ROOM + 2 * rustix::param::linux_minsigstksz()) }?;
        Self::switch(libc::stack_t {
            ss_sp: stack.extent.bottom(),
            ss_flags: 0,
            ss_size: stack.extent.size,
        });
        Ok(Self(Some(stack), std::marker::PhantomData))
    }

    /// Has handlers run on the thread's own stack.
    pub(crate) fn none() -> Self {
        Self::disable();
        Self(None, std::marker::PhantomData)
    }

    fn disable() {
        Self::switch(libc::stack_t {
            ss_sp: ptr::null_mut(),
            ss_flags: libc::SS_DISABLE,
            ss_size: 0,
        });
    }

    fn switch(stack: libc::stack_t) {
        // SAFETY: A stack is disabled before it is freed, and we are in no handler.
        unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
    }
}

impl Drop for SignalStack<'_> {
    fn drop(&mut self) {
        if self.0.is_some() {
            Self::disable();
        }
    }
}
