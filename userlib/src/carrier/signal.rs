// SPDX-License-Identifier: MIT OR Apache-2.0

//! `SIGURG`, with which the host parks a carrier that runs without the baton.

use super::Carrier;
use crate::host::STANDALONE_SIGNAL_CODE;
use libc::{c_int, c_void, siginfo_t};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::*;
use std::{mem, ptr};
use vsched_uapi::VSCHED_ATTN_SIGNALLED;

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// A signal's earlier handler, which still gets the signals that are not ours.
pub(crate) struct Chained(OnceLock<libc::sigaction>);

impl Chained {
    pub(crate) const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// Makes `handler` that of `signal`, unless this has done so before.
    pub(crate) fn install(&self, signal: c_int, handler: Handler) {
        // SAFETY: All zeros is a valid `sigaction`, and the flags match the handler's type.
        self.0.get_or_init(|| unsafe {
            let [mut ours, mut earlier]: [libc::sigaction; 2] = mem::zeroed();
            ours.sa_sigaction = handler as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
            libc::sigaction(signal, &ours, &mut earlier);
            earlier
        });
    }

    /// Calls the earlier handler. Returns false if there is none.
    ///
    /// # Safety
    ///
    /// The arguments must be those that the kernel passed.
    pub(crate) unsafe fn forward(
        &self,
        signal: c_int,
        info: *mut siginfo_t,
        context: *mut c_void,
    ) -> bool {
        let Some(earlier) = self.0.get().filter(|it| it.sa_sigaction > libc::SIG_IGN) else {
            return false;
        };
        // SAFETY: Whoever installed it gave its type in the flags.
        unsafe {
            if earlier.sa_flags & libc::SA_SIGINFO != 0 {
                mem::transmute::<usize, Handler>(earlier.sa_sigaction)(signal, info, context);
            } else {
                mem::transmute::<usize, extern "C" fn(c_int)>(earlier.sa_sigaction)(signal);
            }
        }
        true
    }
}

static EARLIER: Chained = Chained::new();

pub(crate) fn install() {
    EARLIER.install(libc::SIGURG, on_signal);
}

/// Lets `SIGURG` reach the calling thread, whatever mask that has inherited.
pub(super) fn unblock() {
    // SAFETY: All zeros is an empty set, and the calls touch only that and the thread's mask.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGURG);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let was_signalled = |me: &&Carrier| {
        let attention = me
            .shared()
            .attention
            .fetch_and(!VSCHED_ATTN_SIGNALLED, Acquire);
        attention & VSCHED_ATTN_SIGNALLED != 0
    };
    let me = Carrier::current().filter(was_signalled);
    // SAFETY: These are the kernel's arguments. Its signal may have merged with another's.
    unsafe {
        if me.is_none() || !matches!((*info).si_code, libc::SI_KERNEL | STANDALONE_SIGNAL_CODE) {
            EARLIER.forward(signal, info, context);
        }
    }
    // In a section, it gives way by itself at the end.
    let Some(me) = me.filter(|me| me.section() == 0) else {
        return;
    };
    if !me.post.role.nests() {
        return me.give_way();
    }
    // SAFETY: The location is the calling thread's own.
    let errno = unsafe { *libc::__errno_location() };
    // The tasks that run from here can be preempted in their turn.
    unblock();
    me.give_way();
    // SAFETY: As above.
    unsafe { *libc::__errno_location() = errno };
}
