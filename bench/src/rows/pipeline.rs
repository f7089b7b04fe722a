// SPDX-License-Identifier: MIT OR Apache-2.0

//! `pipeline` and `pipeline-rt`: three processes beside three busy ones. A sensor
//! sends a sample every millisecond, a controller works on it for 200 µs, and a
//! logger notes how long after it was due it arrived. No sample is skipped.
//!
//! The controller's work is part of that figure, and so bounds the ratio. In `pipeline-light` and
//! `pipeline-light-rt` it is 5 µs, the size of a filter and a PID step.

use std::future::pending;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{ClockId, clock_nanosleep_absolute};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, Interest, unix::AsyncFd};
use vsched::ipc::{Receiver, Sender};
use zerocopy::IntoBytes;

use super::latency::{PERIOD, URGENT, busy_members, plain_load};
use super::runtimes::{Drivers, on_tokio, on_vsched_task};
use crate::Result;
use crate::load::{Job, Load};
use crate::measure::{Delays, Figures, now};
use crate::message::Message;
use crate::process::Child;

/// The messages that a vsched channel holds: fewer than a pipe or a socket does.
const CAPACITY: usize = 64;
/// The word of a message that says when its sample was due, in nanoseconds.
const DUE: usize = 1;

/// The sensor's samples, each with the time at which to send it.
fn samples() -> impl Iterator<Item = (Duration, Message)> {
    let start = now();
    (0..Delays::TOTAL as u32).map(move |number| {
        let (due, mut sample) = (start + PERIOD * (number + 1), Message::new(number.into()));
        sample.0[DUE] = due.as_nanos() as u64;
        (due, sample)
    })
}

fn control(job: Job, sample: Message) -> Message {
    job.run();
    sample.reply()
}

struct Log {
    load: Load,
    delays: Delays,
    entries: usize,
    /// The time, and the bulk work done by then, at the end of the warm-up.
    start: (Duration, u64),
}

impl Log {
    fn new(load: Load) -> Self {
        Self {
            load,
            delays: Delays::new(),
            entries: 0,
            start: Default::default(),
        }
    }

    /// Gives the figures with the last entry.
    fn record(&mut self, command: Message) -> Option<Figures> {
        let arrived = now();
        command.check_reply(self.entries as u64);
        let due = Duration::from_nanos(!command.0[DUE]);
        self.delays.record(due, arrived);
        self.entries += 1;
        if self.entries == Delays::WARM_UP {
            self.start = (arrived, self.load.progress());
        }
        (!self.delays.wants_more()).then(|| {
            let bulk = self.load.progress() - self.start.1;
            assert!(bulk > 0, "no bulk work was done");
            Figures::Workload {
                missed: self.delays.longer_than(PERIOD),
                lateness: self.delays.lateness(),
                bulk_cost: (arrived - self.start.0).as_nanos() as f64 / bulk as f64,
            }
        })
    }
}

/// Forks the first two stages, and runs the logger here. Neither may end by
/// itself, or its exit would delay the last sample.
fn stages<const JOB_US: u64>(
    load: fn() -> Result<Load>,
    sensor: impl FnOnce() -> Result,
    controller: impl FnOnce(Job) -> Result,
    logger: impl FnOnce(Log) -> Result<Figures>,
) -> Result<Figures> {
    let job = Job::calibrate(JOB_US);
    let log = Log::new(load()?);
    let _sensor = Child::fork(sensor)?;
    // Killed first, so that it never sees the sensor go.
    let _controller = Child::fork(|| controller(job))?;
    logger(log)
}

fn urgently<T: Send + 'static>(
    stage: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    on_vsched_task(async {
        vsched::task::current().set_priority(URGENT);
        stage.await
    })
}

pub fn vsched<const JOB_US: u64>() -> Result<Figures> {
    let sensor = async {
        let mut output = Sender::<Message>::connect("samples").await?;
        let (clock, instant) = (now(), Instant::now());
        for (due, sample) in samples() {
            vsched::time::sleep_until(instant + due - clock).await;
            output.send(&sample).await?;
        }
        pending().await
    };
    let controller = |job| async move {
        let mut output = Sender::<Message>::connect("commands").await?;
        let mut input = Receiver::<Message>::bind("samples", CAPACITY)?;
        loop {
            let command = control(job, input.recv().await?);
            output.send(&command).await?;
        }
    };
    let logger = |mut log: Log| async move {
        let mut input = Receiver::<Message>::bind("commands", CAPACITY)?;
        loop {
            if let Some(figures) = log.record(input.recv().await?) {
                return Ok(figures);
            }
        }
    };
    stages::<JOB_US>(
        busy_members,
        || urgently(sensor),
        |job| urgently(controller(job)),
        |log| urgently(logger(log)),
    )
}

pub fn threads<const JOB_US: u64>() -> Result<Figures> {
    let (mut from_sensor, mut to_controller) = std::io::pipe()?;
    let (mut from_controller, mut to_logger) = std::io::pipe()?;
    let mut message = Message::default();
    let sensor = || {
        for (due, sample) in samples() {
            clock_nanosleep_absolute(ClockId::Monotonic, &due.try_into()?)?;
            to_controller.write_all(sample.as_bytes())?;
        }
        loop {
            thread::park();
        }
    };
    let controller = move |job| loop {
        from_sensor.read_exact(message.as_mut_bytes())?;
        to_logger.write_all(control(job, message).as_bytes())?;
    };
    stages::<JOB_US>(plain_load, sensor, controller, |mut log| {
        loop {
            from_controller.read_exact(message.as_mut_bytes())?;
            if let Some(figures) = log.record(message) {
                return Ok(figures);
            }
        }
    })
}

/// Buffered, since a short read saves tokio one that would fail.
fn tokio_socket(socket: UnixStream) -> Result<BufReader<tokio::net::UnixStream>> {
    socket.set_nonblocking(true)?;
    Ok(BufReader::new(tokio::net::UnixStream::from_std(socket)?))
}

/// On a timerfd, because tokio's own timers round up to a whole millisecond.
async fn tokio_sensor(output: UnixStream) -> Result {
    let mut output = tokio_socket(output)?;
    let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK)?;
    // SAFETY: An `OwnedFd` keeps its one descriptor open for as long as it lives.
    let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?;
    for (due, sample) in samples() {
        if now() < due {
            let once = Itimerspec {
                it_interval: Duration::ZERO.try_into()?,
                it_value: due.try_into()?,
            };
            // Setting it also resets it, so it need not be read.
            rustix::time::timerfd_settime(&timer, TimerfdTimerFlags::ABSTIME, &once)?;
            timer.readable().await?.clear_ready();
        }
        output.write_all(sample.as_bytes()).await?;
    }
    pending().await
}

pub fn tokio<const JOB_US: u64>() -> Result<Figures> {
    let (from_sensor, to_controller) = UnixStream::pair()?;
    let (from_controller, to_logger) = UnixStream::pair()?;
    let mut message = Message::default();
    let controller = |job| async move {
        let (mut input, mut output) = (tokio_socket(from_sensor)?, tokio_socket(to_logger)?);
        loop {
            input.read_exact(message.as_mut_bytes()).await?;
            output.write_all(control(job, message).as_bytes()).await?;
        }
    };
    let logger = |mut log: Log| async move {
        let mut input = tokio_socket(from_controller)?;
        loop {
            input.read_exact(message.as_mut_bytes()).await?;
            if let Some(figures) = log.record(message) {
                return Ok(figures);
            }
        }
    };
    stages::<JOB_US>(
        plain_load,
        || on_tokio(Drivers::Io, tokio_sensor(to_controller)),
        |job| on_tokio(Drivers::Io, controller(job)),
        |log| on_tokio(Drivers::Io, logger(log)),
    )
}
