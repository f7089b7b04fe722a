// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ending a member's tasks, and leaving the domain.

use super::Member;
use crate::Priority;
use crate::carrier::{Carrier, Section};
use crate::task::{Loan, Task};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fmt, thread};

/// The tasks that outlasted a shutdown. They keep their threads, outside any order, until they
/// return or next wait.
#[derive(Debug)]
pub struct ShutdownError(Vec<Task>);

impl ShutdownError {
    /// The tasks that had not ended.
    pub fn tasks(&self) -> &[Task] {
        &self.0
    }
}

impl fmt::Display for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        write!(
            f,
            "{} tasks spin or block, and did not end in time:",
            self.0.len()
        )?;
        for task in self.0.iter().take(SHOWN) {
            write!(
                f,
                " {:?} ({})",
                task.name().unwrap_or("unnamed"),
                task.kind()
            )?;
        }
        f.write_str(if self.0.len() > SHOWN {
            " and more"
        } else {
            ""
        })
    }
}

impl std::error::Error for ShutdownError {}

/// How long a shutdown waits.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    Until(Instant),
    /// For as long as some task ends within each such time.
    WhileProgress(Duration),
}

impl Patience {
    /// Waits for `left` to reach 0. The tasks' own joiners are taken, so this polls.
    fn wait(self, mut left: impl FnMut() -> usize) {
        let (mut pause, mut since, mut last) =
            (Duration::from_micros(20), Instant::now(), usize::MAX);
        loop {
            let (count, now) = (left(), Instant::now());
            if count < std::mem::replace(&mut last, count) {
                since = now;
            }
            let deadline = match self {
                Self::Until(deadline) => deadline,
                Self::WhileProgress(time) => since + time,
            };
            if count == 0 || now >= deadline {
                return;
            }
            // Counting a million tasks must not take the CPU from them.
            thread::sleep((pause + Duration::from_nanos(count as u64) * 100).min(deadline - now));
            pause = (pause * 2).min(Duration::from_millis(10));
        }
    }
}

impl Member {
    /// The tasks that the runtime has not finished with.
    pub(crate) fn tasks(&self) -> Vec<Task> {
        let mut tasks = Vec::new();
        self.lanes()
            .iter()
            .for_each(|lane| lane.slab.lock().list(&mut tasks));
        self.statics.lock().list(&mut tasks);
        tasks
    }

    /// Those of `tasks` that have only to unwind must not starve behind one that spins.
    fn lift_past_runners(&self, tasks: &[Task], loans: &mut Vec<Loan>) {
        let running = self.running_tasks();
        let is_running = |task: &&Task| running.contains(&(task.0.address() as u64));
        let priorities = tasks
            .iter()
            .filter(is_running)
            .map(Task::effective_priority);
        let Some(best) = priorities.min() else { return };
        let above = Priority::new(best.get().saturating_sub(1));
        let is_behind = |task: &&Task| !is_running(task) && task.effective_priority() > above;
        loans.extend(tasks.iter().filter(is_behind).map(|task| task.lend(above)));
    }

    pub(super) fn shut_down(self: &Arc<Self>, patience: Patience) -> Result<(), ShutdownError> {
        self.lanes()
            .iter()
            .for_each(|lane| lane.slab.lock().close(self));
        self.statics.lock().close();
        let mut tasks = self.tasks();
        // A task that shuts its own runtime down cannot wait for itself.
        let caller = crate::task::try_current().filter(|task| tasks.contains(task));
        tasks.retain(|task| Some(task) != caller.as_ref());
        tasks.iter().for_each(Task::abort);
        let (mut loans, mut last) = (Vec::new(), usize::MAX);
        patience.wait(|| {
            tasks.retain(|task| !task.is_finished());
            if std::mem::replace(&mut last, tasks.len()) == tasks.len() {
                self.lift_past_runners(&tasks, &mut loans);
            }
            tasks.len()
        });
        drop(loans);

        self.has_left.store(true, Relaxed);
        caller.inspect(Task::abort);
        self.host.leave();
        // Plain threads may still wait, and must learn that nothing will come.
        let section = Section::enter();
        self.lanes()
            .iter()
            .for_each(|lane| crate::time::evacuate(&section, lane));
        crate::source::wake_all(&section, self);
        drop(section);
        if !tasks.is_empty() {
            return Err(ShutdownError(tasks));
        }
        let own = usize::from(Carrier::of(self).is_some());
        patience.wait(|| self.crew.lock().len() - own);
        Ok(())
    }
}
