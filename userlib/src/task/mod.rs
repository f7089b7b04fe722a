// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tasks of every kind: looking at them, steering them, and ending them.

mod builder;
mod cell;
mod extras;
mod join;
mod raw;
mod slab;
mod state;
mod statics;
mod wait;
mod waker;

use crate::runtime::{CpuRequest, Member};
use crate::{Error, Priority, Result};
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use vsched_vdso::cpus::CpuMask;
use vsched_vdso::policy::NICE_BIAS;

pub use builder::{Builder, spawn, spawn_blocking};
pub(crate) use builder::{checked_stack_size, inherited, spawn_here, started};
use cell::Body;
pub use extras::Loan;
pub use join::{JoinError, JoinHandle, exit};
pub(crate) use raw::{Care, RawTask, Turn};
pub(crate) use slab::Slab;
pub use statics::StaticTask;
pub(crate) use statics::Statics;
pub use wait::{PreemptionGuard, block_on, defer_preemption, yield_now};
pub(crate) use wait::{block_thread_on, unwind_aborted, yield_blocking};
pub(crate) use waker::{clone_waker, task_of};

/// How a task keeps its place while it waits.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Kind {
    /// A future. It holds no stack while it is suspended.
    Coroutine,
    /// A closure on a Linux thread of its own.
    Thread,
    /// A closure on a pooled stack.
    Green,
    /// A future that runs on top of the less urgent ones that it preempts.
    Nested,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Coroutine => "coroutine",
            Self::Thread => "thread",
            Self::Green => "green",
            Self::Nested => "nested",
        })
    }
}

/// Tells a task from all others of its process, for as long as any handle to it exists.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Id(usize);

/// A handle to a task, which any thread may use.
#[derive(Eq, PartialEq)]
pub struct Task(pub(crate) RawTask);

/// The task that the calling code is part of.
///
/// # Panics
///
/// Outside a task.
#[track_caller]
pub fn current() -> Task {
    try_current().expect("task::current was called outside any vsched task: use try_current")
}

/// The task that the calling code is part of, if any.
#[inline]
pub fn try_current() -> Option<Task> {
    RawTask::current().map(Task::new)
}

impl Task {
    #[inline]
    fn new(task: RawTask) -> Self {
        task.header().state.acquire();
        Self(task)
    }

    /// Its identity.
    #[inline]
    pub fn id(&self) -> Id {
        Id(self.0.address().addr())
    }

    /// The name that it was given, if any.
    pub fn name(&self) -> Option<&str> {
        self.0.extras()?.name.as_deref()
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.0.kind()
    }

    /// The priority that it was given.
    #[inline]
    pub fn priority(&self) -> Priority {
        Priority::from_raw(self.0.header().base.load(Relaxed).into())
    }

    /// The priority that it runs at: its own, or a more urgent one that it has been lent.
    #[inline]
    pub fn effective_priority(&self) -> Priority {
        Priority::from_raw(self.0.node().priority())
    }

    /// Changes its priority, at once, whether it runs, is ready or waits.
    pub fn set_priority(&self, priority: Priority) {
        self.0
            .reprioritize(|_| self.0.header().base.store(priority.get(), Relaxed));
    }

    /// Its weight among its equals under [`Policy::Fair`](crate::Policy::Fair).
    pub fn nice(&self) -> i8 {
        self.0.node().value.nice.load(Relaxed) as i8 - NICE_BIAS as i8
    }

    /// Changes its nice value, which is from -20 to 19, from its next turn on.
    pub fn set_nice(&self, nice: i8) -> Result<()> {
        self.0.node().value.nice.store(biased_nice(nice)?, Relaxed);
        Ok(())
    }

    /// The CPU that it runs on, or last ran on.
    pub fn cpu(&self) -> usize {
        let (node, member) = (self.0.node(), self.0.member());
        match crate::carrier::Carrier::of(member).filter(|me| me.task() == Some(self.0)) {
            Some(me) => me.shared().cpu.load(Relaxed) as usize,
            None => node.value.cpu.load(Relaxed).into(),
        }
    }

    /// Keeps it to `cpus`. A thread moves at once, and a coroutine before it is next polled.
    ///
    /// It fails for green threads and nested tasks, which never leave their carrier.
    pub fn set_affinity(&self, cpus: impl IntoIterator<Item = usize>) -> Result<()> {
        let (task, member) = (self.0, self.0.member());
        if matches!(self.kind(), Kind::Green | Kind::Nested) {
            return Err(Error::invalid(
                "a green thread or a nested task cannot move: choose its CPU when you spawn it",
            ));
        }
        member.check_process()?;
        let cpus = checked_cpus(member, cpus.into_iter().collect())?;
        task.pin(cpus);
        if self.kind() == Kind::Thread {
            member.confine(task);
        }
        Ok(())
    }

    /// Ends it at the point where it waits, or next waits. Its joiner gets a cancelled error.
    ///
    /// A coroutine's future is dropped. A task that blocks mid-call unwinds from there. One that
    /// never waits or yields again runs to its end.
    pub fn abort(&self) {
        self.0.abort();
    }

    /// Whether it has ended.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.0.has_ended()
    }
}

impl Clone for Task {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.0)
    }
}

impl Drop for Task {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: This is our reference.
        unsafe { self.0.release(state::REFERENCE) }
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task")
            .field("name", &self.name())
            .field("kind", &self.kind())
            .field("priority", &self.priority().get())
            .finish_non_exhaustive()
    }
}

fn biased_nice(nice: i8) -> Result<u8> {
    match nice {
        -20..=19 => Ok(NICE_BIAS.wrapping_add_signed(nice)),
        _ => Err(Error::invalid(format!(
            "a nice value is -20 to 19, not {nice}"
        ))),
    }
}

/// `cpus` as a mask, if they are some of `member`'s.
fn checked_cpus(member: &Member, cpus: CpuRequest) -> Result<CpuMask> {
    let mask = cpus.among(&member.cpus, "the runtime")?;
    member.reopen(&mask);
    Ok(mask)
}
