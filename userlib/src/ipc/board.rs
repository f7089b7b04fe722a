// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which of an end's links have news, who waits for it, and what priority their callers lend.
//!
//! A board's lock is taken inside that of a source, and outside those of tasks and lanes.

use crate::Priority;
use crate::carrier::Section;
use crate::lock::Lock;
use crate::source::Watcher;
use crate::task::{self, Loan, RawTask, Task};
use std::collections::VecDeque;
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
    waker: Option<Waker>,
    /// The links with news, by their loans and then in order of arrival.
    queue: VecDeque<(u32, Token)>,
    /// By token, the loan of a link that is in the queue.
    queued: Vec<Option<u32>>,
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
    #[inline]
    fn enqueue(&mut self, token: Token, loan: u32) {
        if self.queued[token] == Some(loan) {
            return;
        }
        self.remove(token);
        self.queued[token] = Some(loan);
        if self.queue.back().is_none_or(|last| last.0 <= loan) {
            self.queue.push_back((loan, token));
        } else {
            let index = self.queue.partition_point(|other| other.0 <= loan);
            self.queue.insert(index, (loan, token));
        }
    }

    #[inline]
    fn remove(&mut self, token: Token) {
        if self.queued[token].take().is_some() {
            self.queue.retain(|other| other.1 != token);
        }
    }

    #[inline]
    fn take(&mut self) -> Option<News> {
        if let Some(loan) = self.callers.take() {
            self.serving = loan;
            return Some(News::Callers);
        }
        self.serving = NO_LOAN;
        let (loan, token) = self.queue.pop_front()?;
        (self.serving, self.queued[token]) = (loan, None);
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
        let first = self.queue.front().map(|first| first.0);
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
            queue: VecDeque::new(),
            queued: Vec::new(),
            callers: None,
            serving: NO_LOAN,
            server: None,
            lent: NO_LOAN,
            loan: None,
        }))
    }

    /// Makes room for `count` links, so that their news allocates nothing.
    pub(super) fn grow(&self, count: usize) {
        let mut state = self.0.lock();
        let more = count - state.queue.len();
        state.queued.resize(count, None);
        state.queue.reserve(more);
    }

    /// Records that a link has news, and returns whom to wake. `loan` is read under the lock.
    #[inline]
    pub(super) fn post(
        &self,
        section: &Section,
        token: Option<Token>,
        loan: impl FnOnce() -> u32,
    ) -> Option<Waker> {
        self.0.within(section, |state| {
            if let Some(token) = token {
                let loan = loan();
                state.enqueue(token, loan);
                state.raise(loan);
            }
            state.waker.take()
        })
    }

    /// Takes the most urgent news, whose loan then lasts until the next is taken or it is finished.
    #[inline]
    pub(super) fn take(&self) -> Option<News> {
        let mut state = self.0.lock();
        let news = state.take();
        state.settle();
        news
    }

    /// Has `waker` woken by the next news. Returns false if some waits to be taken.
    #[inline]
    pub(super) fn register(&self, waker: &Waker) -> bool {
        let waker = waker.clone();
        let mut state = self.0.lock();
        let (earlier, is_empty) = (
            state.waker.replace(waker),
            state.queue.is_empty() && state.callers.is_none(),
        );
        drop(state);
        drop(earlier);
        is_empty
    }

    /// Ends the loan of the call on `token`, and forgets that link's news.
    #[inline]
    pub(super) fn finish(&self, section: &Section, token: Token) {
        self.0.within(section, |state| {
            state.remove(token);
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
            state.waker.take()
        })
    }
}
