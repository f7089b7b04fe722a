// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Atomics for loom that keep the layout of the real ones, and so may start as zeroed memory.
//!
//! A word only names a loom atomic, which it is given on first use. loom runs all the threads of a
//! model on one real thread, so the table is a plain thread-local.

extern crate std;

use core::cell::RefCell;
use core::sync::atomic::Ordering;
use loom::sync::atomic::AtomicU64 as Word;
use std::{collections::BTreeMap, rc::Rc, vec::Vec};

/// How many words that start as zero a model may use.
const ZEROS: usize = 128;

#[derive(Default)]
struct Words {
    by_address: BTreeMap<usize, Rc<Word>>,
    /// Made in advance, because loom takes the making of an atomic for an unsynchronised write.
    zeros: Vec<Word>,
}

std::thread_local!(static WORDS: RefCell<Words> = RefCell::default());

/// Starts a run of a model. Words that do not start as zero must be used before it spawns.
pub fn reset() {
    WORDS.set(Words {
        by_address: BTreeMap::new(),
        zeros: (0..ZEROS).map(|_| Word::new(0)).collect(),
    });
}

fn word(address: usize, initial: u64) -> Rc<Word> {
    WORDS.with_borrow_mut(|Words { by_address, zeros }| {
        let new = || match initial {
            0 => Rc::new(zeros.pop().expect("call `reset`, or raise `ZEROS`")),
            _ => Rc::new(Word::new(initial)),
        };
        by_address.entry(address).or_insert_with(new).clone()
    })
}

macro_rules! atomics {
    ($($name:ident($type:ty, $narrow:expr);)*) => {$(
        #[derive(Default)]
        #[repr(transparent)]
        pub struct $name($type);

        impl $name {
            pub const fn new(initial: $type) -> Self {
                Self(initial)
            }

            fn word(&self) -> Rc<Word> {
                word(core::ptr::from_ref(self).addr(), self.0.into())
            }

            pub fn load(&self, order: Ordering) -> $type {
                $narrow(self.word().load(order))
            }

            pub fn store(&self, value: $type, order: Ordering) {
                self.word().store(value.into(), order);
            }

            pub fn compare_exchange(
                &self,
                old: $type,
                new: $type,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$type, $type> {
                let result = self.word().compare_exchange(old.into(), new.into(), success, failure);
                result.map($narrow).map_err($narrow)
            }

            atomics!(@update $type, $narrow, swap fetch_add fetch_and fetch_or);
        }
    )*};
    (@update $type:ty, $narrow:expr, $($method:ident)*) => {$(
        pub fn $method(&self, value: $type, order: Ordering) -> $type {
            $narrow(self.word().$method(value.into(), order))
        }
    )*};
}

atomics! {
    AtomicBool(bool, |word| word != 0);
    AtomicU8(u8, |word| word as u8);
    AtomicU16(u16, |word| word as u16);
    AtomicU32(u32, |word| word as u32);
    AtomicU64(u64, |word| word);
}
