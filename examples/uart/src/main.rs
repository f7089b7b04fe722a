// SPDX-License-Identifier: MIT OR Apache-2.0

//! Echoes random bytes from the host through the UART and two processes.
//!
//! `make run APP=examples/uart UART=1 [ARGS=BYTES]`

use std::error::Error;
use std::process::Command;
use std::{env, io};
use vsched::Priority;
use vsched_uart::{Config, Uart, echo};

const SERVE: &str = "--serve";

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = env::args().skip(1).collect();
    match &args[..] {
        [] => drive(100_000),
        [flag, total] if flag == SERVE => Ok(vsched::run(echo::serve(total.parse()?))??),
        [total] => drive(
            total
                .parse()
                .map_err(|_| format!("{total:?} is not a number of bytes"))?,
        ),
        _ => Err("usage: vsched-uart [BYTES]".into()),
    }
}

fn drive(total: u64) -> Result<(), Box<dyn Error>> {
    let mut server = Command::new(env::current_exe()?)
        .args([SERVE, &total.to_string()])
        .spawn()?;
    let outcome = vsched::run(async {
        vsched::task::current().set_priority(Priority::new(20));
        let mut uart = Uart::open(&Config::default())?;
        io::Result::Ok((echo::relay(&mut uart, total).await?, uart.stats()?))
    });
    server.kill()?;
    server.wait()?;
    let (is_identical, stats) = outcome??;
    println!(
        "{total} bytes went there and back, for {} interrupts",
        stats.interrupts
    );
    is_identical
        .then_some(())
        .ok_or("the host got other bytes than it sent".into())
}
