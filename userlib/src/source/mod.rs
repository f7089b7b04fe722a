// SPDX-License-Identifier: MIT OR Apache-2.0

//! Things in the kernel that wake tasks: watched files, links and probes.
//!
//! Nobody consumes a source's news, since several tasks may wait for it. A task notes the
//! [`Epoch`], tries its operation, and then waits for news since that epoch. Or else a source has
//! one [`Watcher`], which hears all its news whether or not a task waits.

mod drain;
mod history;
mod place;
mod slot;

use crate::carrier::{Carrier, Section};
use crate::ledger::Wait;
use crate::lock::Lock;
use crate::runtime::Member;
use crate::task::clone_waker;
use crate::{Error, ErrorKind, Result};
use slot::{Slot, Waiter};
use std::iter;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::*;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use vsched_uapi::*;

pub(crate) use drain::{catch_up, drain, wake_all};
pub(crate) use history::Epoch;
pub(crate) use place::Place;
pub(crate) use slot::Watcher;

const GROUP: usize = 32;

type Group = OnceLock<Box<[Slot; GROUP]>>;

/// A member's sources, by index.
#[derive(Default)]
pub(crate) struct Sources {
    /// Made for the first source, since it takes several pages.
    groups: OnceLock<Box<[Group]>>,
    /// The indices that were given back, and the highest that was ever given out.
    free: Lock<(Vec<u32>, u32)>,
}

impl Sources {
    fn groups(&self) -> &[Group] {
        let groups = iter::repeat_with(Group::new).take(VSCHED_MAX_SOURCES as usize / GROUP);
        self.groups.get_or_init(|| groups.collect())
    }

    #[inline]
    fn slot(&self, index: u32) -> Option<&Slot> {
        let group = self.groups.get()?.get(index as usize / GROUP)?;
        Some(&group.get()?[index as usize % GROUP])
    }
}

/// The positions of the bits that are set.
#[inline]
fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(bit as usize)
    })
}

/// One source. Dropping it unbinds it.
pub(crate) struct Source {
    member: Arc<Member>,
    index: u32,
    slot: NonNull<Slot>,
    shared: NonNull<vsched_source>,
}

// SAFETY: The pointers are borrows from the member, which is `Sync`.
unsafe impl Send for Source {}
// SAFETY: As above.
unsafe impl Sync for Source {}

impl Source {
    /// Takes a free index, and has `bind` make the call that binds it.
    pub(crate) fn bind(member: &Member, bind: impl FnOnce(u32) -> Result<()>) -> Result<Self> {
        member.check_running()?;
        let mut free = member.sources.free.lock();
        let index = free.0.pop().unwrap_or(free.1 + 1);
        let Some(group) = member.sources.groups().get(index as usize / GROUP) else {
            let text = format!(
                "a process has at most {} watched files and links: close some",
                VSCHED_MAX_SOURCES - 1
            );
            return Err(Error::new(ErrorKind::Limit, text));
        };
        free.1 = free.1.max(index);
        let slot = NonNull::from(&group.get_or_init(Box::default)[index as usize % GROUP]);
        drop(free);
        bind(index).inspect_err(|_| member.sources.free.lock().0.push(index))?;
        Ok(Self {
            member: member.share(),
            index,
            slot,
            shared: member.source(index).into(),
        })
    }

    #[inline]
    pub(crate) fn member(&self) -> &Member {
        &self.member
    }

    #[inline]
    pub(crate) fn index(&self) -> u32 {
        self.index
    }

    #[inline]
    fn slot(&self) -> &Slot {
        // SAFETY: It lives as long as the member.
        unsafe { self.slot.as_ref() }
    }

    /// A forked child does not have it.
    #[inline]
    fn shared(&self) -> &vsched_source {
        // SAFETY: It lives as long as the member.
        unsafe { self.shared.as_ref() }
    }

    /// The present. All that has happened so far comes before it.
    #[inline]
    pub(crate) fn now(&self) -> Epoch {
        if !self.member.host.is_inherited() {
            let shared = self.shared();
            if shared.ready.load(Relaxed) != 0 {
                self.catch_up();
            }
        }
        Epoch(self.slot().epoch.load(Acquire))
    }

    #[inline(never)]
    fn catch_up(&self) {
        self.slot().harvest(&Section::enter(), self.shared(), 0);
    }

    /// Whether any of `bits` has come between `since` and the last call of [`Self::now`].
    #[inline]
    pub(crate) fn has_seen(&self, bits: u32, since: Epoch) -> bool {
        // A forked child must not take the lock.
        self.member.host.is_inherited() || self.slot().state.lock().history.since(bits, since) != 0
    }

    /// Gives those of the bits `wanted` that have come after `since`, once there are any.
    #[inline]
    pub(crate) fn poll_since(
        &self,
        context: &mut Context<'_>,
        wanted: u32,
        since: Epoch,
    ) -> Poll<Result<u32>> {
        let (member, slot, waker) = (self.member(), self.slot(), context.waker());
        member.check_running()?;
        let (shared, waker) = (self.shared(), clone_waker(waker));
        let section = Section::enter();
        let me = section.carrier_of(member);
        let lane = member.lane_near(me);
        let place = Place::new(lane.cpu, Carrier::target(me));
        let (news, stale) = slot.state.within(
            &section,
            #[inline(always)]
            |state| match state.history.since(wanted, since) {
                0 => (
                    0,
                    state.add(
                        shared,
                        Waiter {
                            waker,
                            wanted,
                            place,
                        },
                    ),
                ),
                news => (news, Some(waker)),
            },
        );
        if news != 0 {
            drop(section);
            return Poll::Ready(Ok(news));
        }
        if let Some(me) = me {
            me.note_wait(|| Wait::Source(self.index, wanted));
        }
        // Either of these wakes the caller, if it must look again.
        if !lane.is_open() || member.check_running().is_err() {
            slot.harvest(&section, shared, u32::MAX);
        } else if shared.ready.load(Relaxed) != 0 {
            slot.harvest(&section, shared, 0);
        }
        drop(section);
        drop(stale);
        Poll::Pending
    }
}

/// For a source with a watcher.
impl Source {
    /// Gives all further news to `watcher`, and returns what has come before. [`Self::aim`] must follow.
    pub(crate) fn watch(&self, watcher: Arc<dyn Watcher>) -> u32 {
        let mut state = self.slot().state.lock();
        state.watcher = Some(watcher);
        self.shared().ignored.store(0, Relaxed);
        state.history.all()
    }

    /// Has its events posted to `place` from now on.
    pub(crate) fn aim(&self, place: Place) {
        let shared = self.shared();
        place.arm(shared);
        // The event for these bits may be starved, or in a lane that has closed.
        if self.unheard() != 0 {
            self.slot().harvest(&Section::enter(), shared, 0);
        }
    }

    /// The caller has left its waker with the watcher. Wakes it if `place` has lost its carriers.
    #[inline(always)]
    pub(crate) fn note_wait(&self, place: Place, context: &Context<'_>) {
        let member = self.member();
        if let Some(me) = Carrier::of(member) {
            me.note_wait(|| Wait::Source(self.index, VSCHED_READY_BELL));
        }
        if !member.lane(place.cpu()).is_open() || member.has_left() {
            context.waker().wake_by_ref();
        }
    }

    /// The news that its watcher has yet to hear.
    #[inline]
    pub(crate) fn unheard(&self) -> u32 {
        self.shared().ready.load(Acquire)
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        let member = self.member();
        if member.host.is_inherited() {
            return;
        }
        member.host.unbind(self.index);
        let (shared, mut state) = (self.shared(), self.slot().state.lock());
        // Under the lock, or an event that is still pending would pass old news to the next owner.
        shared.interest.store(0, Relaxed);
        shared.ready.store(0, Relaxed);
        let earlier = std::mem::take(&mut *state);
        drop(state);
        member.sources.free.lock().0.push(self.index);
        drop(earlier);
    }
}
