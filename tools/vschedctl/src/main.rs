// SPDX-License-Identifier: MIT OR Apache-2.0

//! Shows what the tasks of vsched are doing, and why they are late.

mod clock;
mod device;
mod doctor;
mod interrupt;
mod ps;
mod snapshot;
mod text;
mod top;
mod trace;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

/// Show what the tasks of vsched are doing, and why they are late
///
/// It shows the processes of your own user in your IPC namespace, and to root those of every user
/// there. Only tasks that have a name are listed.
#[derive(Parser)]
#[command(name = "vschedctl", version)]
enum Command {
    /// List domains, members and named tasks
    Ps(ps::Options),
    /// Watch the named tasks, the busiest first
    Top(top::Options),
    /// Record a timeline that Perfetto opens
    Trace(trace::Options),
    /// Print a recorded timeline as SVG
    Draw(trace::draw::Options),
    /// Say what this machine lacks, and the remedy
    Doctor,
    /// Print the completions for a shell
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print the manual page
    Man,
}

fn run(command: Command, out: &mut impl Write) -> Result<ExitCode> {
    match command {
        Command::Ps(options) => ps::run(&options, out)?,
        Command::Top(options) => top::run(&options, out)?,
        Command::Trace(options) => return trace::run(&options),
        Command::Draw(options) => trace::draw::run(&options, out)?,
        Command::Doctor => return doctor::run(out),
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "vschedctl", &mut script);
            out.write_all(&script)?;
        }
        Command::Man => manual(out)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// One page, with a part for each command.
fn manual(out: &mut impl Write) -> io::Result<()> {
    let mut program = Command::command().disable_help_subcommand(true);
    program.build();
    let page = clap_mangen::Man::new(program.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_description_section(out)?;
    page.render_options_section(out)?;
    for command in program.get_subcommands() {
        writeln!(out, ".SH \"COMMAND {}\"", command.get_name().to_uppercase())?;
        let (page, mut part) = (clap_mangen::Man::new(command.clone()), Vec::new());
        page.render_synopsis_section(&mut part)?;
        page.render_description_section(&mut part)?;
        page.render_options_section(&mut part)?;
        for line in String::from_utf8_lossy(&part).lines() {
            writeln!(
                out,
                "{}",
                if line.starts_with(".SH") { ".PP" } else { line }
            )?;
        }
    }
    page.render_version_section(out)
}

fn main() -> ExitCode {
    let mut out = BufWriter::new(io::stdout());
    let outcome =
        run(Command::parse(), &mut out).and_then(|code| Ok(out.flush().map(|()| code)?));
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("vschedctl: {error:#}");
        ExitCode::FAILURE
    })
}
