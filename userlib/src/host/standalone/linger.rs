// SPDX-License-Identifier: MIT OR Apache-2.0

//! Waiting for the baton without going to sleep.
//!
//! A yield costs far less than a sleep and a wake. But it forfeits a time slice to any thread outside
//! the runtime, so a carrier yields only while its waits are brief, and backs off when one is not.

use super::thread::now;
use std::cell::Cell;

/// Longer than a tick takes, and much shorter than a time slice.
const BRIEF_NS: u64 = 50_000;
/// The least and the most brief waits that sleep after a failure.
const PENALTIES: (u32, u32) = (4, 1 << 15);
/// Successes in a row after which past failures are forgotten.
const FORGIVEN_AFTER: u32 = 256;

/// What a carrier has learnt from its waits.
#[derive(Clone, Copy)]
struct History {
    was_brief: bool,
    /// Brief waits that must still sleep.
    pause: u32,
    penalty: u32,
    streak: u32,
}

thread_local! {
    static HISTORY: Cell<History> = const {
        Cell::new(History { was_brief: false, pause: PENALTIES.0, penalty: 0, streak: 0 })
    };
}

impl History {
    fn lingers(self) -> bool {
        self.was_brief && self.pause == 0
    }

    fn note(&mut self, is_brief: bool) {
        match (self.lingers(), is_brief) {
            (true, true) => self.streak = self.streak.saturating_add(1),
            (true, false) => {
                let is_forgiven = std::mem::take(&mut self.streak) >= FORGIVEN_AFTER;
                let penalty = if is_forgiven { 0 } else { self.penalty * 8 };
                self.penalty = penalty.clamp(PENALTIES.0, PENALTIES.1);
                self.pause = self.penalty;
            }
            (false, _) => self.pause = self.pause.saturating_sub(is_brief.into()),
        }
        self.was_brief = is_brief;
    }
}

/// Yields for a moment until the wait `is_over`, if that is likely to pay, and then calls `sleep`.
pub(super) fn before<R>(is_over: impl Fn() -> bool, sleep: impl FnOnce() -> R) -> R {
    let (mut history, start) = (HISTORY.get(), now());
    let is_brief = || now() - start < BRIEF_NS;
    while history.lingers() && !is_over() {
        std::thread::yield_now();
        if !is_over() && !is_brief() {
            break;
        }
    }
    let result = sleep();
    history.note(is_brief());
    HISTORY.set(history);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The brief waits that sleep before it lingers again.
    fn pause(history: &mut History) -> usize {
        std::iter::from_fn(|| (!history.lingers()).then(|| history.note(true))).count()
    }

    #[test]
    fn it_backs_off_beside_an_outsider_and_recovers() {
        let mut history = HISTORY.get();
        let pauses = [(); 8].map(|()| (pause(&mut history), history.note(false)).0);
        assert_eq!(pauses, [4, 4, 32, 256, 2048, 16384, 32768, 32768]);
        pause(&mut history);
        (0..FORGIVEN_AFTER).for_each(|_| history.note(true));
        history.note(false);
        assert_eq!(pause(&mut history), 4);
    }
}
