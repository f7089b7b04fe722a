// SPDX-License-Identifier: MIT OR Apache-2.0

//! A carrier's birth and end.

use super::{CURRENT, Carrier, Post, Role, Section, crew, run, signal};
use crate::green::SignalStack;
use crate::runtime::{Lane, Member, fork};
use crate::unwind::abort_on_unwind;
use crate::{Error, ErrorKind, Result};
use std::cell::Cell;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};
use vsched_uapi::*;
use vsched_vdso::key::Key;

/// How long a starter offers its CPU before it sleeps, which costs it the baton.
const YIELDS: u32 = 2000;

/// How a new carrier's thread tells its starter that it has a seat, or why not.
type Birth = Arc<OnceLock<Result<Arc<Post>>>>;

impl Member {
    /// Starts a carrier on `lane`, and returns once it waits for work.
    ///
    /// Unless it is a general one, it counts one resident.
    pub(crate) fn start_carrier(
        &self,
        role: Role,
        lane: &Lane,
        name: Option<&str>,
        stack_size: Option<usize>,
    ) -> Result<Arc<Post>> {
        let _section = Section::enter();
        self.await_carrier(&self.launch_carrier(role, lane, name, stack_size)?)
    }

    /// Starts `count` general carriers on each of the member's CPUs, all at once.
    pub(crate) fn start_crew(&self, count: u32) -> Result<()> {
        let _section = Section::enter();
        let cpus = (0..count).flat_map(|_| self.cpus.iter());
        let launch = |cpu| self.launch_carrier(Role::General, self.lane(cpu), None, None);
        let births = cpus.map(launch).collect::<Result<Vec<_>>>()?;
        births
            .iter()
            .try_for_each(|birth| self.await_carrier(birth).map(drop))
    }

    fn launch_carrier(
        &self,
        role: Role,
        lane: &Lane,
        name: Option<&str>,
        stack_size: Option<usize>,
    ) -> Result<Birth> {
        self.check_running()?;
        let name = name.map_or_else(
            || format!("vsched/{}", lane.cpu),
            |name| name.replace('\0', " "),
        );
        let birth = Arc::new(OnceLock::new());
        let (member, cpu, report) = (self.share(), lane.cpu, birth.clone());
        let thread = thread::Builder::new()
            .name(name)
            .stack_size(stack_size.unwrap_or(self.options.stack_size));
        let life = move || live(member, role, cpu, report);
        let thread = fork::spawn(thread, life).map_err(thread_error)?;
        if let Some(priority) = self.options.fifo_priority {
            // The builder has shown that the process may.
            let _ = set_fifo(thread.as_pthread_t(), priority);
        }
        Ok(birth)
    }

    fn await_carrier(&self, birth: &Birth) -> Result<Arc<Post>> {
        // It starts on our CPUs, since an urgent task may never leave it a moment on its own.
        let has_settled = || match birth.get() {
            Some(Ok(post)) => self.has_settled(post),
            outcome => outcome.is_some(),
        };
        for round in (0..).take_while(|_| !has_settled()) {
            if round < YIELDS {
                thread::yield_now()
            } else {
                thread::sleep(Duration::from_micros(100))
            }
        }
        let post = match birth.get().expect("it has settled") {
            Ok(post) => Arc::clone(post),
            Err(error) => return Err(Error::new(error.kind(), error)),
        };
        let crew = self.crew.lock();
        if crew
            .posts
            .get(&post.id)
            .is_some_and(|it| Arc::ptr_eq(it, &post))
        {
            // If the CPU has just gone, the carrier finds that out when it first runs.
            let _ = crew::set_affinity(Some(post.thread), [post.cpu.load(Relaxed)]);
        }
        Ok(post)
    }

    fn has_settled(&self, post: &Post) -> bool {
        post.has_rested.load(Acquire)
            && self.seat(post.id).state.load(Relaxed) != VSCHED_CARRIER_STRAY
    }
}

pub(crate) fn thread_error(cause: io::Error) -> Error {
    let text = format!(
        "cannot start a thread: {cause}; raise RLIMIT_NPROC or pids.max, or use a smaller stack"
    );
    Error::new(ErrorKind::Limit, text)
}

/// Makes `thread`, but not the threads and processes that it starts, `SCHED_FIFO`.
pub(crate) fn set_fifo(thread: libc::pthread_t, priority: u8) -> io::Result<()> {
    let parameters = libc::sched_param {
        sched_priority: priority.into(),
    };
    let policy = libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK;
    // SAFETY: The caller has not joined or detached the thread.
    match unsafe { libc::pthread_setschedparam(thread, policy, &parameters) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// The whole life of a carrier's thread.
fn live(member: Arc<Member>, role: Role, cpu: u32, birth: Birth) {
    signal::unblock();
    // Nested tasks run in the handler, and share the thread's own stack.
    let stack = if role.nests() {
        Ok(SignalStack::none())
    } else {
        SignalStack::new(&member)
    };
    let (_stack, me) =
        match stack.and_then(|stack| Ok((stack, Carrier::enrol(&member, role, cpu)?))) {
            Ok(parts) => parts,
            Err(error) => return drop(birth.set(Err(error))),
        };
    let _ = birth.set(Ok(me.post.clone()));
    drop(birth);
    CURRENT.set(&me);
    // A task's panic is caught sooner. This one is a waker's, and leaves the queues half done.
    abort_on_unwind(|| me.serve());
    // From here on no lock may have it hand off, since nothing would grant it the baton again.
    CURRENT.set(std::ptr::null());
    me.resign();
}

impl Carrier {
    fn enrol(member: &Arc<Member>, role: Role, cpu: u32) -> Result<Self> {
        let id = member.host.enrol(cpu)?;
        let post = Arc::new(Post {
            role,
            id,
            thread: rustix::thread::gettid(),
            cpu: AtomicU32::new(cpu),
            residents: AtomicUsize::new(1),
            is_kept: AtomicBool::new(false),
            may_roam: AtomicBool::new(false),
            has_rested: AtomicBool::new(false),
        });
        let shared = member.seat(id);
        shared.accepts.store(role.accepts(), Relaxed);
        shared.nests.store(role.nests().into(), Relaxed);
        member.crew.lock().posts.insert(id, post.clone());
        Ok(Self {
            shared: shared.into(),
            lane: Cell::new(member.lane(cpu).into()),
            member: member.clone(),
            post,
            core: Cell::new(member.lane(cpu).core().into()),
            pick: if role.nests() {
                run::pick_nesting
            } else {
                member.calls.pick
            },
            suspensions: Cell::new(0),
            event_key: Cell::new(Key::NONE),
        })
    }

    /// Gives up its place, so that nobody waits while Linux ends the thread.
    fn resign(&self) {
        self.member.crew.lock().posts.remove(&self.post.id);
        self.post.mark_resting();
        let shared = self.shared();
        shared.accepts.store(VSCHED_ACCEPTS_NONE, Relaxed);
        Key::NONE.store(&shared.key);
        shared.section.store(0, Relaxed);
        self.member.kick(self.lane(), self.post.id);
        self.member.host.note_exit(self.post.id);
    }
}
