// SPDX-License-Identifier: GPL-2.0

//! One process in a domain.

use super::bell::Bell;
use super::carrier::Carrier;
use super::domain::Domain;
use super::observer::ROLL;
use super::pages::SharedArray;
use super::source::Bindings;
use super::sys::{ACCOUNTED, Process, Thread, errno, helpers};
use super::threads;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU8;
use kernel::sync::{Arc, Mutex, UniqueArc, rcu};
use kernel::types::Opaque;
use kernel::{bindings, container_of, new_mutex, prelude::*};
use vsched_uapi::*;
use vsched_vdso::arbiter::{LaneSeat, Nudge, SeatTable};
use vsched_vdso::cpus::CpuMask;
use vsched_vdso::key::{Key, Target};
use vsched_vdso::node::Ptr;

/// How long a member may outlive its program. The mapping's end nearly always comes first, and
/// must: only that is complete by the time that the parent hears of the death.
const AFTERLIFE_MS: u32 = 1000;

/// # Invariants
///
/// There is one lane for each of the domain's CPUs, and every seat in the table is a [`Carrier`]
/// that the roster owns. It is dropped at least an RCU grace period after [`Member::leave`], and
/// `reaper` is then neither queued nor running.
#[pin_data]
pub(crate) struct Member {
    pub(crate) domain: Arc<Domain>,
    /// The one that attached.
    pub(crate) process: Process,
    lane_seats: KVec<LaneSeat>,
    seats: Ptr<SeatTable>,
    #[pin]
    roster: Mutex<Roster>,
    #[pin]
    pub(crate) bindings: Mutex<Bindings>,
    #[pin]
    rcu: Opaque<bindings::callback_head>,
    #[pin]
    reaper: Opaque<bindings::delayed_work>,
    // The seats point into these.
    seat_table: SharedArray<SeatTable>,
    pub(crate) lanes: SharedArray<vsched_lane>,
    pub(crate) carriers: SharedArray<vsched_carrier>,
    pub(crate) sources: SharedArray<vsched_source>,
    /// The bytes of a `vsched_ledger`.
    pub(crate) ledger: SharedArray<AtomicU8>,
    /// By source.
    pub(crate) bells: SharedArray<Bell>,
}

// SAFETY: A lane's cells are used only under the lock of its run queue.
unsafe impl Send for Member {}
// SAFETY: As above.
unsafe impl Sync for Member {}

#[derive(Default)]
struct Roster {
    /// By id, from 1.
    carriers: KVVec<KBox<Carrier>>,
    has_left: bool,
}

impl Member {
    /// Joins the domain that `request` names. [`Self::release`] must follow.
    pub(crate) fn join(request: &mut vsched_attach) -> Result<Arc<Self>> {
        let member = Self::open(Domain::join(request)?)?;
        let listed = ROLL.lock().add(member.clone());
        listed.inspect_err(|_| member.clone().release())?;
        Ok(member)
    }

    /// Makes the kernel a member of `domain`. [`Self::release`] must follow.
    pub(crate) fn join_as_kernel(domain: &Arc<Domain>) -> Result<Arc<Self>> {
        domain.admit_kernel()?;
        Self::open(domain.clone())
    }

    fn open(domain: Arc<Domain>) -> Result<Arc<Self>> {
        let member = Self::new(domain.clone()).inspect_err(|_| domain.leave())?;
        member.for_each_lane(|arbiter, lane| arbiter.open(lane));
        Ok(member)
    }

    fn new(domain: Arc<Domain>) -> Result<Arc<Self>> {
        let member = UniqueArc::<Self>::new_uninit(ACCOUNTED)?;
        let (seat_table, lanes) = (SharedArray::new(1)?, SharedArray::new(domain.cpus())?);
        // SAFETY: The array is dropped with all that points into it.
        let seats = unsafe { seat_table.lend(0) }?;
        let mut lane_seats = KVec::with_capacity(domain.cpus() as usize, ACCOUNTED)?;
        for cpu in 0..domain.cpus() {
            // SAFETY: As above.
            let shared = unsafe { lanes.lend(cpu) }?;
            let lane = LaneSeat::new(shared, seats, member.as_ptr() as usize);
            lane_seats.push_within_capacity(lane)?;
        }
        let member = member.pin_init_with(try_pin_init!(Self {
            domain,
            process: Process::current(),
            lane_seats,
            seats,
            roster <- new_mutex!(Roster::default()),
            bindings <- new_mutex!(Bindings::new()),
            rcu: Opaque::zeroed(),
            // SAFETY: The slot is valid for writing, and pinned.
            reaper <- Opaque::ffi_init(|work| unsafe {
                helpers::vsched_init_delayed_work(work, Some(Self::reap))
            }),
            seat_table,
            lanes,
            carriers: SharedArray::new(VSCHED_MAX_CARRIERS)?,
            sources: SharedArray::new(VSCHED_MAX_SOURCES)?,
            ledger: SharedArray::new(size_of::<vsched_ledger>() as u32)?,
            bells: SharedArray::new(VSCHED_MAX_SOURCES)?,
        }))?;
        Ok(member.into())
    }

    /// The member that `lane` is part of.
    ///
    /// # Safety
    ///
    /// The lane must have been open at some time since the caller began to hold off RCU.
    pub(crate) unsafe fn of(lane: &LaneSeat) -> &Self {
        // SAFETY: `new` stored the address, and by the invariant it has not been freed.
        unsafe { &*(lane.member as *const Self) }
    }

    #[inline]
    pub(crate) fn lane(&self, cpu: u32) -> Option<Ptr<LaneSeat>> {
        let lane = self.lane_seats.get(cpu as usize)?;
        // SAFETY: Lanes never move, and are closed before they are freed.
        Some(unsafe { Ptr::new(lane.into()) })
    }

    fn for_each_lane(&self, work: impl Fn(&mut vsched_vdso::arbiter::Arbiter, Ptr<LaneSeat>)) {
        for cpu in 0..self.domain.cpus() {
            if let Some((queue, lane)) = self.domain.run_queue(cpu).zip(self.lane(cpu)) {
                queue.run(|arbiter, _| work(arbiter, lane));
            }
        }
    }

    /// The carrier with `id`, whose seat may be free.
    #[inline]
    pub(crate) fn carrier(&self, id: u32) -> Option<&Carrier> {
        let carrier: NonNull<Carrier> = self.seats.get(id)?.as_raw().cast();
        // SAFETY: By the invariant.
        Some(unsafe { carrier.as_ref() })
    }

    /// `VSCHED_IOC_ENROL`.
    pub(crate) fn enrol(&self, cpu: u32) -> Result<u32> {
        let is_carrier = {
            let _reading = rcu::read_lock();
            // SAFETY: RCU is held off.
            unsafe { threads::find(Thread::current()) }.is_some()
        };
        if is_carrier {
            return Err(EBUSY);
        }
        let mut roster = self.roster.lock();
        if roster.has_left {
            return Err(errno::ENOTCONN());
        }
        let free = roster
            .carriers
            .iter()
            .position(|carrier| carrier.thread() == 0);
        let id = free.unwrap_or(roster.carriers.len()) as u32 + 1;
        if id >= VSCHED_MAX_CARRIERS {
            return Err(EMFILE);
        }
        if free.is_none() {
            // SAFETY: It goes into a box in the roster.
            let carrier = KBox::new(unsafe { Carrier::new(self, id) }?, ACCOUNTED)?;
            let seat = carrier.seat();
            roster.carriers.push(carrier, ACCOUNTED)?;
            self.seats.insert(seat);
        }
        self.carrier(id).ok_or(EINVAL)?.enrol(cpu)?;
        Ok(id)
    }

    /// `VSCHED_IOC_KICK`.
    pub(crate) fn kick(&self, cpu: u32, carrier: u32) -> Result {
        let (queue, lane) = self
            .domain
            .run_queue(cpu)
            .zip(self.lane(cpu))
            .ok_or(EINVAL)?;
        if carrier != 0 {
            self.carrier(carrier).ok_or(EINVAL)?.kick(cpu);
        }
        let is_open = queue.run(|arbiter, linux| arbiter.kick(lane, linux));
        if is_open {
            Ok(())
        } else {
            Err(errno::ENOTCONN())
        }
    }

    /// Has this member fetch work that waits on the CPU `from`, if another has less urgent work.
    pub(crate) fn offer_elsewhere(&self, work: &Nudge, from: u32) {
        let running = |cpu| {
            let hints = self.domain.hints.get(cpu).filter(|_| cpu != from)?;
            Some(Key::load(&hints.running))
        };
        if let Some(cpu) = CpuMask::load(&work.lane.shared.roam).least_urgent(work.key, running) {
            self.post(
                cpu,
                VSCHED_EVENT_BALANCE,
                Target::new(work.key.priority(), 0),
                0,
            );
        }
    }

    /// Tells the lane on `cpu` of an event. It may be called in any context but NMI.
    pub(crate) fn post(&self, cpu: u32, event: u32, target: Target, source: u32) {
        if let Some((queue, lane)) = self.domain.run_queue(cpu).zip(self.lane(cpu)) {
            queue.run_in_wake_up(|arbiter, linux| {
                arbiter.post(lane, event, target, source);
                arbiter.reschedule(linux);
            });
        }
    }

    pub(crate) fn has_left(&self) -> bool {
        self.roster.lock().has_left
    }

    /// Ends the membership, if it has not ended.
    pub(crate) fn leave(&self) {
        let _ = self.detach();
    }

    /// Its program has ended. The mapping may not, since a watched file can hold the address space.
    pub(crate) fn leave_soon(&self) {
        // SAFETY: The work is initialised, and `release` disables it.
        unsafe { helpers::vsched_schedule_work(self.reaper.get(), AFTERLIFE_MS) };
    }

    /// # Safety
    ///
    /// It may be called only as the callback of a member's `reaper`.
    unsafe extern "C" fn reap(work: *mut bindings::work_struct) {
        // SAFETY: This is the callback of that field, and `release` waits for it.
        let this = unsafe {
            let work = container_of!(work, bindings::delayed_work, work);
            &*container_of!(Opaque::cast_from(work), Self, reaper)
        };
        this.leave();
    }

    /// `VSCHED_IOC_DETACH`. The others go on at once.
    pub(crate) fn detach(&self) -> Result {
        self.unbind_all();
        let mut roster = self.roster.lock();
        if core::mem::replace(&mut roster.has_left, true) {
            return Err(errno::ENOTCONN());
        }
        self.for_each_lane(|arbiter, lane| arbiter.close(lane));
        roster.carriers.iter().for_each(|carrier| carrier.retire());
        for queue in (0..self.domain.cpus()).filter_map(|cpu| self.domain.run_queue(cpu)) {
            queue.run(|arbiter, linux| arbiter.reschedule(linux));
        }
        ROLL.lock().remove(self);
        self.domain.leave();
        Ok(())
    }

    /// Leaves, and drops this reference once no probe or interrupt can be using the member.
    pub(crate) fn release(self: Arc<Self>) {
        /// # Safety
        ///
        /// Only RCU may call it, for the `call_rcu` below.
        unsafe extern "C" fn drop_member(head: *mut bindings::callback_head) {
            // SAFETY: This is the callback of that field, and owns the reference given up below.
            drop(unsafe { Arc::from_raw(container_of!(Opaque::cast_from(head), Member, rcu)) });
        }

        self.leave();
        // SAFETY: The work is initialised. It never releases its own member, since `fput` defers.
        unsafe { bindings::disable_delayed_work_sync(self.reaper.get()) };
        let this = Arc::into_raw(self);
        // SAFETY: The member is valid until the callback, and only its one owner releases it. The
        // module waits for the callback before it goes.
        unsafe { bindings::call_rcu(Opaque::cast_into(&raw const (*this).rcu), Some(drop_member)) };
    }
}
