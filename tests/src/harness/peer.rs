// SPDX-License-Identifier: MIT OR Apache-2.0

//! The other processes of a case.

use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::this_program;

pub(super) const FLAG: &str = "--peer";

/// What a peer runs, given its arguments. It exits with 0 when this returns.
pub type Role = fn(&[String]);

/// A separately exec'd copy of the program, with the case's domain and [`shared`](super::shared())
/// memory. It is killed when the case ends.
#[must_use = "a peer's failure goes unseen unless it is joined"]
pub struct Peer(Child);

impl Peer {
    /// Starts a peer in one of the roles that [`cases!`](crate::cases) lists.
    pub fn start(role: &str, args: impl IntoIterator<Item: ToString>) -> Self {
        Self::spawn(Self::command(role).args(args.into_iter().map(|arg| arg.to_string())))
    }

    /// The command for a role, to adjust (its user, its environment) before [`Peer::spawn`].
    pub fn command(role: &str) -> Command {
        this_program(FLAG, role)
    }

    /// Starts any command as a peer.
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().expect("cannot start the peer"))
    }

    /// Its process ID.
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).expect("cannot signal the peer");
    }

    /// Stops it, and returns once all its threads have stopped. [`Signal::CONT`] resumes it.
    #[track_caller]
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        let peer = WaitId::Pid(Pid::from_child(&self.0));
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let status = rustix::io::retry_on_intr(|| waitid(peer.clone(), options));
        let status = status.expect("cannot wait for the peer");
        assert!(
            status.is_some_and(|status| status.stopped()),
            "the peer ended before it stopped"
        );
    }

    /// Waits for it to end.
    pub fn wait(mut self) -> ExitStatus {
        self.0.wait().expect("cannot wait for the peer")
    }

    /// Waits for it to end, and panics unless it succeeded.
    #[track_caller]
    pub fn join(self) {
        let (pid, status) = (self.pid(), self.wait());
        assert!(status.success(), "peer {pid} failed: {status}");
    }
}
