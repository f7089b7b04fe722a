// SPDX-License-Identifier: MIT OR Apache-2.0

//! The word that locks a mutex for as long as nobody waits for it.
//!
//! The first waiter moves the holder from here into the mutex's gate, which can lend it priority.
//! The latch then stays shut until the gate has neither a holder nor a waiter.

#[cfg(loom)]
use loom::sync::atomic::AtomicPtr;
use std::ptr;
#[cfg(not(loom))]
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::*;

/// An address that stands for whoever holds a latch. It is neither of the two below.
pub(super) type Token = *mut ();

const FREE: Token = ptr::null_mut();
const SHUT: Token = ptr::without_provenance_mut(1);

#[cfg(not(loom))]
pub(super) struct Latch(AtomicPtr<()>);
/// loom's atomics cannot be made in a constant.
#[cfg(loom)]
pub(super) struct Latch(std::sync::LazyLock<AtomicPtr<()>>);

impl Latch {
    pub(super) const fn new() -> Self {
        #[cfg(loom)]
        return Self(std::sync::LazyLock::new(AtomicPtr::default));
        #[cfg(not(loom))]
        Self(AtomicPtr::new(FREE))
    }

    /// Returns false if it is held or shut.
    #[inline]
    pub(super) fn try_hold(&self, holder: Token) -> bool {
        let word = &self.0;
        word.compare_exchange(FREE, holder, AcqRel, Relaxed).is_ok()
    }

    /// Frees it and returns the holder's token, unless it has been shut.
    #[inline]
    pub(super) fn try_free(&self) -> Option<Token> {
        let holder = Some(self.0.load(Relaxed)).filter(|&word| word != SHUT)?;
        self.0.compare_exchange(holder, FREE, Release, Relaxed).ok()
    }

    /// Under the gate's lock: shuts it, and returns the token of whoever held it.
    #[inline]
    pub(super) fn shut(&self) -> Option<Token> {
        Some(self.0.swap(SHUT, Acquire)).filter(|&word| word != FREE && word != SHUT)
    }

    /// Under the gate's lock, once it is shut: frees it.
    #[inline]
    pub(super) fn reopen(&self) {
        // Not a store, which loom would let come between another thread's read and its write.
        self.0.swap(FREE, Release);
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use super::*;
    use loom::cell::Cell;
    use loom::sync::{Arc, Condvar, Mutex};
    use std::collections::VecDeque;

    /// The latch, a gate with a line of tokens whose first is the holder's, and what they guard.
    struct Model(Latch, Mutex<VecDeque<usize>>, Condvar, Cell<u32>);

    impl Model {
        fn add_one(&self, me: usize) {
            let Self(latch, gate, turn, value) = self;
            if !latch.try_hold(ptr::without_provenance_mut(me)) {
                let mut line = gate.lock().unwrap();
                line.extend(latch.shut().map(Token::addr));
                line.push_back(me);
                while line[0] != me {
                    line = turn.wait(line).unwrap();
                }
            }
            value.set(value.get() + 1);
            let token = latch.try_free().map(Token::addr).or_else(|| {
                let mut line = gate.lock().unwrap();
                if line.len() == 1 {
                    latch.reopen();
                }
                turn.notify_all();
                line.pop_front()
            });
            assert_eq!(token, Some(me));
        }
    }

    #[test]
    fn one_holds_at_a_time_and_each_token_comes_back_once() {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(3);
        builder.check(|| {
            let model = Arc::new(Model(
                Latch::new(),
                Mutex::default(),
                Condvar::new(),
                Cell::new(0),
            ));
            std::sync::LazyLock::force(&model.0.0);
            let others = [8, 16].map(|me| {
                let model = model.clone();
                loom::thread::spawn(move || model.add_one(me))
            });
            model.add_one(24);
            others.into_iter().for_each(|it| it.join().unwrap());
            assert_eq!(model.3.get(), 3);
        });
    }
}
