// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The arbiter's own records of carriers and lanes.

use crate::key::{Key, Target};
use crate::node::{Node, Ptr};
use crate::ring::Ring;
use crate::sync::{AtomicBool, AtomicU32, Ordering::*};
use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::AtomicPtr;
use vsched_uapi::*;

/// Leads from a node back to the record that it is part of.
pub(super) type Owner<T> = Cell<Option<Ptr<T>>>;

/// Whose claim a ranked key is: one of the two is set.
#[derive(Default)]
pub(super) struct Claim {
    pub(super) seat: Owner<Seat>,
    pub(super) lane: Owner<LaneSeat>,
}

/// The list that a seat is in.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(super) enum List {
    #[default]
    None,
    Spares,
    Parked,
    Strays,
    Blocked,
}

/// A pointer to a field of `owner`.
#[inline]
fn project<T, F>(owner: Ptr<T>, field: impl FnOnce(&T) -> &F) -> Ptr<F> {
    // SAFETY: A field lives as long as its owner, under the same lock.
    unsafe { Ptr::new(field(&owner).into()) }
}

/// A carrier. The lock of the arbiter on [`Seat::cpu`] guards its cells.
pub struct Seat {
    /// Its shared words.
    pub shared: Ptr<vsched_carrier>,
    /// Changes only under the lock of the CPU that it names, so check it again after locking.
    pub cpu: AtomicU32,
    /// Whether its hand-off is over: it was granted the baton, or retired.
    pub is_released: AtomicBool,
    pub(super) id: u32,
    pub(super) thread: Cell<usize>,
    /// `None` while the seat is free.
    pub(super) lane: Owner<LaneSeat>,
    pub(super) is_waiting: Cell<bool>,
    pub(super) is_blocked: Cell<bool>,
    pub(super) is_ranked: Cell<bool>,
    pub(super) list: Cell<List>,
    /// The key that the last tick found it running, and how many ticks have.
    pub(super) slice: Cell<(Key, u32)>,
    /// The number of the last share that it got.
    pub(super) shared_at: Cell<u64>,
    pub(super) claim: Node<Key, Claim>,
    link: Node<(), Owner<Seat>>,
}

impl Seat {
    /// A free seat with the given `id`.
    pub fn new(id: u32, shared: Ptr<vsched_carrier>) -> Self {
        Self {
            shared,
            cpu: AtomicU32::new(0),
            is_released: AtomicBool::new(false),
            id,
            thread: Cell::default(),
            lane: Cell::default(),
            is_waiting: Cell::default(),
            is_blocked: Cell::default(),
            is_ranked: Cell::default(),
            list: Cell::default(),
            slice: Cell::default(),
            shared_at: Cell::default(),
            claim: Node::default(),
            link: Node::default(),
        }
    }

    /// The host's name for its thread.
    #[inline]
    pub fn thread(&self) -> usize {
        self.thread.get()
    }

    /// Whether a thread has it.
    #[inline]
    pub fn is_taken(&self) -> bool {
        self.lane.get().is_some()
    }

    /// Whether it is in a hand-off, without the baton.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.is_waiting.get()
    }

    /// Tells a holder to give way.
    #[inline]
    pub(super) fn ask(&self) {
        let news = VSCHED_ATTN_RECHECK | VSCHED_ATTN_ASKED;
        self.shared.attention.fetch_or(news, Release);
    }

    /// Whether it has yet to heed [`Self::ask`]. `RECHECK` cannot tell, since its own wakes set that.
    #[inline]
    pub(super) fn is_asked(&self) -> bool {
        self.shared.attention.load(Relaxed) & VSCHED_ATTN_ASKED != 0
    }

    /// Whether a kick should bring it to `cpu`, given the CPUs that its thread `may_run_on`.
    ///
    /// One that runs stays for as long as it may, and finds out by itself when it is moved.
    pub fn belongs_on(&self, cpu: u32, may_run_on: impl Fn(u32) -> bool) -> bool {
        may_run_on(cpu) && (self.is_waiting() || !may_run_on(self.cpu.load(Relaxed)))
    }

    /// Starts a carrier off between tasks, accepting none.
    pub(super) fn reset(this: Ptr<Self>, lane: Ptr<LaneSeat>, thread: usize) {
        this.claim.value.seat.set(Some(this));
        this.link.value.set(Some(this));
        this.lane.set(Some(lane));
        this.thread.set(thread);
        this.is_blocked.set(false);
        let shared = this.shared;
        Key::NONE.store(&shared.key);
        shared.id.store(this.id, Relaxed);
        shared.section.store(VSCHED_SECTION_OPEN, Relaxed);
        shared.accepts.store(VSCHED_ACCEPTS_NONE, Relaxed);
        shared.nice.store(crate::policy::NICE_BIAS.into(), Relaxed);
        shared.task.store(0, Relaxed);
        for word in [
            &shared.guards,
            &shared.attention,
            &shared.nests,
            &shared.post,
            &shared.account,
        ] {
            word.store(0, Relaxed);
        }
    }

    #[inline]
    pub(super) fn claim(this: Ptr<Self>) -> Ptr<Node<Key, Claim>> {
        project(this, |seat| &seat.claim)
    }

    #[inline]
    pub(super) fn link(this: Ptr<Self>) -> Ptr<Node<(), Owner<Self>>> {
        project(this, |seat| &seat.link)
    }
}

/// A member's seats by id. All zeros is an empty table.
#[repr(transparent)]
pub struct SeatTable([AtomicPtr<Seat>; VSCHED_MAX_CARRIERS as usize]);

impl SeatTable {
    /// The seat with `id`, which may be free.
    #[inline]
    pub fn get(&self, id: u32) -> Option<Ptr<Seat>> {
        let seat = NonNull::new(self.0.get(id as usize)?.load(Acquire))?;
        // SAFETY: It came from a `Ptr` in `insert`.
        Some(unsafe { Ptr::new(seat) })
    }

    /// Adds `seat` under its id, for as long as the table is used.
    pub fn insert(&self, seat: Ptr<Seat>) {
        if let Some(slot) = self.0.get(seat.id as usize) {
            slot.store(seat.as_raw().as_ptr(), Release);
        }
    }
}

/// A lane. The lock of its CPU's arbiter guards its cells.
pub struct LaneSeat {
    /// Its shared words.
    pub shared: Ptr<vsched_lane>,
    /// The host's name for its member.
    pub member: usize,
    pub(super) seats: Ptr<SeatTable>,
    pub(super) is_open: Cell<bool>,
    pub(super) is_ranked: Cell<bool>,
    pub(super) is_timed: Cell<bool>,
    /// The carrier that the claim is for, or 0.
    pub(super) next: Cell<u32>,
    /// The key and the carrier of the best event, while any is pending.
    pub(super) event: Cell<(Key, u32)>,
    /// The number of the last share that it got.
    pub(super) shared_at: Cell<u64>,
    /// The key that the last tick found waiting, and how many before it had.
    pub(super) waiting: Cell<(Key, u32)>,
    spare_count: Cell<u32>,
    pub(super) spares: Ring<(), Owner<Seat>>,
    /// The carriers that wait with a key.
    pub(super) parked: Ring<(), Owner<Seat>>,
    pub(super) claim: Node<Key, Claim>,
    link: Node<(), Owner<LaneSeat>>,
    pub(super) earliest: Node<u64, Owner<LaneSeat>>,
    /// A copy of the shared timers, less those that have fired.
    pub(super) timers: [Cell<(u64, Target)>; VSCHED_LANE_TIMERS as usize],
}

impl LaneSeat {
    /// A lane that no arbiter knows yet.
    pub fn new(shared: Ptr<vsched_lane>, seats: Ptr<SeatTable>, member: usize) -> Self {
        Key::NONE.store(&shared.key);
        Self {
            shared,
            member,
            seats,
            is_open: Cell::default(),
            is_ranked: Cell::default(),
            is_timed: Cell::default(),
            next: Cell::default(),
            event: Cell::new((Key::NONE, 0)),
            shared_at: Cell::default(),
            waiting: Cell::default(),
            spare_count: Cell::default(),
            spares: Ring::default(),
            parked: Ring::default(),
            claim: Node::default(),
            link: Node::default(),
            earliest: Node::default(),
            timers: Default::default(),
        }
    }

    pub(super) fn init(this: Ptr<Self>) {
        for owner in [
            &this.claim.value.lane,
            &this.link.value,
            &this.earliest.value,
        ] {
            owner.set(Some(this));
        }
        this.is_open.set(true);
    }

    /// The key and the carrier of its best task or its best event, whichever is better.
    #[inline]
    pub(super) fn peek_claim(&self) -> (Key, u32) {
        let key = Key::load(&self.shared.key);
        if self.shared.events.load(Relaxed) != 0 && self.event.get().0.before(key) {
            return self.event.get();
        }
        (key, self.shared.next.load(Relaxed))
    }

    #[inline]
    pub(super) fn spare(&self) -> Option<Ptr<Seat>> {
        self.spares.front()?.value.get()
    }

    #[inline]
    pub(super) fn add_spare(&self, seat: Ptr<Seat>) {
        self.spares.push_front(Seat::link(seat));
        self.count_spares(1);
    }

    #[inline]
    pub(super) fn remove_spare(&self, seat: Ptr<Seat>) {
        self.spares.remove(Seat::link(seat));
        self.count_spares(-1);
    }

    #[inline]
    fn count_spares(&self, change: i32) {
        self.spare_count
            .set(self.spare_count.get().wrapping_add_signed(change));
        self.shared.spares.store(self.spare_count.get(), Relaxed);
    }

    #[inline]
    pub(super) fn claim(this: Ptr<Self>) -> Ptr<Node<Key, Claim>> {
        project(this, |lane| &lane.claim)
    }

    #[inline]
    pub(super) fn link(this: Ptr<Self>) -> Ptr<Node<(), Owner<Self>>> {
        project(this, |lane| &lane.link)
    }

    #[inline]
    pub(super) fn earliest(this: Ptr<Self>) -> Ptr<Node<u64, Owner<Self>>> {
        project(this, |lane| &lane.earliest)
    }
}
