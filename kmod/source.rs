// SPDX-License-Identifier: GPL-2.0

//! Waking a member's tasks from the kernel.

use super::latency::Probe;
use super::link::{End, Listener};
use super::member::Member;
use super::sys::{ACCOUNTED, errno};
use super::watch::Watch;
use core::ptr::NonNull;
use kernel::prelude::*;
use kernel::rbtree::{Entry, RBTree, RBTreeNodeReservation};
use vsched_uapi::*;
use vsched_vdso::source::{self, Waiter};

/// What fires a source. It stops when it is dropped.
pub(crate) enum Binding {
    /// Holds the place of one that is being made or dropped.
    Changing,
    Watch(#[expect(dead_code)] Pin<KBox<Watch>>),
    Listener(Listener),
    End(End),
    Probe(Probe),
}

/// A member's bindings by source, until it leaves.
///
/// Leaving follows the address space, not the device's file. So a binding that leads back to that
/// file, as a socket does while the file is in flight on it, keeps nothing alive for good.
pub(crate) struct Bindings(Option<RBTree<u32, Binding>>);

impl Bindings {
    pub(crate) fn new() -> Self {
        Self(Some(RBTree::new()))
    }

    pub(crate) fn open(&mut self) -> Result<&mut RBTree<u32, Binding>> {
        self.0.as_mut().ok_or_else(errno::ENOTCONN)
    }

    pub(crate) fn get(&mut self, source: u32) -> Result<&mut Binding> {
        self.open()?.get_mut(&source).ok_or(ENOENT)
    }
}

/// One source of one member.
///
/// # Invariants
///
/// The member is valid while the source's binding exists, and for an RCU grace period after. A port
/// is used no longer than that.
#[derive(Clone, Copy)]
pub(crate) struct Port {
    pub(crate) member: NonNull<Member>,
    pub(crate) source: u32,
}

// SAFETY: It is a reference to a member, which is `Sync`.
unsafe impl Send for Port {}
// SAFETY: As above.
unsafe impl Sync for Port {}

impl Port {
    #[inline]
    pub(crate) fn member(&self) -> &Member {
        // SAFETY: By the invariant.
        unsafe { self.member.as_ref() }
    }

    pub(crate) fn fire(self, ready: u32) {
        self.member().fire(self.source, ready);
    }
}

impl Member {
    /// Binds `source` to what `make` returns. A source never has two bindings alive.
    ///
    /// Bindings are made and dropped under no lock: a file's `poll` may sleep for as long as it
    /// likes, and may take `mmap_lock`.
    pub(crate) fn bind(&self, source: u32, make: impl FnOnce(Port) -> Result<Binding>) -> Result {
        if source == 0 {
            return Err(EINVAL);
        }
        self.sources.populate(source)?;
        let place = RBTreeNodeReservation::new(ACCOUNTED)?;
        match self.bindings.lock().open()?.entry(source) {
            Entry::Vacant(entry) => entry.insert(Binding::Changing, place),
            Entry::Occupied(_) => return Err(EBUSY),
        };
        // INVARIANT: A member is freed a grace period after its last call, and after it has left.
        let member = self.into();
        let binding = make(Port { member, source }).inspect_err(|_| self.vacate(source))?;
        let mut bindings = self.bindings.lock();
        let place = bindings.get(source)?;
        *place = binding;
        Ok(())
    }

    /// `VSCHED_IOC_UNBIND`.
    pub(crate) fn unbind(&self, source: u32) -> Result {
        let binding = core::mem::replace(self.bindings.lock().get(source)?, Binding::Changing);
        if matches!(binding, Binding::Changing) {
            return Err(ENOENT);
        }
        drop(binding);
        self.vacate(source);
        Ok(())
    }

    fn vacate(&self, source: u32) {
        if let Ok(all) = self.bindings.lock().open() {
            all.remove(&source);
        }
    }

    /// Ends every binding, and refuses new ones.
    pub(crate) fn unbind_all(&self) {
        let all = self.bindings.lock().0.take();
        drop(all);
    }

    /// Adds `ready` to `source` and, if a task waits for it, publishes that task's key.
    ///
    /// It may be called in any context but NMI. The source's page must have been populated.
    pub(crate) fn fire(&self, source: u32, ready: u32) {
        let Some(waiter) = self.raise(source, ready, None) else {
            return;
        };
        if !self
            .lane(waiter.cpu)
            .is_some_and(|lane| waiter.is_covered(&lane.shared))
        {
            self.post(waiter.cpu, VSCHED_EVENT_SOURCE, waiter.target, source);
        }
    }

    /// The part of [`Self::fire`] that takes no lock. The event must then be posted to the waiter.
    #[inline]
    pub(crate) fn raise(&self, source: u32, ready: u32, loan: Option<u32>) -> Option<Waiter> {
        let lane = |cpu| Some(self.lane(cpu)?.shared);
        source::raise(self.sources.get(source)?, source, ready, loan, lane)
    }
}
