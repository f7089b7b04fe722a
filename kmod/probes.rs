// SPDX-License-Identifier: GPL-2.0

//! Seeing carriers block, come back, move and exit, through the scheduler's tracepoints.
//!
//! Both fire with preemption off and outside Linux's run queue lock, so they may wake a thread.

use super::sys::{Thread, helpers};
use super::{linger, threads};
use core::ptr::null_mut;
use kernel::error::to_result;
use kernel::ffi::c_void;
use kernel::{bindings, prelude::*, sync::global_lock};

global_lock! {
    /// How many [`Probes`] there are.
    // SAFETY: The module's `init` initialises it before anything can use it.
    pub(crate) unsafe(uninit) static USERS: Mutex<usize> = 0;
}

type Probe = extern "C" fn(data: *mut c_void, flag: bool);

/// The probes are registered while one of these exists, so an unused module costs nothing.
pub(crate) struct Probes(());

fn all() -> [(*mut bindings::tracepoint, *mut c_void); 2] {
    // SAFETY: They only return addresses.
    let (entry, exit) = unsafe { (helpers::vsched_sched_entry(), helpers::vsched_sched_exit()) };
    [
        (entry, on_entry as Probe as *mut c_void),
        (exit, on_exit as Probe as *mut c_void),
    ]
}

fn unregister(count: usize) {
    for (tracepoint, probe) in all().into_iter().take(count) {
        // SAFETY: The tracepoint is valid. The module waits for running probes before it goes.
        unsafe { bindings::tracepoint_probe_unregister(tracepoint, probe, null_mut()) };
    }
}

impl Probes {
    pub(crate) fn new() -> Result<Self> {
        let mut users = USERS.lock();
        if *users == 0 {
            for (done, (tracepoint, probe)) in all().into_iter().enumerate() {
                // SAFETY: Both tracepoints pass one `bool`, as a `Probe` expects.
                let error =
                    unsafe { bindings::tracepoint_probe_register(tracepoint, probe, null_mut()) };
                to_result(error).inspect_err(|_| unregister(done))?;
            }
        }
        *users += 1;
        Ok(Self(()))
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        let mut users = USERS.lock();
        *users -= 1;
        if *users == 0 {
            unregister(all().len());
        }
    }
}

extern "C" fn on_entry(_: *mut c_void, is_preempted: bool) {
    let current = Thread::current();
    // SAFETY: Preemption is off.
    let carrier = unsafe { threads::find(current) };
    if carrier.is_some_and(|carrier| carrier.is_handing_off()) {
        return;
    }
    linger::disturb(current.cpu());
    if let Some(carrier) = carrier.filter(|_| !is_preempted && !current.is_runnable()) {
        carrier.stop(current);
    }
}

extern "C" fn on_exit(_: *mut c_void, _has_switched: bool) {
    let current = Thread::current();
    // SAFETY: Preemption is off.
    if let Some(carrier) = unsafe { threads::find(current) } {
        carrier.resume(current);
    }
}
