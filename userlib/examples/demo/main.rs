// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `make run` shows: one order across programs, and a control loop that stays on time.

mod control;
mod timeline;

use std::env;
use std::fmt::Display;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A separately exec'd copy of the demo. It is killed when this is dropped.
struct Program(Child, Lines<BufReader<ChildStdout>>);

impl Program {
    /// Returns once it has printed its first line.
    fn start(args: &[&str]) -> Outcome<Self> {
        let mut command = Command::new(env::current_exe()?);
        let mut child = command
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(child.stdout.take().ok_or("no pipe")?).lines();
        lines.next().ok_or("a program could not start")??;
        Ok(Self(child, lines))
    }

    fn tell(&mut self, line: impl Display) -> Outcome {
        Ok(writeln!(self.0.stdin.as_mut().ok_or("no pipe")?, "{line}")?)
    }

    /// The rest of its output.
    fn finish(mut self) -> Outcome<Vec<String>> {
        let lines = self.1.by_ref().collect::<Result<_, _>>()?;
        Ok(self
            .0
            .wait()?
            .success()
            .then_some(lines)
            .ok_or("a program has failed")?)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn main() -> Outcome {
    let args: Vec<String> = env::args().skip(1).collect();
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        [] => timeline::show().and_then(|()| control::show()),
        ["timeline", name] => timeline::program(name),
        ["busy", runtime] => control::busy(runtime),
        _ => Err("the demo takes no arguments".into()),
    }
}
