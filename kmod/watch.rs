// SPDX-License-Identifier: GPL-2.0

//! A file whose wake-ups fire a source.
//!
//! The callback runs under the lock of the file's wait queue. It never polls, and wakes no wait
//! queue in turn, so no nesting of epoll files and watches can close a loop of locks.

use super::member::Member;
use super::quota::Ticket;
use super::source::{Binding, Port};
use super::sys::{ACCOUNTED, errno, helpers};
use core::cell::Cell;
use core::ptr::{from_ref, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering::*};
use kernel::ffi::{c_int, c_uint, c_void};
use kernel::fs::{File, LocalFile};
use kernel::sync::{aref::ARef, rcu};
use kernel::types::Opaque;
use kernel::{bindings, container_of, prelude::*};
use vsched_uapi::*;

/// In a wake-up: the wait queue is about to be freed, though the file lives on.
const POLLFREE: u32 = 0x4000;

/// # Invariants
///
/// It does not move once a hook is in use.
pub(crate) struct Watch {
    /// Some files have one queue for readers and one for writers.
    hooks: [Hook; 2],
    port: Port,
    file: ARef<File>,
    _ticket: Ticket,
}

// SAFETY: A hook's entry is used only under the lock of its queue.
unsafe impl Send for Watch {}

/// # Invariants
///
/// Unless `queue` is null, `entry` is on it and leads to the watch. A queue stays valid while its
/// file is open or, if it sends `POLLFREE`, for an RCU grace period after that.
struct Hook {
    entry: Opaque<bindings::wait_queue_entry>,
    queue: AtomicPtr<bindings::wait_queue_head>,
}

/// What the file's `poll` reports its wait queues to.
struct Table<'a> {
    table: Opaque<bindings::poll_table_struct>,
    watch: &'a Watch,
    queues: Cell<usize>,
}

impl Member {
    /// `VSCHED_IOC_WATCH`.
    pub(crate) fn watch(&self, source: u32, fd: u32) -> Result {
        self.bind(source, |port| {
            // SAFETY: An ioctl does not use `fdget_pos`.
            let file = unsafe { LocalFile::assume_no_fdget_pos(LocalFile::fget(fd)?) };
            let hook = || Hook {
                entry: Opaque::zeroed(),
                queue: AtomicPtr::default(),
            };
            let watch = Watch {
                hooks: [hook(), hook()],
                port,
                file,
                _ticket: Ticket::take()?,
            };
            let watch = KBox::pin(watch, ACCOUNTED)?;
            port.fire(watch.as_ref().start()? & VSCHED_READY_POLL);
            Ok(Binding::Watch(watch))
        })
    }
}

impl Watch {
    /// Hooks the file's wait queues, and returns what is ready now.
    fn start(self: Pin<&Self>) -> Result<u32> {
        let file = self.file.as_ptr();
        // SAFETY: An open file has its operations. Those of vsched's own files have no `poll`.
        let poll = unsafe { (*(*file).f_op).poll }.ok_or(EPERM)?;
        let table = Table {
            table: Opaque::new(bindings::poll_table_struct {
                _qproc: Some(Self::on_queue),
                _key: !0,
            }),
            watch: &self,
            queues: Cell::new(0),
        };
        // SAFETY: The file is open, and the table is used only during the call.
        let ready = unsafe { poll(file, table.table.get()) };
        if table.queues.get() > self.hooks.len() {
            return Err(errno::EOPNOTSUPP());
        }
        Ok(ready)
    }

    /// # Safety
    ///
    /// It may be called only by the `poll` that [`Self::start`] calls, with that table.
    unsafe extern "C" fn on_queue(
        _: *mut bindings::file,
        queue: *mut bindings::wait_queue_head,
        table: *mut bindings::poll_table_struct,
    ) {
        // SAFETY: The caller vouches for the table.
        let table = unsafe { &*container_of!(Opaque::cast_from(table), Table<'_>, table) };
        let index = table.queues.replace(table.queues.get() + 1);
        let Some(hook) = table.watch.hooks.get(index) else {
            return;
        };
        let entry = hook.entry.get();
        // INVARIANT: Nothing reads the queue before the entry is on it.
        hook.queue.store(queue, Relaxed);
        // SAFETY: The entry is unused and pinned, and `poll` passes a valid queue.
        unsafe {
            (*entry).private = from_ref(table.watch).cast_mut().cast();
            (*entry).func = Some(Self::on_wake);
            bindings::add_wait_queue(queue, entry);
        }
    }

    /// # Safety
    ///
    /// `entry` must be a hook's, and the caller must hold the lock of the queue that it is on.
    unsafe extern "C" fn on_wake(
        entry: *mut bindings::wait_queue_entry,
        _mode: c_uint,
        _flags: c_int,
        key: *mut c_void,
    ) -> c_int {
        let key = key.addr() as u32;
        let ready = if key == 0 { !0 } else { key } & VSCHED_READY_POLL & !POLLFREE;
        // SAFETY: Dropping the watch waits for the queue's lock.
        unsafe { (*(*entry).private.cast::<Self>()).port }.fire(ready);
        if key & POLLFREE != 0 {
            // SAFETY: As above, up to the store, from which on the watch may be freed. The entry
            // is left linked to itself, since a `drop` that saw the queue will remove it again.
            unsafe {
                helpers::vsched_unlink_wait(entry);
                let hook = container_of!(Opaque::cast_from(entry), Hook, entry);
                (*hook).queue.store(null_mut(), Release);
            }
        }
        0
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _reading = rcu::read_lock();
        for hook in &self.hooks {
            let queue = hook.queue.load(Acquire);
            if !queue.is_null() {
                // SAFETY: By the invariant, since the file is still open and RCU is held off.
                unsafe { bindings::remove_wait_queue(queue, hook.entry.get()) };
            }
        }
    }
}
