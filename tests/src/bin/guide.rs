// SPDX-License-Identifier: MIT OR Apache-2.0

//! The manual's examples, which `build.rs` extracts. Each is named by its page and its line.

use std::process::{ExitCode, Termination};
use vsched_tests::harness::{self, Case, Suite};

include!(concat!(env!("OUT_DIR"), "/examples.rs"));

fn main() {
    harness::main(Suite {
        cases: examples(),
        roles: Vec::new(),
    });
}

fn check(outcome: impl Termination) {
    assert_eq!(outcome.report(), ExitCode::SUCCESS);
}
