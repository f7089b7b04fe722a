// SPDX-License-Identifier: MIT OR Apache-2.0

//! Starting tasks.

use super::cell::Cell;
use super::extras::Extras;
use super::raw::{Header, Vtable};
use super::state::{ACCOUNTED, GREEN, State};
use super::{Body, JoinHandle, Kind, RawTask, biased_nice, checked_cpus};
use crate::carrier::{Carrier, Role, Section};
use crate::green::{DEFAULT_STACK_SIZE, Green};
use crate::runtime::{CpuRequest, Handle, Lane, Member, with_member};
use crate::{Error, Priority, Result};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicPtr, AtomicU16, Ordering::*};
use vsched_uapi::VSCHED_TASK_BLOCKS;
use vsched_vdso::cpus::CpuMask;
use vsched_vdso::lane::Task as Node;

/// The least and the most that a stack can be.
const STACK_SIZES: std::ops::RangeInclusive<usize> = 16 << 10..=1 << 30;

/// Starts `future` as a coroutine, at the priority of the calling task.
///
/// # Panics
///
/// Outside a runtime, or if memory has run out. [`Builder::spawn`] returns an error instead.
#[inline]
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    match Carrier::current() {
        Some(me) => started(spawn_here(me, Kind::Coroutine, inherited(Some(me)), future)),
        None => spawn_slowly(future),
    }
}

/// The quick way for a task to start one that has no setting but its priority. A green thread's home
/// is `me`, the calling carrier.
#[inline(always)]
pub(crate) fn spawn_here<B: Body>(
    me: &Carrier,
    kind: Kind,
    priority: Priority,
    body: B,
) -> Result<JoinHandle<B::Output>> {
    let section = Section::on(me);
    let task = reserve::<B>(me.lane(), &section, kind, priority)?;
    if kind == Kind::Green {
        me.post.admit();
        task.bind(me.id());
    }
    // SAFETY: The slot is new.
    let handle = unsafe { Cell::<B>::fill(task, body) };
    me.schedule(&section, task);
    Ok(handle)
}

#[cold]
#[track_caller]
fn spawn_slowly<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    started(Builder::new().spawn(future))
}

/// Runs `work`, which may block in system calls, on a carrier of the runtime's pool.
///
/// Any coroutine may block, so this is only for code ported from tokio. It panics as [`spawn`] does.
#[track_caller]
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    started(Builder::new().spawn_blocking(work))
}

/// For the calls that, like their namesakes in `std` and tokio, have no error to return.
#[inline]
#[track_caller]
pub(crate) fn started<T>(handle: Result<JoinHandle<T>>) -> JoinHandle<T> {
    match handle {
        Ok(handle) => handle,
        Err(error) => panic!("cannot spawn a task: {error}"),
    }
}

/// The settings of a task that is about to be spawned.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    name: Option<String>,
    priority: Option<Priority>,
    nice: i8,
    cpus: Option<CpuRequest>,
    stack_size: Option<usize>,
    runtime: Option<Handle>,
}

/// A builder's settings, checked against a member.
pub(super) struct Plan {
    pub(super) name: Option<String>,
    pub(super) priority: Priority,
    nice: u8,
    blocks: bool,
    affinity: Option<CpuMask>,
    stack_size: Option<usize>,
}

impl Builder {
    /// No name, the calling task's priority, and any CPU.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Names it, for messages and for `vschedctl`, which then shows its state and its times.
    ///
    /// Keeping those costs each of its turns three readings of the cycle counter.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Sets its priority.
    #[inline]
    pub fn priority(self, priority: Priority) -> Self {
        Self {
            priority: Some(priority),
            ..self
        }
    }

    /// Sets its weight under [`Policy::Fair`](crate::Policy::Fair), from -20, the most, to 19.
    pub fn nice(self, nice: i8) -> Self {
        Self { nice, ..self }
    }

    /// Keeps it to one CPU.
    pub fn cpu(self, cpu: usize) -> Self {
        self.cpus([cpu])
    }

    /// Keeps it to these CPUs.
    pub fn cpus(self, cpus: impl IntoIterator<Item = usize>) -> Self {
        Self {
            cpus: Some(cpus.into_iter().collect()),
            ..self
        }
    }

    /// Sets the stack of a thread or a green thread, from 16 KB to 1 GB.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self {
            stack_size: Some(bytes),
            ..self
        }
    }

    /// Spawns it on `runtime`, and not on the caller's own.
    pub fn runtime(self, runtime: &Handle) -> Self {
        Self {
            runtime: Some(runtime.clone()),
            ..self
        }
    }

    /// Starts `future` as a coroutine.
    #[inline]
    pub fn spawn<F>(self, future: F) -> Result<JoinHandle<F::Output>>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        match (&self, Carrier::current()) {
            (
                Self {
                    name: None,
                    priority: Some(priority),
                    nice: 0,
                    cpus: None,
                    stack_size: None,
                    runtime: None,
                },
                Some(me),
            ) => spawn_here(me, Kind::Coroutine, *priority, future),
            _ => self.planned(|member, plan| plan.start(member, Kind::Coroutine, 0, future)),
        }
    }

    /// See [`spawn_blocking`].
    pub fn spawn_blocking<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        // The home of green threads must not take it, or they would all wait.
        self.planned(|member, plan| {
            Plan {
                blocks: true,
                ..plan
            }
            .start(member, Kind::Coroutine, 0, async { work() })
        })
    }

    /// Starts `work` as a thread. See [`thread`](crate::thread).
    pub fn spawn_thread<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        self.planned(|member, plan| {
            // It is placed when it is queued.
            let (near, cpus) = (member.lane_near(Carrier::of(member)).cpu, plan.cpus(member));
            let lane = member.lane(
                cpus.iter()
                    .find(|&cpu| cpu >= near)
                    .or(cpus.iter().next())
                    .unwrap_or(near),
            );
            let post =
                member.start_carrier(Role::Thread, lane, plan.name.as_deref(), plan.stack_size)?;
            plan.start(member, Kind::Thread, post.id, async { work() })
        })
    }

    /// Starts `work` as a green thread.
    ///
    /// # Safety
    ///
    /// See [`green::spawn`](crate::green::spawn).
    pub unsafe fn spawn_green<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        self.planned(|member, plan| {
            let green =
            // SAFETY: The caller has made the promises, and the task keeps the member alive.
                unsafe { Green::new(member, plan.stack_size.unwrap_or(DEFAULT_STACK_SIZE), work) }?;
            let home = plan.move_in(member, Role::Green(plan.priority))?;
            plan.start(member, Kind::Green, home, green)
        })
    }

    /// Starts `future` as a nested task.
    ///
    /// # Safety
    ///
    /// See [`nested::spawn`](crate::nested::spawn).
    pub unsafe fn spawn_nested<F>(self, future: F) -> Result<JoinHandle<F::Output>>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.planned(|member, plan| {
            let home = plan.move_in(member, Role::Nested)?;
            plan.start(member, Kind::Nested, home, future)
        })
    }

    #[inline]
    pub(super) fn planned<R>(self, start: impl FnOnce(&Member, Plan) -> Result<R>) -> Result<R> {
        let start = |member: &Member| {
            member.check_process()?;
            let plan = Plan {
                name: self.name,
                priority: self
                    .priority
                    .unwrap_or_else(|| inherited(Carrier::current())),
                nice: biased_nice(self.nice)?,
                blocks: false,
                affinity: self
                    .cpus
                    .map(|cpus| checked_cpus(member, cpus))
                    .transpose()?,
                stack_size: self.stack_size.map(checked_stack_size).transpose()?,
            };
            start(member, plan)
        };
        match &self.runtime {
            Some(runtime) => start(runtime.member()),
            None => with_member(start)?,
        }
    }
}

pub(crate) fn checked_stack_size(bytes: usize) -> Result<usize> {
    let size = STACK_SIZES.contains(&bytes).then_some(bytes);
    size.ok_or_else(|| Error::invalid(format!("a stack is 16 KB to 1 GB, not {bytes} bytes")))
}

#[inline]
pub(crate) fn inherited(me: Option<&Carrier>) -> Priority {
    let task = me.and_then(Carrier::task);
    task.map_or(Priority::DEFAULT, |task| {
        Priority::from_raw(task.header().base.load(Relaxed).into())
    })
}

impl Plan {
    #[inline]
    fn cpus(&self, member: &Member) -> CpuMask {
        let open = member.open_cpus();
        let cpus = self.affinity.map(|cpus| cpus.and(&open));
        cpus.filter(|cpus| *cpus != CpuMask::default())
            .unwrap_or(open)
    }

    #[inline]
    pub(super) fn move_in(&self, member: &Member, role: Role) -> Result<u32> {
        member.move_in(role, &self.cpus(member))
    }

    /// Starts `body`, as a resident of `carrier` unless that is 0.
    #[inline]
    fn start<B: Body>(
        self,
        member: &Member,
        kind: Kind,
        carrier: u32,
        body: B,
    ) -> Result<JoinHandle<B::Output>> {
        let lane = member.lane_near(Carrier::of(member));
        let task = reserve::<B>(lane, &Section::enter(), kind, self.priority);
        let task = task.inspect_err(|_| member.move_out(carrier))?;
        // SAFETY: The slot is new.
        let handle = unsafe { Cell::<B>::fill(task, body) };
        self.launch(member, task, carrier);
        Ok(handle)
    }

    /// Applies the rest of the plan to the new `task`, and queues it.
    #[inline]
    pub(super) fn launch(self, member: &Member, task: RawTask, carrier: u32) {
        if self.name.is_some() {
            // SAFETY: A task's memory keeps its member alive, and goes after its extras.
            let extras = unsafe { Extras::new(member, self.name, task.kind(), self.priority) };
            let extras = Box::into_raw(Box::new(extras));
            task.header().extras.store(extras, Release);
        }
        if let Some(number) = task.extras().and_then(Extras::account_number) {
            task.header().account.store(number, Relaxed);
            task.header().state.set(ACCOUNTED);
        }
        if let Some(cpus) = self.affinity {
            task.pin(cpus);
        }
        task.node().value.nice.store(self.nice, Relaxed);
        if self.blocks {
            task.node()
                .value
                .priority
                .fetch_or(VSCHED_TASK_BLOCKS as u16, Relaxed);
        }
        task.bind(carrier);
        member.schedule(&Section::enter(), task);
    }
}

#[inline(always)]
pub(super) fn header(
    origin: &Lane,
    vtable: &'static Vtable,
    size: usize,
    kind: Kind,
    priority: Priority,
) -> Header {
    Header {
        node: Node::with_priority(priority.get()).on_cpu(origin.cpu),
        state: State::spawned(if kind == Kind::Green { GREEN } else { 0 }),
        vtable,
        origin: origin.into(),
        joiner: UnsafeCell::new(None),
        extras: AtomicPtr::default(),
        base: AtomicU16::new(priority.get()),
        kind,
        size: size as u16,
        account: AtomicU16::new(0),
    }
}

/// Makes the header of a task, which the caller must then fill and queue.
#[inline(always)]
fn reserve<B: Body>(
    lane: &Lane,
    section: &Section,
    kind: Kind,
    priority: Priority,
) -> Result<RawTask> {
    let header = || header(lane, Cell::<B>::VTABLE, Cell::<B>::SIZE, kind, priority);
    lane.slab
        .within(section, |slab| slab.insert(Cell::<B>::SIZE, header))
}
