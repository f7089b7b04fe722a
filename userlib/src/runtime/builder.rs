// SPDX-License-Identifier: MIT OR Apache-2.0

//! Choosing a domain, and joining it.

use super::member::{Member, Options};
use super::{CpuRequest, Handle, Runtime, fork};
use crate::carrier::{self, Carrier};
use crate::host::{Host, Request};
use crate::task::checked_stack_size;
use crate::{Error, ErrorKind, Policy, Result};
use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::{Resource, getrlimit};
use std::ops::RangeInclusive;
use std::time::Duration;
use std::{env, thread};
use vsched_uapi::*;
use vsched_vdso::cpus::CpuMask;

/// The settings of a [`Runtime`].
///
/// The policy, the time slice, the grace time, the share and the group are the domain's. Its first
/// member sets them. A later one that names a different value is refused, and one that names none
/// takes what it finds.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RuntimeBuilder {
    is_standalone: bool,
    domain: Option<String>,
    owner: Option<u32>,
    group: Option<u32>,
    policy: Option<Policy>,
    time_slice: Option<Duration>,
    grace: Option<Duration>,
    share_percent: Option<u32>,
    cpus: Option<CpuRequest>,
    fifo_priority: Option<u8>,
    locks_memory: bool,
    spare_carriers: Option<u32>,
    max_carriers: Option<u32>,
    keep_alive: Option<Duration>,
    stack_size: Option<usize>,
}

impl RuntimeBuilder {
    /// Runs without the module, in a domain that no other runtime can join. `VSCHED=standalone` in
    /// the environment does the same.
    ///
    /// Tasks keep their order, and preempt one another. What reaches another process fails with
    /// [`ErrorKind::NoModule`], a task that blocks in a system call is noticed only within
    /// 2 ms, and a call such as `poll` can fail with `EINTR` if it is preempted while it runs.
    pub fn standalone(self) -> Self {
        Self {
            is_standalone: true,
            ..self
        }
    }

    /// Joins the domain with this name, of up to 63 bytes. Otherwise it is the one that
    /// `VSCHED_DOMAIN` names, or else `default`.
    pub fn domain(self, name: impl Into<String>) -> Self {
        Self {
            domain: Some(name.into()),
            ..self
        }
    }

    /// Joins a domain of the user `uid`, who must have opened it to a [group](Self::group).
    pub fn owner(self, uid: u32) -> Self {
        Self {
            owner: Some(uid),
            ..self
        }
    }

    /// Lets the users of the group `gid` join the domain.
    pub fn group(self, gid: u32) -> Self {
        Self {
            group: Some(gid),
            ..self
        }
    }

    /// How tasks of equal priority take turns. It is round-robin by default.
    pub fn policy(self, policy: Policy) -> Self {
        Self {
            policy: Some(policy),
            ..self
        }
    }

    /// How long a task runs while an equal waits: 1 ms to 1 s in whole ms, and 4 ms by default.
    pub fn time_slice(self, time: Duration) -> Self {
        Self {
            time_slice: Some(time),
            ..self
        }
    }

    /// How long a [guard](crate::task::defer_preemption) can defer preemption: up to 1 s, and
    /// 200 µs by default.
    pub fn grace(self, time: Duration) -> Self {
        Self {
            grace: Some(time),
            ..self
        }
    }

    /// The part of a busy CPU that goes to starved work: up to 50%, and 1% by default.
    pub fn starved_share(self, percent: u32) -> Self {
        Self {
            share_percent: Some(percent),
            ..self
        }
    }

    /// Runs on these CPUs, and not on all that the calling thread may use.
    pub fn cpus(self, cpus: impl IntoIterator<Item = usize>) -> Self {
        Self {
            cpus: Some(cpus.into_iter().collect()),
            ..self
        }
    }

    /// Makes the carriers `SCHED_FIFO` at `priority`, from 1 to 99, so that they outrank the
    /// ordinary threads outside the domain. Give all members the same.
    pub fn sched_fifo(self, priority: u8) -> Self {
        Self {
            fifo_priority: Some(priority),
            ..self
        }
    }

    /// Locks all the memory of the process, now and later, so that a wake never faults.
    pub fn lock_memory(self) -> Self {
        Self {
            locks_memory: true,
            ..self
        }
    }

    /// Starts and keeps this many carriers for each CPU, from 2 to 64.
    ///
    /// Each preempted or blocked coroutine holds one, and one must stay free. With one more than
    /// the priorities in use, a wake never waits for a thread to start. By default they start on
    /// demand, and 2 are kept.
    pub fn spare_carriers(self, count: u32) -> Self {
        Self {
            spare_carriers: Some(count),
            ..self
        }
    }

    /// The most coroutines that can be preempted or blocked in system calls at once on one CPU.
    /// Beyond it, the next waits for one of them, and so do this runtime's less urgent tasks there.
    /// It is 512 by default, and at most 4,095.
    pub fn max_carriers(self, count: u32) -> Self {
        Self {
            max_carriers: Some(count),
            ..self
        }
    }

    /// How long a carrier that is not needed waits before it ends. It is 10 s by default.
    pub fn thread_keep_alive(self, time: Duration) -> Self {
        Self {
            keep_alive: Some(time),
            ..self
        }
    }

    /// The stack of each carrier, on which coroutines run, and of threads. It is 2 MB by default.
    pub fn thread_stack_size(self, bytes: usize) -> Self {
        Self {
            stack_size: Some(bytes),
            ..self
        }
    }

    /// Joins the domain, and starts a carrier on each CPU.
    pub fn build(self) -> Result<Runtime> {
        let (settings, options) = (self.settings()?, self.options()?);
        let is_standalone = self.is_standalone || is_standalone_by_default()?;
        let allowed = allowed_cpus()?;
        let cpus = self
            .cpus
            .map_or(Ok(allowed), |cpus| cpus.among(&allowed, "this thread"))?;
        self.fifo_priority.map(check_fifo).transpose()?;
        if self.locks_memory {
            mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE).map_err(|cause| {
                let text =
                    format!("cannot lock memory: {cause}; raise RLIMIT_MEMLOCK with `ulimit -l`");
                Error::new(ErrorKind::PermissionDenied, text)
            })?;
        }

        let from_environment =
            || env::var_os("VSCHED_DOMAIN").map(|name| name.to_string_lossy().into_owned());
        let name = self
            .domain
            .or_else(from_environment)
            .unwrap_or_else(|| "default".into());
        let request = Request {
            name: &name,
            owner: self.owner.unwrap_or(VSCHED_ANY),
            settings,
        };
        let (host, calls) = if is_standalone {
            Host::standalone(request, cpus, self.fifo_priority)?
        } else {
            Host::join(request)?
        };
        carrier::install_signal();
        crate::time::calibrate();

        // If a carrier cannot start, dropping this ends those that have.
        let runtime = Runtime(Handle(Member::new(host, calls, cpus, options)?));
        let member = runtime.handle().member();
        member.start_crew(self.spare_carriers.unwrap_or(1))?;
        cpus.iter()
            .for_each(|cpu| member.set_open(member.lane(cpu), true));
        Ok(runtime)
    }

    fn settings(&self) -> Result<vsched_settings> {
        let slice_ms = self
            .time_slice
            .map(|time| time.as_nanos().div_ceil(1_000_000));
        let grace_us = self.grace.map(|time| time.as_nanos().div_ceil(1000));
        let or_any = |value: Option<u32>| value.unwrap_or(VSCHED_ANY);
        Ok(vsched_settings {
            policy: or_any(self.policy.map(|policy| policy as u32)),
            slice_ms: or_any(within(
                "a time slice in ms",
                slice_ms,
                1..=VSCHED_MAX_SLICE_MS,
            )?),
            grace_us: or_any(within(
                "a grace time in µs",
                grace_us,
                0..=VSCHED_MAX_GRACE_US,
            )?),
            share_percent: or_any(within(
                "a share in percent",
                self.share_percent,
                0..=VSCHED_MAX_SHARE,
            )?),
            group: or_any(self.group),
        })
    }

    fn options(&self) -> Result<Options> {
        within("a SCHED_FIFO priority", self.fifo_priority, 1..=99)?;
        Ok(Options {
            fifo_priority: self.fifo_priority,
            spare_carriers: within("spare_carriers", self.spare_carriers, 2..=64)?.unwrap_or(2),
            max_carriers: within(
                "max_carriers",
                self.max_carriers,
                1..=VSCHED_MAX_CARRIERS - 1,
            )?
            .unwrap_or(512),
            keep_alive: self.keep_alive.unwrap_or(Duration::from_secs(10)),
            stack_size: checked_stack_size(self.stack_size.unwrap_or(2 << 20))?,
        })
    }
}

fn within(
    what: &str,
    value: Option<impl Into<u128>>,
    range: RangeInclusive<u32>,
) -> Result<Option<u32>> {
    let check = |value: u128| {
        let checked = u32::try_from(value)
            .ok()
            .filter(|value| range.contains(value));
        checked.ok_or_else(|| {
            Error::invalid(format!(
                "{what} is {} to {}, not {value}",
                range.start(),
                range.end()
            ))
        })
    };
    value.map(Into::into).map(check).transpose()
}

fn is_standalone_by_default() -> Result<bool> {
    match env::var_os("VSCHED") {
        Some(mode) if mode == "standalone" => Ok(true),
        Some(mode) if mode != "module" && !mode.is_empty() => Err(Error::invalid(format!(
            "VSCHED is `standalone` or `module`, not {mode:?}"
        ))),
        _ => Ok(false),
    }
}

/// The CPUs of the calling thread or, since a carrier has only one, of its runtime.
fn allowed_cpus() -> Result<CpuMask> {
    if let Some(me) = Carrier::current() {
        return Ok(me.member.open_cpus());
    }
    let set = rustix::thread::sched_getaffinity(None)
        .map_err(|cause| Error::os("read the CPU affinity", cause))?;
    Ok((0..VSCHED_MAX_CPUS)
        .filter(|&cpu| set.is_set(cpu as usize))
        .collect())
}

fn check_fifo(priority: u8) -> Result<()> {
    if let Some(limit) = getrlimit(Resource::Rttime).current {
        // A carrier with work never sleeps, so Linux would kill the process.
        let text = format!(
            "RLIMIT_RTTIME ends a busy SCHED_FIFO carrier after {limit} µs: lift it, or do without"
        );
        return Err(Error::new(ErrorKind::Limit, text));
    }
    // SAFETY: It has no preconditions.
    let try_it = move || carrier::set_fifo(unsafe { libc::pthread_self() }, priority);
    let probe = fork::spawn(thread::Builder::new(), try_it);
    let probe = probe.map_err(|cause| Error::os("start a thread", cause))?;
    probe.join().expect("the probe does not panic").map_err(|cause| {
        let text = format!(
            "cannot use SCHED_FIFO {priority}: {cause}; raise RLIMIT_RTPRIO with `ulimit -r {priority}`, or grant CAP_SYS_NICE"
        );
        Error::new(ErrorKind::PermissionDenied, text)
    })
}
