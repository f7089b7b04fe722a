// SPDX-License-Identifier: MIT OR Apache-2.0

//! The JSON form of the Trace Event Format.
//!
//! Each member is a process, with a track for each named task. Each domain is one too, with a track
//! for each CPU.

use super::collect::Log;
use super::timeline;
use crate::clock::Rate;
use crate::snapshot::wait_names;
use crate::text::Text;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

/// Made-up ids start above all that Linux gives out.
const FIRST_ID: u32 = 5_000_000;

/// The category of the slices on a task's own track.
pub const TASK: &str = "task";
pub const PROCESS_NAME: &str = "process_name";
pub const TRACK_NAME: &str = "thread_name";

#[derive(Serialize)]
pub struct Summary {
    /// Time 0, on `CLOCK_MONOTONIC`.
    pub start_ns: u64,
    pub lost_events: u64,
    pub lapses: u64,
}

#[derive(Deserialize)]
pub struct Trace {
    #[serde(rename = "traceEvents")]
    pub events: Vec<Event>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Event {
    /// `X` for a slice, and `M` for a name.
    pub ph: char,
    pub cat: String,
    pub name: String,
    pub pid: u32,
    pub tid: u32,
    /// In microseconds, as is `dur`.
    pub ts: f64,
    pub dur: f64,
    pub args: Details,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Details {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_for: Option<String>,
}

/// Writes events as they are made, since there may be millions.
struct Writer<W> {
    out: W,
    separator: &'static str,
    last_id: u32,
}

impl<W: Write> Writer<W> {
    fn new_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    fn put(&mut self, event: Event) -> io::Result<()> {
        writeln!(self.out, "{}", std::mem::replace(&mut self.separator, ","))?;
        Ok(serde_json::to_writer(&mut self.out, &event)?)
    }

    fn name(
        &mut self,
        what: &str,
        (pid, tid): (u32, u32),
        name: Text,
        kind: Option<&str>,
    ) -> io::Result<()> {
        let args = Details {
            name: Some(name),
            kind: kind.map(Into::into),
            ..Details::default()
        };
        self.put(Event {
            ph: 'M',
            cat: "__metadata".into(),
            name: what.into(),
            pid,
            tid,
            args,
            ..Event::default()
        })
    }

    fn slice(
        &mut self,
        (category, name): (&str, String),
        (pid, tid): (u32, u32),
        ns: Range<u64>,
        args: Details,
    ) -> io::Result<()> {
        self.put(Event {
            ph: 'X',
            cat: category.into(),
            name,
            pid,
            tid,
            ts: ns.start as f64 / 1e3,
            dur: (ns.end - ns.start) as f64 / 1e3,
            args,
        })
    }
}

/// What has run on each CPU of each domain: when, whose task, and at what priority.
type Runs = BTreeMap<(Text, u32), BTreeMap<u8, Vec<(Range<u64>, Text, u16)>>>;

/// Writes `logs`, whose events come after the cycle `start`.
pub fn write(
    out: impl Write,
    logs: Vec<Log>,
    start: u64,
    rate: Rate,
    summary: Summary,
) -> io::Result<()> {
    let mut writer = Writer {
        out,
        separator: "",
        last_id: FIRST_ID,
    };
    // No `displayTimeUnit`, which some versions of Perfetto take for the unit of `ts`.
    write!(writer.out, r#"{{"traceEvents":["#)?;
    let mut runs = Runs::new();
    for log in logs {
        write_member(&mut writer, log, |time| rate.ns(time - start), &mut runs)?;
    }
    write_cpus(&mut writer, runs)?;
    let summary = serde_json::to_string(&summary)?;
    writeln!(writer.out, "\n],\"metadata\":{summary}}}")
}

fn write_member(
    writer: &mut Writer<impl Write>,
    log: Log,
    ns: impl Fn(u64) -> u64,
    runs: &mut Runs,
) -> io::Result<()> {
    let pid = if log.pid == 0 {
        writer.new_id()
    } else {
        log.pid
    };
    writer.name(PROCESS_NAME, (pid, pid), log.program, None)?;
    let mut tracks = BTreeMap::new();
    for (task, (name, kind)) in &log.tasks {
        let track = (pid, writer.new_id());
        writer.name(TRACK_NAME, track, name.clone(), Some(kind))?;
        tracks.insert(task, (track, name));
    }
    let cpus = runs.entry(log.domain).or_default();
    for slice in timeline::slices(log.events, log.end) {
        let ((track, name), time) = (tracks[&slice.task], ns(slice.start)..ns(slice.end));
        let is_running = slice.state == "running";
        if is_running {
            let run = (time.clone(), name.clone(), slice.priority);
            cpus.entry(slice.cpu).or_default().push(run);
        }
        let args = Details {
            priority: Some(slice.priority),
            cpu: is_running.then_some(slice.cpu),
            waited_for: slice.after.map(|waits| wait_names(waits.into()).join(", ")),
            ..Details::default()
        };
        writer.slice((TASK, slice.state.into()), track, time, args)?;
    }
    Ok(())
}

fn write_cpus(writer: &mut Writer<impl Write>, runs: Runs) -> io::Result<()> {
    for ((domain, _), cpus) in runs {
        let pid = writer.new_id();
        writer.name(
            PROCESS_NAME,
            (pid, pid),
            format!("domain {domain}").into(),
            None,
        )?;
        for (cpu, mut runs) in cpus {
            let track = (pid, writer.new_id());
            writer.name(TRACK_NAME, track, format!("CPU {cpu}").into(), None)?;
            runs.sort_by_key(|(time, ..)| time.start);
            let mut runs = runs.into_iter().peekable();
            while let Some((mut time, name, priority)) = runs.next() {
                // A stray can begin a turn without the baton, but slices must not overlap.
                time.end = runs
                    .peek()
                    .map_or(time.end, |(next, ..)| next.start.min(time.end));
                let args = Details {
                    priority: Some(priority),
                    ..Details::default()
                };
                writer.slice(("cpu", name.to_string()), track, time, args)?;
            }
        }
    }
    Ok(())
}
