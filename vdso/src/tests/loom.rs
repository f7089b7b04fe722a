// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The lock-free protocols, in every interleaving and with every reordering that loom knows.

use super::rig::{Cpu, Domain, FIFO, Member, Notes, kicks, pick};
use crate::arbiter::Seat;
use crate::key::{Key, Target};
use crate::lane::Task;
use crate::lock::RawLock;
use crate::node::Ptr;
use crate::source;
use crate::sync::{AtomicU32, Ordering::*, fence};
use loom::cell::Cell;
use loom::sync::{Condvar, Mutex};
use loom::thread::spawn;
use std::cell::RefCell;
use std::rc::Rc;
use vsched_uapi::*;

type Futex = Rc<(Mutex<()>, Condvar)>;

thread_local!(static FUTEX: RefCell<Option<Futex>> = RefCell::default());

fn futex() -> Option<Futex> {
    FUTEX.with_borrow(Clone::clone)
}

/// Without a futex it times out at once. With one it never does, so a lost wake-up is a deadlock.
pub(super) fn futex_wait(word: &AtomicU32, value: u32) {
    let Some(futex) = futex() else {
        return loom::thread::yield_now();
    };
    let (lock, sleepers) = &*futex;
    let guard = lock.lock().unwrap();
    // An update reads the latest value, as the kernel does behind its barrier.
    if word.fetch_or(0, Relaxed) == value {
        drop(sleepers.wait(guard));
    }
}

pub(super) fn futex_wake() {
    if let Some(futex) = futex() {
        let _guard = futex.0.lock().unwrap();
        futex.1.notify_all();
    }
}

fn model(preemptions: Option<usize>, body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemptions;
    builder.check(move || {
        vsched_uapi::model::reset();
        FUTEX.set(None);
        kicks();
        body();
    });
}

#[test]
fn the_lock_excludes_and_loses_no_sleeper() {
    count_under_the_lock::<false>();
    count_under_the_lock::<true>();
}

/// Unless the store that unlocks `IS_PROMPT`, sleepers need their timeout.
fn count_under_the_lock<const IS_PROMPT: bool>() {
    model(Some(3), || {
        FUTEX.set(IS_PROMPT.then(Rc::default));
        let shared = Rc::new((RawLock::new(), Cell::new(0)));
        let count = {
            let shared = shared.clone();
            move || {
                shared.0.lock::<Notes>();
                shared.1.set(shared.1.get() + 1);
                shared
                    .0
                    .unlock_around::<Notes>(|| _ = IS_PROMPT.then(|| fence(SeqCst)));
            }
        };
        // Two that wait for timeouts could take turns for ever.
        let others = 1 + usize::from(IS_PROMPT);
        let threads = Vec::from_iter((0..others).map(|_| spawn(count.clone())));
        count();
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        assert_eq!(shared.1.get(), others + 1);
    });
}

/// A member whose one carrier holds the baton, and runs a task of priority 10.
struct World {
    domain: Domain,
    cpu: Mutex<Cpu>,
    member: Member,
    seat: Ptr<Seat>,
    running: Ptr<Task>,
}

impl World {
    fn new() -> Rc<Self> {
        let (domain, [mut cpu, _]) = Domain::new(FIFO);
        let member = domain.join([&mut cpu]);
        let (seat, running) = (domain.carrier(&member, &mut cpu, 'a'), domain.task(10));
        cpu.stand_by(seat);
        let world = Self {
            domain,
            cpu: Mutex::new(cpu),
            member,
            seat,
            running,
        };
        world.wake(running);
        assert!(world.pick(None) == Some(running));
        Rc::new(world)
    }

    fn task(&self, priority: u16) -> Ptr<Task> {
        let task = self.domain.task(priority);
        // Its first use must come before any thread is spawned.
        task.priority();
        task
    }

    /// Wakes `task` from a thread that is no carrier. Returns whether that took a kick.
    fn wake(&self, task: Ptr<Task>) -> bool {
        self.member.lanes[0].wake::<Notes>(None, task, Key::NONE);
        let has_kicked = !kicks().is_empty();
        if has_kicked {
            self.cpu.lock().unwrap().kick(&self.member);
        }
        has_kicked
    }

    fn pick(&self, yielded: Option<Ptr<Task>>) -> Option<Ptr<Task>> {
        pick(&self.member.lanes[0], &self.seat, yielded)
    }

    /// Changes `task`'s priority in the way that `vsched.h` prescribes.
    fn reprioritize(&self, task: Ptr<Task>, priority: u16) {
        task.value.priority.store(priority, Relaxed);
        fence(SeqCst);
        let lane = || self.member.lanes[usize::from(task.value.cpu.load(Relaxed))];
        while !lane().reprioritize::<Notes>(None, task) {
            loom::thread::yield_now();
        }
    }

    fn race<A: 'static, B>(
        self: &Rc<Self>,
        a: impl FnOnce(&Self) -> A + 'static,
        b: impl FnOnce() -> B,
    ) -> (A, B) {
        let world = self.clone();
        let thread = spawn(move || a(&world));
        let b = b();
        (thread.join().unwrap(), b)
    }
}

#[test]
fn a_wake_is_not_lost_when_the_holder_goes_idle() {
    model(None, || {
        let world = World::new();
        let task = world.task(20);
        let go_idle = || {
            world.pick(None).or_else(|| {
                world.cpu.lock().unwrap().hand_off(world.seat);
                None
            })
        };
        let (_, picked) = world.race(move |world| world.wake(task), go_idle);
        assert_eq!(world.cpu.lock().unwrap().holder(), 'a');
        assert!(picked.or_else(|| world.pick(None)) == Some(task));
    });
}

#[test]
fn a_wake_is_not_lost_when_the_holder_blocks() {
    // The holder keeps its key, so only the two fences make either side see the other.
    model(None, || {
        let world = World::new();
        let task = world.task(20);
        let mut cpu = world.cpu.lock().unwrap();
        let spare = world.domain.carrier(&world.member, &mut cpu, 'b');
        cpu.stand_by(spare);
        drop(cpu);
        world.seat.shared.section.store(0, Relaxed);
        let block = || {
            let Cpu { arbiter, host, .. } = &mut *world.cpu.lock().unwrap();
            arbiter.block(world.seat, host);
        };
        world.race(move |world| world.wake(task), block);
        assert_eq!(world.cpu.lock().unwrap().holder(), 'b');
    });
}

#[test]
fn an_urgent_wake_is_picked_or_kicks() {
    wake_against_a_pick::<false>();
    wake_against_a_pick::<true>();
}

fn wake_against_a_pick<const YIELDS: bool>() {
    model(Some(4), || {
        let world = World::new();
        // After a yield the carrier runs an equal. Otherwise its key gets worse.
        let (next, urgent) = if YIELDS { (10, 5) } else { (20, 15) };
        let (next, urgent) = (world.task(next), world.task(urgent));
        world.wake(next);
        let yielded = YIELDS.then_some(world.running);
        let (has_kicked, first) =
            world.race(move |world| world.wake(urgent), || world.pick(yielded));
        assert!(first == Some(urgent) || first == Some(next) && has_kicked);
        assert!(world.pick(None) == Some(if first == Some(urgent) { next } else { urgent }));
    });
}

#[test]
fn a_new_priority_is_not_lost_to_a_wake() {
    reprioritize_against_a_wake_on::<0>();
    reprioritize_against_a_wake_on::<1>();
}

fn reprioritize_against_a_wake_on<const CPU: usize>() {
    model(None, || {
        let world = World::new();
        let task = world.task(20);
        let wake = || world.member.lanes[CPU].wake::<Notes>(None, task, Key::NONE);
        world.race(move |world| world.reprioritize(task, 30), wake);
        assert_eq!(
            Key::load(&world.member.lane_seats[CPU].shared.key).priority(),
            30
        );
    });
}

#[test]
fn a_new_priority_is_not_lost_to_a_pick() {
    model(None, || {
        let world = World::new();
        let task = world.task(20);
        world.wake(task);
        let (_, picked) = world.race(
            move |world| world.reprioritize(task, 30),
            || world.pick(None),
        );
        assert!(picked == Some(task));
        assert_eq!(Key::load(&world.seat.shared.key).priority(), 30);
    });
}

/// Two sources of a member, whose indices fall in different groups of a lane's bits.
const SOURCES: [u32; 2] = [1, 4097];

/// The two halves of a source. The member's follows `vsched.h`.
impl World {
    fn source(&self) -> Ptr<vsched_source> {
        // SAFETY: It consists of integers.
        self.domain.arena.keep(unsafe { std::mem::zeroed() })
    }

    /// Returns whether the source has fired already.
    fn arm(source: &vsched_source, priority: u32) -> bool {
        let interest = 1 << VSCHED_INTEREST_ARMED_SHIFT | u64::from(Target::new(priority, 0).0);
        source.interest.store(interest, Release);
        fence(SeqCst);
        source.ready.load(Relaxed) != 0
    }

    fn fire(&self, source: &vsched_source, index: u32) {
        let lane = self.member.lane_seats[0];
        let waiter = source::raise(source, index, 1, None, |_| Some(lane.shared));
        if let Some(waiter) = waiter.filter(|it| !it.is_covered(&lane.shared)) {
            let arbiter = &mut self.cpu.lock().unwrap().arbiter;
            arbiter.post(lane, VSCHED_EVENT_SOURCE, waiter.target, index);
        }
    }

    /// Takes the lane's events. Returns those of `SOURCES` that they are for.
    fn take_sources(&self) -> Vec<u32> {
        let lane = self.member.lane_seats[0].shared;
        let has_fired = |&index: &u32| {
            lane.source_groups[index as usize / 4096].swap(0, Acquire) != 0
                && lane.sources[index as usize / 64].swap(0, Acquire) != 0
        };
        match lane.events.swap(0, Acquire) & VSCHED_EVENT_SOURCE {
            0 => Vec::new(),
            _ => SOURCES.into_iter().filter(has_fired).collect(),
        }
    }
}

#[test]
fn a_source_that_fires_while_it_is_armed_is_seen_or_posted() {
    model(None, || {
        let world = World::new();
        let source = world.source();
        let fire = move |world: &World| world.fire(&source, SOURCES[0]);
        let (_, has_seen) = world.race(fire, || World::arm(&source, 20));
        assert!(has_seen || world.take_sources() == SOURCES[..1]);
    });
}

#[test]
fn a_source_whose_post_is_skipped_is_found_in_time() {
    source_against_an_earlier_event::<30>();
    source_against_an_earlier_event::<15>();
}

fn source_against_an_earlier_event<const PRIORITY: u32>() {
    model(None, || {
        let world = World::new();
        let (first, second) = (world.source(), world.source());
        World::arm(&first, 20);
        World::arm(&second, PRIORITY);
        world.fire(&first, SOURCES[0]);
        let fire = move |world: &World| world.fire(&second, SOURCES[1]);
        let (_, mut found) = world.race(fire, || world.take_sources());
        if found != SOURCES {
            let event = Key::load(&world.member.lane_seats[0].shared.event_key);
            assert!(event.priority() <= PRIORITY);
            found.extend(world.take_sources());
        }
        assert_eq!(found, SOURCES);
    });
}

#[test]
fn a_deadline_is_not_lost_to_a_reading_of_the_timers() {
    model(None, || {
        let world = World::new();
        let lane = world.member.lane_seats[0].shared;
        let set = move |deadline| {
            lane.timers[0].deadline.store(deadline, Relaxed);
            // The member only stores, but loom would let an earlier swap overwrite a store.
            lane.timers_changed.swap(1, Release);
        };
        let kick = |world: &World| world.cpu.lock().unwrap().kick(&world.member);
        set(2000);
        world.race(kick, || set(1000));
        kick(&world);
        assert_eq!(world.cpu.lock().unwrap().host.alarm, Some(1000));
    });
}
