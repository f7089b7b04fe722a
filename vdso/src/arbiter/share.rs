// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The small share of a busy CPU that goes to starved work.
//!
//! A parked carrier may hold a lock that a spinner waits for. So when the CPU has been busy for a
//! whole period, one tick goes to work less urgent than all that ran in it. Anything more urgent
//! than the least urgent that ran, the *floor*, still preempts.

use super::baton::Winner;
use super::{Arbiter, Host, Owner, Seat, count};
use crate::bitmap::Levels;
use crate::key::Key;
use crate::node::Ptr;
use crate::ring::Ring;
use crate::sync::Ordering::*;
use vsched_uapi::*;

/// Carriers of one list that one search looks at, since the host may have interrupts off.
const CARRIERS_PER_SEARCH: usize = 16;

/// Turns `list` until a carrier behind `floor` is at its front. The next search goes on from there,
/// and a carrier that has had its share rejoins at the back.
fn next_behind(list: &Ring<(), Owner<Seat>>, floor: u32) -> Option<Ptr<Seat>> {
    let last = list.back()?;
    for _ in 0..CARRIERS_PER_SEARCH {
        let seat = list.front()?.value.get()?;
        if seat.is_ranked.get() && seat.claim.key.get().priority() > floor {
            return Some(seat);
        }
        if list.rotate() == Some(last) {
            break;
        }
    }
    None
}

#[derive(Default)]
pub(super) struct Share {
    busy_ticks: u32,
    floor: u32,
    is_running: bool,
}

impl Share {
    /// The floor, while a share is running.
    #[inline]
    pub(super) fn floor(&self) -> Option<u32> {
        self.is_running.then_some(self.floor)
    }

    /// Tells a new holder if it runs on a share.
    #[inline]
    pub(super) fn mark(&self, holder: &vsched_carrier) {
        if self.is_running {
            holder.share_floor.store(self.floor, Relaxed);
            holder.attention.fetch_or(VSCHED_ATTN_SHARE, Release);
        }
    }
}

impl Arbiter {
    /// Starts or ends a share. `is_settled` says that `holder` is in no section.
    pub(super) fn tick_share(
        &mut self,
        holder: Ptr<Seat>,
        key: Key,
        is_settled: bool,
        host: &mut impl Host,
    ) {
        let Some(period) = 100u32.checked_div(self.settings.share_percent) else {
            return;
        };
        let share = &mut self.share;
        // The floor's own work pays for the share. Among many priorities, few ticks find it running.
        if share.is_running || share.busy_ticks >= 2 * period {
            *share = Share::default();
            holder
                .shared
                .attention
                .fetch_and(!VSCHED_ATTN_SHARE, Relaxed);
            return;
        }
        share.busy_ticks += 1;
        if !key.is_none() {
            share.floor = share.floor.max(key.priority());
        }
        if share.busy_ticks + 1 < period || key.priority() != share.floor {
            return;
        }
        let is_shielded = !is_settled || holder.shared.guards.load(Relaxed) != 0;
        match self.starved() {
            None => self.share = Share::default(),
            // It may be in a section most of the time, so ask it rather than wait for luck.
            Some(_) if is_shielded => {
                self.begin_share();
                self.share.mark(&holder.shared);
                holder
                    .shared
                    .attention
                    .fetch_or(VSCHED_ATTN_RECHECK, Release);
            }
            Some(_) => {
                self.begin_share();
                self.unseat(holder);
                self.settle(holder);
                holder.lane.get().inspect(|&lane| self.refresh(lane, host));
            }
        }
    }

    fn begin_share(&mut self) {
        self.share.is_running = true;
        count(&self.queue.shares);
    }

    /// Who gets the free baton while a share is running.
    #[cold]
    pub(super) fn best_in_share(&mut self, floor: u32) -> Option<Winner> {
        let best = self.best();
        let is_urgent = best.is_some_and(|best| best.key.priority() < floor);
        let Some(winner) = (!is_urgent).then(|| self.starved()).flatten() else {
            self.share = Share::default();
            return best;
        };
        let now = self.queue.shares.load(Relaxed);
        match winner.seat.lane.get() {
            Some(lane) if winner.for_lane => lane.shared_at.set(now),
            _ => winner.seat.shared_at.set(now),
        }
        Some(winner)
    }

    /// Of each lane's tasks and each list's next carrier behind the floor, the claim that has gone
    /// longest without a share.
    fn starved(&self) -> Option<Winner> {
        let floor = self.share.floor;
        let lanes = || self.lanes.iter().filter_map(|node| node.value.get());
        let tasks = lanes().filter_map(|lane| {
            let event = lane.event.get().0;
            let has_event = lane.shared.events.load(Relaxed) != 0 && !event.is_none();
            let event = Some(event.priority()).filter(|&at| has_event && at > floor);
            let best = Key::load(&lane.shared.key);
            let best = (!best.is_none() && best.priority() > floor).then(|| best.priority());
            let priority = best.or(Levels(&lane.shared).first_after(floor)).or(event)?;
            let winner = Winner {
                seat: lane.spare()?,
                key: Key::new(priority, 0),
                for_lane: true,
            };
            Some((lane.shared_at.get(), winner))
        });
        let parked = lanes().map(|lane| next_behind(&lane.parked, floor));
        let carriers = parked
            .chain([next_behind(&self.strays, floor)])
            .flatten()
            .map(|seat| {
                let winner = Winner {
                    seat,
                    key: seat.claim.key.get(),
                    for_lane: false,
                };
                (seat.shared_at.get(), winner)
            });
        carriers
            .chain(tasks)
            .min_by_key(|&(at, _)| at)
            .map(|(_, winner)| winner)
    }
}
