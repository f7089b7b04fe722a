// SPDX-License-Identifier: MIT OR Apache-2.0

//! Anonymous memory, which costs nothing until it is touched.

use crate::{Error, ErrorKind, Result};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use std::ptr::{self, NonNull};

/// A private mapping that starts as zeros.
pub(crate) struct Pages {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: It owns its memory, and gives out only raw pointers to it.
unsafe impl Send for Pages {}
// SAFETY: As above.
unsafe impl Sync for Pages {}

impl Pages {
    pub(crate) fn new(size: usize) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // `STACK` keeps huge pages out, which would make a touch cost 2 MB.
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::STACK;
        // SAFETY: The kernel picks a free address.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), size, access, flags) };
        let start = start.map_err(|cause| {
            let text = format!(
                "cannot map {size} bytes: {cause}; raise RLIMIT_AS, RLIMIT_MEMLOCK or vm.max_map_count"
            );
            Error::new(ErrorKind::Limit, text)
        })?;
        let start = NonNull::new(start.cast()).expect("the kernel never maps address 0");
        Ok(Self { start, size })
    }

    #[inline]
    pub(crate) fn start<T>(&self) -> NonNull<T> {
        self.start.cast()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and no pointer into it may outlive `self`.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.size) };
    }
}
