// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a lane does besides keeping the order: whom it tells, and what it holds back.

use super::rig::{Cpu, Domain, FIFO, Member, Notes, has, kicks, pick};
use crate::arbiter::{Seat, Settings};
use crate::cpus::CpuMask;
use crate::key::{Key, Target};
use crate::lane::{Pick, Task};
use crate::node::Ptr;
use crate::policy::Policy;
use crate::sync::Ordering::Relaxed;
use vsched_uapi::*;

/// A member whose carrier `me` holds the baton of CPU 0, and runs `task`, of priority 10.
struct Running {
    domain: Domain,
    cpu: Cpu,
    member: Member,
    me: Ptr<Seat>,
    task: Ptr<Task>,
}

impl Running {
    fn new() -> Self {
        Self::under(Policy::Fifo)
    }

    fn under(policy: Policy) -> Self {
        let (domain, [mut cpu, _]) = Domain::new(Settings { policy, ..FIFO });
        let member = domain.join([&mut cpu]);
        let (me, task) = (domain.carrier(&member, &mut cpu, 'a'), domain.task(10));
        member.lanes[0].wake::<Notes>(None, task, Key::NONE);
        assert_eq!(kicks(), [(0, 0, 0)]);
        cpu.stand_by(me);
        let this = Self {
            domain,
            cpu,
            member,
            me,
            task,
        };
        assert!(this.pick() == Some(task));
        this
    }

    fn wake(&self, waker: Option<Ptr<Seat>>, priority: u16, carrier: u16) -> Ptr<Task> {
        let task = self.domain.task(priority);
        task.value.carrier.store(carrier, Relaxed);
        let waker = waker.as_ref().map(|seat| &*seat.shared);
        self.member.lanes[0].wake::<Notes>(waker, task, Key::NONE);
        task
    }

    fn pick(&self) -> Option<Ptr<Task>> {
        pick(&self.member.lanes[0], &self.me, None)
    }

    /// Carrier 2, which waits to resume a task of `priority`.
    fn park_another(&mut self, priority: u32) -> Ptr<Seat> {
        let other = self.domain.carrier(&self.member, &mut self.cpu, 'b');
        other.shared.section.store(0, Relaxed);
        Key::new(priority, 0).store(&other.shared.key);
        self.cpu.hand_off(other);
        other
    }
}

#[test]
fn the_holder_wakes_without_a_kick() {
    let it = Running::new();
    it.wake(Some(it.me), 10, 0);
    assert!(!has(&it.me, VSCHED_ATTN_RECHECK));
    it.wake(Some(it.me), 9, 0);
    assert!(has(&it.me, VSCHED_ATTN_RECHECK));
    assert_eq!(kicks(), []);
}

#[test]
fn an_outsider_kicks_only_to_preempt() {
    let it = Running::new();
    it.wake(None, 10, 0);
    assert_eq!(kicks(), []);
    it.wake(None, 9, 0);
    it.wake(None, 9, 0);
    assert_eq!(kicks(), [(0, 0, 0)]);
}

#[test]
fn a_running_task_that_lowers_itself_gives_way() {
    let it = Running::new();
    it.wake(Some(it.me), 15, 0);
    for (priority, gives_way) in [(15, false), (16, true)] {
        it.task.value.priority.store(priority, Relaxed);
        assert!(it.member.lanes[0].reprioritize::<Notes>(Some(&it.me.shared), it.task));
        assert_eq!(Key::load(&it.me.shared.key).priority(), priority.into());
        assert_eq!(has(&it.me, VSCHED_ATTN_RECHECK), gives_way);
    }
    it.task.value.priority.store(1, Relaxed);
    assert!(!it.member.lanes[1].reprioritize::<Notes>(None, it.task));
    assert!(it.member.lanes[0].reprioritize::<Notes>(None, it.task));
    assert_eq!(kicks(), [(0, 0, 1)]);
}

#[test]
fn a_task_whose_carrier_is_busy_is_held_and_lends_its_key() {
    let mut it = Running::new();
    let other = it.park_another(50);
    let (bound, free) = (it.wake(Some(it.me), 20, 2), it.wake(Some(it.me), 30, 0));
    // The kick is only noted, so the arbiter has yet to rank the lent key.
    assert!(it.pick() == Some(free));
    assert_eq!(
        (kicks(), Key::load(&other.shared.key)),
        (vec![(0, 0, 2)], bound.key.get())
    );

    assert!(it.pick().is_none());
    it.cpu.hand_off(it.me);
    assert!(pick(&it.member.lanes[0], &other, None) == Some(bound));
}

#[test]
fn only_eviction_takes_a_held_task() {
    let mut it = Running::new();
    it.park_another(50);
    let bound = it.wake(Some(it.me), 20, 2);
    assert!(it.pick().is_none());
    let lane = it.member.lanes[0];
    assert!(lane.steal::<Notes>(|_| true).is_none());
    assert!(lane.evict::<Notes>() == Some(bound) && lane.evict::<Notes>().is_none());
}

#[test]
fn a_bound_task_goes_to_its_own_carrier() {
    let mut it = Running::new();
    let other = it.domain.carrier(&it.member, &mut it.cpu, 'b');
    it.cpu.hand_off(other);
    let bound = it.wake(Some(it.me), 20, 2);
    assert!(it.pick().is_none());
    it.cpu.hand_off(it.me);
    assert!(pick(&it.member.lanes[0], &other, None) == Some(bound));
}

#[test]
fn a_task_whose_carrier_has_moved_is_misplaced() {
    let mut it = Running::new();
    it.park_another(50).shared.cpu.store(1, Relaxed);
    let bound = it.wake(Some(it.me), 20, 2);
    assert!(matches!(
        it.member.lanes[0].pick::<Notes>(&it.me.shared, None).into(),
        Pick::Misplaced
    ));
    assert_eq!(
        it.me.shared.task.load(Relaxed),
        bound.as_raw().as_ptr() as u64
    );
    assert!(it.pick().is_none());
}

#[test]
fn events_are_taken_in_their_turn() {
    let mut it = Running::new();
    let (first, _) = (it.wake(Some(it.me), 20, 0), it.wake(Some(it.me), 30, 0));
    it.cpu.arbiter.post(
        it.member.lane_seats[0],
        VSCHED_EVENT_TIMER,
        Target::new(20, 0),
        0,
    );
    it.cpu.kick(&it.member);
    assert!(it.pick() == Some(first));
    assert!(matches!(
        it.member.lanes[0].pick::<Notes>(&it.me.shared, None).into(),
        Pick::Events
    ));
}

#[test]
fn a_nested_pick_takes_only_what_preempts() {
    let it = Running::new();
    let below = it.task.key.get();
    let (_, urgent) = (it.wake(Some(it.me), 10, 0), it.wake(Some(it.me), 9, 0));
    let above = || it.member.lanes[0].pick_above::<Notes>(&it.me.shared, None, below);
    assert!(matches!(above(), Pick::Task(task) if task == urgent));
    assert!(matches!(above(), Pick::HandOff));
    assert_eq!(Key::load(&it.me.shared.key), below);
    assert!(!has(&it.me, VSCHED_ATTN_RECHECK));
}

#[test]
fn work_is_placed_where_it_runs_soonest() {
    let it = Running::new();
    it.me.shared.section.store(1, Relaxed);
    let place = |priority| {
        it.member.lanes[0].place(Some(&it.me.shared), &CpuMask::from_iter(0..2), priority)
    };
    // An equal stays with its waker. Then the idle CPU is taken, and remembered as taken.
    assert_eq!([10, 20, 20, 15, 5, 4].map(place), [0, 1, 0, 1, 1, 0]);
}

#[test]
fn fair_yields_take_turns_until_one_is_well_ahead() {
    let world = Running::under(Policy::Fair);
    let tasks = [world.task, world.wake(None, 10, 0), world.wake(None, 10, 0)];
    let (lane, me) = (&world.member.lanes[0], &world.me.shared);
    let (start, mut running) = (Key::load(&me.key), 0);
    // A turn that ends with the runtime `lead`, or hardly more, whatever the real counter says.
    let mut turn = |lead: u64| {
        start.advanced(lead).store(&me.key);
        me.nice.store(0, Relaxed);
        me.since.store(crate::arch::cycles(), Relaxed);
        let Pick::Task(next) = lane.pick_fair::<Notes>(me, Some(tasks[running])).into() else {
            panic!("nothing was picked");
        };
        assert!(
            tasks[running].key.get().lead(start) > lead as i64,
            "it was not charged"
        );
        running = tasks.iter().position(|&task| task == next).unwrap();
        running
    };
    // The order of runtimes that are this close does not count.
    let close = 20 * crate::arch::CYCLES_PER_US as u64;
    assert_eq!([close, close / 2, close / 4].map(&mut turn), [1, 2, 0]);
    // The first then waits until the others have caught up.
    assert_eq!(
        [9, 1, 2, 3, 10, 11].map(|it| turn(it << 32)),
        [1, 2, 1, 2, 1, 0]
    );
}
