// SPDX-License-Identifier: MIT OR Apache-2.0

//! The shared arrays, the run queues and the seats of a standalone runtime.

use super::carrier::Carrier;
use super::keeper::Bell;
use super::run_queue::RunQueue;
use super::watch::Watches;
use crate::carrier::Section;
use crate::lock::Lock;
use crate::pages::Pages;
use crate::{Error, Result};
use rustix::io::Errno;
use std::marker::PhantomData;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};
use vsched_uapi::*;
use vsched_vdso::arbiter::{Arbiter, LaneSeat, Nudge, SeatTable, Settings};
use vsched_vdso::cpus::CpuMask;
use vsched_vdso::key::{Key, Target};
use vsched_vdso::node::Ptr;
use vsched_vdso::source;

/// An array of atomics, which start as zeros.
struct Array<T>(Pages, u32, PhantomData<T>);

impl<T> Array<T> {
    fn new(length: u32) -> Result<Self> {
        let pages = Pages::new(length as usize * size_of::<T>())?;
        Ok(Self(pages, length, PhantomData))
    }

    fn address(&self) -> u64 {
        self.0.start::<T>().as_ptr() as u64
    }

    fn at(&self, index: u32) -> Ptr<T> {
        assert!(index < self.1);
        // SAFETY: It is in bounds, and the domain drops its arrays after all that points into them.
        unsafe { Ptr::new(self.0.start::<T>().add(index as usize)) }
    }
}

#[derive(Default)]
struct Roster {
    /// By id, from 1.
    carriers: Vec<Arc<Carrier>>,
    free: Vec<u32>,
}

/// # Invariants
///
/// Every seat in the table is a [`Carrier`] of the roster.
pub(super) struct Domain {
    /// By CPU, up to the highest that has a keeper.
    run_queues: Box<[RunQueue]>,
    roster: Lock<Roster>,
    pub(super) watches: Lock<Watches>,
    is_closed: AtomicBool,
    seats: Array<SeatTable>,
    _queues: Array<vsched_queue>,
    hints: Array<vsched_hints>,
    _lanes: Array<vsched_lane>,
    carriers: Array<vsched_carrier>,
    sources: Array<vsched_source>,
}

impl Domain {
    /// An idle domain whose carriers may be on `cpus`, and where its arrays are.
    pub(super) fn new(request: &vsched_settings, cpus: CpuMask) -> Result<(Self, vsched_attach)> {
        let settings = Settings::from_request(request)
            .ok_or_else(|| Error::os("set up the domain", Errno::INVAL))?;
        let count = cpus.iter().last().map_or(1, |last| last + 1);
        let (seats, lanes) = (Array::new(1)?, Array::new(count)?);
        let (queues, hints) = (Array::new(count)?, Array::new(count)?);
        let (carriers, sources) = (
            Array::new(VSCHED_MAX_CARRIERS)?,
            Array::new(VSCHED_MAX_SOURCES)?,
        );
        let attach = vsched_attach {
            settings: settings.to_raw(VSCHED_ANY),
            cpus: count,
            queues: queues.address(),
            hints: hints.address(),
            lanes: lanes.address(),
            carriers: carriers.address(),
            sources: sources.address(),
            // SAFETY: It holds only integers.
            ..unsafe { mem::zeroed() }
        };
        let run_queue = |cpu| {
            let arbiter = Arbiter::new(cpu, settings, queues.at(cpu), hints.at(cpu));
            let lane = LaneSeat::new(lanes.at(cpu), seats.at(0), 0);
            let bell = cpus.contains(cpu).then(Bell::new).transpose()?;
            Ok(RunQueue::new(cpu, arbiter, lane, bell))
        };
        let domain = Self {
            run_queues: (0..count).map(run_queue).collect::<Result<_>>()?,
            roster: Lock::default(),
            watches: Lock::default(),
            is_closed: AtomicBool::new(false),
            seats,
            _queues: queues,
            hints,
            _lanes: lanes,
            carriers,
            sources,
        };
        for queue in &domain.run_queues {
            queue.run(|arbiter, _| arbiter.open(queue.lane()));
        }
        Ok((domain, attach))
    }

    /// The run queue of `cpu`, if that has a keeper.
    pub(super) fn run_queue(&self, cpu: u32) -> Option<&RunQueue> {
        let queue = self.run_queues.get(cpu as usize);
        queue.filter(|queue| queue.bell.is_some())
    }

    pub(super) fn run_queues(&self) -> impl Iterator<Item = &RunQueue> {
        self.run_queues.iter().filter(|queue| queue.bell.is_some())
    }

    /// The carrier with `id`, whose seat may be free.
    pub(super) fn carrier(&self, id: u32) -> Option<&Carrier> {
        // SAFETY: By the invariant.
        Some(unsafe { Carrier::of(self.seats.at(0).get(id)?) })
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Acquire)
    }

    /// `VSCHED_IOC_ENROL`.
    pub(super) fn enrol(&self, cpu: u32) -> Result<u32, Errno> {
        let queue = self.run_queue(cpu).ok_or(Errno::INVAL)?;
        let mut roster = self.roster.lock();
        if self.is_closed() {
            return Err(Errno::NOTCONN);
        }
        let next = roster.carriers.len() as u32 + 1;
        let id = roster.free.pop().unwrap_or(next);
        if id >= VSCHED_MAX_CARRIERS {
            return Err(Errno::MFILE);
        }
        if id == next {
            let carrier = Arc::new(Carrier::new(id, self.carriers.at(id), cpu));
            self.seats.at(0).insert(carrier.seat());
            roster.carriers.push(carrier);
        }
        roster.carriers[id as usize - 1].enrol(self, queue);
        Ok(id)
    }

    /// Frees the seat `id`, whose thread is the caller.
    pub(super) fn retire(&self, id: u32) {
        let mut roster = self.roster.lock();
        roster.carriers[id as usize - 1].retire(self);
        roster.free.push(id);
    }

    /// `VSCHED_IOC_KICK`.
    pub(super) fn kick(&self, cpu: u32, carrier: u32) -> Result<(), Errno> {
        let queue = self.run_queue(cpu).ok_or(Errno::INVAL)?;
        if let Some(carrier) = self.carrier(carrier) {
            // A carrier that moves is in neither run queue for a moment.
            let _section = Section::enter();
            carrier.kick(self, queue);
        }
        let is_open = queue.run(|arbiter, host| arbiter.kick(queue.lane(), host));
        is_open.then_some(()).ok_or(Errno::NOTCONN)
    }

    /// Adds `ready` to the source `index` and, if a task waits for it, tells its lane. Returns the
    /// CPU that must then be kicked.
    pub(super) fn fire(&self, index: u32, ready: u32) -> Option<u32> {
        let lane = |cpu| Some(self.run_queue(cpu)?.lane().shared);
        let waiter = source::raise(&self.sources.at(index), index, ready, None, lane)?;
        let queue = self.run_queue(waiter.cpu)?;
        let (lane, target) = (queue.lane(), waiter.target);
        queue.run(|arbiter, _| arbiter.post(lane, VSCHED_EVENT_SOURCE, target, index));
        Some(waiter.cpu)
    }

    /// Has a CPU with less urgent work, if there is one, fetch what waits on the CPU `from`.
    pub(super) fn offer_elsewhere(&self, work: &Nudge, from: u32) {
        let running = |cpu| {
            self.run_queue(cpu).filter(|_| cpu != from)?;
            Some(Key::load(&self.hints.at(cpu).running))
        };
        let cpu = CpuMask::load(&work.lane.shared.roam).least_urgent(work.key, running);
        if let Some(queue) = cpu.and_then(|cpu| self.run_queue(cpu)) {
            let target = Target::new(work.key.priority(), 0);
            queue.run(|arbiter, host| {
                arbiter.post(queue.lane(), VSCHED_EVENT_BALANCE, target, 0);
                arbiter.reschedule(host);
            });
        }
    }

    /// `VSCHED_IOC_DETACH`. The keepers then end.
    pub(super) fn close(&self) {
        let roster = self.roster.lock();
        if self.is_closed.swap(true, Release) {
            return;
        }
        for queue in self.run_queues() {
            queue.run(|arbiter, _| arbiter.close(queue.lane()));
        }
        roster.carriers.iter().for_each(|it| it.retire(self));
        for queue in self.run_queues() {
            queue.run(|_, host| host.call_keeper());
        }
    }
}
