// SPDX-License-Identifier: MIT OR Apache-2.0

//! A process's part in a domain.

use super::lane::{Lane, element};
use crate::carrier::{Carrier, Crew, Homes};
use crate::green::StackPool;
use crate::host::Host;
use crate::lock::Lock;
use crate::source::Sources;
use crate::task::Statics;
use crate::{Error, ErrorKind, Result};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Weak};
use std::time::Duration;
use vsched_uapi::*;
use vsched_vdso::calls::Calls;
use vsched_vdso::cpus::{CpuMask, SharedCpuMask};

/// The settings that concern this member alone.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) fifo_priority: Option<u8>,
    pub(crate) spare_carriers: u32,
    pub(crate) max_carriers: u32,
    pub(crate) keep_alive: Duration,
    pub(crate) stack_size: usize,
}

/// Its handles, its carriers and the memory of its tasks keep it alive.
pub(crate) struct Member {
    /// Its `pick` is that of the domain's policy.
    pub(crate) calls: Calls,
    pub(crate) is_fair: bool,
    /// Whether a task has more than one CPU to choose from, or ever had.
    pub(super) spreads: AtomicBool,
    /// The CPUs whose lanes are open. It changes under the lock of the crew.
    pub(super) open: SharedCpuMask,
    /// The CPUs that it was started on.
    pub(crate) cpus: CpuMask,
    /// Tasks that have had to run outside their affinity.
    pub(super) displaced: AtomicU64,
    pub(super) has_left: AtomicBool,
    pub(crate) options: Options,
    pub(crate) crew: Lock<Crew>,
    pub(crate) homes: Lock<Homes>,
    pub(crate) stacks: Lock<StackPool>,
    pub(crate) statics: Lock<Statics>,
    pub(crate) sources: Sources,
    this: Weak<Self>,
    lanes: Box<[Lane]>,
    /// Last, since the others point into its pages.
    pub(crate) host: Host,
}

#[cold]
pub(crate) fn shut_down() -> Error {
    Error::new(
        ErrorKind::ShutDown,
        "the runtime has shut down: keep it until its work is done",
    )
}

impl Member {
    pub(super) fn new(
        host: Host,
        calls: Calls,
        cpus: CpuMask,
        options: Options,
    ) -> Result<Arc<Self>> {
        // SAFETY: The calls are the host's, and the member drops it after the lanes.
        let lanes = (0..host.attach.cpus).map(|cpu| unsafe { Lane::new(&host, &calls, cpu) });
        let lanes = lanes.collect::<Result<Vec<_>>>()?;
        let is_fair = host.attach.settings.policy == VSCHED_POLICY_FAIR;
        let pick = if is_fair { calls.pick_fair } else { calls.pick };
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            calls: Calls { pick, ..calls },
            is_fair,
            spreads: AtomicBool::new(false),
            open: SharedCpuMask::default(),
            cpus,
            displaced: AtomicU64::new(0),
            has_left: AtomicBool::new(false),
            options,
            crew: Lock::default(),
            homes: Lock::default(),
            stacks: Lock::default(),
            statics: Lock::default(),
            sources: Sources::default(),
            this: this.clone(),
            lanes: lanes
                .into_iter()
                .map(|lane| Lane {
                    member: this.as_ptr(),
                    ..lane
                })
                .collect(),
            host,
        }))
    }

    pub(crate) fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("a borrowed member is alive")
    }

    /// Fails in a forked child, which must not touch the locks or the shared pages.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.host.is_inherited() {
            let text = "this runtime belongs to the parent process: start a new one after fork";
            return Err(Error::new(ErrorKind::ShutDown, text));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn has_left(&self) -> bool {
        self.has_left.load(Relaxed)
    }

    /// Fails if no carrier is left to handle an event.
    #[inline]
    pub(crate) fn check_running(&self) -> Result<()> {
        self.check_process()?;
        if self.has_left.load(Relaxed) {
            Err(shut_down())
        } else {
            Ok(())
        }
    }

    #[inline]
    pub(crate) fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    #[inline]
    pub(crate) fn lane(&self, cpu: u32) -> &Lane {
        &self.lanes[cpu as usize]
    }

    #[inline]
    pub(crate) fn spreads(&self) -> bool {
        self.spreads.load(Relaxed)
    }

    #[inline]
    pub(crate) fn open_cpus(&self) -> CpuMask {
        CpuMask::load(&self.open)
    }

    /// The lane of `me` if that is open, or else another that is.
    #[inline]
    pub(crate) fn lane_near<'a>(&'a self, me: Option<&'a Carrier>) -> &'a Lane {
        me.map(Carrier::lane)
            .filter(|lane| lane.is_open())
            .unwrap_or_else(|| self.any_lane())
    }

    pub(crate) fn any_lane(&self) -> &Lane {
        let cpu = self.open_cpus().iter().next();
        self.lane(cpu.unwrap_or_default())
    }

    /// The run queue of CPU 0, for what is the same in all.
    #[inline]
    pub(crate) fn first_queue(&self) -> &vsched_queue {
        // SAFETY: The array has an element for each CPU, and lives as long as the host.
        unsafe { &*(self.host.attach.queues as *const vsched_queue) }
    }

    /// The shared words of the carrier `id`, which must have been enrolled.
    #[inline]
    pub(crate) fn seat(&self, id: u32) -> &vsched_carrier {
        // SAFETY: The array has `VSCHED_MAX_CARRIERS` elements, and lives as long as the host.
        unsafe { element(self.host.attach.carriers, id % VSCHED_MAX_CARRIERS).as_ref() }
    }

    /// The shared words of the source `index`, which must have been bound.
    #[inline]
    pub(crate) fn source(&self, index: u32) -> &vsched_source {
        // SAFETY: The array has `VSCHED_MAX_SOURCES` elements, and lives as long as the host.
        unsafe { element(self.host.attach.sources, index % VSCHED_MAX_SOURCES).as_ref() }
    }

    /// Has the arbiter read `lane`, and the key of `carrier` unless that is 0.
    pub(crate) fn kick(&self, lane: &Lane, carrier: u32) {
        // SAFETY: Any thread may make this call. It fails only once the member has left.
        unsafe { (self.calls.kick)(lane.core(), carrier) };
    }
}
