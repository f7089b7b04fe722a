// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory that a case and its peers share.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{env, io, ptr};

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};

/// Holds the number of the inherited file that backs [`Shared`].
pub(super) const FD_VARIABLE: &str = "VSCHED_TEST_MEMORY";

/// What a case shares with its peers. It is all zero when the case starts.
#[repr(C)]
pub struct Shared {
    /// Flags and counters, for the case to use as it likes.
    pub words: [AtomicU64; 1024],
    /// What happened, in order.
    pub log: Log,
}

/// An append-only list. An append makes no system call, and takes effect in one instruction, so
/// a writer that is killed or stopped leaves no gap and holds nobody up.
#[repr(C)]
pub struct Log {
    /// No slot before this one is free.
    hint: AtomicUsize,
    /// Each entry plus one, or zero for a free slot.
    slots: [AtomicU64; Log::CAPACITY],
}

pub(super) fn create() -> io::Result<OwnedFd> {
    let file = memfd_create("shared", MemfdFlags::empty())?;
    ftruncate(&file, size_of::<Shared>() as u64)?;
    Ok(file)
}

/// The running case's shared memory. A process's first call maps it.
pub fn shared() -> &'static Shared {
    static SHARED: OnceLock<&Shared> = OnceLock::new();
    SHARED.get_or_init(|| {
        let fd = env::var(FD_VARIABLE).ok().and_then(|fd| fd.parse().ok());
        // SAFETY: The harness passed this descriptor down, and nothing owns or closes it.
        let file = unsafe { BorrowedFd::borrow_raw(fd.expect("not started by the harness")) };
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: The kernel picks a free address.
        let area = unsafe {
            mmap(
                ptr::null_mut(),
                size_of::<Shared>(),
                access,
                MapFlags::SHARED,
                file,
                0,
            )
        };
        // SAFETY: The mapping is aligned, large enough and never removed, and `Shared` holds only
        // atomic integers, for which any bits are valid.
        unsafe { &*area.expect("cannot map the shared memory").cast() }
    })
}

impl Log {
    /// The most entries that a log holds.
    pub const CAPACITY: usize = 1 << 20;

    /// Appends any number but `u64::MAX`.
    pub fn push(&self, entry: u64) {
        let stored = entry.checked_add(1).expect("u64::MAX cannot be logged");
        let index = (self.hint.load(SeqCst)..Self::CAPACITY)
            .find(|&index| {
                self.slots[index]
                    .compare_exchange(0, stored, SeqCst, SeqCst)
                    .is_ok()
            })
            .expect("the log is full");
        self.hint.fetch_max(index + 1, SeqCst);
    }

    /// The entries so far, oldest first.
    pub fn entries(&self) -> Vec<u64> {
        self.slots
            .iter()
            .map_while(|slot| slot.load(SeqCst).checked_sub(1))
            .collect()
    }

    /// Appends a text of up to 8 bytes.
    pub fn push_label(&self, label: &str) {
        let mut bytes = [0; 8];
        assert!(
            label.len() <= bytes.len(),
            "{label:?} is longer than 8 bytes"
        );
        bytes[..label.len()].copy_from_slice(label.as_bytes());
        self.push(u64::from_le_bytes(bytes));
    }

    /// The entries so far, read as labels.
    pub fn labels(&self) -> Vec<String> {
        let label = |entry: u64| String::from_utf8_lossy(&entry.to_le_bytes()).replace('\0', "");
        self.entries().into_iter().map(label).collect()
    }
}
