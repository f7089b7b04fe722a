// SPDX-License-Identifier: MIT OR Apache-2.0

//! What most tasks do without: a name, an affinity, and priority that others have lent.

use super::state::{PINNED, REPINNED};
use super::{Kind, RawTask, Task};
use crate::Priority;
use crate::carrier::{Carrier, Section};
use crate::ledger::{Account, Entry};
use crate::lock::Lock;
use crate::runtime::Member;
use std::ptr;
use std::sync::atomic::{Ordering::*, fence};
use vsched_uapi::VSCHED_TASK_BLOCKS;
use vsched_vdso::cpus::{CpuMask, SharedCpuMask};

#[derive(Default)]
pub(super) struct Extras {
    pub(super) name: Option<Box<str>>,
    entry: Option<Entry>,
    /// It counts while the task is `PINNED`.
    affinity: SharedCpuMask,
    /// The lock also orders changes of the task's priority.
    loans: Lock<Vec<Priority>>,
}

impl Extras {
    /// # Safety
    ///
    /// `member` must outlive the result.
    pub(super) unsafe fn new(
        member: &Member,
        name: Option<String>,
        kind: Kind,
        priority: Priority,
    ) -> Self {
        // SAFETY: The caller vouches for the member.
        let open = |name| unsafe { Entry::open(member, name, kind, priority) };
        Self {
            entry: name.as_deref().map(open),
            name: name.map(String::into_boxed_str),
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn account_number(&self) -> Option<u16> {
        self.entry.as_ref()?.number
    }
}

/// Priority that a task has been lent. It runs at least that urgently until this is dropped.
#[must_use = "the loan ends when this is dropped"]
#[derive(Debug)]
pub struct Loan(Task, Priority);

impl Task {
    /// Has the task run at `priority` or better, on behalf of work that waits for it.
    pub fn lend(&self, priority: Priority) -> Loan {
        self.0.reprioritize(|loans| loans.push(priority));
        Loan(self.clone(), priority)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.0.reprioritize(|loans| {
            if let Some(index) = loans.iter().position(|&loan| loan == self.1) {
                loans.swap_remove(index);
            }
        });
    }
}

impl RawTask {
    #[inline]
    pub(super) fn extras(&self) -> Option<&Extras> {
        // SAFETY: Once set, they live as long as the task.
        unsafe { self.header().extras.load(Acquire).as_ref() }
    }

    #[inline]
    pub(crate) fn account(&self) -> Option<Account<'_>> {
        Account::of(self.member(), self.account_number())
    }

    /// The number of its account, or 0.
    #[inline]
    pub(crate) fn account_number(self) -> u32 {
        self.header().account.load(Relaxed).into()
    }

    fn extras_or_new(&self) -> &Extras {
        self.extras().unwrap_or_else(|| {
            let new = Box::into_raw(Box::<Extras>::default());
            let earlier =
                self.header()
                    .extras
                    .compare_exchange(ptr::null_mut(), new, AcqRel, Acquire);
            // SAFETY: If another thread was first, nobody else has seen ours.
            unsafe {
                &*earlier
                    .map(|_| new)
                    .inspect_err(|_| drop(Box::from_raw(new)))
                    .unwrap_or_else(|it| it)
            }
        })
    }

    #[inline]
    pub(crate) fn affinity(self) -> Option<CpuMask> {
        let extras = self.is_pinned().then(|| self.extras())??;
        Some(CpuMask::load(&extras.affinity))
    }

    pub(super) fn pin(self, cpus: CpuMask) {
        cpus.store(&self.extras_or_new().affinity);
        self.header().state.set(PINNED | REPINNED);
    }

    pub(crate) fn recheck_affinity(self) {
        if self.is_pinned() {
            self.header().state.set(REPINNED);
        }
    }

    /// Applies `change`, to its loans or its base, wherever the task is.
    pub(super) fn reprioritize(self, change: impl FnOnce(&mut Vec<Priority>)) {
        let (member, node) = (self.member(), self.node());
        if member.host.is_inherited() {
            return;
        }
        let extras = self.extras_or_new();
        let section = Section::enter();
        let (old, new) = extras.loans.within(&section, |loans| {
            change(loans);
            let base = self.header().base.load(Relaxed);
            let new = loans.iter().map(|loan| loan.get()).fold(base, u16::min);
            let old = node.value.priority.load(Relaxed);
            let flags = old & VSCHED_TASK_BLOCKS as u16;
            node.value.priority.store(new | flags, Relaxed);
            if let Some(account) = self.account() {
                account.set_priority(new, base);
            }
            (old & !flags, new)
        });
        if new == old {
            return;
        }
        // We see the lane that it joins, or whoever queues it there sees the new priority.
        fence(SeqCst);
        let me = section.carrier_of(member).map(Carrier::shared);
        let lane = || member.lane(node.value.cpu.load(Relaxed).into());
        // SAFETY: We are in a section, and have done what `vsched.h` asks before the call.
        while unsafe { (member.calls.reprioritize)(lane().core(), me, node) } == 0 {}
        if new < old || Self::current() != Some(self) {
            // The timers, files and queues that it waits in must learn how urgent it now is.
            self.wake();
        }
    }
}
