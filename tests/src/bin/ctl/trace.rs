// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vschedctl trace`.

use crate::common::*;
use serde_json::Value;
use std::future::poll_fn;
use std::io::{BufRead, BufReader};
use std::pin::pin;
use std::process::{Child, Stdio};
use std::task::Poll;
use std::time::Duration;
use std::{fs, mem};
use vsched::task::Kind;
use vsched::{Runtime, time};
use vsched_tests::harness::{Peer, Signal, shared};
use vsched_tests::kinds::start;
use vsched_tests::scene::until;

/// A name, a start and an end in nanoseconds.
type Slice = (String, u64, u64);

/// The name and the slices of each track.
pub struct Trace(Vec<(String, Vec<Slice>)>);

impl Trace {
    /// Returns once it records.
    fn begin() -> Child {
        let mut command = tool(&["trace", "-d", &domain(), "-o", &scratch("json")]);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stderr.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert_has(&line, "Tracing");
        child
    }

    fn end(child: Child) -> Self {
        rustix::process::kill_process(rustix::process::Pid::from_child(&child), Signal::INT)
            .unwrap();
        assert!(child.wait_with_output().unwrap().status.success());
        Self::read()
    }

    /// Perfetto drops slices that overlap.
    pub fn read() -> Self {
        let trace: Value = serde_json::from_slice(&fs::read(scratch("json")).unwrap()).unwrap();
        let mut tracks = std::collections::BTreeMap::new();
        let ns = |us: &Value| (us.as_f64().unwrap() * 1e3).round() as u64;
        for event in list(&trace["traceEvents"]) {
            let (id, name) = (event["tid"].as_u64(), event["name"].as_str().unwrap());
            if event["ph"] == "M" {
                tracks.insert(
                    id,
                    (event["args"]["name"].as_str().unwrap().into(), Vec::new()),
                );
                continue;
            }
            let (start, slices) = (ns(&event["ts"]), &mut tracks.get_mut(&id).unwrap().1);
            assert!(
                slices.last().is_none_or(|&(_, _, end)| end <= start),
                "{event}"
            );
            slices.push((name.into(), start, start + ns(&event["dur"])));
        }
        Self(tracks.into_values().collect())
    }

    fn slices(&self, track: &str) -> &[Slice] {
        &self.0.iter().find(|(name, _)| name == track).unwrap().1
    }

    pub fn states(&self, track: &str) -> Vec<&str> {
        self.slices(track)
            .iter()
            .map(|(name, ..)| &**name)
            .collect()
    }
}

/// A sleep alone would not end the turn, if the guest stalls for as long before its first poll.
async fn end_turn_for(time: Duration) {
    let (mut sleep, mut is_first) = (pin!(time::sleep(time)), true);
    poll_fn(
        |context| match (sleep.as_mut().poll(context), mem::take(&mut is_first)) {
            (Poll::Ready(()), true) => pin!(vsched::yield_now()).poll(context),
            (poll, _) => poll,
        },
    )
    .await
}

fn step(runtime: &Runtime, name: &'static str, period_ms: u64) {
    let task = named(runtime, name, 1).spawn(async move {
        for _ in 0..20 {
            shared().log.push_label(name);
            end_turn_for(Duration::from_millis(period_ms)).await;
        }
        shared().log.push_label(name);
    });
    task.unwrap().join().unwrap();
}

pub fn stepper(_: &[String]) {
    let runtime = runtime();
    until(|| STARTED.is_set());
    step(&runtime, "B", 3);
}

pub fn a_trace_has_the_order_of_two_processes() {
    let runtime = runtime();
    let tracer = Trace::begin();
    // It comes and goes while the trace runs.
    let peer = Peer::start("stepper", [""; 0]);
    let maps = format!("/proc/{}/maps", tracer.id());
    until(|| {
        fs::read_to_string(&maps)
            .unwrap()
            .matches("/dev/vsched")
            .count()
            == 2
    });
    STARTED.set(1);
    step(&runtime, "A", 2);
    peer.join();

    let trace = Trace::end(tracer);
    let (mut traced, mut logged) = (trace.states("CPU 0"), shared().log.labels());
    assert!(traced.len() >= logged.len());
    // A turn is split if it blocks.
    traced.dedup();
    logged.dedup();
    assert_eq!(traced, logged);
    assert_eq!(trace.states("B")[..2], ["ready", "running"]);
}

pub fn a_trace_shows_preemption_and_blocking() {
    let runtime = runtime();
    let tracer = Trace::begin();
    let bulk = start(Kind::Thread, named(&runtime, "bulk", 100), async {
        SPINNER.run()
    });
    SPINNER.await_lap();
    bulk.task().set_priority(vsched::Priority::new(77));
    start(Kind::Thread, named(&runtime, "urgent", 10), async {
        let spins = SPINNER.laps();
        until(|| SPINNER.laps() > spins + 100_000);
        SPINNER.stop();
    });
    bulk.join().unwrap();

    let trace = Trace::end(tracer);
    assert!(trace.states("urgent").contains(&"blocked"));
    assert!(trace.states("bulk").contains(&"preempted"));
    assert_has(
        &fs::read_to_string(scratch("json")).unwrap(),
        r#""priority":77"#,
    );
    let runs = |track| {
        trace
            .slices(track)
            .iter()
            .filter(|(state, ..)| state == "running")
    };
    assert!(runs("urgent").count() >= 2 && runs("bulk").count() >= 2);
    for (_, start, end) in runs("urgent") {
        assert!(runs("bulk").all(|(_, from, to)| to <= start || end <= from));
    }
}

pub fn a_trace_ends_with_its_command() {
    let trace =
        |code, args: &[&str]| output(tool(&["trace", "-o", &scratch("json")]).args(args), code);
    assert_has(&trace(0, &["--", "true"]), "Named tasks: 0");
    assert_has(&trace(1, &["--", "false"]), "the command has failed");
    assert_has(&trace(1, &["--", "/missing"]), "cannot start");
    // The output is complete only once `sleep` has gone too.
    trace(0, &["-t", "10ms", "--", "sleep", "3600"]);
    assert_has(
        &output(&mut tool(&["draw", &scratch("json")]), 1),
        "no named task",
    );

    let runtime = runtime();
    let _task = named(&runtime, "busy", 1).spawn(async {
        loop {
            vsched::yield_now().await;
        }
    });
    assert_has(&trace(0, &["--limit", "100"]), "The trace is full");
}
