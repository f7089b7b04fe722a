// SPDX-License-Identifier: MIT OR Apache-2.0

//! Measures vsched beside its peers. `rows` holds the work and the contestants.

mod chart;
mod driver;
mod futex;
mod iceoryx;
mod load;
mod measure;
mod message;
mod process;
mod report;
mod rows;
mod uart;

use std::process::ExitCode;

use driver::Mode;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str = "\
usage: vsched-bench ROW CONTESTANT         one measurement, in guest or host nanoseconds
       vsched-bench --icount TSV [ROW]...  a table, in a guest that counts instructions
       vsched-bench --smp TSV [ROW]...     a table of the rows for two CPUs, in nanoseconds
       vsched-bench --native TSV [ROW]...  a table of the in-process rows, in nanoseconds";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let result = match args[..] {
        ["--icount", tsv, ref rows @ ..] => driver::compare(Mode::Icount, rows, tsv),
        ["--smp", tsv, ref rows @ ..] => driver::compare(Mode::Smp, rows, tsv),
        ["--native", tsv, ref rows @ ..] => driver::compare(Mode::Native, rows, tsv),
        [row, contestant] => driver::measure_here(row, contestant),
        _ => Err(format!("wrong arguments\n{USAGE}").into()),
    };
    if let Err(error) = result {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
