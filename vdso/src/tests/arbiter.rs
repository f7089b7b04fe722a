// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The arbiter's decisions, as exact sequences. Letters name carriers.

use super::rig::{Cpu, Domain, FIFO, Member, has, name};
use crate::arbiter::{Seat, Settings, TICK_NS};
use crate::key::{Key, Target};
use crate::node::Ptr;
use crate::policy::Policy;
use crate::sync::Ordering::Relaxed;
use vsched_uapi::*;

/// Three members with a carrier each, `a`, `b` and `c`, on the first CPU.
fn three(settings: Settings) -> (Domain, [Cpu; 2], [Member; 3], [Ptr<Seat>; 3]) {
    let (domain, mut cpus) = Domain::new(settings);
    let members = [(); 3].map(|()| domain.join(&mut cpus));
    let seats = [0, 1, 2].map(|i| domain.carrier(&members[i], &mut cpus[0], ['a', 'b', 'c'][i]));
    (domain, cpus, members, seats)
}

impl Cpu {
    /// Has `seat` wait to resume a task of `priority` that becomes ready now.
    fn park(&mut self, seat: Ptr<Seat>, priority: u32) {
        Policy::Fifo
            .stamp(&self.hints, priority, Key::NONE)
            .store(&seat.shared.key);
        seat.shared.section.store(0, Relaxed);
        self.hand_off(seat);
    }

    fn signalled(&mut self) -> String {
        if !self.arbiter.has_strays_to_chase() {
            return String::new();
        }
        let victims = self.arbiter.chase(&mut self.host);
        victims
            .into_iter()
            .take_while(|&thread| thread != 0)
            .map(name)
            .collect()
    }

    /// The holder after each of `count` alarms. Of `seats`, strays hand off at once.
    fn holders(&mut self, count: usize, seats: &[Ptr<Seat>]) -> String {
        let step = |_| {
            self.ring();
            for &seat in seats
                .iter()
                .filter(|seat| state(seat) == VSCHED_CARRIER_STRAY)
            {
                self.hand_off(seat);
            }
            self.holder()
        };
        (0..count).map(step).collect()
    }

    fn set_timers(&mut self, member: &Member, timers: &[(u64, u32)], carrier: u32) {
        let lane = member.lane_seats[0].shared;
        for (slot, &(deadline, priority)) in lane.timers.iter().zip(timers) {
            slot.deadline.store(deadline, Relaxed);
            slot.target.store(Target::new(priority, carrier).0, Relaxed);
        }
        lane.timers_changed.store(1, Relaxed);
        self.kick(member);
    }
}

fn state(seat: &Seat) -> u32 {
    seat.shared.state.load(Relaxed)
}

#[test]
fn hand_offs_follow_priority_and_then_arrival() {
    let (_domain, [mut cpu, _], _, [a, b, c]) = three(FIFO);
    cpu.park(a, 1);
    cpu.park(c, 7);
    cpu.park(b, 7);
    assert_eq!(Key::load(&cpu.queue.rival), Key::load(&c.shared.key));
    for (seat, priority) in [(a, 9), (c, 7), (b, 7)] {
        assert!(seat.is_released.load(Relaxed));
        cpu.park(seat, priority);
        assert!(!seat.is_released.load(Relaxed));
    }
    [c, b, a].into_iter().for_each(|seat| cpu.stand_by(seat));
    assert_eq!((&*cpu.host.woken, cpu.holder()), ("acbcba", '-'));
    assert_eq!(
        (
            cpu.queue.hand_offs.load(Relaxed),
            cpu.queue.preemptions.load(Relaxed)
        ),
        (9, 0)
    );
}

#[test]
fn a_lane_needs_a_spare_and_gets_the_latest() {
    let (domain, [mut cpu, _], [member, ..], [a, b, _]) = three(FIFO);
    let lane = member.lane_seats[0].shared;
    Key::new(5, 0).store(&lane.key);
    cpu.kick(&member);
    cpu.park(b, 9);
    assert_eq!(cpu.holder(), 'b');

    Key::NONE.store(&lane.key);
    let d = domain.carrier(&member, &mut cpu, 'd');
    cpu.stand_by(a);
    cpu.stand_by(d);
    Key::new(5, 0).store(&lane.key);
    cpu.kick(&member);
    assert_eq!(
        (
            cpu.holder(),
            lane.holder.load(Relaxed),
            lane.spares.load(Relaxed)
        ),
        ('d', 2, 1)
    );
}

#[test]
fn urgent_work_preempts_and_the_stray_is_signalled_once() {
    let (_domain, [mut cpu, _], _, [a, b, c]) = three(FIFO);
    cpu.park(a, 9);
    cpu.park(b, 9);
    assert_eq!((cpu.holder(), &*cpu.signalled()), ('a', ""));
    cpu.park(c, 8);
    assert_eq!(
        (cpu.holder(), state(&a), &*cpu.signalled()),
        ('c', VSCHED_CARRIER_STRAY, "a")
    );
    cpu.ring();
    assert_eq!(
        (&*cpu.signalled(), cpu.queue.preemptions.load(Relaxed)),
        ("", 1)
    );
    // It keeps its place ahead of its equal.
    cpu.hand_off(a);
    cpu.stand_by(c);
    assert_eq!(cpu.host.woken, "aca");
}

#[test]
fn a_stray_in_a_system_call_is_retried_less_and_less_often() {
    let (_domain, [mut cpu, _], _, [a, b, _]) = three(FIFO);
    cpu.host.in_system_call = true;
    cpu.park(a, 9);
    cpu.park(b, 8);
    let retries = [(); 7].map(|()| {
        assert_eq!(cpu.signalled(), "");
        cpu.ring();
        cpu.host.now / 1000
    });
    assert_eq!(retries, [25, 56, 95, 144, 205, 281, 376]);
    cpu.host.in_system_call = false;
    assert_eq!(cpu.signalled(), "a");
}

#[test]
fn sections_and_guards_defer_preemption_for_the_grace_time() {
    for (section, guards, signalled) in [(1, 0, ""), (0, 1, "a")] {
        let (_domain, [mut cpu, _], _, [a, b, _]) = three(FIFO);
        cpu.park(a, 9);
        a.shared.section.store(section, Relaxed);
        a.shared.guards.store(guards, Relaxed);
        cpu.park(b, 8);
        assert!(cpu.holder() == 'a' && has(&a, VSCHED_ATTN_RECHECK));
        cpu.ring();
        assert_eq!(
            (cpu.host.now, cpu.holder(), &*cpu.signalled()),
            (200_000, 'b', signalled)
        );
    }
}

/// `a` nests, and runs a task of priority 9.
fn nesting() -> (Domain, Cpu, Member, Ptr<Seat>) {
    let (domain, [mut cpu, _], [member, ..], [a, ..]) = three(FIFO);
    a.shared.nests.store(1, Relaxed);
    member.lane_seats[0]
        .shared
        .next
        .store(a.shared.id.load(Relaxed), Relaxed);
    cpu.park(a, 9);
    (domain, cpu, member, a)
}

impl Cpu {
    fn wake_nested(&mut self, member: &Member, priority: u32) {
        Key::new(priority, 0).store(&member.lane_seats[0].shared.key);
        self.kick(member);
    }

    /// The time from one try to catch a stray to the next.
    fn next_retry(&mut self) -> u64 {
        let earlier = self.host.now;
        self.signalled();
        self.ring();
        self.host.now - earlier
    }
}

#[test]
fn the_chase_of_a_nesting_holder_slows_until_there_is_new_work() {
    let (_domain, mut cpu, member, _) = nesting();
    cpu.host.in_system_call = true;
    for priority in [5, 4] {
        cpu.wake_nested(&member, priority);
        assert_eq!([(); 3].map(|()| cpu.next_retry()), [25_000, 31_250, 39_062]);
        // The new work finds a retry pending.
        cpu.signalled();
    }
}

/// Has `seat` go to its lane's nested task of priority 5, which takes a guard.
fn go_to_a_guarded_task(seat: &Seat, member: &Member) {
    Key::new(5, 0).store(&seat.shared.key);
    seat.shared.attention.store(0, Relaxed);
    seat.shared.guards.store(1, Relaxed);
    Key::NONE.store(&member.lane_seats[0].shared.key);
}

#[test]
fn a_nested_tasks_guard_has_the_whole_grace_time() {
    let (_domain, mut cpu, member, a) = nesting();
    cpu.wake_nested(&member, 5);
    assert_eq!(cpu.signalled(), "a");
    go_to_a_guarded_task(&a, &member);
    // The task may have woken another itself.
    a.shared.attention.store(VSCHED_ATTN_RECHECK, Relaxed);
    cpu.set_timers(&member, &[(1000, 4)], a.shared.id.load(Relaxed));
    cpu.ring();
    assert_eq!((cpu.host.now, &*cpu.signalled()), (1000, ""));
    cpu.ring();
    assert_eq!((cpu.host.now, &*cpu.signalled()), (201_000, "a"));
}

/// Has the nested task of `seat` wake a more urgent one, which takes no system call.
fn wake_from_within(seat: &Seat, member: &Member) {
    Key::new(4, 0).store(&member.lane_seats[0].shared.key);
    seat.shared.attention.fetch_or(VSCHED_ATTN_RECHECK, Relaxed);
}

#[test]
fn a_chase_that_is_resumed_spares_a_later_guard() {
    let (_domain, mut cpu, member, a) = nesting();
    cpu.wake_nested(&member, 5);
    assert_eq!(cpu.signalled(), "a");
    go_to_a_guarded_task(&a, &member);
    wake_from_within(&a, &member);
    cpu.arbiter.resume_chase();
    assert_eq!(cpu.signalled(), "");
}

#[test]
fn a_guard_does_not_inherit_an_earlier_ones_deadline() {
    let (_domain, mut cpu, member, a) = nesting();
    a.shared.guards.store(1, Relaxed);
    cpu.wake_nested(&member, 5);
    go_to_a_guarded_task(&a, &member);
    wake_from_within(&a, &member);
    cpu.ring();
    assert_eq!((cpu.host.now, &*cpu.signalled()), (200_000, ""));
    cpu.ring();
    assert_eq!((cpu.host.now, &*cpu.signalled()), (400_000, "a"));
}

#[test]
fn new_work_gives_a_guard_no_second_grace_time() {
    let (_domain, mut cpu, member, a) = nesting();
    a.shared.guards.store(1, Relaxed);
    cpu.host.in_system_call = true;
    cpu.wake_nested(&member, 5);
    cpu.ring();
    assert_eq!((cpu.host.now, &*cpu.signalled()), (200_000, ""));
    cpu.host.in_system_call = false;
    cpu.wake_nested(&member, 4);
    assert_eq!(cpu.signalled(), "a");
}

#[test]
fn only_its_own_cpu_moves_the_baton() {
    let (_domain, [mut cpu, _], _, [a, b, _]) = three(FIFO);
    cpu.park(a, 9);
    cpu.host.is_remote = true;
    cpu.park(b, 8);
    assert_eq!(cpu.holder(), 'a');
    cpu.host.is_remote = false;
    cpu.arbiter.reschedule(&mut cpu.host);
    assert_eq!(cpu.holder(), 'b');
}

#[test]
fn a_blocked_holder_gives_way_and_preempts_when_it_is_back() {
    for is_found_by_the_tick in [false, true] {
        let (_domain, [mut cpu, _], _, [a, b, _]) = three(FIFO);
        cpu.park(a, 5);
        cpu.park(b, 9);
        cpu.arbiter.block(a, &mut cpu.host);
        assert_eq!(
            (&*cpu.holders(2, &[]), state(&a)),
            ("bb", VSCHED_CARRIER_BLOCKED)
        );
        if is_found_by_the_tick {
            cpu.host.runnable = "a";
            cpu.ring();
        } else {
            cpu.arbiter.unblock(a, &mut cpu.host);
        }
        assert_eq!(
            (cpu.holder(), &*cpu.signalled(), &*cpu.host.woken),
            ('a', "b", "ab")
        );
    }
}

#[test]
fn withdrawal_loses_to_a_grant() {
    let (_domain, [mut cpu, _], [_, member, _], [a, b, _]) = three(FIFO);
    cpu.park(a, 5);
    cpu.stand_by(b);
    assert!(!cpu.arbiter.withdraw(a, &mut cpu.host));
    assert!(cpu.arbiter.withdraw(b, &mut cpu.host));
    Key::new(1, 0).store(&member.lane_seats[0].shared.key);
    cpu.kick(&member);
    assert_eq!((cpu.holder(), state(&b)), ('a', VSCHED_CARRIER_STRAY));
}

#[test]
fn retirement_frees_the_baton_and_ends_a_wait() {
    let (_domain, [mut cpu, _], [_, member, _], [a, b, c]) = three(FIFO);
    [(a, 1), (b, 2), (c, 3)]
        .into_iter()
        .for_each(|(seat, priority)| cpu.park(seat, priority));
    cpu.arbiter.close(member.lane_seats[0]);
    cpu.arbiter.retire(b, &mut cpu.host);
    assert!(b.is_released.load(Relaxed) && state(&b) == VSCHED_CARRIER_FREE);
    assert!(!cpu.arbiter.hand_off(b, &mut cpu.host));
    assert!(!cpu.arbiter.kick(member.lane_seats[0], &mut cpu.host));
    cpu.arbiter.retire(a, &mut cpu.host);
    assert_eq!((&*cpu.host.woken, cpu.holder()), ("abc", 'c'));
}

#[test]
fn a_carrier_that_moves_leaves_one_baton_and_competes_for_the_other() {
    let (_domain, [mut here, mut there], [member, ..], [a, b, _]) = three(FIFO);
    here.park(a, 5);
    here.park(b, 9);
    here.arbiter
        .emigrate(a, 1, member.lane_seats[1], &mut here.host);
    there.arbiter.admit(a, &mut there.host);
    assert_eq!(
        (here.holder(), there.holder(), a.shared.cpu.load(Relaxed)),
        ('b', 'a', 1)
    );
    assert_eq!(
        member
            .lane_seats
            .map(|lane| lane.shared.holder.load(Relaxed)),
        [0, 1]
    );
    assert!(has(&a, VSCHED_ATTN_MOVED));
}

#[test]
fn an_early_timer_of_starved_work_hides_no_urgent_one() {
    let (_domain, [mut cpu, _], [member, ..], [a, b, _]) = three(FIFO);
    cpu.stand_by(a);
    cpu.park(b, 9);
    cpu.set_timers(&member, &[(600_000, 1), (300_000, 20)], 0);
    let lane = member.lane_seats[0].shared;
    for expected in [(300_000, 20, 'b'), (600_000, 1, 'a')] {
        cpu.ring();
        assert_eq!(
            (
                cpu.host.now,
                Key::load(&lane.event_key).priority(),
                cpu.holder()
            ),
            expected
        );
        assert_eq!(lane.events.load(Relaxed), VSCHED_EVENT_TIMER);
    }
}

#[test]
fn a_tick_shares_the_interrupt_of_a_near_deadline() {
    for deadline in [TICK_NS - 100_000, TICK_NS + 100_000] {
        let (_domain, [mut cpu, _], [member, ..], [_, b, _]) = three(FIFO);
        cpu.park(b, 9);
        cpu.set_timers(&member, &[(deadline, 20)], 0);
        cpu.ring();
        assert_eq!((cpu.host.now, cpu.queue.ticks.load(Relaxed)), (deadline, 1));
        assert_eq!(cpu.host.alarm, Some(deadline + TICK_NS));
    }
}

#[test]
fn an_idle_queue_sets_no_alarm_but_its_deadlines() {
    let (_domain, [mut cpu, _], [member, ..], [a, ..]) = three(FIFO);
    cpu.stand_by(a);
    assert_eq!(cpu.host.alarm, None);
    cpu.park(a, 5);
    cpu.stand_by(a);
    // The tick that was set is left to ring.
    cpu.ring();
    assert_eq!((cpu.host.alarm, cpu.queue.ticks.load(Relaxed)), (None, 0));
    cpu.set_timers(&member, &[(50 * TICK_NS, 5)], 0);
    cpu.ring();
    assert_eq!((cpu.host.now, cpu.holder()), (50 * TICK_NS, 'a'));
}

#[test]
fn only_round_robin_ends_a_slice_and_only_for_an_equal() {
    for (policy, holders) in [
        (Policy::Fifo, "aaaaaaaaaaaa"),
        (Policy::RoundRobin, "aaabbbbaaaab"),
    ] {
        let (_domain, [mut cpu, _], _, seats @ [a, b, c]) = three(Settings { policy, ..FIFO });
        [(a, 5), (b, 5), (c, 6)]
            .into_iter()
            .for_each(|(seat, priority)| cpu.park(seat, priority));
        assert_eq!(cpu.holders(12, &seats), holders);
    }
}

#[test]
fn an_outsider_uses_up_no_slice() {
    let (_domain, [mut cpu, _], _, [a, b, _]) = three(Settings {
        policy: Policy::RoundRobin,
        ..FIFO
    });
    cpu.park(a, 5);
    cpu.park(b, 5);
    cpu.host.has_outsider = true;
    assert_eq!(
        (&*cpu.holders(6, &[]), cpu.queue.outside_ticks.load(Relaxed)),
        ("aaaaaa", 6)
    );
}

#[test]
fn the_fair_policy_shares_by_weight() {
    let (_domain, [mut cpu, _], _, [a, b, _]) = three(Settings {
        policy: Policy::Fair,
        ..FIFO
    });
    b.shared.nice.store(25, Relaxed);
    cpu.park(a, 5);
    cpu.park(b, 5);
    let tick = |_| {
        // Every tick costs the greatest charge, whatever the real counter says.
        let holder = cpu.arbiter.holder().unwrap();
        holder
            .shared
            .since
            .store(crate::arch::cycles().wrapping_sub(1 << 40), Relaxed);
        cpu.holders(1, &[a, b])
    };
    let holders: String = (0..1024 + 335).map(tick).collect();
    let ticks = holders.matches('b').count();
    assert!(ticks.abs_diff(335) < 10, "nice 5 got {ticks} ticks");
}

#[test]
fn starved_carriers_take_turns_at_their_share() {
    let (_domain, [mut cpu, _], _, seats @ [a, b, c]) = three(Settings {
        share_percent: 20,
        ..FIFO
    });
    [(a, 5), (b, 8), (c, 9)]
        .into_iter()
        .for_each(|(seat, priority)| cpu.park(seat, priority));
    assert_eq!(cpu.holders(20, &seats), "aaabaaaacaaaabaaaaca");
    assert_eq!(cpu.queue.shares.load(Relaxed), 4);
}

#[test]
fn the_search_for_starved_carriers_is_bounded_and_goes_on() {
    let (domain, [mut cpu, _], [_, member, _], [a, ..]) = three(Settings {
        share_percent: 20,
        ..FIFO
    });
    cpu.park(a, 5);
    let mut seats = vec![a];
    for (name, priority) in [('e', 5); 20].into_iter().chain([('x', 9), ('y', 8)]) {
        let seat = domain.carrier(&member, &mut cpu, name);
        cpu.park(seat, priority);
        seats.push(seat);
    }
    // The first search gives up among the equals.
    assert_eq!(cpu.holders(4, &seats), "aaaa");
    assert!(cpu.holders(40, &seats).replace('a', "").starts_with("xyxy"));
}

#[test]
fn only_work_above_the_floor_preempts_a_share() {
    for (priority, holder) in [(5, 'b'), (4, 'c')] {
        let (_domain, [mut cpu, _], _, [a, b, c]) = three(Settings {
            share_percent: 20,
            ..FIFO
        });
        cpu.park(a, 5);
        cpu.park(b, 8);
        assert_eq!(cpu.holders(4, &[a]), "aaab");
        cpu.park(c, priority);
        assert_eq!(cpu.holder(), holder);
    }
}

#[test]
fn work_that_may_roam_is_offered_after_a_whole_tick() {
    let (_domain, [mut cpu, _], [_, member, _], [a, b, _]) = three(FIFO);
    cpu.park(a, 5);
    cpu.park(b, 8);
    assert!(cpu.ring().is_none() && cpu.ring().is_none());
    member.lane_seats[0].shared.roam[0].store(2, Relaxed);
    let offers = [(); 3].map(|()| {
        cpu.ring()
            .map(|nudge| (nudge.lane.member, nudge.key.priority()))
    });
    assert_eq!(offers, [None, Some((1, 8)), None]);
}

#[test]
fn an_event_with_no_carrier_hides_no_task_that_has_one() {
    let (_domain, [mut cpu, _], [member, ..], [a, ..]) = three(FIFO);
    cpu.hand_off(a);
    let lane = member.lane_seats[0];
    cpu.arbiter
        .post(lane, VSCHED_EVENT_TIMER, Target::new(3, 0), 0);
    lane.shared.next.store(a.shared.id.load(Relaxed), Relaxed);
    Key::new(5, 0).store(&lane.shared.key);
    cpu.kick(&member);
    assert_eq!(cpu.holder(), 'a');
}

#[test]
fn a_floor_that_seldom_runs_still_pays_for_a_share() {
    let (_domain, [mut cpu, _], _, [a, b, _]) = three(Settings {
        share_percent: 2,
        ..FIFO
    });
    cpu.park(a, 5);
    cpu.park(b, 9);
    let mut tick = |tick: u32| {
        Key::new(if tick % 35 == 0 { 6 } else { 5 }, 0).store(&a.shared.key);
        cpu.holders(1, &[a, b])
    };
    assert_eq!(
        (0..75).map(&mut tick).collect::<String>().find('b'),
        Some(70)
    );
}

#[test]
fn work_that_is_about_to_run_is_not_offered() {
    let (_domain, [mut cpu, _], [member, ..], [a, ..]) = three(FIFO);
    let lane = member.lane_seats[0].shared;
    lane.roam[0].store(0b10, Relaxed);
    Key::new(5, 0).store(&lane.key);
    cpu.stand_by(a);
    assert_eq!(cpu.holder(), 'a');
    assert!((0..20).all(|_| cpu.ring().is_none()));
}
