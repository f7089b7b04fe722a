// SPDX-License-Identifier: GPL-2.0

//! From one end of a link to the other, without a lock.

use super::member::Member;
use super::pages::Shared;
use super::source::Port;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*};
use kernel::{prelude::*, sync::rcu};
use vsched_uapi::*;
use vsched_vdso::arbiter::Arbiter;
use vsched_vdso::source::Waiter;

/// The port that a source rings, if any. It changes only under the lock of the domain's directory.
///
/// A ring that races with a change may reach a source that has just been bound anew. That is why
/// `VSCHED_READY_BELL` promises no news.
///
/// # Invariants
///
/// It is cleared before the binding of its port ends.
pub(crate) struct Bell {
    member: AtomicPtr<Member>,
    source: AtomicU32,
}

// SAFETY: It consists of atomics, and is never mapped.
unsafe impl Shared for Bell {}

impl Bell {
    /// The result is valid for as long as the directory's lock is held, or RCU is held off.
    #[inline]
    pub(crate) fn get(&self) -> Option<Port> {
        let member = NonNull::new(self.member.load(Acquire))?;
        let source = self.source.load(Relaxed);
        Some(Port { member, source })
    }

    pub(crate) fn set(&self, port: Port) {
        self.source.store(port.source, Relaxed);
        self.member.store(port.member.as_ptr(), Release);
    }

    pub(crate) fn clear(&self) {
        self.member.store(null_mut(), Relaxed);
    }
}

impl Member {
    /// `VSCHED_IOC_RING`. It may be called in any context but NMI.
    pub(crate) fn ring(&self, argument: u32) -> Result {
        let _reading = rcu::read_lock();
        if let (peer, Some(Waiter { cpu, target })) = self.raise_peer(argument).ok_or(EPIPE)? {
            peer.member()
                .post(cpu, VSCHED_EVENT_SOURCE, target, peer.source);
        }
        Ok(())
    }

    /// Takes a carrier's `post`, and rings for it.
    #[inline]
    pub(crate) fn ring_post(&self, post: &AtomicU32) {
        if post.load(Relaxed) != 0 {
            // Its own source says if the peer is gone.
            let _ = self.ring(post.swap(0, Acquire));
        }
    }

    /// Like [`Self::ring_post`] under the lock of `arbiter`, the one on `cpu`, which must then
    /// reschedule. It leaves a post whose peer waits elsewhere.
    #[inline]
    pub(crate) fn ring_here(&self, post: &AtomicU32, cpu: u32, arbiter: &mut Arbiter) {
        let argument = post.swap(0, Acquire);
        let Some((peer, Some(waiter))) = self.raise_peer(argument) else {
            return;
        };
        match peer.member().lane(cpu).filter(|_| waiter.cpu == cpu) {
            Some(lane) => arbiter.post(lane, VSCHED_EVENT_SOURCE, waiter.target, peer.source),
            None => {
                // The source is disarmed now, so only a loan gets its event posted.
                let loan = (waiter.target.priority() + 1) << VSCHED_RING_LOAN_SHIFT;
                post.store(loan | argument % (1 << VSCHED_RING_LOAN_SHIFT), Relaxed);
            }
        }
    }

    /// RCU must be held off for as long as the port is used.
    #[inline]
    fn raise_peer(&self, argument: u32) -> Option<(Port, Option<Waiter>)> {
        let source = argument % (1 << VSCHED_RING_LOAN_SHIFT);
        let loan = (argument >> VSCHED_RING_LOAN_SHIFT).checked_sub(1);
        let peer = self.bells.get(source)?.get()?;
        let waiter = peer.member().raise(peer.source, VSCHED_READY_BELL, loan);
        Some((peer, waiter))
    }
}
