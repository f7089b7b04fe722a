// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tasks whose memory is a `static`.

use super::builder::{Plan, header};
use super::cell::{Cell, Outcome, Place};
use super::extras::Extras;
use super::raw::Header;
use super::{Body, Builder, JoinHandle, Kind, RawTask, Task, state};
use crate::carrier::Role;
use crate::lock::{Lock, Locked};
use crate::runtime::{Member, shut_down};
use crate::{Error, ErrorKind, Result};
use std::cell::UnsafeCell;
use std::fmt;
use std::mem::{MaybeUninit, offset_of};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::time::Duration;
use vsched_vdso::node::{Node, Ptr};
use vsched_vdso::ring::Ring;

/// Room for one task at a time, whose future and whose result are each at most `BYTES`.
///
/// A result may also be no more than 1,900 bytes.
///
/// Spawning into it allocates nothing. It is free again once the task has ended and its handles and
/// wakers are gone. A future that does not fit is refused when the program is built.
///
/// ```
/// use vsched::{Builder, task::StaticTask};
///
/// static WORKER: StaticTask<256> = StaticTask::new();
/// vsched::run(async { Builder::new().spawn_static(&WORKER, async { 7 }).unwrap().await })?;
/// # Ok::<(), vsched::Error>(())
/// ```
///
/// ```compile_fail,E0080
/// static SMALL: vsched::task::StaticTask<16> = vsched::task::StaticTask::new();
/// let data = [0u8; 100];
/// let _ = vsched::Builder::new().spawn_static(&SMALL, async move { data.len() });
/// ```
#[repr(C)]
pub struct StaticTask<const BYTES: usize> {
    room: Room,
    rest: UnsafeCell<MaybeUninit<[u8; BYTES]>>,
}

/// The part that is the same for every size. Its header ends it, so that the future follows that.
#[repr(C, align(16))]
struct Room {
    is_taken: Lock<bool>,
    slot: UnsafeCell<MaybeUninit<Slot>>,
    header: UnsafeCell<MaybeUninit<Header>>,
}

const _: () = assert!(offset_of!(Room, header) + size_of::<Header>() == size_of::<Room>());

// SAFETY: Whoever sets `is_taken` owns the rest, as a task.
unsafe impl<const BYTES: usize> Sync for StaticTask<BYTES> {}

#[repr(C, align(16))]
struct Slot {
    link: Node<(), ()>,
    extras: Extras,
    owner: Arc<Member>,
}

/// A member's static tasks.
#[derive(Default)]
pub(crate) struct Statics {
    slots: Ring<(), ()>,
    is_closed: bool,
}

// SAFETY: The ring's nodes are in statics, and are used only under its lock.
unsafe impl Send for Statics {}

/// From a room's link, which starts its slot, to its header.
const LINK_TO_HEADER: usize = offset_of!(Room, header) - offset_of!(Room, slot);

fn link(task: RawTask) -> Ptr<Node<(), ()>> {
    // SAFETY: The callers pass static tasks.
    unsafe { Ptr::new(task.0.byte_sub(LINK_TO_HEADER).cast()) }
}

impl Statics {
    /// Refuses new tasks.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
    }

    /// Adds to `tasks` those that the runtime has not finished with.
    pub(crate) fn list(&self, tasks: &mut Vec<Task>) {
        let all = self
            .slots
            .iter()
            // SAFETY: Each node is the link of a slot, which is not freed while it is in the ring.
            .map(|link| RawTask(unsafe { link.as_raw().byte_add(LINK_TO_HEADER) }.cast()));
        tasks.extend(
            all.filter(|task| task.header().state.acquire_if_owned())
                .map(Task),
        );
    }
}

impl<const BYTES: usize> StaticTask<BYTES> {
    /// Free room.
    #[allow(clippy::new_without_default)] // It is of no use but in a `static`.
    pub const fn new() -> Self {
        Self {
            room: Room {
                is_taken: Lock::new(false),
                slot: UnsafeCell::new(MaybeUninit::uninit()),
                header: UnsafeCell::new(MaybeUninit::uninit()),
            },
            rest: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    /// It is a live task only while the room is taken.
    fn task(&'static self) -> RawTask {
        // SAFETY: The offset is within `self`.
        RawTask(unsafe { NonNull::from(self).byte_add(offset_of!(Room, header)) }.cast())
    }

    /// A joiner can get a result just before the carrier, or a waker, lets go of the task.
    fn lock_when_free(&'static self) -> Result<Locked<'static, bool>> {
        const PAUSE: Duration = Duration::from_micros(50);
        const PAUSES: u32 = 2000;
        for _ in 0..PAUSES {
            // The room is filled and emptied under this lock.
            let is_taken = self.room.is_taken.lock();
            if !*is_taken {
                return Ok(is_taken);
            }
            if !self.task().has_ended() || self.task().is(state::HANDLE) {
                break;
            }
            drop(is_taken);
            std::thread::sleep(PAUSE);
        }
        let text = "the static task is in use: wait for it to end, and drop its handles";
        Err(Error::new(ErrorKind::Limit, text))
    }

    fn start<B: Body>(
        &'static self,
        member: &Member,
        mut plan: Plan,
        kind: Kind,
        home: u32,
        body: B,
    ) -> Result<JoinHandle<B::Output>> {
        const {
            let fits = Cell::<B, true>::SIZE - size_of::<Header>() <= BYTES
                && align_of::<B>() <= align_of::<Room>()
                && !Place::<Outcome<B::Output>>::IS_BOXED;
            assert!(
                fits,
                "the future does not fit in this StaticTask: give that more BYTES"
            );
        }
        // SAFETY: The slot's owner is dropped after its extras.
        let extras = unsafe { Extras::new(member, plan.name.take(), kind, plan.priority) };
        let mut is_taken = self.lock_when_free()?;
        *is_taken = true;
        let (task, slot) = (self.task(), self.room.slot.get().cast::<Slot>());
        // SAFETY: We have taken the room.
        unsafe {
            slot.write(Slot {
                link: Node::default(),
                extras,
                owner: member.share(),
            });
            task.0.write(Header {
                extras: AtomicPtr::new(&raw mut (*slot).extras),
                ..header(
                    member.any_lane(),
                    Cell::<B, true>::VTABLE,
                    0,
                    kind,
                    plan.priority,
                )
            });
        }
        drop(is_taken);
        let statics = member.statics.lock();
        if statics.is_closed {
            drop(statics);
            // SAFETY: Nothing else has seen it.
            unsafe { self.room.vacate() };
            return Err(shut_down());
        }
        statics.slots.push_back(link(task));
        drop(statics);
        // SAFETY: As above, and the future fits. Its handle is ours.
        let handle = unsafe { Cell::<B, true>::fill(task, body) };
        plan.launch(member, task, home);
        Ok(handle)
    }
}

impl Room {
    /// # Safety
    ///
    /// The slot must be filled, and nothing may refer to it.
    unsafe fn vacate(&self) {
        let mut is_taken = self.is_taken.lock();
        // SAFETY: The caller vouches for it.
        let slot = unsafe { (*self.slot.get()).assume_init_read() };
        *is_taken = false;
        drop(is_taken);
        drop(slot);
    }
}

/// # Safety
///
/// `task` must be static, and nothing may refer to it.
pub(super) unsafe fn free(task: RawTask) {
    if !task.member().host.is_inherited() {
        task.member().statics.lock().slots.remove(link(task));
    }
    // SAFETY: Its header is that of a room, and the caller had the last share of it.
    unsafe {
        task.0
            .byte_sub(offset_of!(Room, header))
            .cast::<Room>()
            .as_ref()
            .vacate()
    }
}

impl<const BYTES: usize> fmt::Debug for StaticTask<BYTES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_taken = *self.room.is_taken.lock();
        f.debug_struct("StaticTask")
            .field("is_taken", &is_taken)
            .finish_non_exhaustive()
    }
}

impl Builder {
    /// Starts `future` as a coroutine in `room`. It fails while that holds another task.
    pub fn spawn_static<F, const BYTES: usize>(
        self,
        room: &'static StaticTask<BYTES>,
        future: F,
    ) -> Result<JoinHandle<F::Output>>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.planned(|member, plan| room.start(member, plan, Kind::Coroutine, 0, future))
    }

    /// Starts `future` as a nested task in `room`. It fails while that holds another task.
    ///
    /// # Safety
    ///
    /// See [`nested::spawn`](crate::nested::spawn).
    pub unsafe fn spawn_static_nested<F, const BYTES: usize>(
        self,
        room: &'static StaticTask<BYTES>,
        future: F,
    ) -> Result<JoinHandle<F::Output>>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.planned(|member, plan| {
            let home = plan.move_in(member, Role::Nested)?;
            room.start(member, plan, Kind::Nested, home, future)
                .inspect_err(|_| member.move_out(home))
        })
    }
}
