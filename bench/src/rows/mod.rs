// SPDX-License-Identifier: MIT OR Apache-2.0

//! Every row, its target and its contestants.
//!
//! A row's file holds the work and one function for each contestant. That
//! function runs in a fresh process, as its `Setting` says, and checks the work it timed.

mod call;
mod channel;
mod echo;
mod ends;
mod files;
mod irq;
mod latency;
mod operations;
mod parallel;
mod pipeline;
mod runtimes;
mod sizes;
mod spawn;
mod stream;
mod thread_switch;
mod wide;
mod yielding;

use crate::Result;
use crate::measure::Figures;
use latency::JOB_US;
use runtimes::{Green, Thread};

pub const VSCHED: &str = "vsched";

pub type Measure = fn() -> Result<Figures>;
pub type Contestant = (&'static str, Measure);

pub struct Row {
    pub name: &'static str,
    /// The least that the best peer's figure over vsched's should be.
    pub target: Option<f64>,
    pub setting: Setting,
    /// The runs to take the median of, when counting instructions. A mean needs
    /// one; a timer's p99 depends on its phase to the tick and to time slices.
    pub runs: usize,
    vsched: Option<Measure>,
    peers: &'static [Contestant],
}

/// What the driver arranges before it calls a contestant. All but the last keep it to one CPU.
#[derive(PartialEq)]
pub enum Setting {
    /// Nothing, and the row can be timed on the host too.
    InProcess,
    /// Nothing.
    Plain,
    /// The process, and so its children, are in `SCHED_FIFO`.
    Fifo,
    /// The process has a short `SCHED_OTHER` slice. That needs no privileges, and
    /// lets it preempt those with the default slice when it wakes.
    ShortSlice,
    /// An unrelated busy process shares the CPU.
    Bystander,
    /// The process has two CPUs, and so the row can only be timed by the wall clock.
    TwoCpus,
}

impl Row {
    pub fn contestants(&self) -> impl Iterator<Item = Contestant> {
        let vsched = self.vsched.map(|measure| (VSCHED, measure));
        vsched.into_iter().chain(self.peers.iter().copied())
    }
}

/// A row that is run once.
const fn beside(
    name: &'static str,
    target: Option<f64>,
    setting: Setting,
    vsched: Measure,
    peers: &'static [Contestant],
) -> Row {
    Row {
        name,
        target,
        setting,
        runs: 1,
        vsched: Some(vsched),
        peers,
    }
}

/// A row between threads or processes that has no target.
const fn plain(name: &'static str, vsched: Measure, peers: &'static [Contestant]) -> Row {
    beside(name, None, Setting::Plain, vsched, peers)
}

const LIGHT_JOB_US: u64 = 5;

const CALL_PEERS: &[Contestant] = &[
    ("pipe", call::pipe),
    ("futex", call::futex),
    ("iceoryx2", call::iceoryx2),
    ("tokio", call::tokio),
];

pub fn all() -> impl Iterator<Item = &'static Row> {
    ROWS.iter().chain(wide::all())
}

static ROWS: &[Row] = &[
    Row {
        name: "yield",
        target: Some(4.0),
        setting: Setting::InProcess,
        runs: 1,
        vsched: Some(yielding::vsched::<100>),
        peers: &[
            ("tokio", yielding::tokio::<100>),
            ("smol", yielding::smol::<100>),
        ],
    },
    Row {
        name: "green-yield",
        target: Some(2.0),
        setting: Setting::InProcess,
        runs: 1,
        vsched: Some(yielding::vsched_green),
        peers: &[("may", yielding::may)],
    },
    Row {
        name: "thread-switch",
        target: Some(2.0),
        setting: Setting::InProcess,
        runs: 1,
        vsched: Some(thread_switch::vsched),
        peers: &[("futex", thread_switch::futex)],
    },
    Row {
        name: "spawn",
        target: Some(2.5),
        setting: Setting::InProcess,
        runs: 1,
        vsched: Some(spawn::vsched),
        peers: &[
            ("tokio", spawn::tokio),
            ("smol", spawn::smol),
            ("smol-static", spawn::smol_static),
        ],
    },
    Row {
        name: "green-spawn",
        target: Some(5.0),
        setting: Setting::InProcess,
        runs: 1,
        vsched: Some(spawn::vsched_green),
        peers: &[("may", spawn::may)],
    },
    Row {
        name: "channel",
        target: Some(3.0),
        setting: Setting::InProcess,
        runs: 1,
        vsched: Some(channel::vsched),
        peers: &[("tokio", channel::tokio)],
    },
    Row {
        name: "call",
        target: Some(2.0),
        setting: Setting::Plain,
        runs: 1,
        vsched: Some(call::vsched),
        peers: CALL_PEERS,
    },
    Row {
        name: "call-rt",
        target: Some(2.0),
        setting: Setting::Fifo,
        runs: 1,
        vsched: Some(call::vsched),
        peers: CALL_PEERS,
    },
    Row {
        name: "call-loaded",
        target: Some(1.2),
        setting: Setting::Bystander,
        runs: 1,
        vsched: Some(call::vsched),
        peers: CALL_PEERS,
    },
    Row {
        name: "stream",
        target: Some(8.0),
        setting: Setting::Plain,
        runs: 1,
        vsched: Some(stream::vsched),
        peers: &[("pipe", stream::pipe), ("iceoryx2", stream::iceoryx2)],
    },
    Row {
        name: "latency",
        target: Some(100.0),
        setting: Setting::Plain,
        runs: 7,
        vsched: Some(latency::vsched),
        peers: &[("thread", latency::thread), ("tokio", latency::tokio)],
    },
    Row {
        name: "latency-rt",
        target: Some(0.6),
        setting: Setting::Fifo,
        runs: 7,
        vsched: Some(latency::vsched),
        peers: &[("thread", latency::thread)],
    },
    Row {
        name: "latency-slice",
        target: None,
        setting: Setting::ShortSlice,
        runs: 7,
        vsched: None,
        peers: &[("thread", latency::thread)],
    },
    Row {
        name: "irq",
        target: Some(50.0),
        setting: Setting::Plain,
        runs: 1,
        vsched: Some(irq::vsched),
        peers: &[("read", irq::read), ("tokio", irq::tokio)],
    },
    Row {
        name: "irq-slice",
        target: None,
        setting: Setting::ShortSlice,
        runs: 1,
        vsched: None,
        peers: &[("read", irq::read), ("tokio", irq::tokio)],
    },
    Row {
        name: "echo",
        target: Some(1.1),
        setting: Setting::Plain,
        runs: 1,
        vsched: Some(echo::vsched),
        peers: &[("tokio", echo::tokio)],
    },
    Row {
        name: "pipeline",
        target: Some(20.0),
        setting: Setting::Plain,
        runs: 3,
        vsched: Some(pipeline::vsched::<JOB_US>),
        peers: &[("tokio", pipeline::tokio::<JOB_US>)],
    },
    Row {
        name: "pipeline-rt",
        target: Some(1.0),
        setting: Setting::Fifo,
        runs: 3,
        vsched: Some(pipeline::vsched::<JOB_US>),
        peers: &[("threads", pipeline::threads::<JOB_US>)],
    },
    Row {
        name: "pipeline-light",
        target: None,
        setting: Setting::Plain,
        runs: 3,
        vsched: Some(pipeline::vsched::<LIGHT_JOB_US>),
        peers: &[("tokio", pipeline::tokio::<LIGHT_JOB_US>)],
    },
    Row {
        name: "pipeline-light-rt",
        target: None,
        setting: Setting::Fifo,
        runs: 3,
        vsched: Some(pipeline::vsched::<LIGHT_JOB_US>),
        peers: &[("threads", pipeline::threads::<LIGHT_JOB_US>)],
    },
    plain("call-8", sizes::vsched::<8>, &[("pipe", sizes::pipe::<8>)]),
    plain(
        "call-4k",
        sizes::vsched::<4096>,
        &[("pipe", sizes::pipe::<4096>)],
    ),
    plain(
        "call-64k",
        sizes::vsched::<65_536>,
        &[("pipe", sizes::pipe::<65_536>)],
    ),
    plain(
        "call-1m",
        sizes::vsched::<1_048_576>,
        &[("pipe", sizes::pipe::<1_048_576>)],
    ),
    plain(
        "in-place-8",
        sizes::vsched_in_place::<8>,
        &[("futex", sizes::futex_in_place)],
    ),
    plain(
        "in-place-1m",
        sizes::vsched_in_place::<1_048_576>,
        &[("futex", sizes::futex_in_place)],
    ),
    plain(
        "call-thread",
        ends::vsched_call::<Thread>,
        &[("pipe", call::pipe)],
    ),
    plain(
        "call-green",
        ends::vsched_call::<Green>,
        &[("pipe", call::pipe)],
    ),
    plain(
        "call-clients",
        ends::vsched_clients,
        &[("pipe", call::pipe)],
    ),
    plain(
        "stream-thread",
        ends::vsched_stream_thread,
        &[("pipe", stream::pipe)],
    ),
    plain("ping", ends::vsched_ping, &[("pipe", call::pipe)]),
    plain(
        "ping-thread",
        ends::vsched_ping_thread,
        &[("pipe", call::pipe)],
    ),
    plain("event", ends::vsched_event, &[("eventfd", ends::eventfd)]),
    plain(
        "event-thread",
        ends::vsched_event_thread,
        &[("eventfd", ends::eventfd)],
    ),
    plain(
        "connect",
        ends::vsched_connect,
        &[("socket", ends::socket_connect)],
    ),
    plain(
        "files-1",
        files::vsched::<1>,
        &[("tokio", files::tokio::<1>)],
    ),
    plain(
        "files-10k",
        files::vsched::<10_000>,
        &[("tokio", files::tokio::<10_000>)],
    ),
    plain(
        "files-green",
        files::vsched_blocking::<Green>,
        &[("threads", files::threads)],
    ),
    plain(
        "files-thread",
        files::vsched_blocking::<Thread>,
        &[("threads", files::threads)],
    ),
    plain(
        "watch",
        files::vsched_watch,
        &[("tokio", files::tokio_watch)],
    ),
    beside(
        "scaling",
        Some(1.7),
        Setting::TwoCpus,
        parallel::scaling::<2>,
        &[("one-cpu", parallel::scaling::<1>)],
    ),
    beside(
        "fan-out",
        Some(1.0),
        Setting::TwoCpus,
        parallel::vsched_fan_out,
        &[("tokio", parallel::tokio_fan_out)],
    ),
    beside(
        "steal",
        Some(1.0),
        Setting::TwoCpus,
        parallel::vsched_steal,
        &[("tokio", parallel::tokio_steal)],
    ),
    beside(
        "cross-wake",
        Some(1.0),
        Setting::TwoCpus,
        parallel::vsched_cross_wake,
        &[("tokio", parallel::tokio_cross_wake)],
    ),
    beside(
        "yield-2",
        None,
        Setting::InProcess,
        yielding::vsched::<2>,
        &[("tokio", yielding::tokio::<2>)],
    ),
    beside(
        "yield-1m",
        None,
        Setting::InProcess,
        yielding::vsched_million,
        &[("tokio", yielding::tokio_million)],
    ),
    beside(
        "yield-fair",
        None,
        Setting::InProcess,
        yielding::vsched_fair,
        &[("tokio", yielding::tokio::<100>)],
    ),
    beside(
        "spawn-priorities",
        None,
        Setting::InProcess,
        spawn::vsched_priorities,
        &[("smol", spawn::smol_static)],
    ),
    beside(
        "members-2",
        None,
        Setting::Plain,
        operations::vsched_members::<2>,
        &[("sched_yield", operations::linux_members::<2>)],
    ),
    beside(
        "members-64",
        None,
        Setting::Plain,
        operations::vsched_members::<64>,
        &[("sched_yield", operations::linux_members::<64>)],
    ),
    beside(
        "timer",
        None,
        Setting::InProcess,
        operations::vsched_timer::<1>,
        &[("tokio", operations::tokio_timer::<1>)],
    ),
    beside(
        "timer-1m",
        None,
        Setting::InProcess,
        operations::vsched_timer::<1_000_000>,
        &[("tokio", operations::tokio_timer::<1_000_000>)],
    ),
    beside(
        "mutex",
        None,
        Setting::InProcess,
        operations::vsched_mutex,
        &[("tokio", operations::tokio_mutex)],
    ),
    beside(
        "thread-spawn",
        None,
        Setting::InProcess,
        operations::vsched_thread,
        &[("std", operations::std_thread)],
    ),
    beside(
        "attach",
        Some(1.0),
        Setting::TwoCpus,
        operations::vsched_attach,
        &[("tokio", operations::tokio_attach)],
    ),
    beside(
        "outsider",
        Some(0.98),
        Setting::Plain,
        operations::pipe_beside_member,
        &[("pipe", call::pipe)],
    ),
];
