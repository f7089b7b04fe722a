// SPDX-License-Identifier: MIT OR Apache-2.0

//! `#[vsched::main]` and `#[vsched::test]`.

#![cfg(feature = "macros")]

use std::error::Error;
use std::process::ExitCode;
use std::rc::Rc;
use vsched::Handle;

#[vsched::test(standalone)]
async fn a_test_is_a_task_on_one_cpu_and_need_not_be_send() -> Result<(), Box<dyn Error>> {
    let local = Rc::new(1);
    assert_eq!(vsched::spawn(async { 2 }).await? + *local, 3);
    assert_eq!(vsched::task::current().name(), Some("main"));
    assert_eq!(Handle::current().cpus().len(), 1);
    Ok(())
}

#[vsched::test(standalone)]
#[should_panic(expected = "on purpose")]
async fn a_panic_reaches_the_harness() {
    vsched::yield_now().await;
    panic!("on purpose");
}

#[vsched::test(standalone, starved_share = 25 + 26)]
#[should_panic(expected = "0 to 50, not 51")]
async fn settings_reach_the_builder() {}

#[test]
fn main_gives_its_result_as_an_exit_code() {
    #[vsched::main(standalone)]
    async fn succeeds() {}

    #[vsched::main(standalone)]
    async fn fails() -> Result<(), Box<dyn Error>> {
        Err("on purpose".into())
    }

    #[vsched::main(standalone, cpus = [])]
    async fn cannot_start() {}

    let codes = [succeeds(), fails(), cannot_start()];
    assert_eq!(codes, [0, 1, 1].map(ExitCode::from));
}
