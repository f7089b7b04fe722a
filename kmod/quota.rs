// SPDX-License-Identifier: GPL-2.0

//! How many watches each user has.
//!
//! They may all be on one file, whose wake-up then visits each with interrupts off.

use super::sys::errno;
use kernel::{prelude::*, sync::global_lock, task::Kuid};
use vsched_uapi::VSCHED_MAX_WATCHES;

global_lock! {
    /// Each user who has a [`Ticket`], and how many.
    // SAFETY: The module's `init` initialises it before anything can use it.
    pub(crate) unsafe(uninit) static TICKETS: Mutex<KVec<(Kuid, u32)>> = KVec::new();
}

/// The right to one watch. Dropping it may sleep.
pub(crate) struct Ticket(Kuid);

impl Ticket {
    /// Takes one of the calling user's.
    pub(crate) fn take() -> Result<Self> {
        let caller = Kuid::current_euid();
        let mut tickets = TICKETS.lock();
        match tickets.iter_mut().find(|(user, _)| *user == caller) {
            Some((_, VSCHED_MAX_WATCHES)) => return Err(errno::EDQUOT()),
            Some((_, count)) => *count += 1,
            None => tickets.push((caller, 1), GFP_KERNEL)?,
        }
        Ok(Self(caller))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        TICKETS.lock().retain(|(user, count)| {
            *count -= u32::from(*user == self.0);
            *count != 0
        });
    }
}
