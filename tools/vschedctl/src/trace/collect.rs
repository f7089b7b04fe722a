// SPDX-License-Identifier: MIT OR Apache-2.0

//! Emptying one member's rings.

use crate::device::Member;
use crate::snapshot::{TaskId, accounts, identify};
use crate::text::Text;
use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{Ordering::*, fence};
use vsched_uapi::*;
use vsched_vdso::arch::cycles;

/// A change of state. Every field may be a lie.
#[derive(Clone, Copy)]
pub struct Event {
    pub time: u64,
    pub carrier: u16,
    pub cpu: u8,
    /// A `VSCHED_ACCOUNT_*` of `task` or, without one, a `VSCHED_CARRIER_*`.
    pub state: u8,
    pub task: Option<TaskId>,
    pub priority: u16,
    pub waits: u16,
}

/// All that has been seen of one member.
pub struct Log {
    pub pid: u32,
    pub program: Text,
    /// Its name and its owner.
    pub domain: (Text, u32),
    /// The name and the kind of each.
    pub tasks: BTreeMap<TaskId, (Text, &'static str)>,
    pub events: Vec<Event>,
    pub lost: u64,
    /// When it was last read.
    pub end: u64,
}

pub struct Tap {
    pub member: Member,
    log: Log,
    /// When the trace began. The rings may still hold an earlier one.
    start: u64,
    /// How many records have been read, and how many changes of each lane.
    records: u64,
    changes: Vec<u64>,
    /// How many events [`Self::drain`] has reported.
    reported: usize,
}

/// Moves `cursor` past what a ring of `size` no longer holds, and returns how much that is.
fn catch_up(cursor: &mut u64, count: u64, size: usize) -> u64 {
    let earlier = *cursor;
    *cursor = earlier.clamp(count.saturating_sub(size as u64), count);
    cursor.saturating_sub(earlier)
}

impl Tap {
    /// Has `member` traced until `until`, and notes the state that each task is in.
    pub fn new(member: Member, start: u64, until: u64) -> Self {
        let log = Log {
            pid: member.facts.pid,
            program: member.program.clone(),
            domain: (member.domain.clone(), member.facts.owner),
            tasks: BTreeMap::new(),
            events: Vec::new(),
            lost: 0,
            end: start,
        };
        let mut tap = Self {
            changes: vec![0; member.lanes().len()],
            member,
            log,
            start,
            records: 0,
            reported: 0,
        };
        // If its domain was being traced when it joined, it has records already.
        tap.read_rings();
        tap.log.lost = 0;
        tap.member.trace(until);
        tap.read_accounts();
        tap
    }

    /// Returns how many events are new.
    pub fn drain(&mut self) -> usize {
        self.read_rings();
        let count = self.log.events.len();
        count - mem::replace(&mut self.reported, count)
    }

    pub fn into_log(mut self) -> Log {
        // It may have been stopped or killed in the middle of a record, with others after that.
        let count = self.member.ledger().record_count.load(Relaxed);
        self.log.lost = self
            .log
            .lost
            .saturating_add(count.saturating_sub(self.records).saturating_sub(1));
        self.log
    }

    fn read_rings(&mut self) {
        self.log.end = cycles();
        self.read_records();
        self.read_changes();
    }

    fn read_accounts(&mut self) {
        let now = cycles();
        for (index, account) in accounts(&self.member) {
            let state = account.state.load(Relaxed);
            if matches!(state, VSCHED_ACCOUNT_FREE | VSCHED_ACCOUNT_ENDED) {
                continue;
            }
            let mut event = Event {
                time: account.since.load(Relaxed).max(self.start),
                carrier: account.carrier.load(Relaxed),
                cpu: account.cpu.load(Relaxed),
                state: state as u8,
                task: Some((index, account.serial.load(Relaxed))),
                priority: account.priority.load(Relaxed),
                waits: account.waits.load(Relaxed),
            };
            let carrier = self.member.carriers().get(usize::from(event.carrier));
            let Some(carrier) = carrier.filter(|_| state == VSCHED_ACCOUNT_RUNNING) else {
                self.log.add(&self.member, event);
                continue;
            };
            // Nobody has recorded the earlier part of this turn.
            event.time = now;
            self.log.add(&self.member, event);
            (event.task, event.state) = (None, carrier.state.load(Relaxed) as u8);
            self.log.events.push(event);
        }
    }

    fn read_records(&mut self) {
        let ledger = self.member.ledger();
        let (count, ring) = (ledger.record_count.load(Relaxed), &ledger.records);
        let mut lost = catch_up(&mut self.records, count, ring.len());
        while self.records < count {
            let record = &ring[self.records as usize % ring.len()];
            let (wanted, number) = (self.records + 1, record.number.load(Acquire));
            if number < wanted {
                // It is being written.
                break;
            }
            let event = Event {
                time: record.time.load(Relaxed),
                carrier: record.carrier.load(Relaxed),
                cpu: record.cpu.load(Relaxed),
                state: record.state.load(Relaxed),
                task: Some((record.account.load(Relaxed), record.serial.load(Relaxed))),
                priority: record.priority.load(Relaxed),
                waits: record.waits.load(Relaxed),
            };
            fence(Acquire);
            if number != wanted || record.number.load(Relaxed) != wanted {
                lost += 1;
            } else if event.time >= self.start {
                self.log.add(&self.member, event);
            }
            self.records = wanted;
        }
        self.log.lost = self.log.lost.saturating_add(lost);
    }

    fn read_changes(&mut self) {
        for (cpu, (lane, cursor)) in self
            .member
            .lanes()
            .iter()
            .zip(&mut self.changes)
            .enumerate()
        {
            let (count, ring) = (lane.change_count.load(Acquire), &lane.changes);
            let lost = catch_up(cursor, count, ring.len());
            self.log.lost = self.log.lost.saturating_add(lost);
            // One that has just been overwritten is read twice, which does no harm.
            for number in mem::replace(cursor, count)..count {
                let change = ring[number as usize % ring.len()].load(Acquire);
                // The time has lost its top bits, and is not in the future.
                let now = cycles();
                let age = (now << VSCHED_CHANGE_TIME_SHIFT
                    | u64::MAX >> (64 - VSCHED_CHANGE_TIME_SHIFT))
                    .wrapping_sub(change);
                let time = now.saturating_sub(age >> VSCHED_CHANGE_TIME_SHIFT);
                let event = Event {
                    time,
                    carrier: (change >> VSCHED_CHANGE_CARRIER_SHIFT) as u16
                        % VSCHED_MAX_CARRIERS as u16,
                    cpu: cpu as u8,
                    state: change as u8 % (1 << VSCHED_CHANGE_CARRIER_SHIFT),
                    task: None,
                    priority: 0,
                    waits: 0,
                };
                self.log
                    .events
                    .extend((time >= self.start).then_some(event));
            }
        }
    }
}

impl Log {
    fn add(&mut self, member: &Member, event: Event) {
        if let Some(id @ (index, serial)) = event.task {
            self.tasks.entry(id).or_insert_with(|| {
                let account = member.ledger().accounts.get(index as usize);
                match account.and_then(identify) {
                    Some((found, name, kind)) if found == serial => (name, kind),
                    _ => (Text::new("?"), "unknown"),
                }
            });
        }
        self.events.push(event);
    }
}
