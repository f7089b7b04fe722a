// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `userlib` is on Linux: tasks, wakers, sleeping, and the loop that runs them.
//!
//! There is one stack. To preempt a task, the interrupt or the wake calls the loop again on top of
//! it, for the more urgent tasks only. Returning resumes it.

use crate::board;
use crate::host::{CARRIER, Cpu, Machine};
use core::cell::{Cell, RefCell, UnsafeCell};
use core::future::poll_fn;
use core::mem::MaybeUninit;
use core::pin::Pin;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};
use core::task::{Context, Poll, RawWakerVTable, Waker};
use riscv::interrupt::{self, Interrupt};
use vsched_uapi::*;
use vsched_vdso::key::{Key, Target};
use vsched_vdso::lane::{self, Pick};
use vsched_vdso::node::Ptr;

/// Each task has one of the lane's timers.
const MAX_TASKS: usize = VSCHED_LANE_TIMERS as usize;

/// The task that waits for each timer, or null.
static SLEEPERS: [AtomicPtr<Task>; MAX_TASKS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_TASKS];
static SPAWNED: AtomicUsize = AtomicUsize::new(0);
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);
static DEPTH: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, PartialEq)]
enum State {
    New,
    Waiting,
    Queued,
    Running,
    /// Woken while it runs, as by a yield.
    Woken,
    Finished,
}

/// `Send`, because tasks interrupt one another as threads do.
type Body = Pin<&'static mut (dyn Future<Output = ()> + Send)>;

/// A task to keep in a `static`, with room for a future of `WORDS` 64-bit words.
pub struct StaticTask<const WORDS: usize> {
    task: Task,
    future: UnsafeCell<MaybeUninit<[u64; WORDS]>>,
}

// SAFETY: There is one hart. The cells are used only while its interrupts are masked, and the
// future, which is `Send`, only through `body`.
unsafe impl<const WORDS: usize> Sync for StaticTask<WORDS> {}

impl<const WORDS: usize> StaticTask<WORDS> {
    /// 0 is the most urgent `priority`.
    pub const fn new(priority: u16) -> Self {
        assert!((priority as u32) < VSCHED_PRIORITIES, "no such priority");
        let task = Task {
            node: lane::Task::with_priority(priority),
            timer: Cell::new(0),
            state: Cell::new(State::New),
            body: RefCell::new(None),
        };
        let future = UnsafeCell::new(MaybeUninit::uninit());
        Self { task, future }
    }

    /// Makes it ready to run `future`. Panics if it has been spawned before.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(&'static self, future: F) {
        const { assert!(size_of::<F>() <= 8 * WORDS, "the future needs more WORDS") };
        const {
            assert!(
                align_of::<F>() <= 8,
                "the future is aligned to over 8 bytes"
            )
        };
        preemptible(|cpu| {
            let task = &self.task;
            let state = task.state.replace(State::Waiting);
            assert!(state == State::New, "a task is spawned once");
            // SAFETY: The future fits, and the task was new, so nothing else refers to the room.
            let room = unsafe { &mut *self.future.get().cast::<MaybeUninit<F>>() };
            task.body.replace(Some(Pin::static_mut(room.write(future))));

            task.timer.set(SPAWNED.fetch_add(1, Relaxed));
            assert!(task.timer.get() < MAX_TASKS, "at most {MAX_TASKS} tasks");
            // Only a task that is bound to a carrier nests on it.
            task.node.value.carrier.store(CARRIER as u16, Relaxed);
            UNFINISHED.fetch_add(1, Relaxed);
            task.wake(cpu, Key::NONE);
        });
    }
}

/// The node comes first, so that a pointer to one is a pointer to the other.
#[repr(C)]
struct Task {
    node: lane::Task,
    timer: Cell<usize>,
    state: Cell<State>,
    body: RefCell<Option<Body>>,
}

impl Task {
    /// # Safety
    ///
    /// `task` must have been spawned, and interrupts must be masked.
    unsafe fn from_raw<T>(task: *const T) -> &'static Self {
        // SAFETY: `spawn` takes only tasks that live for ever.
        unsafe { &*task.cast() }
    }

    fn node(&'static self) -> Ptr<lane::Task> {
        // SAFETY: It lives for ever, and the core uses it only while interrupts are masked.
        unsafe { Ptr::new(NonNull::from(self).cast()) }
    }

    fn wake(&'static self, cpu: &Cpu, event: Key) {
        match self.state.get() {
            State::Waiting => {
                self.state.set(State::Queued);
                let me = Some(cpu.carrier);
                cpu.lane.wake::<Machine>(me, self.node(), event);
            }
            State::Running => self.state.set(State::Woken),
            State::New | State::Queued | State::Woken | State::Finished => {}
        }
    }

    /// Polls it with interrupts on. Returns it if it is to be queued again.
    fn poll(&'static self, cpu: &Cpu) -> Option<Ptr<lane::Task>> {
        // SAFETY: The table expects a task.
        let waker = unsafe { Waker::new(ptr::from_ref(self).cast(), &WAKER) };
        let mut body = self.body.borrow_mut();
        let body = body.as_mut().expect("it has been spawned");
        self.state.set(State::Running);
        cpu.carrier.section.store(0, Relaxed);
        let poll = || body.as_mut().poll(&mut Context::from_waker(&waker));
        // SAFETY: No call into the core is under way, and this task is in no queue.
        let poll = unsafe { interrupt::nested(poll) };
        cpu.carrier.section.store(VSCHED_SECTION_OPEN, Relaxed);

        self.state.set(match (poll, self.state.get()) {
            (Poll::Ready(()), _) => State::Finished,
            (Poll::Pending, State::Woken) => State::Queued,
            (Poll::Pending, _) => State::Waiting,
        });
        if poll.is_ready() && UNFINISHED.fetch_sub(1, Relaxed) == 1 {
            board::power_off(true);
        }
        (self.state.get() == State::Queued).then(|| self.node())
    }
}

static WAKER: RawWakerVTable = {
    unsafe fn wake(task: *const ()) {
        // SAFETY: `Task::poll` made the waker.
        preemptible(|cpu| unsafe { Task::from_raw(task) }.wake(cpu, Key::NONE));
    }
    let clone = |task| core::task::RawWaker::new(task, &WAKER);
    RawWakerVTable::new(clone, wake, wake, |_| ())
};

/// Runs the spawned tasks, and powers off when the last has finished.
pub fn run() -> ! {
    Cpu::with(|cpu| {
        assert!(
            cpu.carrier.section.load(Relaxed) != 0,
            "a task called `run`"
        );
        // SAFETY: Interrupts are masked, and the handler below is ready.
        unsafe { interrupt::enable_interrupt(Interrupt::MachineTimer) };
        loop {
            run_above(cpu, Key::NONE);
            cpu.lane.hand_off::<Machine>(cpu.carrier, 0);
        }
    })
}

/// Runs tasks until none is left that preempts `below`.
fn run_above(cpu: &Cpu, below: Key) {
    let (lane, me) = (cpu.lane, cpu.carrier);
    let mut yielded = None;
    loop {
        match lane.pick_above::<Machine>(me, yielded.take(), below) {
            Pick::Task(node) => {
                // SAFETY: Only spawned tasks are queued.
                yielded = unsafe { Task::from_raw(node.as_raw().as_ptr()) }.poll(cpu);
            }
            Pick::Events => wake_sleepers(cpu),
            Pick::HandOff => return,
            Pick::Misplaced => unreachable!("there is one CPU"),
        }
    }
}

/// Calls `work`, then nests if it has made something ready that preempts the running task.
fn preemptible(work: impl FnOnce(&Cpu)) {
    Cpu::with(|cpu| {
        let me = cpu.carrier;
        // Read first: a grant gives the carrier the key of what it is to run.
        let (task, below) = (me.task.load(Relaxed), Key::load(&me.key));
        work(cpu);
        let is_in_task = me.section.load(Relaxed) == 0;
        if is_in_task && me.attention.load(Relaxed) & VSCHED_ATTN_RECHECK != 0 {
            DEPTH.fetch_add(1, Relaxed);
            me.section.store(VSCHED_SECTION_OPEN, Relaxed);
            run_above(cpu, below);
            me.section.store(0, Relaxed);
            me.task.store(task, Relaxed);
            DEPTH.fetch_sub(1, Relaxed);
        }
    });
}

#[riscv_rt::core_interrupt(Interrupt::MachineTimer)]
fn timer_interrupt() {
    preemptible(Cpu::alarm);
}

fn wake_sleepers(cpu: &Cpu) {
    let event = Key::load(&cpu.shared.event_key);
    cpu.shared.events.swap(0, Acquire);
    let now = board::now();
    for (timer, sleeper) in cpu.shared.timers.iter().zip(&SLEEPERS) {
        if (1..=now).contains(&timer.deadline.load(Relaxed)) {
            timer.deadline.store(0, Relaxed);
            // SAFETY: `sleep_until` stored a task along with the deadline.
            unsafe { Task::from_raw(sleeper.load(Relaxed)) }.wake(cpu, event);
        }
    }
}

/// Waits until [`board::now`] reaches `deadline`.
pub async fn sleep_until(deadline: u64) {
    let set_timer = |cpu: &Cpu| {
        let task = cpu.carrier.task.load(Relaxed) as *mut Task;
        assert!(!task.is_null(), "only a task can sleep");
        // SAFETY: The lane has stored the running task there.
        let running = unsafe { Task::from_raw(task) };
        let timer = &cpu.shared.timers[running.timer.get()];
        // Of a task's several sleeps, the first to end wakes it, and the rest are set again.
        if (1..=deadline).contains(&timer.deadline.load(Relaxed)) {
            return;
        }
        SLEEPERS[running.timer.get()].store(task, Relaxed);
        let Target(target) = Target::new(running.node.priority(), CARRIER);
        timer.target.store(target, Relaxed);
        timer.deadline.store(deadline, Relaxed);
        cpu.shared.timers_changed.store(1, Release);
        cpu.lane.kick::<Machine>(0);
    };
    poll_fn(|_| {
        if board::now() >= deadline {
            return Poll::Ready(());
        }
        preemptible(set_timer);
        Poll::Pending
    })
    .await;
}

/// Lets the tasks of the same priority take a turn.
pub async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if core::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// How many preempted tasks lie beneath the running one.
pub fn depth() -> usize {
    DEPTH.load(Relaxed)
}
