// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs each measurement in a fresh process and gathers the figures.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::load::Load;
use crate::measure::{Figures, Lateness};
use crate::report::{self, Line};
use crate::rows::{self, Row, Setting, VSCHED};
use crate::{Result, chart, process};

/// Longer than the job of the latency rows, and shorter than the default slice.
const SHORT_SLICE_NS: u64 = 300_000;

/// On a real CPU, every row that has a target has this one.
const NATIVE_TARGET: f64 = 2.0;

/// What the clock means.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// One nanosecond is one instruction.
    Icount,
    /// Wall time, which is noisy.
    Native,
    /// Wall time, in a guest with two CPUs.
    Smp,
}

/// Runs the named rows, or all, prints their table and writes it to `tsv`.
/// With all, a chart goes beside that file.
pub fn compare(mode: Mode, names: &[&str], tsv: &str) -> Result {
    let (unit, least_runs) = match mode {
        Mode::Icount => ("instructions", 1),
        Mode::Native | Mode::Smp => ("ns", 7),
    };
    let mut rows: Vec<&Row> = rows::all()
        .filter(|row| match mode {
            Mode::Icount => row.setting != Setting::TwoCpus,
            Mode::Native => row.setting == Setting::InProcess,
            Mode::Smp => row.setting == Setting::TwoCpus,
        })
        .collect();
    if !names.is_empty() {
        let named = names.iter().map(|name| find_rows(&rows, name));
        rows = named.collect::<Result<Vec<_>>>()?.concat();
    }

    report::print_header(unit);
    let mut all = Vec::new();
    for row in rows {
        let mut lines = run_row(row, row.runs.max(least_runs))?;
        if mode == Mode::Native {
            let targets = lines.iter_mut().filter_map(|line| line.target.as_mut());
            targets.for_each(|target| *target = NATIVE_TARGET);
        }
        lines.iter().for_each(Line::print);
        all.extend(lines);
    }
    if names.is_empty() {
        write(
            &Path::new(tsv).with_extension("svg"),
            chart::svg(&all, unit),
        )?;
    }
    write(tsv.as_ref(), report::tsv(&all, unit))
}

fn write(path: &Path, text: String) -> Result {
    fs::write(path, text).map_err(|e| format!("cannot write {}: {e}", path.display()).into())
}

/// Runs one measurement in this process and prints its figures, one a line.
pub fn measure_here(row: &str, contestant: &str) -> Result {
    let row = find_rows(&rows::all().collect::<Vec<_>>(), row)?[0];
    let Some((_, measure)) = row.contestants().find(|(name, _)| *name == contestant) else {
        let known: Vec<_> = row.contestants().map(|(name, _)| name).collect();
        let (row, known) = (row.name, known.join(" "));
        return Err(format!("{row} has no contestant {contestant:?}; pick from: {known}").into());
    };

    match row.setting {
        Setting::TwoCpus => process::keep_to([0, 1])?,
        _ => process::keep_to_one_cpu()?,
    }
    let mut bystander = None;
    match row.setting {
        Setting::InProcess | Setting::Plain | Setting::TwoCpus => {}
        Setting::Fifo => process::enter_fifo_class()?,
        Setting::ShortSlice => process::enter_normal_class(SHORT_SLICE_NS)?,
        Setting::Bystander => bystander = Some(Load::plain(1)?),
    }
    let figures = measure()?;
    bystander.map(Load::finish).transpose()?;

    let name = row.name;
    let print = |Lateness { p50, p99, max }| {
        println!("{name}\t{p99}\n{name}-p50\t{p50}\n{name}-max\t{max}");
    };
    match figures {
        Figures::Cost(cost) => println!("{name}\t{cost:.1}"),
        Figures::Lateness(lateness) => print(lateness),
        Figures::Workload {
            lateness,
            missed,
            bulk_cost,
        } => {
            print(lateness);
            println!("{name}{}\t{missed}", report::MISSED);
            println!("{name}-bulk\t{bulk_cost:.1}");
        }
    }
    Ok(())
}

/// The row with `name`, or all that start with `CALLER/` or end with `/OPERATION`.
fn find_rows(rows: &[&'static Row], name: &str) -> Result<Vec<&'static Row>> {
    let matches = |row: &&Row| {
        row.name == name
            || name.ends_with('/') && row.name.starts_with(name)
            || name.starts_with('/') && row.name.ends_with(name)
    };
    let found: Vec<_> = rows.iter().copied().filter(matches).collect();
    if found.is_empty() {
        let known: Vec<_> = rows.iter().map(|row| row.name).collect();
        return Err(format!("no row {name:?}; pick from: {}", known.join(" ")).into());
    }
    Ok(found)
}

/// Contestants take turns, so that a slow spell of the host hits all alike.
fn run_row(row: &Row, runs: usize) -> Result<Vec<Line>> {
    let mut samples: BTreeMap<String, BTreeMap<&str, Vec<f64>>> = BTreeMap::new();
    for _ in 0..runs {
        for (contestant, _) in row.contestants() {
            for (line, value) in measure_apart(row.name, contestant)? {
                let of_line = samples.entry(line).or_default();
                of_line.entry(contestant).or_default().push(value);
            }
        }
    }
    let lines = samples.into_iter().map(|(name, mut values)| Line {
        target: row.target.filter(|_| name == row.name),
        name,
        vsched: values.remove(VSCHED).map(median),
        peers: values.into_iter().map(|(p, v)| (p, median(v))).collect(),
    });
    Ok(lines.collect())
}

fn measure_apart(row: &str, contestant: &str) -> Result<Vec<(String, f64)>> {
    let output = Command::new(env::current_exe()?)
        .args([row, contestant])
        .stderr(Stdio::inherit())
        .output()?;
    if !output.status.success() {
        return Err(format!(
            "`vsched-bench {row} {contestant}` failed: {}",
            output.status
        )
        .into());
    }
    let parse = |line: &str| {
        let (name, value) = line.split_once('\t').ok_or("a figure without a name")?;
        Ok((name.to_owned(), value.parse()?))
    };
    String::from_utf8(output.stdout)?
        .lines()
        .map(parse)
        .collect()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
