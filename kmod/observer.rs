// SPDX-License-Identifier: GPL-2.0

//! Finding members, for tools that read their pages.

use super::mapping;
use super::member::Member;
use super::sys::{self, Thread, errno};
use core::sync::atomic::Ordering::Relaxed;
use kernel::sync::{Arc, global_lock};
use kernel::{prelude::*, task::Kuid};
use vsched_uapi::*;

global_lock! {
    // SAFETY: The module's `init` initialises it before anything can use it.
    pub(crate) unsafe(uninit) static ROLL: Mutex<Roll> = Roll::new();
}

/// Every process that is a member.
pub(crate) struct Roll {
    /// By id.
    entries: KVVec<Entry>,
    last_id: u64,
}

struct Entry {
    id: u64,
    member: Arc<Member>,
    user: Kuid,
    /// Its address space. Only for comparing.
    mm: usize,
}

impl Roll {
    pub(crate) const fn new() -> Self {
        Self {
            entries: KVVec::new(),
            last_id: 0,
        }
    }

    /// Lists `member` as the calling process.
    pub(crate) fn add(&mut self, member: Arc<Member>) -> Result {
        self.last_id += 1;
        let entry = Entry {
            id: self.last_id,
            member,
            user: Kuid::current_euid(),
            mm: Thread::current().mm().addr(),
        };
        Ok(self.entries.push(entry, GFP_KERNEL)?)
    }

    pub(crate) fn remove(&mut self, member: &Member) {
        sys::prune(&mut self.entries, |entry| {
            !core::ptr::eq(&*entry.member, member)
        });
    }

    /// The next member that the caller may see, which it describes in `request`.
    ///
    /// Sharing a domain is not enough, since a member's pages hold its addresses.
    pub(crate) fn next(&self, request: &mut vsched_observe) -> Result<Arc<Member>> {
        let (user, namespace) = (Kuid::current_euid(), sys::ipc_namespace());
        let seen = self.entries.partition_point(|entry| entry.id <= request.id);
        let entry = self.entries.iter().skip(seen).find(|entry| {
            let is_own = || entry.user == user && entry.member.process.is_open_to_caller(entry.mm);
            entry.member.domain.is_in(namespace) && (is_own() || sys::is_administrator())
        });
        let entry = entry.ok_or(ENOENT)?;
        request.id = entry.id;
        request.pid = entry.member.process.id();
        request.user = entry.user.into_uid_in_current_ns();
        entry.member.domain.describe(request);
        mapping::describe(&entry.member, request);
        Ok(entry.member.clone())
    }
}

impl Member {
    /// `VSCHED_IOC_TRACE`.
    pub(crate) fn trace(&self, until: u64) -> Result<u32> {
        if self.has_left() {
            return Err(errno::ENOTCONN());
        }
        let domain = &self.domain;
        if until != 0 {
            for queue in (0..domain.cpus()).filter_map(|cpu| domain.queues.get(cpu)) {
                queue.traced_until.store(until, Relaxed);
            }
        }
        Ok(domain.members())
    }
}
