// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The lock-free protocols, in every interleaving and with every reordering that loom knows.

use super::rig::{Cpu, Domain, FIFO, Member, Notes, kicks, pick};
use crate::arbiter::Seat;
use crate::key::Key;
use crate::lane::Task;
use crate::lock::RawLock;
use crate::node::Ptr;
use crate::sync::{AtomicU32, Ordering::*, fence};
use loom::cell::Cell;
use loom::sync::{Condvar, Mutex};
use loom::thread::spawn;
use std::cell::RefCell;
use std::rc::Rc;

type Futex = Rc<(Mutex<()>, Condvar)>;

thread_local!(static FUTEX: RefCell<Option<Futex>> = RefCell::default());

fn futex() -> Futex {
    FUTEX.with_borrow(Clone::clone).unwrap()
}

/// It never returns for no reason, so a lost wake-up is a deadlock.
pub(super) fn futex_wait(word: &AtomicU32, value: u32) {
    let (lock, sleepers) = &*futex();
    let guard = lock.lock().unwrap();
    // An update reads the latest value, as the kernel does behind its barrier.
    if word.fetch_or(0, Relaxed) == value {
        drop(sleepers.wait(guard));
    }
}

pub(super) fn futex_wake() {
    let (lock, sleepers) = &*futex();
    let _guard = lock.lock().unwrap();
    sleepers.notify_one();
}

fn model(preemptions: Option<usize>, body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemptions;
    builder.check(move || {
        vsched_uapi::model::reset();
        FUTEX.set(Some(Rc::default()));
        kicks();
        body();
    });
}

#[test]
fn the_lock_excludes_and_loses_no_sleeper() {
    model(Some(3), || {
        let shared = Rc::new((RawLock::new(), Cell::new(0)));
        let count = {
            let shared = shared.clone();
            move || {
                shared.0.lock::<Notes>();
                shared.1.set(shared.1.get() + 1);
                shared.0.unlock::<Notes>();
            }
        };
        let threads = [spawn(count.clone()), spawn(count.clone())];
        count();
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        assert_eq!(shared.1.get(), 3);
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
