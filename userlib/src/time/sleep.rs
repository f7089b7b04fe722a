// SPDX-License-Identifier: MIT OR Apache-2.0

//! Waiting for a deadline.

use super::store::{FIRED, IDLE, PENDING, Timer};
use super::{Duration, Instant, after, nanoseconds};
use crate::carrier::{Carrier, Section};
use crate::ledger::Wait;
use crate::runtime::{Member, with_member};
use std::fmt;
use std::marker::PhantomPinned;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::task::{Context, Poll, Waker};
use vsched_vdso::node::Ptr;

/// Waits for at least `duration`.
#[inline]
pub fn sleep(duration: Duration) -> Sleep {
    sleep_until(after(duration))
}

/// Waits until `deadline`.
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep {
        deadline,
        timer: Timer::default(),
        member: None,
        cpu: 0,
        _pinned: PhantomPinned,
    }
}

/// The future of [`sleep`] and [`sleep_until`]. It allocates nothing.
///
/// # Panics
///
/// If it has to wait outside a runtime.
#[must_use = "it waits only if it is awaited"]
// With the deadline's padding before the timer, a new one costs a `memset` and a `memcpy`.
#[repr(C)]
pub struct Sleep {
    timer: Timer,
    /// With `cpu`, the lane that the timer was last put in.
    member: Option<Arc<Member>>,
    cpu: u32,
    deadline: Instant,
    _pinned: PhantomPinned,
}

// SAFETY: The timer's cells are used through `&mut self`, or under its lane's lock.
unsafe impl Send for Sleep {}
// SAFETY: `&self` gives only the deadline.
unsafe impl Sync for Sleep {}

impl Sleep {
    /// When it ends.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether its deadline has passed.
    pub fn is_elapsed(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Gives it another deadline, whether it has ended or not. It must then be polled again.
    pub fn reset(mut self: Pin<&mut Self>, deadline: Instant) {
        self.set(sleep_until(deadline));
    }

    fn timer(&self) -> Ptr<Timer> {
        // SAFETY: It is pinned before it is queued, and taken out when it is dropped.
        unsafe { Ptr::new((&self.timer).into()) }
    }

    #[inline]
    fn state(&self) -> u8 {
        self.timer.value.state.load(Acquire)
    }

    /// Afterwards the timer is ours alone, unless this is a forked child.
    #[inline]
    fn withdraw(&self) {
        let Some(member) = self.member.as_ref().filter(|_| self.state() == PENDING) else {
            return;
        };
        if !member.host.is_inherited() {
            let mut timers = member.lane(self.cpu).timers.lock();
            let waker = (self.state() == PENDING).then(|| timers.remove(self.timer(), IDLE));
            drop(timers);
            drop(waker);
        }
    }

    fn register(&mut self, member: &Member, waker: &Waker) {
        if self
            .member
            .as_deref()
            .is_none_or(|old| !std::ptr::eq(old, member))
        {
            self.member = Some(member.share());
        }
        self.timer.key.set(nanoseconds(self.deadline));
        self.timer.value.waker.set(Some(waker.clone()));
        let section = Section::enter();
        let target = Carrier::target(section.carrier_of(member));
        self.timer.value.target.set(target);
        if let Some(me) = section.carrier_of(member) {
            me.note_wait(|| Wait::Timer(self.timer.key.get()));
        }
        let lane = member.lane_near(section.carrier_of(member));
        self.cpu = lane.cpu;
        if lane
            .timers
            .within(&section, |timers| timers.insert(self.timer(), lane))
        {
            section.sync(member, lane, target.priority());
        }
        if !lane.is_open() || member.check_running().is_err() {
            super::evacuate(&section, lane);
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        // Its task may now have another waker, priority or CPU.
        self.withdraw();
        if self.state() == FIRED || self.is_elapsed() {
            return Poll::Ready(());
        }
        // SAFETY: Nothing is moved, and no lane refers to the timer now.
        let this = unsafe { self.get_unchecked_mut() };
        let registered = with_member(|member| {
            member.check_running()?;
            this.register(member, context.waker());
            Ok(())
        });
        if let Err(error) = registered.and_then(|it| it) {
            panic!("cannot start a timer: {error}");
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sleep").field(&self.deadline).finish()
    }
}
