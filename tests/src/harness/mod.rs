// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs a program's cases, each in a process and a domain of its own, and prints TAP.
//!
//! ```no_run
//! use vsched_tests::cases;
//! use vsched_tests::harness::{self, Peer, shared};
//!
//! fn peer_logs() {
//!     Peer::start("logger", ["A1"]).join();
//!     assert_eq!(shared().log.labels(), ["A1"]);
//! }
//!
//! fn across_cpus() {}
//!
//! fn logger(args: &[String]) {
//!     shared().log.push_label(&args[0]);
//! }
//!
//! harness::main(cases![peer_logs, across_cpus.cpus(2).timeout(120); peers: logger]);
//! ```

mod case;
mod peer;
mod shared;

use std::path::Path;
use std::process::{self, Command};
use std::{env, fmt};

pub use case::Case;
pub use peer::{Peer, Role};
pub use rustix::process::Signal;
pub use shared::{Log, Shared, shared};

// The exit codes of a kselftest.
const PASS: i32 = 0;
const FAIL: i32 = 1;
const SKIP: i32 = 4;

/// All that a test program can run. [`cases!`](crate::cases) makes one.
pub struct Suite {
    /// The cases, in the order that they run.
    pub cases: Vec<Case>,
    /// The roles that [`Peer::start`] can name.
    pub roles: Vec<(&'static str, Role)>,
}

/// Lists a program's cases, each with any of [`Case`]'s settings, and then its peers' roles.
#[macro_export]
macro_rules! cases {
    ($($case:ident $(.$setting:ident($value:expr))*),* $(,)? $(; peers: $($role:ident),* $(,)?)?) => {
        $crate::harness::Suite {
            cases: vec![$($crate::harness::Case::new(stringify!($case), $case)$(.$setting($value))*),*],
            roles: vec![$($((stringify!($role), $role as $crate::harness::Role)),*)?],
        }
    };
}

/// Runs the cases that the command line names, or else all of them, and exits.
pub fn main(suite: Suite) -> ! {
    let args: Vec<String> = env::args().skip(1).collect();
    process::exit(match args.as_slice() {
        [flag, name] if flag == case::FLAG => suite.case(name).run_here(),
        [flag, name, args @ ..] if flag == peer::FLAG => {
            suite.role(name)(args);
            PASS
        }
        [] => run(suite.cases.iter().collect(), Show::Failures),
        names => run(
            names.iter().map(|name| suite.case(name)).collect(),
            Show::All,
        ),
    })
}

/// The number of CPUs that this thread may run on.
pub fn cpus() -> usize {
    let allowed = rustix::thread::sched_getaffinity(None).expect("cannot read the CPU affinity");
    allowed.count() as usize
}

/// How many times slower than usual the kernel is said to be, by `VSCHED_SLOWNESS`.
pub fn slowness() -> u32 {
    let value = env::var("VSCHED_SLOWNESS").ok();
    value.and_then(|it| it.parse().ok()).unwrap_or(1)
}

impl Suite {
    fn case(&self, name: &str) -> &Case {
        let case = self.cases.iter().find(|case| case.name == name);
        case.unwrap_or_else(|| unknown("case", name, self.cases.iter().map(|case| case.name)))
    }

    fn role(&self, name: &str) -> Role {
        match self.roles.iter().find(|role| role.0 == name) {
            Some(role) => role.1,
            None => unknown("role", name, self.roles.iter().map(|role| role.0)),
        }
    }
}

fn unknown(what: &str, name: &str, known: impl Iterator<Item = &'static str>) -> ! {
    let known = known.collect::<Vec<_>>().join(", ");
    eprintln!("there is no {what} named {name:?}; this program has: {known}");
    process::exit(FAIL)
}

/// Whose output becomes diagnostics.
#[derive(PartialEq)]
enum Show {
    Failures,
    All,
}

fn run(mut cases: Vec<&Case>, show: Show) -> i32 {
    println!("TAP version 13");
    if !Path::new("/dev/vsched").exists() {
        println!("1..0 # SKIP /dev/vsched is missing: load vsched.ko");
        return SKIP;
    }
    cases.retain(|case| case.cpus.contains(&cpus()));
    println!("1..{}", cases.len());

    let mut code = PASS;
    for (number, case) in (1..).zip(cases) {
        let outcome = case.run_isolated(number).expect("cannot run the case");
        if outcome.failure.is_some() || show == Show::All {
            diagnose(&outcome.output);
        }
        if let Some(failure) = outcome.failure {
            diagnose(failure);
            print!("not ");
            code = FAIL;
        }
        println!("ok {number} {}", case.name);
    }
    code
}

fn diagnose(text: impl fmt::Display) {
    for line in text.to_string().lines() {
        println!("# {line}");
    }
}

/// A fresh copy of this program, which `flag` and `name` send to a case or a role.
fn this_program(flag: &str, name: &str) -> Command {
    let mut command = Command::new(env::current_exe().expect("cannot find this program"));
    command.args([flag, name]);
    command
}
