// SPDX-License-Identifier: MIT OR Apache-2.0

//! What can be sent, and how it is copied to and from memory that a peer may change at any time.

use crate::{Error, ErrorKind, Result};
use std::borrow::Borrow;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{any, slice};
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

/// What a channel or a call carries: [`Bytes`], or plain data.
///
/// Plain data is any type that derives zerocopy's `IntoBytes`, `Immutable`, and `FromBytes` or
/// `TryFromBytes`. Each value is checked on receipt. Two ends agree on a type if it has the same
/// size, alignment and name, leaving out crates and modules.
pub trait Message: sealed::Sealed + 'static {
    /// What is sent.
    type Data: ?Sized;
    /// What is received.
    type Owned: Borrow<Self::Data>;
    /// The least size of a message, in bytes.
    const MIN: usize;
    /// The greatest.
    const MAX: usize;

    #[doc(hidden)]
    fn write(data: &Self::Data, draft: &mut Draft<'_>) -> Result<()>;
    #[doc(hidden)]
    fn read(view: View<'_>) -> Result<Self::Owned>;
}

mod sealed {
    pub trait Sealed {}
}

/// Stands for byte slices of up to `MAX` bytes. They are sent as `&[u8]`, and arrive as `Vec<u8>`.
#[derive(Debug)]
pub enum Bytes<const MAX: usize> {}

impl<const MAX: usize> sealed::Sealed for Bytes<MAX> {}

impl<const MAX: usize> Message for Bytes<MAX> {
    type Data = [u8];
    type Owned = Vec<u8>;
    const MIN: usize = 0;
    const MAX: usize = MAX;

    #[inline]
    fn write(data: &[u8], draft: &mut Draft<'_>) -> Result<()> {
        draft.write_at(0, data)
    }

    #[inline]
    fn read(view: View<'_>) -> Result<Vec<u8>> {
        Ok(view.to_vec())
    }
}

impl<T: TryFromBytes + IntoBytes + Immutable> sealed::Sealed for T {}

impl<T: TryFromBytes + IntoBytes + Immutable + 'static> Message for T {
    type Data = T;
    type Owned = T;
    const MIN: usize = size_of::<T>();
    const MAX: usize = size_of::<T>();

    #[inline]
    fn write(data: &T, draft: &mut Draft<'_>) -> Result<()> {
        draft.set(0, data)
    }

    #[inline]
    fn read(view: View<'_>) -> Result<T> {
        view.get(0)
    }
}

/// The name of `T` without its paths, so that each program may declare it.
pub(super) fn describe<T: Message>() -> String {
    let parts =
        any::type_name::<T>().split_inclusive(|it: char| !it.is_alphanumeric() && it != '_');
    let name: String = parts.filter(|part| !part.ends_with(':')).collect();
    format!("{name} of {} bytes aligned to {}", T::MAX, align_of::<T>())
}

/// A message where it lies, in shared memory.
///
/// A faulty peer could change it meanwhile, so the safe methods copy out the part that they give.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    start: NonNull<u8>,
    len: usize,
    slot: PhantomData<&'a [AtomicU64]>,
}

/// The place of a message that is being written, in shared memory. It holds an earlier one's bytes.
///
/// Plain data is always sent whole. [`Bytes`] are sent as far as the last one written.
#[derive(Debug)]
pub struct Draft<'a> {
    room: View<'a>,
    len: usize,
}

// SAFETY: It is used only as a slice of atomics would be.
unsafe impl Send for View<'_> {}
// SAFETY: As above.
unsafe impl Sync for View<'_> {}

impl<'a> View<'a> {
    /// # Safety
    ///
    /// `start` must be aligned to 8, and `len` bytes from it must stay mapped for `'a`.
    #[inline]
    pub(super) unsafe fn new(start: NonNull<u8>, len: usize) -> Self {
        // SAFETY: The caller vouches for it.
        unsafe { std::hint::assert_unchecked(start.cast::<u64>().is_aligned()) };
        Self {
            start,
            len,
            slot: PhantomData,
        }
    }

    /// Its size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Fills `buffer` with the bytes from `offset`. It fails if they go past the end.
    #[inline]
    pub fn read_at(&self, offset: usize, buffer: &mut [u8]) -> Result<()> {
        let from = self.range(offset, buffer.len())?;
        // SAFETY: Both ranges are that long.
        unsafe { copy(from, buffer.as_mut_ptr(), buffer.len()) };
        Ok(())
    }

    /// The value at `offset`. It fails if that goes past the end, or is not a valid `T`.
    #[inline]
    pub fn get<T: TryFromBytes>(&self, offset: usize) -> Result<T> {
        let from = self.range(offset, size_of::<T>())?;
        let mut value = MaybeUninit::<T>::uninit();
        let to = value.as_mut_ptr().cast::<u8>();
        // SAFETY: Both ranges hold a `T`, and either way of copying fills `value`.
        let bytes = unsafe {
            match words::<T>(from) {
                Some(words) => (words.iter().enumerate()).for_each(|(index, word)| {
                    to.cast::<u64>().add(index).write(word.load(Relaxed))
                }),
                None => copy(from, to, size_of::<T>()),
            }
            slice::from_raw_parts(to, size_of::<T>())
        };
        T::try_read_from_bytes(bytes).map_err(|_| invalid(any::type_name::<T>()))
    }

    /// A copy of it.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len);
        // SAFETY: Both ranges are that long, and the copy fills the vector's.
        unsafe {
            copy(self.start.as_ptr(), bytes.as_mut_ptr(), self.len);
            bytes.set_len(self.len);
        }
        bytes
    }

    /// Its bytes, with no copy. They are aligned to 8.
    ///
    /// # Safety
    ///
    /// The peer must not write them meanwhile. One that uses only this library's safe API never does.
    #[inline]
    pub unsafe fn as_bytes(&self) -> &'a [u8] {
        // SAFETY: They are mapped, and the caller vouches that they do not change.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    #[inline]
    fn range(&self, offset: usize, len: usize) -> Result<*mut u8> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(self.start.as_ptr().wrapping_add(offset)),
            _ => Err(out_of_range(offset, len, self.len)),
        }
    }
}

impl<'a> Draft<'a> {
    #[inline]
    pub(super) fn new(room: View<'a>, len: usize) -> Self {
        Self { room, len }
    }

    #[inline]
    pub(super) fn written(&self) -> usize {
        self.len
    }

    /// The most bytes that it holds.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.room.len
    }

    /// Puts `bytes` at `offset`. It fails if they go past the capacity.
    #[inline]
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.claim(offset, bytes.len())?;
        // SAFETY: Both ranges are that long.
        unsafe { copy(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    /// Puts `value` at `offset`. It fails if that goes past the capacity.
    #[inline]
    pub fn set<T: IntoBytes + Immutable>(&mut self, offset: usize, value: &T) -> Result<()> {
        let to = self.claim(offset, size_of::<T>())?;
        let from = value.as_bytes().as_ptr();
        // SAFETY: Both ranges hold a `T`, which has no padding.
        unsafe {
            match words::<T>(to) {
                Some(words) => (words.iter().enumerate()).for_each(|(index, word)| {
                    word.store(from.cast::<u64>().add(index).read(), Relaxed)
                }),
                None => copy(from, to, size_of::<T>()),
            }
        }
        Ok(())
    }

    /// Its first `len` bytes, which count as written. They are aligned to 8.
    ///
    /// # Safety
    ///
    /// The peer must not touch them meanwhile. One that uses only this library's safe API never does.
    #[inline]
    pub unsafe fn as_mut_bytes(&mut self, len: usize) -> Result<&mut [u8]> {
        let start = self.claim(0, len)?;
        // SAFETY: They are mapped, and the caller vouches that they are ours alone.
        Ok(unsafe { slice::from_raw_parts_mut(start, len) })
    }

    #[inline]
    fn claim(&mut self, offset: usize, len: usize) -> Result<*mut u8> {
        let start = self.room.range(offset, len)?;
        self.len = self.len.max(offset + len);
        Ok(start)
    }
}

/// The `T` at `shared` as words, if it is small and made of them.
///
/// # Safety
///
/// It must stay mapped for `'a`.
#[inline(always)]
unsafe fn words<'a, T>(shared: *mut u8) -> Option<&'a [AtomicU64]> {
    let start = shared.cast::<AtomicU64>();
    let is_words = align_of::<T>() >= 8 && size_of::<T>() <= 256 && start.is_aligned();
    // SAFETY: It is aligned, and a size is a multiple of the alignment.
    is_words.then(|| unsafe { slice::from_raw_parts(start, size_of::<T>() / 8) })
}

/// `memcpy` behind a pointer that the compiler cannot follow. It must take that for foreign code
/// which copies atomic bytes, so it never reads the source again or assumes that it holds still.
///
/// # Safety
///
/// Both ranges must be valid for `len` bytes, and apart.
#[inline]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    static MEMCPY: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void =
        libc::memcpy;
    // SAFETY: The caller vouches for the ranges.
    unsafe { (&raw const MEMCPY).read_volatile()(to.cast(), from.cast(), len) };
}

#[cold]
fn out_of_range(offset: usize, len: usize, size: usize) -> Error {
    Error::invalid(format!(
        "{len} bytes at offset {offset} do not fit in a message of {size}: use fewer, or a larger message type"
    ))
}

#[cold]
fn invalid(name: &str) -> Error {
    let text = format!("a peer sent bytes that are no valid {name}: declare it alike at both ends");
    Error::new(ErrorKind::Corrupt, text)
}
