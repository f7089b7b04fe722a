// SPDX-License-Identifier: GPL-2.0

//! A future that the kernel runs as a member of a domain.
//!
//! Its carrier is a kernel thread, and its waker fires a source. So the arbiter ranks it, and grants
//! it the baton, just as it does for a task of a process that waits for a file.

use super::carrier::Carrier;
use super::domain::Domain;
use super::member::Member;
use super::sys::{ACCOUNTED, Thread};
use core::future::Future;
use core::ptr::from_mut;
use core::sync::atomic::{AtomicI32, Ordering::*, fence};
use core::task::{Context, RawWaker, RawWakerVTable, Waker};
use kernel::error::{from_err_ptr, to_result};
use kernel::ffi::{c_int, c_void};
use kernel::sync::{Arc, ArcBorrow, Completion, aref::ARef};
use kernel::{bindings, prelude::*, task::Task};
use vsched_uapi::*;
use vsched_vdso::key::Key;

/// The source that the waker fires.
const WAKE: u32 = 1;

/// A running future. Dropping this stops it, and may sleep.
pub(crate) struct KernelTask {
    thread: ARef<Task>,
    host: Arc<Host>,
}

/// What the thread shares with its [`KernelTask`].
#[pin_data(PinnedDrop)]
struct Host {
    member: Arc<Member>,
    cpu: u32,
    priority: u32,
    /// The thread has taken its [`Start`] and tried to enrol, with this result.
    #[pin]
    started: Completion,
    error: AtomicI32,
}

/// What the thread takes from the stack of [`KernelTask::spawn`].
type Start<F> = Option<(Arc<Host>, F)>;

impl KernelTask {
    /// Runs `future` on `cpu`, at `priority` in `domain`.
    ///
    /// No signal can park a kernel thread, so each poll should be short. A longer one than the
    /// domain's grace time runs on beside more urgent work.
    pub(crate) fn spawn<F>(domain: &Arc<Domain>, cpu: u32, priority: u32, future: F) -> Result<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if cpu >= domain.cpus() || priority >= VSCHED_PRIORITIES {
            return Err(EINVAL);
        }
        let host = try_pin_init!(Host {
            cpu,
            priority,
            started <- Completion::new(),
            error: AtomicI32::new(0),
            member: Member::join_as_kernel(domain)?,
        });
        let host: Arc<Host> = Arc::pin_init(host, ACCOUNTED)?;
        host.member.sources.populate(WAKE)?;

        let mut start: Start<F> = Some((host.clone(), future));
        let (start, name) = (from_mut(&mut start).cast(), c"vsched/%u".as_char_ptr());
        // SAFETY: The format takes one number, and `start` stays until the thread has taken it. The
        // thread cannot exit before it is woken, by which time we hold a reference.
        let thread: ARef<Task> = unsafe {
            let node = bindings::NUMA_NO_NODE;
            let thread = bindings::kthread_create_on_node(Some(run::<F>), start, node, name, cpu);
            let thread = from_err_ptr(thread)?;
            bindings::kthread_bind(thread, cpu);
            (&*thread.cast::<Task>()).into()
        };
        thread.wake_up();
        host.started.wait_for_completion();
        let task = Self { thread, host };
        to_result(task.host.error.load(Relaxed)).map(|()| task)
    }
}

impl Drop for KernelTask {
    fn drop(&mut self) {
        self.host.member.leave();
        // SAFETY: It is a kernel thread, and we hold a reference in case it has exited.
        unsafe { bindings::kthread_stop(self.thread.as_ptr()) };
    }
}

#[pinned_drop]
impl PinnedDrop for Host {
    fn drop(self: Pin<&mut Self>) {
        self.member.clone().release();
    }
}

/// # Safety
///
/// `start` must point to a [`Start<F>`] that is left to this thread until its host has `started`.
unsafe extern "C" fn run<F: Future<Output = ()>>(start: *mut c_void) -> c_int {
    // SAFETY: The caller vouches for it.
    if let Some((host, future)) = unsafe { (*start.cast::<Start<F>>()).take() } {
        let id = host.member.enrol(host.cpu);
        host.error
            .store(id.err().map_or(0, Error::to_errno), Relaxed);
        host.started.complete_all();
        if let Some(carrier) = id.ok().and_then(|id| host.member.carrier(id)) {
            host.carry(carrier, core::pin::pin!(future));
        }
        // The seat must not outlive its thread.
        host.member.leave();
    }
    0
}

impl Host {
    /// Polls `future` each time that it is woken and wins the baton, until it ends or is stopped.
    fn carry(&self, carrier: &Carrier, mut future: Pin<&mut dyn Future<Output = ()>>) {
        let me = carrier.seat().shared;
        me.accepts.store(VSCHED_ACCEPTS_ANY, Relaxed);
        let waker = waker(self.member.clone());
        loop {
            // It is new to this lane: it has just enrolled, or its CPU has gone offline.
            me.attention.fetch_and(!VSCHED_ATTN_MOVED, Acquire);
            let cpu = me.cpu.load(Relaxed);
            let Some(lane) = self.member.lanes.get(cpu) else {
                return;
            };
            self.arm(cpu);
            waker.wake_by_ref();
            loop {
                Key::NONE.store(&me.key);
                match carrier.hand_off(Thread::current(), 0) {
                    Ok(()) => {}
                    Err(error) if error == EXDEV => break,
                    Err(_) => return,
                }
                // More urgent work may have come since the grant.
                let is_due = me.attention.load(Acquire) & VSCHED_ATTN_RECHECK == 0;
                if is_due && lane.events.swap(0, Acquire) != 0 {
                    self.arm(cpu);
                    if future
                        .as_mut()
                        .poll(&mut Context::from_waker(&waker))
                        .is_ready()
                    {
                        return;
                    }
                }
            }
        }
    }

    fn arm(&self, cpu: u32) {
        if let Some(source) = self.member.sources.get(WAKE) {
            let place = u64::from(cpu) << VSCHED_INTEREST_CPU_SHIFT | u64::from(self.priority);
            source
                .interest
                .store(1 << VSCHED_INTEREST_ARMED_SHIFT | place, Relaxed);
            // The poll sees what a waker did, or the waker sees the interest.
            fence(SeqCst);
        }
    }
}

/// A waker for any context but NMI, which may outlive the task.
fn waker(member: Arc<Member>) -> Waker {
    /// # Safety
    ///
    /// `data` must be that of a live waker with [`VTABLE`].
    unsafe fn member_of<'a>(data: *const ()) -> ArcBorrow<'a, Member> {
        // SAFETY: Each such waker owns a reference from `into_raw`.
        unsafe { ArcBorrow::from_raw(data.cast()) }
    }

    fn raw(member: Arc<Member>) -> RawWaker {
        RawWaker::new(Arc::into_raw(member).cast(), &VTABLE)
    }

    static VTABLE: RawWakerVTable = RawWakerVTable::new(
        // SAFETY: A waker passes its own data.
        |data| raw(unsafe { member_of(data) }.into()),
        // SAFETY: As above, and it gives up its reference.
        |data| unsafe { Arc::<Member>::from_raw(data.cast()) }.fire(WAKE, VSCHED_READY_BELL),
        // SAFETY: A waker passes its own data.
        |data| unsafe { member_of(data) }.fire(WAKE, VSCHED_READY_BELL),
        // SAFETY: As above, and it gives up its reference.
        |data| drop(unsafe { Arc::<Member>::from_raw(data.cast()) }),
    );

    // SAFETY: The functions keep the count of references, and a member is `Send` and `Sync`.
    unsafe { Waker::from_raw(raw(member)) }
}
