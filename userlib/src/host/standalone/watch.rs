// SPDX-License-Identifier: MIT OR Apache-2.0

//! Files whose wake-ups fire a source, through the epoll of a keeper.

use super::domain::Domain;
use super::thread::current_cpu;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::io::Errno;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use vsched_uapi::*;
use vsched_vdso::cpus::CpuMask;

struct Watch {
    /// A duplicate, since epoll knows a file by its number and the caller may reuse its own.
    fd: OwnedFd,
    /// The keeper that has it.
    cpu: u32,
    /// Its epoll data: the source, below a number that the source's earlier watches did not have.
    token: u64,
}

#[derive(Default)]
pub(super) struct Watches {
    by_source: Vec<Option<Watch>>,
    made: u32,
}

impl Domain {
    fn epoll(&self, cpu: u32) -> Option<&OwnedFd> {
        Some(&self.run_queue(cpu)?.bell.as_ref()?.epoll)
    }

    /// `VSCHED_IOC_WATCH`.
    pub(super) fn watch(&self, source: u32, fd: RawFd) -> Result<(), Errno> {
        if self.is_closed() {
            return Err(Errno::NOTCONN);
        }
        let near = self.run_queue(current_cpu());
        let cpu = near
            .or_else(|| self.run_queues().next())
            .ok_or(Errno::INVAL)?
            .cpu;
        let epoll = self.epoll(cpu).ok_or(Errno::INVAL)?;
        // SAFETY: The caller keeps the file open during the call.
        let fd = rustix::io::fcntl_dupfd_cloexec(unsafe { BorrowedFd::borrow_raw(fd) }, 0)?;

        // Held throughout, since the keeper may get the first event at once.
        let mut watches = self.watches.lock();
        watches.made = watches.made.wrapping_add(1);
        let token = u64::from(watches.made) << 32 | u64::from(source);
        let wanted = EventFlags::from_bits_retain(VSCHED_READY_POLL) & EventFlags::all();
        epoll::add(
            epoll,
            &fd,
            EventData::new_u64(token),
            wanted | EventFlags::ET,
        )?;

        let length = watches.by_source.len().max(source as usize + 1);
        watches.by_source.resize_with(length, || None);
        watches.by_source[source as usize] = Some(Watch { fd, cpu, token });
        Ok(())
    }

    /// `VSCHED_IOC_UNBIND`. The source does not fire once this has returned.
    pub(super) fn unwatch(&self, source: u32) -> Result<(), Errno> {
        let watch = self
            .watches
            .lock()
            .by_source
            .get_mut(source as usize)
            .and_then(Option::take);
        let watch = watch.ok_or(Errno::NOENT)?;
        epoll::delete(self.epoll(watch.cpu).ok_or(Errno::INVAL)?, &watch.fd)
    }

    /// Fires the sources behind `events`, and only then lets their tasks run, most urgent first.
    pub(super) fn fire_watches(&self, events: &[Event]) {
        let watches = self.watches.lock();
        let fire = |&Event { flags, data, .. }: &Event| {
            let source = data.u64() as u32;
            let watch = watches.by_source.get(source as usize)?.as_ref();
            watch.filter(|watch| watch.token == data.u64())?;
            self.fire(source, flags.bits() & VSCHED_READY_POLL)
        };
        let cpus: CpuMask = events.iter().filter_map(fire).collect();
        drop(watches);
        for cpu in cpus.iter() {
            // It fails only once the runtime has shut down.
            let _ = self.kick(cpu, 0);
        }
    }
}
