// SPDX-License-Identifier: MIT OR Apache-2.0

//! Two sides that take turns on one futex word.

use std::sync::atomic::{AtomicU32, Ordering};

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags};

use crate::Result;

/// One of the two sides. The client has the first turn.
pub struct Side {
    turn: &'static AtomicU32,
    me: u32,
    flags: Flags,
}

impl Side {
    /// The client and the server on `turn`, which must be zero.
    pub fn pair(turn: &'static AtomicU32, flags: Flags) -> [Self; 2] {
        [0, 1].map(|me| Self { turn, me, flags })
    }

    /// Gives the turn to the other side.
    #[inline]
    pub fn pass(&self) -> Result {
        self.turn.store(self.me ^ 1, Ordering::Release);
        futex::wake(self.turn, self.flags, 1)?;
        Ok(())
    }

    /// Sleeps until it is this side's turn.
    #[inline]
    pub fn wait(&self) -> Result {
        while self.turn.load(Ordering::Acquire) != self.me {
            match futex::wait(self.turn, self.flags, self.me ^ 1, None) {
                Ok(()) | Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
