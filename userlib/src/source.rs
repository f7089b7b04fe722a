// SPDX-License-Identifier: MIT OR Apache-2.0

//! Things in the kernel that wake tasks: watched files, links and probes.
//!
//! Nobody consumes a source's news, since several tasks may wait for it. A task notes the
//! [`Epoch`], tries its operation, and then waits for news since that epoch. Or else a source has
//! one [`Watcher`], which hears all its news whether or not a task waits.

use crate::carrier::{Carrier, Section};
use crate::ledger::Wait;
use crate::lock::Lock;
use crate::runtime::{Lane, Member};
use crate::task::task_of;
use crate::{Error, ErrorKind, Result};
use std::iter;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::*, fence};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use vsched_uapi::*;
use vsched_vdso::key::{Key, Target};

const BITS: usize = VSCHED_READY_GONE.ilog2() as usize + 1;
const GROUP: usize = 32;
const ARMED: u64 = 1 << VSCHED_INTEREST_ARMED_SHIFT;

/// A point in a source's history. The default is before all of it.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Epoch(pub(crate) u64);

/// Whose work a source is, and on which CPU.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) struct Place(u64);

impl Place {
    /// That of the calling code, were it to wait now.
    #[inline]
    pub(crate) fn here(member: &Member) -> Self {
        let me = Carrier::of(member);
        let cpu = u64::from(member.lane_near(me).cpu);
        Self(ARMED | cpu << VSCHED_INTEREST_CPU_SHIFT | u64::from(Carrier::target(me).0))
    }

    #[inline]
    pub(crate) fn cpu(self) -> u32 {
        (self.0 >> VSCHED_INTEREST_CPU_SHIFT) as u32 % VSCHED_MAX_CPUS
    }

    #[inline]
    pub(crate) fn priority(self) -> u32 {
        Target(self.0 as u32).priority()
    }
}

/// Hears a source's news.
pub(crate) trait Watcher: Send + Sync {
    /// Runs under the source's lock, and returns whom to wake. `news` may be 0. `priority` is that
    /// of the event which brought it, or more urgent; without an event it is `VSCHED_PRIORITIES`.
    fn notice(&self, section: &Section, news: u32, priority: u32) -> Option<Waker>;
}

struct Waiter {
    waker: Waker,
    /// The `VSCHED_READY_*` bits that it waits for, or 0 once it is to be woken.
    wanted: u32,
    target: Target,
    cpu: u32,
}

/// When each bit was last seen. A source mostly repeats its news, which then costs one store.
#[derive(Default)]
struct History {
    latest: u32,
    latest_at: Epoch,
    /// For the bits that are not in `latest`.
    earlier: [Epoch; BITS],
    /// The greatest of those.
    earlier_at: Epoch,
}

#[derive(Default)]
struct State {
    history: History,
    waiters: Vec<Waiter>,
    watcher: Option<Arc<dyn Watcher>>,
}

#[derive(Default)]
struct Slot {
    /// It changes under the lock.
    epoch: AtomicU64,
    state: Lock<State>,
}

/// A member's sources, by index.
pub(crate) struct Sources {
    groups: Box<[OnceLock<Box<[Slot; GROUP]>>]>,
    /// The indices that were given back, and the highest that was ever given out.
    free: Lock<(Vec<u32>, u32)>,
}

impl Sources {
    pub(crate) fn new() -> Self {
        let groups = iter::repeat_with(OnceLock::new).take(VSCHED_MAX_SOURCES as usize / GROUP);
        Self {
            groups: groups.collect(),
            free: Lock::default(),
        }
    }

    #[inline]
    fn slot(&self, index: u32) -> Option<&Slot> {
        Some(&self.groups.get(index as usize / GROUP)?.get()?[index as usize % GROUP])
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

impl History {
    #[inline]
    fn record(&mut self, news: u32, epoch: Epoch) {
        for bit in ones((self.latest & !news).into()) {
            (self.earlier[bit % BITS], self.earlier_at) = (self.latest_at, self.latest_at);
        }
        (self.latest, self.latest_at) = (news, epoch);
    }

    /// Those of `bits` that have come after `since`.
    #[inline]
    fn since(&self, bits: u32, since: Epoch) -> u32 {
        let latest = if self.latest_at > since {
            self.latest & bits
        } else {
            0
        };
        if self.earlier_at <= since {
            return latest;
        }
        let earlier = ones(bits.into()).filter(|&bit| self.earlier[bit % BITS] > since);
        earlier.fold(latest, |all, bit| all | 1 << bit)
    }
}

impl Waiter {
    /// Tells the module that the source is this waiter's work, if it has any of the bits `wanted`.
    #[inline]
    fn arm(&self, shared: &vsched_source, wanted: u32) {
        vsched_vdso::race::window();
        shared.ignored.store(!wanted, Relaxed);
        let place = u64::from(self.cpu) << VSCHED_INTEREST_CPU_SHIFT | u64::from(self.target.0);
        shared.interest.store(ARMED | place, Release);
        // We see the module's bits, or it sees our interest.
        fence(SeqCst);
    }
}

impl State {
    /// Tells the module whose work the source now is. `ready` must be read again afterwards.
    #[inline]
    fn arm(&self, shared: &vsched_source) {
        let waiting = || self.waiters.iter().filter(|waiter| waiter.wanted != 0);
        if let Some(best) = waiting().min_by_key(|waiter| waiter.target.priority()) {
            best.arm(shared, waiting().fold(0, |all, waiter| all | waiter.wanted));
        }
    }

    /// Adds `waiter` to those that there are. Returns one that is no longer needed.
    #[cold]
    fn add_another(&mut self, shared: &vsched_source, waiter: Waiter) -> Option<Waiter> {
        let is_same = |it: &Waiter| it.wanted == waiter.wanted && it.waker.will_wake(&waiter.waker);
        // A cancelled wait leaves its waker, which must not keep an ended task for good.
        let has_ended = |it: &Waiter| task_of(&it.waker).is_some_and(|task| task.has_ended());
        let find = |test: &dyn Fn(&Waiter) -> bool| self.waiters.iter().position(test);
        let stale = find(&is_same).or_else(|| find(&has_ended));
        let stale = stale.map(|index| self.waiters.swap_remove(index));
        self.waiters.push(waiter);
        self.arm(shared);
        stale
    }

    /// Takes out a waiter that is to be woken, and says whether there are others.
    #[inline]
    fn pop_due(&mut self) -> Option<(Waker, bool)> {
        let index = self.waiters.iter().rposition(|waiter| waiter.wanted == 0)?;
        Some((
            self.waiters.swap_remove(index).waker,
            !self.waiters.is_empty(),
        ))
    }
}

impl Slot {
    /// Records the source's news, and wakes those who wait for it or for any of `also`.
    #[inline(never)]
    fn harvest(&self, section: &Section, shared: &vsched_source, also: u32) {
        self.harvest_event(section, shared, also, VSCHED_PRIORITIES);
    }

    /// The same, for an event of `priority`.
    #[inline]
    fn harvest_event(
        &self,
        section: &Section,
        shared: &vsched_source,
        mut also: u32,
        priority: u32,
    ) {
        let mut due = self.state.within(section, |state| {
            if let Some(watcher) = &state.watcher {
                // We see the module's bits, or it sees our interest.
                shared.interest.fetch_or(ARMED, SeqCst);
                let news = shared.ready.swap(0, SeqCst);
                return Some((watcher.notice(section, news, priority)?, false));
            }
            loop {
                let news = shared.ready.swap(0, Acquire);
                if news != 0 {
                    let epoch = self.epoch.load(Relaxed) + 1;
                    self.epoch.store(epoch, Release);
                    state.history.record(news, Epoch(epoch));
                }
                let news = news | std::mem::take(&mut also);
                if matches!(&state.waiters[..], [only] if only.wanted & news != 0) {
                    break state.waiters.pop().map(|only| (only.waker, false));
                }
                let woken = state
                    .waiters
                    .iter_mut()
                    .filter(|waiter| waiter.wanted & news != 0);
                woken.for_each(|waiter| waiter.wanted = 0);
                state.arm(shared);
                if shared.ready.load(Relaxed) == 0 {
                    break state.pop_due();
                }
            }
        });
        while let Some((waker, has_more)) = due {
            waker.wake();
            due = has_more
                .then(|| self.state.within(section, State::pop_due))
                .flatten();
        }
    }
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
        let Some(group) = member.sources.groups.get(index as usize / GROUP) else {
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
        let (shared, waker) = (self.shared(), waker.clone());
        let section = Section::enter();
        let me = section.carrier_of(member);
        let lane = member.lane_near(me);
        let waiter = Waiter {
            waker,
            wanted,
            target: Carrier::target(me),
            cpu: lane.cpu,
        };
        let (news, stale) =
            slot.state
                .within(&section, |state| match state.history.since(wanted, since) {
                    0 if state.waiters.is_empty() => {
                        waiter.arm(shared, wanted);
                        state.waiters.push(waiter);
                        (0, None)
                    }
                    0 => (0, state.add_another(shared, waiter)),
                    news => (news, Some(waiter)),
                });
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
        state.history.since((1 << BITS) - 1, Epoch::default())
    }

    /// Has its events posted to `place` from now on.
    pub(crate) fn aim(&self, place: Place) {
        let shared = self.shared();
        shared.interest.store(place.0, Release);
        fence(SeqCst);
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

/// Wakes the tasks whose sources have fired on `lane`, the most urgent first.
pub(crate) fn drain(section: &Section, member: &Member, lane: &Lane) {
    let priority = Key::load(&lane.shared().event_key).priority();
    let shared = lane.shared();
    let best = shared.event_source.load(Relaxed) % VSCHED_MAX_SOURCES;
    let (word, bit) = (best as usize / 64, 1 << (best % 64));
    // The usual case is that it has fired alone.
    let (group, summary) = (&shared.source_groups[word / 64], 1 << (word % 64));
    group.fetch_and(!summary, Acquire);
    vsched_vdso::race::window();
    let fired = shared.sources[word].swap(0, Acquire);
    if fired & bit != 0 {
        harvest(section, member, best, priority);
    }
    let groups = shared.source_groups.iter().map(|group| group.load(Relaxed));
    if groups.fold(fired & !bit, |any, group| any | group) != 0 {
        drain_others(section, member, shared, (word, fired & !bit), priority);
    }
}

/// The rest of [`drain`], starting with a word of bits that it has taken.
#[inline(never)]
fn drain_others(
    section: &Section,
    member: &Member,
    lane: &vsched_lane,
    taken: (usize, u64),
    priority: u32,
) {
    let take = |word: &AtomicU64| match word.load(Relaxed) {
        0 => 0,
        _ => word.swap(0, Acquire),
    };
    let harvest_word = |(word, fired): (usize, u64)| {
        ones(fired).for_each(|bit| harvest(section, member, (word * 64 + bit) as u32, priority));
    };
    harvest_word(taken);
    for (group, words) in lane.source_groups.iter().enumerate() {
        for word in ones(take(words)).map(|word| group * 64 + word) {
            harvest_word((word, take(&lane.sources[word])));
        }
    }
}

#[inline(always)]
fn harvest(section: &Section, member: &Member, index: u32, priority: u32) {
    if let Some(slot) = member.sources.slot(index) {
        slot.harvest_event(section, member.source(index), 0, priority);
    }
}

/// Hears the sources that have fired at `place`, though their event is not yet due.
#[inline]
pub(crate) fn catch_up(member: &Member, place: Place) {
    let lane = member.lane(place.cpu());
    if lane.shared().events.load(Acquire) & VSCHED_EVENT_SOURCE != 0 {
        drain(&Section::enter(), member, lane);
    }
}

/// Wakes every waiter, because a lane has closed or the member has left.
#[cold]
pub(crate) fn wake_all(section: &Section, member: &Member) {
    let last = member.sources.free.lock().1;
    for index in 1..=last {
        let waited = member.sources.slot(index).filter(|slot| {
            let state = slot.state.lock();
            state.watcher.is_some() || !state.waiters.is_empty()
        });
        waited.inspect(|slot| slot.harvest(section, member.source(index), u32::MAX));
    }
}
