// SPDX-License-Identifier: MIT OR Apache-2.0

//! The links that have news, by their loans and then in order of arrival.

use super::board::Token;
use std::collections::VecDeque;

/// A loan, and the link that brings it.
type Entry = (u32, Token);

/// Each link is in it at most once. Mostly one is alone, and touches only `first`.
#[derive(Default)]
pub(super) struct Queue {
    first: Option<Entry>,
    rest: VecDeque<Entry>,
    /// By token, the loan of a link that is in `rest`.
    loans: Vec<Option<u32>>,
}

impl Queue {
    /// Makes room for `count` links, so that their news allocates nothing.
    pub(super) fn grow(&mut self, count: usize) {
        self.loans.resize(count, None);
        self.rest.reserve(count - self.rest.len());
    }

    #[inline]
    pub(super) fn best_loan(&self) -> Option<u32> {
        self.first.map(|(loan, _)| loan)
    }

    /// Adds a link. One that is here with the same loan keeps its place.
    #[inline(always)]
    pub(super) fn push(&mut self, loan: u32, token: Token) {
        match self.first {
            None => self.first = Some((loan, token)),
            Some(_) => self.push_among_others(loan, token),
        }
    }

    #[inline(never)]
    fn push_among_others(&mut self, loan: u32, token: Token) {
        if self.first == Some((loan, token)) || self.loans[token] == Some(loan) {
            return;
        }
        self.remove(token);
        let (index, (loan, token)) = match self.first {
            None => return self.first = Some((loan, token)),
            Some(first) if loan < first.0 => {
                self.first = Some((loan, token));
                (0, first)
            }
            Some(_) if self.rest.back().is_none_or(|last| last.0 <= loan) => {
                (self.rest.len(), (loan, token))
            }
            Some(_) => (self.rest.partition_point(|it| it.0 <= loan), (loan, token)),
        };
        self.loans[token] = Some(loan);
        self.rest.insert(index, (loan, token));
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Entry> {
        let first = self.first.take()?;
        if !self.rest.is_empty() {
            self.promote();
        }
        Some(first)
    }

    #[inline(never)]
    fn promote(&mut self) {
        self.first = self.rest.pop_front();
        self.first.inspect(|&(_, token)| self.loans[token] = None);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, token: Token) {
        if self.first.is_some() {
            self.search_and_remove(token);
        }
    }

    #[inline(never)]
    fn search_and_remove(&mut self, token: Token) {
        if self.first.is_some_and(|first| first.1 == token) {
            self.promote();
        } else if self.loans[token].take().is_some() {
            self.rest.retain(|other| other.1 != token);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Every sequence of five operations on three links and two loans, against a sorted list.
    #[test]
    fn it_keeps_the_order_of_a_sorted_list() {
        const OPERATIONS: usize = 10;
        for mut script in 0..OPERATIONS.pow(5) {
            let (mut queue, mut list) = (Queue::default(), Vec::<Entry>::new());
            queue.grow(3);
            for _ in 0..5 {
                let operation = script % OPERATIONS;
                script /= OPERATIONS;
                match (operation as u32 / 3, operation % 3) {
                    entry @ (0 | 1, token) => {
                        queue.push(entry.0, token);
                        if !list.contains(&entry) {
                            list.retain(|other| other.1 != token);
                            list.push(entry);
                            list.sort_by_key(|it| it.0);
                        }
                    }
                    (2, token) => {
                        queue.remove(token);
                        list.retain(|other| other.1 != token);
                    }
                    _ => assert_eq!(queue.pop(), (!list.is_empty()).then(|| list.remove(0))),
                }
                assert_eq!(queue.best_loan(), list.first().map(|first| first.0));
            }
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.pop())), list);
        }
    }
}
