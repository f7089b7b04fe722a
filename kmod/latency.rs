// SPDX-License-Identifier: GPL-2.0

//! A kernel coroutine that wakes periodically, and measures how late its priority is run.

use super::kernel_task::KernelTask;
use super::kernel_timer::Timer;
use super::member::Member;
use super::source::{Binding, Port};
use super::sys::{self, ACCOUNTED};
use kernel::sync::{Arc, SpinLock};
use kernel::time::{Delta, Instant, Monotonic};
use kernel::{new_spinlock, prelude::*};
use vsched_uapi::*;

/// The binding of a probe.
pub(crate) struct Probe {
    _task: KernelTask,
    figures: Arc<SpinLock<Figures>>,
}

#[derive(Default)]
struct Figures {
    missed: u64,
    min: Option<u64>,
    max: u64,
    total: u64,
    buckets: [u64; VSCHED_PROBE_BUCKETS as usize],
}

impl Figures {
    fn record(&mut self, late: u64, missed: u64) {
        self.missed += missed;
        self.min = Some(self.min.map_or(late, |min| min.min(late)));
        self.max = self.max.max(late);
        self.total += late;
        let bits = u64::BITS - late.leading_zeros();
        self.buckets[bits.min(VSCHED_PROBE_BUCKETS - 1) as usize] += 1;
    }
}

async fn measure(mut timer: Timer, period: Delta, figures: Arc<SpinLock<Figures>>, port: Port) {
    let mut due = Instant::<Monotonic>::now() + period;
    loop {
        timer.sleep_until(due).await;
        let late = due.elapsed();
        let missed = late / period;
        figures.lock().record(late.as_nanos() as u64, missed as u64);
        port.fire(VSCHED_READY_BELL);
        due = due + period * (missed + 1);
    }
}

impl Member {
    /// `VSCHED_IOC_PROBE`.
    pub(crate) fn start_probe(&self, request: &vsched_probe) -> Result {
        // Its thread and its interrupts are outside the caller's cgroup and limits.
        if !sys::is_administrator() {
            return Err(EACCES);
        } else if request.period_us < VSCHED_PROBE_MIN_PERIOD_US {
            return Err(EINVAL);
        }
        self.bind(request.source, |port| {
            let figures = Arc::pin_init(new_spinlock!(Figures::default()), ACCOUNTED)?;
            let period = Delta::from_micros(request.period_us.into());
            let future = measure(Timer::new()?, period, figures.clone(), port);
            let _task = KernelTask::spawn(&self.domain, request.cpu, request.priority, future)?;
            Ok(Binding::Probe(Probe { _task, figures }))
        })
    }

    /// `VSCHED_IOC_FIGURES`.
    pub(crate) fn read_probe(&self, reply: &mut vsched_figures) -> Result {
        let mut bindings = self.bindings.lock();
        let Binding::Probe(probe) = bindings.get(reply.source)? else {
            return Err(EINVAL);
        };
        let figures = probe.figures.lock();
        reply.samples = figures.buckets.iter().sum();
        reply.missed = figures.missed;
        reply.min = figures.min.unwrap_or(0);
        reply.max = figures.max;
        reply.total = figures.total;
        reply.buckets = figures.buckets;
        Ok(())
    }
}
