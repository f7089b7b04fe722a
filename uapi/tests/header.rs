// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `vsched.h` is the one source of the ABI: Rust must agree with it.

use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::process::{Command, Stdio};
use vsched_uapi::*;
use vsched_vdso::lane::Task;

const FOLDER: &str = env!("CARGO_MANIFEST_DIR");
const GENERATED: &str = include_str!("../src/generated.rs");

#[test]
fn the_bindings_are_fresh() {
    let mut generate = Command::new(format!("{FOLDER}/generate"));
    let output = generate.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "uapi/generate failed");
    assert!(
        output.stdout == GENERATED.as_bytes(),
        "src/generated.rs is stale: run `uapi/generate >uapi/src/generated.rs`"
    );
}

/// Has the C compiler check that each expression has its value.
fn assert_in_c(facts: impl IntoIterator<Item = (String, usize)>) {
    let mut source = String::from("#include <stddef.h>\n#include \"vsched.h\"\n");
    for (expression, value) in facts {
        writeln!(
            source,
            "_Static_assert({expression} == {value}, \"Rust differs\");"
        )
        .unwrap();
    }
    let mut cc = Command::new("cc")
        .args([
            "-std=c11",
            "-Wall",
            "-Wextra",
            "-Wpadded",
            "-Werror",
            "-fsyntax-only",
        ])
        .args(["-I", FOLDER, "-xc", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .expect("cc should be installed");
    cc.stdin
        .take()
        .unwrap()
        .write_all(source.as_bytes())
        .unwrap();
    assert!(cc.wait().unwrap().success(), "C and Rust disagree");
}

fn shape<T>(name: &str) -> [(String, usize); 2] {
    [
        (format!("sizeof(struct {name})"), size_of::<T>()),
        (format!("_Alignof(struct {name})"), align_of::<T>()),
    ]
}

fn offset(name: &str, field: &str, offset: usize) -> (String, usize) {
    (format!("offsetof(struct {name}, {field})"), offset)
}

#[test]
fn every_struct_has_the_layout_of_c() {
    let (mut shapes, mut offsets) = (Vec::new(), Vec::new());
    macro_rules! structs {
        ($($name:ident: $($field:ident)*;)*) => {$(
            shapes.push(shape::<$name>(stringify!($name)));
            $(offsets.push(offset(stringify!($name), stringify!($field), offset_of!($name, $field)));)*
        )*};
    }
    structs! {
        vsched_queue: rival hand_offs preemptions ticks outside_ticks shares alarms traced_until;
        vsched_hints: running reserved clocks;
        vsched_timer: deadline target reserved;
        vsched_lane: key next holder events spares event_key event_source timers_changed roam
            timers level_groups levels source_groups sources event_time change_count changes
            reserved;
        vsched_carrier: key section guards attention state cpu id accepts nests share_floor nice
            since task post account counted ran queued reserved;
        vsched_source: interest ready ignored;
        vsched_account: serial state priority base carrier cpu kind since ran queued longest turns
            overruns deadline waits joins source name;
        vsched_record: number time account serial priority carrier waits state cpu;
        vsched_ledger: named opened record_count accounts records;
        vsched_observe: size cpus id pid user owner settings name queues lanes carriers sources
            ledger end;
        vsched_link: size source fingerprint bytes name;
        vsched_link_memory: size source address bytes;
        vsched_probe: size source cpu priority period_us;
        vsched_figures: size source samples missed min max total buckets;
        vsched_settings: policy slice_ms grace_us share_percent group;
        vsched_attach: size version flags owner name settings cpus image image_size queues hints
            lanes carriers sources ledger size_mapped;
        vsched_task: opaque priority carrier place cpu nice;
        vsched_local: opaque;
    }
    assert_eq!(
        (shapes.len(), offsets.len()),
        (
            GENERATED.matches("pub struct ").count(),
            GENERATED.matches("    pub ").count()
        ),
        "list every struct and field above"
    );
    assert_in_c(shapes.into_iter().flatten().chain(offsets));
}

#[test]
fn the_core_s_task_is_the_header_s() {
    // `place` is private, and has the only gap that is left.
    let fields = [
        ("priority", offset_of!(Task, value.priority)),
        ("carrier", offset_of!(Task, value.carrier)),
        ("cpu", offset_of!(Task, value.cpu)),
        ("nice", offset_of!(Task, value.nice)),
    ];
    let offsets = fields.map(|(field, at)| offset("vsched_task", field, at));
    assert_in_c(shape::<Task>("vsched_task").into_iter().chain(offsets));
}
