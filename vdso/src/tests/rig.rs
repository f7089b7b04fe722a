// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A domain in plain memory, with a scripted host and a kernel that only takes notes.

use crate::arbiter::{Arbiter, Host, LaneSeat, Nudge, Seat, SeatTable, Settings};
use crate::kernel::Kernel;
use crate::key::Key;
use crate::lane::{Lane, Pick, Task};
use crate::node::Ptr;
use crate::policy::Policy;
use crate::sync::{AtomicU32, Ordering::Relaxed};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use vsched_uapi::*;

pub(super) const CPUS: usize = 2;

/// Nothing but the keys decides the order.
pub(super) const FIFO: Settings = Settings {
    policy: Policy::Fifo,
    slice_ms: 4,
    grace_us: 200,
    share_percent: 0,
};

/// Memory that stays in place until this is dropped. A test must keep it for as long as it runs.
#[derive(Default)]
pub(super) struct Arena(RefCell<Vec<(*mut u8, Layout)>>);

impl Arena {
    fn zeroed<T>(&self, count: usize) -> NonNull<T> {
        let layout = Layout::array::<T>(count).unwrap();
        // SAFETY: No type here is empty.
        let block = unsafe { alloc_zeroed(layout) };
        self.0.borrow_mut().push((block, layout));
        NonNull::new(block).unwrap().cast()
    }

    pub(super) fn keep<T>(&self, value: T) -> Ptr<T> {
        let place = self.zeroed(1);
        // SAFETY: It is a new block for one `T`.
        unsafe { place.write(value) };
        element(place, 0)
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        for (block, layout) in self.0.take() {
            // SAFETY: `zeroed` allocated it.
            unsafe { dealloc(block, layout) };
        }
    }
}

fn element<T>(array: NonNull<T>, index: usize) -> Ptr<T> {
    // SAFETY: Every caller stays within an array of valid elements, in an arena.
    unsafe { Ptr::new(array.add(index)) }
}

pub(super) struct Domain {
    pub(super) arena: Arena,
    settings: Settings,
    queues: NonNull<vsched_queue>,
    hints: NonNull<vsched_hints>,
    members: Cell<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) lanes: [Ptr<Lane>; CPUS],
    pub(super) lane_seats: [Ptr<LaneSeat>; CPUS],
    table: Ptr<SeatTable>,
    carriers: NonNull<vsched_carrier>,
}

impl Domain {
    /// A domain, and its run queues.
    pub(super) fn new(settings: Settings) -> (Self, [Cpu; CPUS]) {
        let arena = Arena::default();
        let (queues, hints) = (arena.zeroed(CPUS), arena.zeroed(CPUS));
        let cpus = std::array::from_fn(|index| {
            let (queue, hints) = (element(queues, index), element(hints, index));
            let arbiter = Arbiter::new(index as u32, settings, queue, hints);
            Cpu {
                index,
                arbiter,
                host: Script::default(),
                queue,
                hints,
            }
        });
        (
            Self {
                arena,
                settings,
                queues,
                hints,
                members: Cell::new(0),
            },
            cpus,
        )
    }

    /// A new member, whose lanes are open on `cpus`. Its handle is its number, from 0.
    pub(super) fn join<'a>(&self, cpus: impl IntoIterator<Item = &'a mut Cpu>) -> Member {
        let number = self.members.replace(self.members.get() + 1);
        let shared = self.arena.zeroed::<vsched_lane>(CPUS);
        let carriers = self.arena.zeroed(VSCHED_MAX_CARRIERS as usize);
        let table = element(self.arena.zeroed(1), 0);
        let attach = vsched_attach {
            settings: self.settings.to_raw(VSCHED_ANY),
            cpus: CPUS as u32,
            queues: self.queues.as_ptr() as u64,
            hints: self.hints.as_ptr() as u64,
            lanes: shared.as_ptr() as u64,
            carriers: carriers.as_ptr() as u64,
            // SAFETY: It consists of integers.
            ..unsafe { std::mem::zeroed() }
        };
        let lanes = std::array::from_fn(|cpu| {
            let lane = self.arena.zeroed(1);
            // SAFETY: It is zeroed, and the arrays are in the same arena.
            unsafe { Lane::init(lane.as_ptr(), &attach, number as i32, cpu as u32) };
            element(lane, 0)
        });
        let lane_seat = |cpu| {
            self.arena
                .keep(LaneSeat::new(element(shared, cpu), table, number))
        };
        let lane_seats = std::array::from_fn(lane_seat);
        for cpu in cpus {
            cpu.arbiter.open(lane_seats[cpu.index]);
        }
        Member {
            lanes,
            lane_seats,
            table,
            carriers,
        }
    }

    /// A new carrier of `member`, enrolled on `cpu`. A letter names its thread.
    pub(super) fn carrier(&self, member: &Member, cpu: &mut Cpu, name: char) -> Ptr<Seat> {
        let id = (1..).find(|&id| member.table.get(id).is_none()).unwrap();
        let seat = self
            .arena
            .keep(Seat::new(id, element(member.carriers, id as usize)));
        member.table.insert(seat);
        cpu.enrol(member, seat, name);
        seat
    }

    pub(super) fn task(&self, priority: u16) -> Ptr<Task> {
        self.arena.keep(Task::with_priority(priority))
    }
}

pub(super) fn name(thread: usize) -> char {
    thread as u8 as char
}

/// A host that answers as it is told to, and notes what it is asked to do.
#[derive(Default)]
pub(super) struct Script {
    pub(super) now: u64,
    pub(super) alarm: Option<u64>,
    pub(super) woken: String,
    pub(super) runnable: &'static str,
    pub(super) in_system_call: bool,
    pub(super) is_remote: bool,
    pub(super) has_outsider: bool,
}

impl Host for Script {
    fn now(&mut self) -> u64 {
        self.now
    }

    fn set_alarm(&mut self, time: u64) {
        self.alarm = Some(time);
    }

    fn delegate(&mut self) -> bool {
        self.is_remote
    }

    fn wake(&mut self, seat: &Seat) {
        self.woken.push(name(seat.thread()));
    }

    fn is_runnable(&mut self, seat: &Seat) -> bool {
        self.runnable.contains(name(seat.thread()))
    }

    fn can_interrupt(&mut self, _: &Seat) -> bool {
        !self.in_system_call
    }

    fn is_outsider_running(&mut self) -> bool {
        self.has_outsider
    }
}

pub(super) struct Cpu {
    pub(super) index: usize,
    pub(super) arbiter: Arbiter,
    pub(super) host: Script,
    pub(super) queue: Ptr<vsched_queue>,
    pub(super) hints: Ptr<vsched_hints>,
}

impl Cpu {
    pub(super) fn enrol(&mut self, member: &Member, seat: Ptr<Seat>, name: char) {
        seat.cpu.store(self.index as u32, Relaxed);
        self.arbiter
            .enrol(seat, member.lane_seats[self.index], name as usize);
    }

    /// The holder's name, or a dash.
    pub(super) fn holder(&self) -> char {
        self.arbiter
            .holder()
            .map_or('-', |seat| name(seat.thread()))
    }

    pub(super) fn hand_off(&mut self, seat: Ptr<Seat>) {
        assert!(self.arbiter.hand_off(seat, &mut self.host));
    }

    /// Has `seat` wait for any task of its lane.
    pub(super) fn stand_by(&mut self, seat: Ptr<Seat>) {
        Key::NONE.store(&seat.shared.key);
        seat.shared.section.store(VSCHED_SECTION_OPEN, Relaxed);
        seat.shared.accepts.store(VSCHED_ACCEPTS_ANY, Relaxed);
        self.hand_off(seat);
    }

    pub(super) fn kick(&mut self, member: &Member) {
        self.arbiter
            .kick(member.lane_seats[self.index], &mut self.host);
    }

    /// Goes to the time of the alarm, and rings it.
    pub(super) fn ring(&mut self) -> Option<Nudge> {
        self.host.now = self
            .host
            .now
            .max(self.host.alarm.take().expect("no alarm is set"));
        self.arbiter.alarm(&mut self.host)
    }
}

thread_local!(static KICKS: RefCell<Vec<Kick>> = RefCell::default());

/// A member's number, a CPU, and a carrier or 0.
pub(super) type Kick = (usize, u32, u32);

/// The kicks since the last call.
pub(super) fn kicks() -> Vec<Kick> {
    KICKS.take()
}

/// A kernel that notes kicks.
pub(super) struct Notes;

impl Kernel for Notes {
    fn hand_off(_: i32, _: u32, _: u32) -> i32 {
        unreachable!("tests call the arbiter themselves")
    }

    fn kick(handle: i32, cpu: u32, carrier: u32) -> i32 {
        KICKS.with_borrow_mut(|kicks| kicks.push((handle as usize, cpu, carrier)));
        0
    }

    fn wait(word: &AtomicU32, value: u32) {
        #[cfg(loom)]
        super::loom::futex_wait(word, value);
        #[cfg(not(loom))]
        assert_ne!(word.load(Relaxed), value, "the only thread would sleep");
    }

    fn wake(_: &AtomicU32) {
        #[cfg(loom)]
        super::loom::futex_wake();
    }
}

/// The task that `seat` is to run, or `None` if it is to hand off.
pub(super) fn pick(lane: &Lane, seat: &Seat, yielded: Option<Ptr<Task>>) -> Option<Ptr<Task>> {
    match lane.pick::<Notes>(&seat.shared, yielded).into() {
        Pick::Task(task) => Some(task),
        Pick::HandOff => None,
        Pick::Events | Pick::Misplaced => panic!("neither a task nor a hand-off"),
    }
}

pub(super) fn has(seat: &Seat, attention: u32) -> bool {
    seat.shared.attention.load(Relaxed) & attention != 0
}
