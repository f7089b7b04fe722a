// SPDX-License-Identifier: GPL-2.0

//! Arrays in zeroed pages that are shared with members.

use core::marker::PhantomData;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU8, Ordering::*};
use kernel::page::PAGE_SIZE;
use kernel::{bindings, prelude::*};
use vsched_uapi::*;
use vsched_vdso::{arbiter::SeatTable, node::Ptr};

static_assert!(PAGE_SIZE == vsched_uapi::PAGE_SIZE);

/// A type that may start as zeros and is only ever changed through atomics.
///
/// # Safety
///
/// That must be so. If it is mapped writable, every bit pattern must be valid too.
pub(crate) unsafe trait Shared {}

// SAFETY: These consist of atomic integers, and of reserved fields that nobody reads.
unsafe impl Shared for vsched_queue {}
// SAFETY: As above.
unsafe impl Shared for vsched_hints {}
// SAFETY: As above.
unsafe impl Shared for vsched_lane {}
// SAFETY: As above.
unsafe impl Shared for vsched_carrier {}
// SAFETY: As above.
unsafe impl Shared for vsched_source {}
// SAFETY: It is an atomic integer.
unsafe impl Shared for AtomicU8 {}
// SAFETY: It consists of atomic pointers, and is never mapped.
unsafe impl Shared for SeatTable {}

/// An array whose pages are allocated when first needed, and stay until it is dropped.
///
/// # Invariants
///
/// Each block is null, or [`Self::BLOCK`] bytes from `alloc_pages_exact` that this owns.
pub(crate) struct SharedArray<T: Shared> {
    blocks: KVec<AtomicPtr<T>>,
    len: usize,
    _elements: PhantomData<T>,
}

impl<T: Shared> SharedArray<T> {
    const BLOCK: usize = size_of::<T>().next_multiple_of(PAGE_SIZE);
    const PER_BLOCK: usize = Self::BLOCK / size_of::<T>();

    pub(crate) fn new(len: u32) -> Result<Self> {
        let count = (len as usize).div_ceil(Self::PER_BLOCK);
        let mut blocks = KVec::with_capacity(count, super::sys::ACCOUNTED)?;
        for _ in 0..count {
            blocks.push_within_capacity(AtomicPtr::default())?;
        }
        Ok(Self {
            blocks,
            len: len as usize,
            _elements: PhantomData,
        })
    }

    /// The element at `index` if its page exists. It never sleeps.
    #[inline]
    pub(crate) fn get(&self, index: u32) -> Option<&T> {
        let index = index as usize;
        let block = self
            .blocks
            .get(index / Self::PER_BLOCK)
            .filter(|_| index < self.len)?;
        let block = NonNull::new(block.load(Acquire))?;
        // SAFETY: The block has `PER_BLOCK` valid elements, and lives as long as `self`.
        Some(unsafe { block.add(index % Self::PER_BLOCK).as_ref() })
    }

    /// The element at `index`, allocating its page if need be.
    pub(crate) fn populate(&self, index: u32) -> Result<&T> {
        self.block(index as usize / Self::PER_BLOCK)?;
        self.get(index).ok_or(EINVAL)
    }

    /// Like [`Self::populate`].
    ///
    /// # Safety
    ///
    /// The result must not be used once `self` is dropped.
    pub(crate) unsafe fn lend(&self, index: u32) -> Result<Ptr<T>> {
        // SAFETY: Blocks never move, and the caller vouches for their lifetime.
        Ok(unsafe { Ptr::new(self.populate(index)?.into()) })
    }

    fn block(&self, index: usize) -> Result<*mut T> {
        let slot = self.blocks.get(index).ok_or(EINVAL)?;
        let block = slot.load(Acquire);
        if !block.is_null() {
            return Ok(block);
        }
        let flags = bindings::GFP_KERNEL_ACCOUNT | bindings::__GFP_ZERO | bindings::__GFP_NOWARN;
        // SAFETY: It has no requirements beyond a context that may sleep.
        let new = unsafe { bindings::alloc_pages_exact_noprof(Self::BLOCK, flags) };
        if new.is_null() {
            return Err(ENOMEM);
        }
        // INVARIANT: The slot takes over the allocation.
        let raced = slot.compare_exchange(null_mut(), new.cast(), AcqRel, Acquire);
        Ok(raced.map(|_| new.cast()).unwrap_or_else(|first| {
            // SAFETY: It was allocated above with this size, and nobody has seen it.
            unsafe { bindings::free_pages_exact(new, Self::BLOCK) };
            first
        }))
    }
}

impl<T: Shared> Drop for SharedArray<T> {
    fn drop(&mut self) {
        for block in self.blocks.iter_mut().map(|block| *block.get_mut()) {
            if !block.is_null() {
                // SAFETY: By the invariant. A page that is still mapped has a reference of its own.
                unsafe { bindings::free_pages_exact(block.cast(), Self::BLOCK) };
            }
        }
    }
}

/// A [`SharedArray`] of any type, as the pages to map.
pub(crate) trait Mappable {
    /// How many bytes it takes in an address space.
    fn size(&self) -> usize;
    /// The page at the byte `offset`, with a new reference.
    fn page(&self, offset: usize) -> Result<*mut bindings::page>;
}

impl<T: Shared> Mappable for SharedArray<T> {
    fn size(&self) -> usize {
        self.blocks.len() * Self::BLOCK
    }

    fn page(&self, offset: usize) -> Result<*mut bindings::page> {
        let address = self
            .block(offset / Self::BLOCK)?
            .wrapping_byte_add(offset % Self::BLOCK);
        // SAFETY: The address is inside a block, whose pages `alloc_pages_exact` has split.
        Ok(unsafe { super::sys::helpers::vsched_get_page(address.cast()) })
    }
}
