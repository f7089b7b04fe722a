// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vschedctl top`.

use crate::clock::{self, Rate};
use crate::device::Filter;
use crate::snapshot::{Cpu, Domain, Snapshot, Task};
use crate::text::{percent, table, time};
use crate::{interrupt, ps};
use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, IsTerminal, Write, stdin, stdout};
use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    filter: Filter,
    /// The time between updates, which the figures are for
    #[arg(short, long, default_value = "1s", value_name = "TIME", value_parser = clock::parse)]
    interval: Duration,
    /// End after this many updates, and not on q or Ctrl-C alone
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    ensure!(options.interval >= SHORTEST, "--interval is at least 10ms");
    let rate = Rate::measure();
    let mut earlier = Snapshot::take(&options.filter, rate)?;
    interrupt::catch();
    let terminal = Terminal::take();
    for _ in 0..options.count.unwrap_or(u64::MAX) {
        if !pause(options.interval, terminal.is_some()) {
            break;
        }
        let later = Snapshot::take(&options.filter, rate)?;
        let lines = frame(&earlier, &later);
        match &terminal {
            Some(terminal) => terminal.show(&lines, out)?,
            None => writeln!(out, "{}\n", lines.join("\n"))?,
        }
        out.flush()?;
        earlier = later;
    }
    Ok(())
}

fn frame(earlier: &Snapshot, later: &Snapshot) -> Vec<String> {
    let ns = later.time_ns - earlier.time_ns;
    let mut lines = vec![format!("In the last {}:", time(ns))];
    for domain in &later.domains {
        let is_same = |other: &&Domain| (&other.name, other.owner) == (&domain.name, domain.owner);
        let earlier = earlier.domains.iter().find(is_same);
        let change = |cpu: &Cpu| {
            let earlier = earlier.and_then(|it| it.cpus.iter().find(|it| it.cpu == cpu.cpu));
            cpu.since(&earlier.copied().unwrap_or_default())
        };
        lines.push(String::new());
        lines.extend(ps::summary(domain, domain.cpus.iter().map(change)));
        lines.push(String::new());
        lines.extend(tasks(earlier, domain, ns));
    }
    if later.domains.is_empty() {
        lines.push(ps::NO_DOMAINS.into());
    }
    lines
}

fn tasks(earlier: Option<&Domain>, later: &Domain, ns: u64) -> Vec<String> {
    const HEADINGS: [&str; 10] = [
        ">PID",
        "PROGRAM",
        "TASK",
        ">PRIO",
        "STATE",
        ">%RUN",
        ">%QUEUED",
        ">TURNS",
        ">OVERRUNS",
        "WAITS FOR",
    ];
    let counts = |task: &Task| [task.run_ns, task.queue_ns, task.turns, task.overruns];
    let mut before = HashMap::new();
    for member in earlier.iter().flat_map(|domain| &domain.members) {
        before.extend(
            member
                .tasks
                .iter()
                .map(|task| ((member.id, task.id), counts(task))),
        );
    }
    let mut rows = Vec::new();
    for member in &later.members {
        for task in &member.tasks {
            let before = before.remove(&(member.id, task.id)).unwrap_or_default();
            let [ran, queued, turns, overruns] =
                std::array::from_fn(|index| counts(task)[index].saturating_sub(before[index]));
            let row = [
                member.pid.to_string(),
                member.program.to_string(),
                task.name.to_string(),
                ps::priority(task),
                task.state.into(),
                format!("{:.1}", percent(ran, ns)),
                format!("{:.1}", percent(queued, ns)),
                turns.to_string(),
                overruns.to_string(),
                ps::waits(task),
            ];
            rows.push((Reverse((ran, queued)), row));
        }
    }
    rows.sort_by_key(|(key, _)| *key);
    table(HEADINGS, rows.into_iter().map(|(_, row)| row).collect())
}

/// Returns false if the user has asked to end.
fn pause(time: Duration, reads_keys: bool) -> bool {
    let (end, input) = (Instant::now() + time, stdin());
    while !interrupt::has_come() {
        let Some(left) = end.checked_duration_since(Instant::now()) else {
            return true;
        };
        let files = &mut [PollFd::new(&input, PollFlags::IN)][..reads_keys.into()];
        if poll(files, left.try_into().ok().as_ref()) == Ok(1) {
            let mut key = [0];
            if rustix::io::read(&input, &mut key) != Ok(1) || key == *b"q" {
                break;
            }
        }
    }
    false
}

/// The terminal, set to pass on each key unseen. It holds the settings to go back to.
struct Terminal(Termios);

impl Terminal {
    fn take() -> Option<Self> {
        let earlier = stdout()
            .is_terminal()
            .then(|| termios::tcgetattr(stdin()).ok())??;
        let mut settings = earlier.clone();
        settings.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        settings.special_codes[SpecialCodeIndex::VMIN] = 1;
        termios::tcsetattr(stdin(), OptionalActions::Now, &settings).ok()?;
        Some(Self(earlier))
    }

    fn show(&self, lines: &[String], out: &mut impl Write) -> io::Result<()> {
        const HOME_WITHOUT_WRAP: &str = "\x1b[H\x1b[?7l";
        const CLEAR_LINE: &str = "\x1b[2K";
        const CLEAR_REST_AND_WRAP: &str = "\x1b[J\x1b[?7h";

        // A serial console has no size.
        let height = termios::tcgetwinsize(stdout()).map_or(0, |size| size.ws_row);
        write!(out, "{HOME_WITHOUT_WRAP}")?;
        for line in lines
            .iter()
            .take(height.checked_sub(1).unwrap_or(23).into())
        {
            writeln!(out, "{CLEAR_LINE}{line}")?;
        }
        write!(out, "{CLEAR_REST_AND_WRAP}")
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
