// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vschedctl trace`: [`collect`] the members' records, make a [`timeline`], and write its [`format`].

mod collect;
pub mod draw;
mod format;
mod timeline;

use crate::clock::{self, Moment, Rate};
use crate::device::{Filter, Finder};
use crate::interrupt;
use anyhow::{Context, Result};
use collect::Tap;
use rustix::process::{Pid, Signal, kill_process};
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode};
use std::thread;
use std::time::{Duration, Instant};

/// How often the rings are emptied, and new members are looked for.
const PERIOD: Duration = Duration::from_millis(10);
/// Tracing ends by itself after this long, so that it does not outlive a tool that is killed.
const LEASE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    filter: Filter,
    /// The file to write
    #[arg(short, long, default_value = "vsched-trace.json", value_name = "FILE")]
    output: PathBuf,
    /// End after this long, and not on Ctrl-C alone
    #[arg(short, long, value_name = "TIME", value_parser = clock::parse)]
    time: Option<Duration>,
    /// End after about this many changes of state
    #[arg(long, default_value_t = 1_000_000, value_name = "N")]
    limit: usize,
    /// A program to start. The trace ends with it, and if the trace ends first, it gets SIGTERM
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let finder = Finder::new(&options.filter)?;
    let path = options.output.display();
    let cannot_write = || format!("cannot write {path}");
    let mut file = BufWriter::new(File::create(&options.output).with_context(cannot_write)?);
    interrupt::catch();

    let mut recorder = Recorder::new(finder)?;
    let mut child = start(&options.command)?;
    Finder::allow_many();
    eprintln!("Tracing. Ctrl-C ends it.");
    let recorded = recorder.record(options, child.as_mut());
    let succeeded = child.map_or(Ok(true), finish)?;
    recorded?;

    let rate = Rate::since(recorder.start);
    let lost = recorder
        .logs
        .iter()
        .fold(0, |sum, log| log.lost.saturating_add(sum));
    let tasks: usize = recorder.logs.iter().map(|log| log.tasks.len()).sum();
    let summary = format::Summary {
        start_ns: recorder.start.ns,
        lost_events: lost,
        lapses: recorder.lapses,
    };
    format::write(
        &mut file,
        recorder.logs,
        recorder.start.cycles,
        rate,
        summary,
    )
    .and_then(|()| file.flush())
    .with_context(cannot_write)?;
    eprintln!("Wrote {path}, for ui.perfetto.dev. Named tasks: {tasks}.");
    if lost != 0 || recorder.lapses != 0 {
        eprintln!(
            "warning: the trace has gaps (events lost: {lost}): name fewer busy tasks, or give vschedctl a free CPU"
        );
    }
    Ok(u8::from(!succeeded).into())
}

fn start(command: &[OsString]) -> Result<Option<Child>> {
    let spawn = |(program, arguments): (&OsString, _)| {
        let child = Command::new(program).args(arguments).spawn();
        child.with_context(|| format!("cannot start {program:?}"))
    };
    command.split_first().map(spawn).transpose()
}

/// Returns false if `child` has failed by itself.
fn finish(mut child: Child) -> Result<bool> {
    match child.try_wait()? {
        Some(status) if status.success() || interrupt::has_come() => {}
        Some(status) => {
            eprintln!("vschedctl: the command has failed: {status}");
            return Ok(false);
        }
        None => kill_process(Pid::from_child(&child), Signal::TERM)?,
    }
    Ok(true)
}

struct Recorder {
    finder: Finder,
    start: Moment,
    lease: u64,
    /// When it last emptied the rings.
    end: u64,
    /// Times that it came too late to renew the lease.
    lapses: u64,
    events: usize,
    taps: Vec<Tap>,
    /// Of the members that have left.
    logs: Vec<collect::Log>,
}

impl Recorder {
    fn new(finder: Finder) -> Result<Self> {
        let lease = Rate::measure().cycles(LEASE);
        let start = Moment::now();
        let mut recorder = Self {
            finder,
            start,
            lease,
            end: start.cycles,
            lapses: 0,
            events: 0,
            taps: Vec::new(),
            logs: Vec::new(),
        };
        recorder.poll().map(|()| recorder)
    }

    fn record(&mut self, options: &Options, mut child: Option<&mut Child>) -> Result<()> {
        let end = options.time.map(|time| Instant::now() + time);
        let mut is_over = false;
        while !is_over {
            thread::sleep(PERIOD);
            is_over = interrupt::has_come()
                || end.is_some_and(|end| end <= Instant::now())
                || matches!(child.as_mut().map(|it| it.try_wait()), Some(Ok(Some(_))));
            self.poll()?;
            if self.events >= options.limit {
                eprintln!("The trace is full. For a longer one, raise --limit.");
                break;
            }
        }
        self.logs.extend(self.taps.drain(..).map(Tap::into_log));
        Ok(())
    }

    fn poll(&mut self) -> Result<()> {
        let now = Moment::now().cycles;
        self.lapses += u64::from(now > self.end + self.lease);
        let until = now + self.lease;
        while let Some(member) = self.finder.next()? {
            self.taps.push(Tap::new(member, self.start.cycles, until));
        }
        for mut tap in std::mem::take(&mut self.taps) {
            let has_left = tap.member.trace(until).is_none();
            self.events += tap.drain();
            if has_left {
                self.logs.push(tap.into_log());
            } else {
                self.taps.push(tap);
            }
        }
        self.end = now;
        Ok(())
    }
}
