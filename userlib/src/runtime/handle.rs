// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reaching a runtime from any thread.

use super::Member;
use crate::carrier::Carrier;
use crate::task::started;
use crate::{Builder, Error, ErrorKind, JoinHandle, Result};
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use vsched_uapi::vsched_queue;

thread_local! {
    static ENTERED: RefCell<Option<Handle>> = const { RefCell::new(None) };
}

/// Runs `work` with the member of the calling task, or that the calling thread has entered.
#[inline]
pub(crate) fn with_member<R>(work: impl FnOnce(&Member) -> R) -> Result<R> {
    let entered;
    Ok(work(match Carrier::current() {
        Some(me) => &me.member,
        None => {
            entered = Handle::entered()?;
            entered.member()
        }
    }))
}

/// A reference to a [`Runtime`](super::Runtime). It does not keep that running.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Member>);

/// While it lives, a plain thread's spawns, timers and files use the runtime that it has entered.
#[must_use = "the runtime is left when this is dropped"]
#[derive(Debug)]
pub struct EnterGuard(Option<Handle>, PhantomData<*const ()>);

/// Counts since the domain began, summed over a runtime's CPUs.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// System calls that offered the baton, by any member.
    pub hand_offs: u64,
    /// Times that the baton was taken from a running task.
    pub preemptions: u64,
    /// Milliseconds in which the domain had work.
    pub ticks: u64,
    /// Those of them that Linux gave to a thread outside vsched.
    pub outside_ticks: u64,
    /// Those of them that went to starved work.
    pub shares: u64,
    /// Timer interrupts that the domain caused.
    pub alarms: u64,
    /// This runtime's Linux threads, now.
    pub carriers: usize,
    /// This runtime's tasks that have had to leave their CPUs, for hotplug or a cpuset.
    pub displaced_tasks: u64,
}

impl Handle {
    /// The runtime of the calling task, or that the calling thread has entered.
    ///
    /// # Panics
    ///
    /// If there is none.
    #[track_caller]
    pub fn current() -> Self {
        Self::try_current().unwrap_or_else(|error| panic!("{error}"))
    }

    /// Like [`Self::current`], with an error if there is none.
    pub fn try_current() -> Result<Self> {
        with_member(|member| Self(member.share()))
    }

    #[cold]
    fn entered() -> Result<Self> {
        ENTERED.try_with(|it| it.borrow().clone()).ok().flatten().ok_or_else(|| {
            let text = "this thread is in no vsched runtime: call from inside vsched::run, or after Handle::enter";
            Error::new(ErrorKind::ShutDown, text)
        })
    }

    #[inline]
    pub(crate) fn member(&self) -> &Member {
        &self.0
    }

    /// Makes this the runtime of the calling plain thread. A task always uses its own.
    pub fn enter(&self) -> EnterGuard {
        EnterGuard(ENTERED.replace(Some(self.clone())), PhantomData)
    }

    /// [`spawn`](crate::spawn) on this runtime.
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        started(Builder::new().runtime(self).spawn(future))
    }

    /// Enters this runtime, and polls `future` on the calling thread, outside the domain's order.
    pub fn block_on<F: IntoFuture>(&self, future: F) -> F::Output {
        let _entered = self.enter();
        crate::block_on(future)
    }

    /// The CPUs that it runs on now.
    pub fn cpus(&self) -> Vec<usize> {
        self.0.open_cpus().iter().map(|cpu| cpu as usize).collect()
    }

    /// What its CPUs have done. In a forked child, all is zero.
    pub fn stats(&self) -> Stats {
        let member = self.member();
        if member.host.is_inherited() {
            return Stats::default();
        }
        let sum = |counter: fn(&vsched_queue) -> &AtomicU64| {
            member
                .lanes()
                .iter()
                .filter(|lane| lane.is_open() || member.cpus.contains(lane.cpu))
                .map(|lane| counter(lane.queue()).load(Relaxed))
                .sum()
        };
        Stats {
            hand_offs: sum(|queue| &queue.hand_offs),
            preemptions: sum(|queue| &queue.preemptions),
            ticks: sum(|queue| &queue.ticks),
            outside_ticks: sum(|queue| &queue.outside_ticks),
            shares: sum(|queue| &queue.shares),
            alarms: sum(|queue| &queue.alarms),
            carriers: member.crew.lock().len(),
            displaced_tasks: member.displaced.load(Relaxed),
        }
    }
}

impl Drop for EnterGuard {
    fn drop(&mut self) {
        drop(ENTERED.try_with(|it| it.replace(self.0.take())));
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("cpus", &self.cpus())
            .finish_non_exhaustive()
    }
}
