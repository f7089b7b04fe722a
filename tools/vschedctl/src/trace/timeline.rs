// SPDX-License-Identifier: MIT OR Apache-2.0

//! From one member's changes of state to stretches of time.

use super::collect::Event;
use crate::snapshot::{TaskId, state_in_turn};
use std::collections::{BTreeMap, HashMap};
use vsched_uapi::*;

/// A stretch in which a task ran, or wanted to. Those of one task never overlap.
#[derive(Clone, Copy)]
pub struct Slice {
    pub task: TaskId,
    pub state: &'static str,
    pub start: u64,
    pub end: u64,
    pub cpu: u8,
    pub priority: u16,
    /// For a ready task, the `VSCHED_WAIT_*` that it has come from, if it has waited.
    pub after: Option<u16>,
}

impl Slice {
    fn goes_on_as(&self, next: &Self) -> bool {
        (self.state, self.cpu, self.priority) == (next.state, next.cpu, next.priority)
    }
}

const WAITING: &str = "waiting";

/// The slices up to `end`, in cycles.
pub fn slices(mut events: Vec<Event>, end: u64) -> Vec<Slice> {
    events.retain(|event| event.time <= end);
    events.sort_by_key(|event| event.time);
    let mut slices = Vec::new();
    let mut open: BTreeMap<TaskId, Slice> = BTreeMap::new();
    // The task whose turn each carrier is in, and the reverse.
    let (mut turns, mut carriers) = (HashMap::new(), HashMap::new());

    for event in events {
        let Some(task) = event.task.or_else(|| turns.get(&event.carrier).copied()) else {
            continue;
        };
        let earlier = open.remove(&task);
        let mut next = Slice {
            task,
            state: WAITING,
            start: event.time,
            end,
            cpu: event.cpu,
            priority: event.priority,
            after: None,
        };
        if event.task.is_none() {
            next.state = state_in_turn(event.state.into());
            next.priority = earlier.map_or(0, |earlier| earlier.priority);
        } else if u32::from(event.state) == VSCHED_RECORD_PRIORITY {
            let Some(earlier) = earlier else { continue };
            (next.state, next.cpu) = (earlier.state, earlier.cpu);
        } else {
            if let Some(carrier) = carriers
                .remove(&task)
                .filter(|it| turns.get(it) == Some(&task))
            {
                turns.remove(&carrier);
            }
            match event.state.into() {
                VSCHED_ACCOUNT_READY => {
                    next.state = "ready";
                    next.after = earlier
                        .filter(|it| it.state == WAITING)
                        .map(|_| event.waits);
                }
                VSCHED_ACCOUNT_RUNNING => {
                    next.state = "running";
                    turns.insert(event.carrier, task);
                    carriers.insert(task, event.carrier);
                }
                _ => {}
            }
        }
        match earlier {
            Some(earlier) if earlier.goes_on_as(&next) => next = earlier,
            Some(earlier) => slices.push(Slice {
                end: event.time,
                ..earlier
            }),
            None => {}
        }
        open.insert(task, next);
    }
    slices.extend(open.into_values());
    slices.retain(|slice| slice.state != WAITING && slice.start < slice.end);
    slices
}
