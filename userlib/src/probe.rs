// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module's latency probe: a coroutine in the kernel that measures how late a priority is run.
//!
//! It wakes periodically and takes its place in the domain's order, as a task of any process would.

use crate::runtime::{CpuRequest, shut_down, with_member};
use crate::source::Source;
use crate::{Error, ErrorKind, Priority, Result, block_on};
use rustix::io::Errno;
use std::fmt;
use std::future::poll_fn;
use std::time::Duration;
use vsched_uapi::*;

const BUCKETS: usize = VSCHED_PROBE_BUCKETS as usize;

/// A running probe. It stops when this is dropped, or its process ends.
pub struct Probe(Source);

/// What a probe has measured since it started.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Figures {
    /// Times that it has run.
    pub samples: u64,
    /// Whole periods that passed while it waited to run.
    pub missed: u64,
    /// The least lateness. Like the next two, it is zero before the first sample.
    pub min: Duration,
    /// The mean.
    pub mean: Duration,
    /// The greatest.
    pub max: Duration,
    /// Element `n` counts the samples that were late by less than 2ⁿ ns, and by at least half that.
    /// The last counts all later ones too.
    pub buckets: [u64; BUCKETS],
}

impl Probe {
    /// Starts a probe at `priority` on `cpu`, one of the calling runtime's. It needs `CAP_SYS_ADMIN`.
    ///
    /// `period` is at least 100 µs, and is rounded down to whole microseconds.
    pub fn start(cpu: usize, priority: Priority, period: Duration) -> Result<Self> {
        let period_us = u32::try_from(period.as_micros()).ok();
        let period_us = period_us.filter(|&us| us >= VSCHED_PROBE_MIN_PERIOD_US).ok_or_else(|| {
            Error::invalid(format!("a probe's period is {VSCHED_PROBE_MIN_PERIOD_US} µs to 71 minutes, not {period:?}"))
        })?;
        with_member(|member| {
            member.host.require_module("the latency probe")?;
            CpuRequest::from_iter([cpu]).among(&member.cpus, "the runtime")?;
            Source::bind(member, |source| {
                let request = vsched_probe {
                    size: size_of::<vsched_probe>() as u32,
                    source,
                    cpu: cpu as u32,
                    priority: priority.get().into(),
                    period_us,
                };
                // SAFETY: The command reads one `vsched_probe`.
                let result = unsafe {
                    member
                        .host
                        .call(VSCHED_IOC_PROBE, &raw const request as usize)
                };
                result.map(drop).map_err(error)
            })
        })?
        .map(Self)
    }

    /// What it has measured so far.
    pub fn figures(&self) -> Result<Figures> {
        let member = self.0.member();
        member.check_running()?;
        // SAFETY: It holds only integers.
        let mut raw: vsched_figures = unsafe { std::mem::zeroed() };
        (raw.size, raw.source) = (size_of::<vsched_figures>() as u32, self.0.index());
        // SAFETY: The command reads and writes one `vsched_figures`.
        unsafe { member.host.call(VSCHED_IOC_FIGURES, &raw mut raw as usize) }.map_err(error)?;
        Ok(Figures {
            samples: raw.samples,
            missed: raw.missed,
            min: Duration::from_nanos(raw.min),
            mean: Duration::from_nanos(raw.total / raw.samples.max(1)),
            max: Duration::from_nanos(raw.max),
            buckets: raw.buckets,
        })
    }

    /// Waits until it has taken `samples` in all, and returns its figures. It wakes for each.
    pub async fn wait_for(&self, samples: u64) -> Result<Figures> {
        loop {
            let (before, figures) = (self.0.now(), self.figures()?);
            if figures.samples >= samples {
                return Ok(figures);
            }
            poll_fn(|context| self.0.poll_since(context, VSCHED_READY_BELL, before)).await?;
        }
    }

    /// The blocking form of [`Self::wait_for`].
    pub fn blocking_wait_for(&self, samples: u64) -> Result<Figures> {
        block_on(self.wait_for(samples))
    }
}

impl fmt::Debug for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Probe").finish_non_exhaustive()
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            samples,
            missed,
            min,
            mean,
            max,
            ..
        } = self;
        write!(
            f,
            "{samples} samples, {missed} missed; late by min {min:.1?}, mean {mean:.1?}, max {max:.1?}"
        )
    }
}

fn error(errno: Errno) -> Error {
    match errno {
        Errno::ACCESS => Error::new(
            ErrorKind::PermissionDenied,
            "the latency probe needs CAP_SYS_ADMIN: run as root",
        ),
        Errno::USERS => Error::new(
            ErrorKind::Limit,
            format!(
                "a probe counts as one of a domain's {VSCHED_MAX_MEMBERS} members, and it is full: end one"
            ),
        ),
        Errno::NOTCONN => shut_down(),
        _ => Error::os("use the latency probe", errno),
    }
}
