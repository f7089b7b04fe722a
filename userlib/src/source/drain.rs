// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finding the sources that have fired.

use super::{Place, ones};
use crate::carrier::Section;
use crate::runtime::{Lane, Member};
use std::sync::atomic::{AtomicU64, Ordering::*};
use vsched_uapi::*;
use vsched_vdso::key::Key;

/// Wakes the tasks whose sources have fired on `lane`, the most urgent first.
#[inline(always)]
pub(crate) fn drain(section: &Section, member: &Member, lane: &Lane) {
    let priority = Key::load(&lane.shared().event_key).priority();
    let shared = lane.shared();
    let best = shared.event_source.load(Relaxed) % VSCHED_MAX_SOURCES;
    let (word, bit) = (best as usize / 64, 1 << (best % 64));
    // The usual case is that it has fired alone.
    let (group, summary) = (&shared.source_groups[word / 64], 1 << (word % 64));
    group.fetch_and(!summary, Acquire);
    vsched_vdso::race::window();
    let fired = shared.sources[word].swap(0, Acquire);
    if fired & bit != 0 {
        harvest(section, member, best, priority);
    }
    let groups = shared.source_groups.iter().map(|group| group.load(Relaxed));
    if groups.fold(fired & !bit, |any, group| any | group) != 0 {
        drain_others(section, member, shared, (word, fired & !bit), priority);
    }
}

/// The rest of [`drain`], starting with a word of bits that it has taken.
#[inline(never)]
fn drain_others(
    section: &Section,
    member: &Member,
    lane: &vsched_lane,
    taken: (usize, u64),
    priority: u32,
) {
    let take = |word: &AtomicU64| match word.load(Relaxed) {
        0 => 0,
        _ => word.swap(0, Acquire),
    };
    let harvest_word = |(word, fired): (usize, u64)| {
        ones(fired).for_each(|bit| harvest(section, member, (word * 64 + bit) as u32, priority));
    };
    harvest_word(taken);
    for (group, words) in lane.source_groups.iter().enumerate() {
        for word in ones(take(words)).map(|word| group * 64 + word) {
            harvest_word((word, take(&lane.sources[word])));
        }
    }
}

#[inline(always)]
fn harvest(section: &Section, member: &Member, index: u32, priority: u32) {
    if let Some(slot) = member.sources.slot(index) {
        slot.harvest_event(section, member.source(index), 0, priority);
    }
}

/// Hears the sources that have fired at `place`, though their event is not yet due.
#[inline]
pub(crate) fn catch_up(member: &Member, place: Place) {
    let lane = member.lane(place.cpu());
    if lane.shared().events.load(Acquire) & VSCHED_EVENT_SOURCE != 0 {
        drain_early(member, lane);
    }
}

#[inline(never)]
fn drain_early(member: &Member, lane: &Lane) {
    drain(&Section::enter(), member, lane);
}

/// Wakes every waiter, because a lane has closed or the member has left.
#[cold]
pub(crate) fn wake_all(section: &Section, member: &Member) {
    let last = member.sources.free.lock().1;
    for index in 1..=last {
        let slot = member.sources.slot(index);
        let waited = slot.filter(|slot| slot.state.lock().is_awaited());
        waited.inspect(|slot| slot.harvest(section, member.source(index), u32::MAX));
    }
}
