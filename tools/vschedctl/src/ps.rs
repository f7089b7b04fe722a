// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vschedctl ps`.

use crate::clock::Rate;
use crate::device::Filter;
use crate::snapshot::{Cpu, Domain, Member, Snapshot, Task};
use crate::text::{table, time};
use anyhow::Result;
use std::io::{self, Write};

pub const NO_DOMAINS: &str = "There is no domain that this user may see.";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    filter: Filter,
    /// Print JSON
    #[arg(short, long)]
    json: bool,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let snapshot = Snapshot::take(&options.filter, Rate::measure())?;
    if options.json {
        serde_json::to_writer_pretty(&mut *out, &snapshot).map_err(io::Error::from)?;
        writeln!(out)?;
    } else if snapshot.domains.is_empty() {
        writeln!(out, "{NO_DOMAINS}")?;
    } else {
        let parts: Vec<_> = snapshot.domains.iter().map(describe).collect();
        writeln!(out, "{}", parts.join("\n\n"))?;
    }
    Ok(())
}

fn describe(domain: &Domain) -> String {
    const HEADINGS: [&str; 13] = [
        ">PID",
        "PROGRAM",
        "TASK",
        "KIND",
        ">PRIO",
        ">CPU",
        "STATE",
        ">RUN",
        ">QUEUED",
        ">LONGEST",
        ">TURNS",
        ">OVERRUNS",
        "WAITS FOR",
    ];
    let mut rows = Vec::new();
    for member in &domain.members {
        rows.extend(member.tasks.iter().map(|task| row(member, task)));
        if member.tasks.is_empty() {
            let mut row: [String; 13] = Default::default();
            (row[0], row[1]) = (member.pid.to_string(), member.program.to_string());
            rows.push(row);
        }
    }
    let mut lines = summary(domain, domain.cpus.iter().copied());
    lines.push(String::new());
    lines.extend(table(HEADINGS, rows));
    lines.join("\n")
}

/// The lines above a domain's table.
pub fn summary(domain: &Domain, cpus: impl Iterator<Item = Cpu>) -> Vec<String> {
    let (name, owner, policy) = (&domain.name, domain.owner, domain.policy);
    let mut lines = vec![format!("Domain {name} of user {owner}, {policy}")];
    for cpu in cpus {
        let (busy, outside) = (time(cpu.busy_ns), time(cpu.outside_ns));
        lines.push(format!(
            "  CPU {}: busy {busy}, outside {outside}, preemptions {}",
            cpu.cpu, cpu.preemptions
        ));
        lines.extend(cpu.starvation().map(|text| format!("  warning: {text}")));
    }
    for member in &domain.members {
        let (pid, unlisted) = (member.pid, member.unlisted_tasks);
        if member.stopped {
            lines.push(format!("  process {pid} is stopped"));
        }
        if unlisted != 0 {
            lines.push(format!("  tasks of process {pid} not listed: {unlisted}"));
        }
    }
    if domain.hidden_members != 0 {
        lines.push(format!("  members not shown: {}", domain.hidden_members));
    }
    lines
}

fn row(member: &Member, task: &Task) -> [String; 13] {
    [
        member.pid.to_string(),
        member.program.to_string(),
        task.name.to_string(),
        task.kind.into(),
        priority(task),
        task.cpu.to_string(),
        task.state.into(),
        time(task.run_ns),
        time(task.queue_ns),
        time(task.longest_queue_ns),
        task.turns.to_string(),
        task.overruns.to_string(),
        waits(task),
    ]
}

/// With a star if it is lent.
pub fn priority(task: &Task) -> String {
    let mark = if task.priority == task.base_priority {
        ""
    } else {
        "*"
    };
    format!("{mark}{}", task.priority)
}

pub fn waits(task: &Task) -> String {
    let describe = |&wait: &&str| match (wait, task.timer_in_ns, &task.joins) {
        ("timer", Some(ns), _) => format!("timer in {}", time(ns)),
        ("join", _, Some(name)) => format!("join {name}"),
        _ => wait.to_owned(),
    };
    let waits: Vec<_> = task.waits_for.iter().map(describe).collect();
    waits.join(", ")
}
