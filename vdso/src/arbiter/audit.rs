// SPDX-License-Identifier: GPL-2.0 OR MIT

//! For tests: what must hold of an arbiter's own records, whatever members write.

use super::{Arbiter, LaneSeat, List, Owner, Seat};
use crate::node::Ptr;
use crate::ring::Ring;
use crate::sync::Ordering::Relaxed;

/// More nodes than any test has, so that a cycle ends in a failure and not in a hang.
const TOO_MANY: usize = 100;

fn owners<T>(ring: &Ring<(), Owner<T>>) -> Vec<Ptr<T>> {
    let nodes: Vec<_> = ring.iter().take(TOO_MANY).collect();
    assert!(
        nodes
            .iter()
            .all(|&node| node.next.get().unwrap().prev.get() == Some(node))
    );
    nodes.iter().map(|node| node.value.get().unwrap()).collect()
}

#[track_caller]
fn assert_same<T>(found: &[Ptr<T>], expected: impl Iterator<Item = Ptr<T>>) {
    let mut found: Vec<_> = found.iter().map(|it| it.as_raw()).collect();
    let mut expected: Vec<_> = expected.map(Ptr::as_raw).collect();
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
}

impl Arbiter {
    /// Panics unless the lists hold exactly those of the domain's `seats`, and of this CPU's
    /// `lanes`, that say they are in them.
    pub(crate) fn audit(&self, seats: &[Ptr<Seat>], lanes: &[Ptr<LaneSeat>]) {
        let seats = || {
            seats
                .iter()
                .copied()
                .filter(|seat| seat.cpu.load(Relaxed) == self.cpu)
        };
        let listed = |list| seats().filter(move |seat| seat.list.get() == list);
        let lanes = || lanes.iter().copied();
        assert_same(
            &owners(&self.lanes),
            lanes().filter(|lane| lane.is_open.get()),
        );
        assert_same(&owners(&self.strays), listed(List::Strays));
        assert_same(&owners(&self.blocked), listed(List::Blocked));
        for lane in lanes() {
            let of_lane = |list| listed(list).filter(|seat| seat.lane.get() == Some(lane));
            assert_same(&owners(&lane.parked), of_lane(List::Parked));
            assert_same(&owners(&lane.spares), of_lane(List::Spares));
            assert!(lane.is_open.get() || !lane.is_ranked.get() && !lane.is_timed.get());
        }

        let (mut ranked_seats, mut ranked_lanes) = (Vec::new(), Vec::new());
        let mut trees = Vec::from_iter(self.claims.top());
        while let Some(tree) = trees.pop() {
            ranked_seats.extend(tree.value.seat.get());
            ranked_lanes.extend(tree.value.lane.get());
            assert!(ranked_seats.len() + ranked_lanes.len() < TOO_MANY);
            trees.extend(
                core::iter::successors(tree.child.get(), |it| it.next.get()).take(TOO_MANY),
            );
        }
        assert_same(&ranked_seats, seats().filter(|seat| seat.is_ranked.get()));
        assert_same(&ranked_lanes, lanes().filter(|lane| lane.is_ranked.get()));

        // The module frees these once their threads are gone.
        for seat in seats().filter(|seat| !seat.is_taken()) {
            assert!(seat.list.get() == List::None && !seat.is_ranked.get() && !seat.is_waiting());
        }
        if let Some(holder) = self.holder {
            assert!(seats().any(|seat| seat == holder) && holder.is_taken());
            assert!(!holder.is_waiting() && !holder.is_ranked.get());
        }
    }
}
