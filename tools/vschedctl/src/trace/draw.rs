// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vschedctl draw`: a trace as a picture, with a row for each task.

use super::format::{Event, PROCESS_NAME, TASK, TRACK_NAME, Trace};
use crate::clock;
use crate::text::{Text, time};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

// In pixels.
const PLOT: f64 = 680.0;
const ROW: f64 = 26.0;
const MARGIN: f64 = 16.0;
const LETTER: f64 = 7.3;
const THINNEST: f64 = 0.75;

/// Each state's name, colour and height, in the order that they are drawn.
const STYLES: [(&str, &str, f64); 4] = [
    ("blocked", "#afb8c1", 6.0),
    ("preempted", "#e8a9a0", 6.0),
    ("ready", "#f0b429", 6.0),
    ("running", "#1f6feb", 16.0),
];

#[derive(clap::Args)]
pub struct Options {
    /// A file that `vschedctl trace` has written
    file: PathBuf,
    /// Start this long after the first slice
    #[arg(short, long, default_value = "0", value_name = "TIME", value_parser = clock::parse)]
    from: Duration,
    /// Draw this much, and not all the rest
    #[arg(short, long, value_name = "TIME", value_parser = clock::parse)]
    time: Option<Duration>,
}

struct Row<'a> {
    /// The process, the task, its kind and its priority.
    labels: [Text; 4],
    slices: Vec<&'a Event>,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let path = options.file.display();
    let file = File::open(&options.file).with_context(|| format!("cannot read {path}"))?;
    let trace: Trace = serde_json::from_reader(BufReader::new(file))
        .map_err(|cause| anyhow::anyhow!(Text::from(cause.to_string())))
        .with_context(|| format!("{path} is not from `vschedctl trace`"))?;
    let slices = || trace.events.iter().filter(|event| event.cat == TASK);
    let first = slices().map(|slice| slice.ts).fold(f64::MAX, f64::min);
    let last = slices().map(|it| it.ts + it.dur).fold(0.0, f64::max);
    let start = first + options.from.as_secs_f64() * 1e6;
    let window = start
        ..options
            .time
            .map_or(last, |time| start + time.as_secs_f64() * 1e6);

    let rows = rows(&trace, &window);
    ensure!(
        !rows.is_empty() && window.end - window.start >= 0.01,
        "no named task is ready or runs in that part of {path}: choose another with --from and --time"
    );
    Ok(draw(&rows, &window, out)?)
}

/// The tasks that do anything in `window`, the most urgent first.
fn rows<'a>(trace: &'a Trace, window: &Range<f64>) -> Vec<Row<'a>> {
    let (mut names, mut tracks) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new());
    for event in &trace.events {
        if event.cat == TASK && event.ts < window.end && event.ts + event.dur > window.start {
            tracks
                .entry((event.pid, event.tid))
                .or_default()
                .push(event);
        } else if event.ph == 'M' && [PROCESS_NAME, TRACK_NAME].contains(&&*event.name) {
            names.insert((event.pid, event.tid), &event.args);
        }
    }
    let name = |track| {
        names
            .get(&track)
            .and_then(|it| it.name.clone())
            .unwrap_or_default()
    };
    let row = |(track, slices): ((u32, u32), Vec<&'a Event>)| {
        // Any other is a loan.
        let priority = slices
            .iter()
            .filter_map(|it| it.args.priority)
            .max()
            .unwrap_or(0);
        let kind = names
            .get(&track)
            .and_then(|it| it.kind.clone())
            .unwrap_or_default();
        let labels = [
            format!("{} {}", name((track.0, track.0)), track.0).into(),
            name(track),
            kind.into(),
            priority.to_string().into(),
        ];
        (priority, Row { labels, slices })
    };
    let mut rows: Vec<_> = tracks.into_iter().map(row).collect();
    rows.sort_by_key(|(priority, _)| *priority);
    rows.into_iter().map(|(_, row)| row).collect()
}

fn draw(rows: &[Row], window: &Range<f64>, out: &mut impl Write) -> io::Result<()> {
    let headings = ["process", "task", "kind", "priority"].map(Text::new);
    let lines = || std::iter::once(&headings).chain(rows.iter().map(|row| &row.labels));
    let mut left = MARGIN;
    let columns: [f64; 4] = std::array::from_fn(|column| {
        let letters = lines().map(|line| line[column].width()).max().unwrap_or(0);
        let next = left + (letters + 2) as f64 * LETTER;
        std::mem::replace(&mut left, next)
    });
    let middle = |line: usize| MARGIN + (line as f64 + 0.5) * ROW;
    let (width, height) = (left + PLOT + 2.0 * MARGIN, middle(rows.len() + 2));
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0} {height:.0}" width="{width:.0}" font-family="monospace" font-size="12" shape-rendering="crispEdges">
<title>When each task ran, and when it waited to</title>
<rect width="100%" height="100%" rx="6" fill="#fff"/>"##
    )?;

    for (line, labels) in lines().enumerate() {
        for (x, label) in columns.iter().zip(labels) {
            text(out, (*x, middle(line)), line == 0, label)?;
        }
    }
    let length = window.end - window.start;
    let x = |us: f64| left + (us - window.start).clamp(0.0, length) / length * PLOT;
    for offset in ticks(length) {
        let (x, top) = (x(window.start + offset), MARGIN + ROW);
        let (bottom, label) = (rows.len() as f64 * ROW, time((offset * 1e3).round() as u64));
        writeln!(
            out,
            r##"<path d="M{x:.1} {top}v{bottom}" stroke="#e1e4e8"/>"##
        )?;
        let x = x - label.len() as f64 * LETTER / 2.0;
        text(out, (x, middle(0)), true, &label.into())?;
    }

    let mut legend = left + PLOT;
    for style @ (state, ..) in STYLES {
        let mut is_used = false;
        for (line, row) in (1..).zip(rows) {
            let mut drawn_to = f64::MIN;
            for slice in row.slices.iter().filter(|slice| slice.name == state) {
                let (from, to) = (x(slice.ts), x(slice.ts + slice.dur));
                // However long the trace, a row has only so many bars.
                if to > drawn_to {
                    drawn_to = to.max(from + THINNEST);
                    bar(out, from..drawn_to, middle(line), style)?;
                }
                is_used = true;
            }
        }
        if is_used {
            legend -= (state.len() + 6) as f64 * LETTER;
            let y = middle(rows.len() + 1) + 4.0;
            bar(out, legend..legend + 16.0, y, style)?;
            text(out, (legend + 22.0, y), true, &Text::new(state))?;
        }
    }
    writeln!(out, "</svg>")
}

/// At most 11 round numbers from 0 to `length`.
fn ticks(length: f64) -> impl Iterator<Item = f64> {
    let power = 10f64.powf((length / 10.0).log10().floor());
    let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
    let step = steps
        .into_iter()
        .find(|step| length / step <= 10.01)
        .unwrap_or(10.0 * power);
    (0..=10)
        .map(move |index| f64::from(index) * step)
        .filter(move |&at| at <= length * 1.001)
}

fn text(out: &mut impl Write, (x, y): (f64, f64), is_faint: bool, text: &Text) -> io::Result<()> {
    let (y, colour) = (y + 4.0, if is_faint { "#656d76" } else { "#1f2328" });
    writeln!(
        out,
        r#"<text x="{x:.1}" y="{y}" fill="{colour}">{}</text>"#,
        text.xml()
    )
}

fn bar(
    out: &mut impl Write,
    x: Range<f64>,
    y: f64,
    (_, colour, height): (&str, &str, f64),
) -> io::Result<()> {
    let (width, x, y) = (x.end - x.start, x.start, y - height / 2.0);
    writeln!(
        out,
        r#"<rect x="{x:.2}" y="{y}" width="{width:.2}" height="{height}" fill="{colour}"/>"#
    )
}
