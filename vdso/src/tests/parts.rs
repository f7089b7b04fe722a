// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The small structures, each against a plain model.

use super::rig::{Arena, Domain, FIFO};
use crate::bitmap::Levels;
use crate::cpus::CpuMask;
use crate::heap::Heap;
use crate::key::{Key, Target};
use crate::node::Node;
use crate::policy::{self, Policy};
use crate::ring::Ring;
use crate::sync::Ordering::Relaxed;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use std::collections::{BTreeSet, VecDeque};
use vsched_uapi::*;

const WRAP: u64 = 1 << VSCHED_TIE_BITS;

fn ties() -> impl Strategy<Value = u64> {
    prop_oneof![any::<u64>(), WRAP - 4..WRAP + 4]
}

proptest! {
    #[test]
    fn a_later_key_is_behind_across_the_wrap(
        priority in 0..VSCHED_PRIORITIES,
        tie in ties(),
        amount in prop_oneof![1..8u64, 1..WRAP / 2],
    ) {
        let early = Key::new(priority, tie);
        let late = early.advanced(amount);
        assert_eq!((late.priority(), late.lead(early)), (priority, amount as i64));
        assert!(early.before(late) && !late.before(early) && !early.before(early));
        assert!(!early.preempts(late) && late.before(Key::NONE) && !late.is_none());
        assert_eq!(late.best(early), early);
    }

    #[test]
    fn priority_outranks_any_tie(priority in 1..VSCHED_PRIORITIES, a in ties(), b in ties()) {
        let (urgent, other) = (Key::new(priority - 1, a), Key::new(priority, b));
        assert!(urgent.before(other) && urgent.preempts(other) && !other.before(urgent));
        assert!(Key(a | 1 << 63).is_none());
    }

    #[test]
    fn a_target_keeps_both_parts(priority in 0..VSCHED_PRIORITIES, id in 0..VSCHED_MAX_CARRIERS) {
        let target = Target::new(priority, id);
        assert_eq!((target.priority(), target.carrier()), (priority, id));
    }

    #[test]
    fn a_ring_is_a_deque(steps in vec((0..5, any::<Index>()), 0..100)) {
        let (arena, ring, mut model) = (Arena::default(), Ring::default(), VecDeque::new());
        for (step, index) in steps {
            let node = arena.keep(Node::new((), ()));
            match step {
                0 => {
                    ring.push_front(node);
                    model.push_front(node);
                }
                1 if !model.is_empty() => ring.remove(model.remove(index.index(model.len())).unwrap()),
                2 if !model.is_empty() => {
                    model.push_back(node);
                    assert!(ring.cycle(model.pop_front().unwrap(), node) == model[0]);
                }
                3 if !model.is_empty() => {
                    assert!(ring.rotate() == Some(model[0]));
                    model.rotate_left(1);
                }
                _ => {
                    ring.push_back(node);
                    model.push_back(node);
                }
            }
            assert!(ring.iter().eq(model.iter().copied()));
            assert!(ring.back() == model.back().copied());
        }
        assert_eq!(ring.iter().map(|node| ring.remove(node)).count(), model.len());
        assert!(ring.front().is_none());
    }

    #[test]
    fn a_heap_gives_the_least(steps in vec((0..5, 0..50u64, any::<Index>()), 0..200)) {
        let (arena, heap, mut model) = (Arena::default(), Heap::default(), Vec::new());
        let drain = steps.iter().map(|&(_, key, index)| (0, key, index));
        for (step, key, index) in steps.iter().copied().chain(drain) {
            match (step, heap.top()) {
                (0, Some(top)) => {
                    heap.remove(top);
                    model.retain(|&node| node != top);
                }
                (1, Some(_)) => heap.remove(model.swap_remove(index.index(model.len()))),
                (0 | 1, None) => {}
                _ => {
                    model.push(arena.keep(Node::new(key, ())));
                    heap.push(model[model.len() - 1]);
                }
            }
            let least = model.iter().map(|node| node.key.get()).min();
            assert_eq!(heap.top().map(|top| top.key.get()), least);
        }
        assert!(model.is_empty());
    }

    #[test]
    fn levels_are_a_set(toggles in vec(prop_oneof![0..VSCHED_PRIORITIES, 62..66u32, 4094..4096u32], 0..60)) {
        let (domain, _) = Domain::new(FIFO);
        let lane = domain.join([]).lane_seats[0].shared;
        let (levels, mut model) = (Levels(&lane), BTreeSet::new());
        for priority in toggles {
            if model.remove(&priority) {
                levels.remove(priority);
            } else {
                model.insert(priority);
                levels.insert(priority);
            }
            let all = std::iter::successors(levels.first(), |&at| levels.first_after(at));
            assert!(all.eq(model.iter().copied()));
            assert_eq!(levels.first_after(priority), model.range(priority + 1..).next().copied());
        }
        assert_eq!(levels.first_after(VSCHED_PRIORITIES), None);
    }

    #[test]
    fn a_cpu_mask_is_a_set(a in btree_set(0..300u32, 0..80), b in btree_set(0..256u32, 0..80)) {
        let mut mask: CpuMask = a.iter().copied().collect();
        assert!(mask.iter().eq(a.range(..VSCHED_MAX_CPUS).copied()));
        assert!(mask.and(&b.iter().copied().collect()).iter().eq(a.intersection(&b).copied()));
        b.iter().for_each(|&cpu| mask.set(cpu, false));
        let shared = Default::default();
        mask.store(&shared);
        for cpu in 0..300 {
            let is_left = cpu < VSCHED_MAX_CPUS && a.contains(&cpu) && !b.contains(&cpu);
            assert_eq!(CpuMask::load(&shared).contains(cpu), is_left);
        }
    }
}

#[test]
fn the_least_urgent_cpu_is_chosen() {
    let running = [Key::new(5, 0), Key::new(9, 0), Key::new(7, 0), Key::NONE];
    let choose = |cpus, priority| {
        CpuMask::from_iter(0..cpus)
            .least_urgent(Key::new(priority, 0), |cpu| Some(running[cpu as usize]))
    };
    assert_eq!(
        [choose(3, 1), choose(3, 9), choose(4, 9)],
        [Some(1), None, Some(3)]
    );
}

#[test]
fn each_nice_value_costs_what_its_weight_in_linux_says() {
    let (domain, [mut cpu, _]) = Domain::new(FIFO);
    let carrier = domain.carrier(&domain.join([]), &mut cpu, 'a').shared;
    let cost = |nice: i32| {
        let start = Key::new(3, WRAP - 1);
        start.store(&carrier.key);
        carrier.nice.store((nice + 20) as u32, Relaxed);
        // So long ago that the charge is the greatest.
        carrier
            .since
            .store(crate::arch::cycles().wrapping_sub(1 << 40), Relaxed);
        let charged = policy::charge(&carrier);
        assert_eq!((Key::load(&carrier.key), charged.priority()), (charged, 3));
        charged.lead(start) as f64
    };
    for (nice, weight) in [
        (-20, 88761.),
        (-10, 9548.),
        (-1, 1277.),
        (5, 335.),
        (10, 110.),
        (19, 15.),
    ] {
        let error = cost(nice) * weight / (cost(0) * 1024.) - 1.;
        assert!(error.abs() < 0.03, "nice {nice} is off by {error}");
    }
    assert_eq!(cost(1000), cost(19));
}

#[test]
fn sleeping_earns_no_credit_and_forgives_no_debt() {
    let (_domain, [cpu, _]) = Domain::new(FIFO);
    let floor = Key::new(3, WRAP - 10);
    floor.store(&cpu.hints.clocks[3]);
    let stamp = |last| Policy::Fair.stamp(&cpu.hints, 3, last);
    assert_eq!(stamp(floor.advanced(50)), floor.advanced(50));
    for last in [
        Key::NONE,
        Key::new(3, WRAP - 11),
        Key::new(4, 40),
        floor.advanced(1 << 45),
    ] {
        assert_eq!(stamp(last), floor);
    }
}
