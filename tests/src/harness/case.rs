// SPDX-License-Identifier: MIT OR Apache-2.0

//! One case, and the process group that it runs in.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, getpid, kill_process_group, pidfd_open,
    set_child_subreaper, waitpgid,
};

use super::{shared, this_program};

pub(super) const FLAG: &str = "--case";

/// The exit code of a case that returned. It is not 0, so that a stray `exit(0)` fails.
const RETURNED: i32 = 86;

/// A function that passes by returning.
pub struct Case {
    pub(super) name: &'static str,
    pub(super) cpus: RangeInclusive<usize>,
    body: fn(),
    timeout: u32,
}

pub(super) struct Outcome {
    /// What the case and its peers printed.
    pub output: String,
    pub failure: Option<String>,
}

impl Case {
    /// A case that needs one CPU and at most 60 seconds.
    pub fn new(name: &'static str, body: fn()) -> Self {
        Self {
            name,
            cpus: 1..=usize::MAX,
            body,
            timeout: 60,
        }
    }

    /// Leaves the case out of the plan where there are fewer CPUs than this.
    pub fn cpus(self, cpus: usize) -> Self {
        let cpus = cpus..=*self.cpus.end();
        Self { cpus, ..self }
    }

    /// Leaves the case out of the plan where there are more CPUs than this.
    pub fn max_cpus(self, cpus: usize) -> Self {
        let cpus = *self.cpus.start()..=cpus;
        Self { cpus, ..self }
    }

    /// Fails the case if it takes longer than this.
    pub fn timeout(self, seconds: u32) -> Self {
        Self {
            timeout: seconds,
            ..self
        }
    }

    pub(super) fn run_here(&self) -> i32 {
        (self.body)();
        RETURNED
    }

    /// Runs the case in a new process group, and leaves nothing of that group behind.
    pub(super) fn run_isolated(&self, number: usize) -> io::Result<Outcome> {
        // Orphaned peers become our children, so that we can wait for them to go.
        set_child_subreaper(Some(getpid()))?;
        // Unlike a pipe, a file never blocks its writer, which would change the schedule.
        let mut output = File::from(memfd_create("output", MemfdFlags::CLOEXEC)?);
        fcntl_setfl(&output, OFlags::APPEND)?;
        let memory = shared::create()?;

        let mut child = this_program(FLAG, self.name)
            .env("VSCHED_DOMAIN", format!("test-{}-{number}", process::id()))
            .env(shared::FD_VARIABLE, memory.as_raw_fd().to_string())
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .process_group(0)
            .spawn()?;
        let group = Pid::from_child(&child);

        let seconds = self.timeout * super::slowness();
        let hang = (!ends_within(group, seconds)?)
            .then(|| format!("timed out after {seconds} s\n{}", threads_of(group)));
        // The leader is not reaped yet, so the number still names this group.
        kill_process_group(group, Signal::KILL)?;
        let status = child.wait()?;
        while waitpgid(group, WaitOptions::empty()).is_ok() {}

        let mut bytes = Vec::new();
        output.rewind()?;
        output.read_to_end(&mut bytes)?;
        let abnormal = status.code() != Some(RETURNED);
        Ok(Outcome {
            output: String::from_utf8_lossy(&bytes).into_owned(),
            failure: hang.or(abnormal.then(|| format!("did not return: {status}"))),
        })
    }
}

fn ends_within(child: Pid, seconds: u32) -> io::Result<bool> {
    let pidfd = pidfd_open(child, PidfdFlags::empty())?;
    let timeout = Timespec {
        tv_sec: seconds.into(),
        tv_nsec: 0,
    };
    Ok(poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&timeout))? > 0)
}

/// A line for each thread of a process group: its state, its CPU, and where it sleeps.
fn threads_of(group: Pid) -> String {
    let entries = |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
    let describe = |thread: fs::DirEntry| {
        let stat = fs::read_to_string(thread.path().join("stat")).ok()?;
        let wchan = fs::read_to_string(thread.path().join("wchan")).ok()?;
        let (name, fields) = stat.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').collect();
        let (state, its_group, cpu) = (fields[0], fields[2], fields[36]);
        (its_group.parse() == Ok(group.as_raw_pid()))
            .then(|| format!("  {name}) {state} on CPU {cpu}, wchan {wchan}\n"))
    };
    entries("/proc".into())
        .flat_map(|process| entries(process.path().join("task")))
        .filter_map(describe)
        .collect()
}
