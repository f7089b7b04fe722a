// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which of an end's links have news, who waits for it, and what priority their callers lend.
//!
//! A board's lock is taken inside that of a source, and outside those of tasks and lanes.

use super::queue::Queue;
use crate::Priority;
use crate::carrier::Section;
use crate::lock::Lock;
use crate::source::Watcher;
use crate::task::{self, Loan, RawTask, Task, task_of};
use std::task::Waker;
use vsched_uapi::VSCHED_PRIORITIES;

/// In place of a priority: less urgent than any.
pub(super) const NO_LOAN: u32 = VSCHED_PRIORITIES;

/// Tells one of a board's links from the others.
pub(super) type Token = usize;

/// What a board's owner is to look at.
pub(super) enum News {
    /// There may be links to accept.
    Callers,
    Link(Token),
}

pub(super) struct Board(Lock<State>);

struct State {
    /// It is kept from one wait to the next, which saves cloning it.
    waker: Option<Waker>,
    is_waiting: bool,
    queue: Queue,
    /// The loan of those who wait to be accepted, if there are any.
    callers: Option<u32>,
    /// The loan of the news that was taken last.
    serving: u32,
    /// Who is lent the best of these.
    server: Option<Task>,
    lent: u32,
    loan: Option<Loan>,
}

impl State {
    /// Has the next news wake `waker`. Returns false if that is not the one that it keeps.
    #[inline]
    fn wait(&mut self, waker: &Waker) -> bool {
        self.is_waiting = self
            .waker
            .as_ref()
            .is_some_and(|kept| kept.will_wake(waker));
        self.is_waiting
    }

    /// Wakes a task here. A foreign waker is user code, and is returned to be woken outside the lock.
    #[inline(always)]
    fn wake(&mut self, section: &Section) -> Option<Waker> {
        if !std::mem::take(&mut self.is_waiting) {
            return None;
        }
        match task_of(self.waker.as_ref()?) {
            Some(task) => task.wake_in(section),
            None => return self.waker.take(),
        }
        None
    }

    #[inline(always)]
    fn take(&mut self) -> Option<News> {
        if let Some(loan) = self.callers.take() {
            self.serving = loan;
            return Some(News::Callers);
        }
        self.serving = NO_LOAN;
        let (loan, token) = self.queue.pop()?;
        self.serving = loan;
        Some(News::Link(token))
    }

    /// Lends the server at least `priority`.
    #[inline]
    fn raise(&mut self, priority: u32) {
        let is_needed = |server: &Task| priority < server.priority().get().into();
        if priority < self.lent && self.server.as_ref().is_some_and(is_needed) {
            self.lend(priority);
        }
    }

    /// Takes back what is no longer owed.
    #[inline]
    fn settle(&mut self) {
        if self.lent != NO_LOAN {
            self.lend_what_is_owed();
        }
    }

    fn lend_what_is_owed(&mut self) {
        let first = self.queue.best_loan();
        let owed = first
            .into_iter()
            .chain(self.callers)
            .fold(self.serving, u32::min);
        if owed != self.lent {
            self.lend(owed);
        }
    }

    #[inline(never)]
    fn lend(&mut self, priority: u32) {
        let server = self
            .server
            .as_ref()
            .filter(|server| priority < server.priority().get().into());
        self.loan = server.map(|server| server.lend(Priority::from_raw(priority)));
        self.lent = if self.loan.is_some() {
            priority
        } else {
            NO_LOAN
        };
    }
}

impl Board {
    pub(super) fn new() -> Self {
        Self(Lock::new(State {
            waker: None,
            is_waiting: false,
            queue: Queue::default(),
            callers: None,
            serving: NO_LOAN,
            server: None,
            lent: NO_LOAN,
            loan: None,
        }))
    }

    /// Makes room for `count` links, so that their news allocates nothing.
    pub(super) fn grow(&self, count: usize) {
        self.0.lock().queue.grow(count);
    }

    /// Records that a link has news, and returns whom to wake. `loan` is read under the lock.
    #[inline(always)]
    pub(super) fn post(
        &self,
        section: &Section,
        token: Option<Token>,
        loan: impl FnOnce() -> u32,
    ) -> Option<Waker> {
        self.0.within(
            section,
            #[inline(always)]
            |state| {
                if let Some(token) = token {
                    let loan = loan();
                    state.queue.push(loan, token);
                    state.raise(loan);
                }
                state.wake(section)
            },
        )
    }

    /// Takes the most urgent news, whose loan then lasts until the next is taken or it is finished.
    /// If there is none, the next wakes `waker`.
    #[inline(always)]
    pub(super) fn take(&self, waker: Option<&Waker>) -> Option<News> {
        let mut state = self.0.lock();
        let news = state.take();
        state.settle();
        match waker {
            Some(waker) if news.is_none() && !state.wait(waker) => {
                drop(state);
                self.keep_and_take(waker)
            }
            _ => news,
        }
    }

    #[cold]
    fn keep_and_take(&self, waker: &Waker) -> Option<News> {
        self.keep(waker);
        self.take(None)
    }

    /// Has `waker` woken by the next news.
    #[inline(always)]
    pub(super) fn register(&self, waker: &Waker) {
        if !self.0.lock().wait(waker) {
            self.keep(waker);
        }
    }

    #[cold]
    fn keep(&self, waker: &Waker) {
        let waker = waker.clone();
        let mut state = self.0.lock();
        state.is_waiting = true;
        let earlier = state.waker.replace(waker);
        drop(state);
        drop(earlier);
    }

    /// Gives the news that was taken last a `loan` that has yet to be posted.
    #[cold]
    pub(super) fn borrow_early(&self, loan: u32) {
        let mut state = self.0.lock();
        state.serving = state.serving.min(loan);
        state.raise(loan);
    }

    /// Ends the loan of the call on `token`, and forgets that link's news.
    #[inline]
    pub(super) fn finish(&self, section: &Section, token: Token) {
        self.0.within(section, |state| {
            state.queue.remove(token);
            state.serving = NO_LOAN;
            state.settle();
        });
    }

    /// Moves the loans to the calling task, if any, and returns it.
    #[cold]
    pub(super) fn adopt(&self) -> Option<RawTask> {
        let server = task::try_current();
        let mut state = self.0.lock();
        (state.loan, state.lent) = (None, NO_LOAN);
        let earlier = std::mem::replace(&mut state.server, server);
        state.lend_what_is_owed();
        drop(state);
        drop(earlier);
        RawTask::current()
    }
}

/// It watches the listener. What a caller lends cannot be read until its link is accepted, so the
/// event's priority stands in.
impl Watcher for Board {
    fn notice(&self, section: &Section, _: u32, priority: u32) -> Option<Waker> {
        self.0.within(section, |state| {
            state.callers = Some(state.callers.unwrap_or(NO_LOAN).min(priority));
            state.raise(priority);
            state.wake(section)
        })
    }
}
