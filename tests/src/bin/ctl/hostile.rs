// SPDX-License-Identifier: MIT OR Apache-2.0

//! Members whose names or pages are meant to upset the tool.

use crate::common::*;
use crate::trace::Trace;
use serde_json::json;
use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, slice, thread};
use vsched::task::Kind;
use vsched_tests::harness::Peer;
use vsched_tests::kinds::{in_strict_order, start};
use vsched_tests::scene::until;
use vsched_uapi::*;

const NASTY: &str = "a\x1b[2J\n\u{9b}\u{202e}<b>&\"é";
const NASTY_SHOWN: &str = r#"a\u{1b}[2J\n\u{9b}\u{202e}<b>&"é"#;

/// What each command that shows names prints or writes.
fn every_output() -> [String; 5] {
    let file = scratch("json");
    print(&["trace", "-t", "100ms", "--limit", "3000", "-o", &file]);
    let trace = fs::read_to_string(&file).unwrap();
    assert_plain(&trace);
    [
        print(&["ps"]),
        print(&["top", "-n1", "-i10ms"]),
        print(&["ps", "--json"]),
        trace,
        print(&["draw", &file]),
    ]
}

pub fn names_stay_text() {
    rustix::thread::set_name(c"p\x1b[1m\n) T <x>").unwrap();
    let runtime = in_strict_order().domain(NASTY).build().unwrap();
    let task = start(Kind::Coroutine, named(&runtime, NASTY, 1), async {
        SPINNER.run()
    });
    let _joiner = start(Kind::Coroutine, named(&runtime, &"é".repeat(100), 0), task);
    SPINNER.await_lap();

    let [ps, top, listing, trace, picture] = every_output();
    SPINNER.stop();
    for table in [ps, top] {
        assert_eq!(table.matches(NASTY_SHOWN).count(), 3, "{table}");
        assert_has(&table, r"p\u{1b}[1m\n) T <x>");
        assert_has(&table, &format!(" {} ", "é".repeat(31)));
        assert!(!table.contains("stopped"));
    }
    for text in [listing, trace] {
        assert_has(&text, &json!(NASTY_SHOWN).to_string());
    }
    assert_has(&picture, r"&lt;b&gt;&amp;&quot;é<");
    assert!(!picture.contains("<b>") && !picture.contains("<x>"));
}

/// Attaches with no library, and keeps overwriting all that it may.
pub fn scribbler(_: &[String]) {
    // SAFETY: It holds only integers.
    let mut attach: vsched_attach = unsafe { mem::zeroed() };
    (attach.size, attach.version) = (size_of_val(&attach) as u32, VSCHED_ABI_VERSION);
    (
        attach.owner,
        attach.settings.group,
        attach.settings.slice_ms,
    ) = (VSCHED_ANY, VSCHED_ANY, 1);
    attach.name[0] = b'g';
    let file = open_device();
    call(&file, VSCHED_IOC_ATTACH, &mut attach).unwrap();
    let count = (attach.image + attach.size_mapped - attach.lanes) as usize / 8;
    // SAFETY: These are mapped writable for as long as the process lives.
    let (words, ledger) = unsafe {
        let words = slice::from_raw_parts(attach.lanes as *const AtomicU64, count);
        (words, &*(attach.ledger as *const vsched_ledger))
    };
    let mut random = fastrand::Rng::with_seed(7);
    loop {
        for word in words {
            // Noise alone would seldom be a state or an index.
            let masks = [0, u64::MAX, 0x0303_0003_0000_0003, 0x0000_0003_0000_0003];
            let mask = masks[random.usize(..4)];
            word.store(
                if random.bool() {
                    mask
                } else {
                    random.u64(..) & mask
                },
                SeqCst,
            );
        }
        // Records that the tool will accept, and a count that goes back and forth.
        let first = random.u64(..1 << 40) * u64::from(VSCHED_RECORDS);
        let now = vsched_vdso::arch::cycles();
        for (number, record) in (first + 1..).zip(&ledger.records) {
            record.number.store(number, SeqCst);
            if random.bool() {
                record.time.store(now + random.u64(..1000), SeqCst);
            }
        }
        ledger
            .record_count
            .store(first + u64::from(VSCHED_RECORDS), SeqCst);
        ledger.opened.store(u64::MAX, SeqCst);
        STARTED.set(1);
        thread::sleep(Duration::from_millis(50));
    }
}

pub fn garbage_does_no_harm() {
    let _peer = Peer::start("scribbler", [""; 0]);
    let runtime = runtime();
    let _task = start(Kind::Coroutine, named(&runtime, "honest", 1), async {
        SPINNER.run()
    });
    until(|| STARTED.is_set());
    for text in every_output() {
        assert_has(&text, "honest");
    }
    SPINNER.stop();
    Trace::read();
}
