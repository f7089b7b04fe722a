// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Several members' lanes and the arbiter together, against one sorted list.

use super::rig::{Cpu, Domain, FIFO, Member, Notes, kicks, pick};
use crate::key::Key;
use crate::lane::Task;
use crate::node::Ptr;
use crate::policy;
use crate::sync::Ordering::Relaxed;
use proptest::prelude::*;
use proptest::sample::Index;
use std::collections::BTreeMap;
use vsched_uapi::*;

const MEMBERS: usize = 3;

/// A priority, and a time that never wraps.
type Place = (u16, u64);

struct World {
    domain: Domain,
    cpu: Cpu,
    members: Vec<Member>,
    /// The ready tasks and their members.
    model: BTreeMap<Place, (Ptr<Task>, usize)>,
    running: Option<(Ptr<Task>, usize)>,
    /// Events that have their place in line, but have yet to wake a task.
    events: Vec<(Place, Key)>,
    time: u64,
}

impl World {
    /// Each member has one carrier. Time stands still, so none is preempted before it picks.
    fn new(tickets_before_the_wrap: u64) -> Self {
        let (domain, [mut cpu, _]) = Domain::new(FIFO);
        for clock in &cpu.hints.clocks {
            clock.store((1 << VSCHED_TIE_BITS) - tickets_before_the_wrap, Relaxed);
        }
        let members: Vec<_> = (0..MEMBERS).map(|_| domain.join([&mut cpu])).collect();
        for (member, name) in members.iter().zip('0'..) {
            let seat = domain.carrier(member, &mut cpu, name);
            cpu.stand_by(seat);
        }
        Self {
            domain,
            cpu,
            members,
            model: BTreeMap::new(),
            running: None,
            events: Vec::new(),
            time: 0,
        }
    }

    fn place(&mut self, priority: u16) -> Place {
        self.time += 1;
        (priority, self.time)
    }

    fn holding_member(&self) -> Option<usize> {
        self.cpu.holder().to_digit(10).map(|number| number as usize)
    }

    /// Runs `work` as `member`'s carrier if that holds the baton, or else as a plain thread.
    fn act(&mut self, member: usize, work: impl FnOnce(Option<&vsched_carrier>)) {
        let me = self
            .cpu
            .arbiter
            .holder()
            .filter(|_| self.holding_member() == Some(member));
        work(me.as_ref().map(|seat| &*seat.shared));
        for (member, ..) in kicks() {
            self.cpu.kick(&self.members[member]);
        }
    }

    fn wake(&mut self, member: usize, place: Place, event: Key) {
        let (task, lane) = (self.domain.task(place.0), self.members[member].lanes[0]);
        self.model.insert(place, (task, member));
        self.act(member, |me| lane.wake::<Notes>(me, task, event));
    }

    fn wake_new(&mut self, member: usize, priority: u16) {
        let place = self.place(priority);
        self.wake(member, place, Key::NONE);
    }

    /// The running task yields or ends. The next to run must be the model's first.
    fn switch(&mut self, yields: bool) {
        let mut yielded = None;
        if let Some((task, member)) = self.running.filter(|_| yields) {
            let place = self.place(task.priority() as u16);
            self.model.insert(place, (task, member));
            yielded = Some(task);
        }
        self.running = None;
        // Each stale claim may cost one hand-off.
        for _ in 0..=MEMBERS + 1 {
            let Some((seat, member)) = self.cpu.arbiter.holder().zip(self.holding_member()) else {
                break;
            };
            if let Some(task) = pick(&self.members[member].lanes[0], &seat, yielded.take()) {
                self.running = Some((task, member));
                break;
            }
            self.cpu.hand_off(seat);
        }
        assert!(self.running == self.model.pop_first().map(|(_, first)| first));
        assert_eq!(
            self.holding_member(),
            self.running.map(|(_, member)| member)
        );
    }

    fn reprioritize(&mut self, which: Index, priority: u16) {
        let old = *self
            .model
            .keys()
            .nth(which.index(self.model.len()))
            .unwrap();
        let new = if old.0 == priority {
            old
        } else {
            self.place(priority)
        };
        let (task, member) = self.model.remove(&old).unwrap();
        self.model.insert(new, (task, member));
        task.value.priority.store(priority, Relaxed);
        let lane = self.members[member].lanes[0];
        self.act(member, |me| assert!(lane.reprioritize::<Notes>(me, task)));
    }

    /// Takes `member`'s best task or, if `second`, tries for another.
    fn steal(&mut self, member: usize, second: bool) {
        let best = self.model.values().find(|it| it.1 == member).map(|it| it.0);
        let stolen =
            self.members[member].lanes[0].steal::<Notes>(|task| !second || Some(task) != best);
        assert!(if second {
            stolen.is_none() || stolen != best
        } else {
            stolen == best
        });
        self.model.retain(|_, it| Some(it.0) != stolen);
    }

    fn finish(mut self) {
        for _ in 0..=self.model.len() {
            self.switch(false);
        }
        assert_eq!(self.cpu.holder(), '-');
    }
}

#[test]
fn every_priority_runs_in_its_turn() {
    let mut world = World::new(1);
    for step in 0..2 * VSCHED_PRIORITIES as usize {
        world.wake_new(
            step % MEMBERS,
            (step * 1237 % VSCHED_PRIORITIES as usize) as u16,
        );
    }
    world.finish();
}

fn priorities() -> impl Strategy<Value = u16> {
    prop_oneof![4 => 63..65u16, 1 => 0..VSCHED_PRIORITIES as u16]
}

proptest! {
    #[test]
    fn any_workload_runs_in_one_order(
        tickets in 0..30u64,
        steps in prop::collection::vec((0..12, 0..MEMBERS, priorities(), any::<Index>()), 0..300),
    ) {
        let mut world = World::new(tickets);
        for (step, member, priority, index) in steps {
            match step {
                0..=2 => world.switch(true),
                3 | 4 => world.switch(false),
                5 if !world.model.is_empty() => world.reprioritize(index, priority),
                6 => world.steal(member, index.index(2) == 0),
                7 => {
                    let event = (world.place(priority), policy::ticket(&world.cpu.hints, priority.into()));
                    world.events.push(event);
                }
                8 if !world.events.is_empty() => {
                    let (place, key) = world.events.swap_remove(index.index(world.events.len()));
                    world.wake(member, place, key);
                }
                _ => world.wake_new(member, priority),
            }
        }
        world.finish();
    }
}
