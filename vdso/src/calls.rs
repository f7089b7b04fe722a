// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The C interface of a lane. `vsched.h` documents each call.

use crate::cpus::CpuMask;
use crate::kernel::Kernel;
use crate::key::Key;
use crate::lane::{Lane, Pick, Task};
use crate::node::Ptr;
use crate::policy;
use core::ptr::NonNull;
use vsched_uapi::*;

/// A filter for `__vsched_steal`.
pub type Wanted = unsafe extern "C" fn(task: Ptr<Task>, cpu: u32) -> i32;

/// What `__vsched_pick` returns: a task's address, or `VSCHED_PICK_*`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Picked(*mut Task);

impl From<Pick> for Picked {
    #[inline]
    fn from(pick: Pick) -> Self {
        Self(match pick {
            Pick::Task(task) => task.as_raw().as_ptr(),
            Pick::Events => core::ptr::without_provenance_mut(VSCHED_PICK_EVENTS as usize),
            Pick::Misplaced => core::ptr::without_provenance_mut(VSCHED_PICK_MISPLACED as usize),
            Pick::HandOff => core::ptr::null_mut(),
        })
    }
}

impl From<Picked> for Pick {
    #[inline]
    fn from(Picked(task): Picked) -> Self {
        if task.addr() > VSCHED_PICK_MISPLACED as usize {
            // SAFETY: Such an address came from a `Ptr`.
            Self::Task(unsafe { Ptr::new(NonNull::new_unchecked(task)) })
        } else if task.is_null() {
            Self::HandOff
        } else if task.addr() == VSCHED_PICK_EVENTS as usize {
            Self::Events
        } else {
            Self::Misplaced
        }
    }
}

/// Writes the list of calls out three times: as functions, as a table, and as exported symbols.
macro_rules! calls {
    ($kernel:ident; $(
        $symbol:ident = fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block
    )*) => {
        $(
            #[doc = concat!("`", stringify!($symbol), "`.\n\n# Safety\n\nSee `vsched.h`.")]
            #[allow(clippy::extra_unused_type_parameters)]
            #[inline(always)]
            pub unsafe extern "C" fn $name<$kernel: Kernel>($($arg: $type),*) $(-> $result)? $body
        )*

        /// The entry points of one copy of the core.
        #[derive(Clone, Copy)]
        pub struct Calls {
            $(
                #[doc = concat!("`", stringify!($symbol), "`.")]
                pub $name: unsafe extern "C" fn($($type),*) $(-> $result)?,
            )*
        }

        impl Calls {
            /// The copy that is linked into this program, running on the kernel `K`.
            pub const fn linked<K: Kernel>() -> Self {
                Self { $($name: $name::<K>,)* }
            }

            /// The copy in an image, whose symbols `find` looks up.
            ///
            /// # Safety
            ///
            /// `find` must return the address of the function that `vsched.h` declares.
            pub unsafe fn resolve<E>(
                mut find: impl FnMut(&'static str) -> Result<*const u8, E>,
            ) -> Result<Self, E> {
                Ok(Self {$(
                    // SAFETY: The caller vouches for the address.
                    $name: unsafe {
                        core::mem::transmute::<*const u8, unsafe extern "C" fn($($type),*) $(-> $result)?>(
                            find(stringify!($symbol))?,
                        )
                    },
                )*})
            }
        }

        #[cfg(vsched_image)]
        mod exports {
            use super::*;
            $(
                /// # Safety
                ///
                /// See `vsched.h`.
                #[no_mangle]
                unsafe extern "C" fn $symbol($($arg: $type),*) $(-> $result)? {
                    // SAFETY: The two functions have the same contract.
                    unsafe { $name::<crate::kernel::Linux>($($arg),*) }
                }
            )*
        }
    };
}

calls! {
    K;

    __vsched_init = fn init(lane: *mut Lane, attach: &vsched_attach, handle: i32, cpu: u32) {
        // SAFETY: `vsched.h` asks the same of the caller.
        unsafe { Lane::init(lane, attach, handle, cpu) }
    }

    __vsched_wake = fn wake(lane: &Lane, me: Option<&vsched_carrier>, task: Ptr<Task>, event: Key) {
        lane.wake::<K>(me, task, event);
    }

    __vsched_pick = fn pick(lane: &Lane, me: &vsched_carrier, yielded: Option<Ptr<Task>>) -> Picked {
        lane.pick::<K>(me, yielded)
    }

    __vsched_pick_fair = fn pick_fair(
        lane: &Lane,
        me: &vsched_carrier,
        yielded: Option<Ptr<Task>>,
    ) -> Picked {
        lane.pick_fair::<K>(me, yielded)
    }

    __vsched_pick_above = fn pick_above(
        lane: &Lane,
        me: &vsched_carrier,
        yielded: Option<Ptr<Task>>,
        below: Key,
    ) -> Picked {
        lane.pick_above::<K>(me, yielded, below).into()
    }

    __vsched_charge = fn charge(me: &vsched_carrier, task: Ptr<Task>) {
        task.key.set(policy::charge(me));
    }

    __vsched_hand_off = fn hand_off(lane: &Lane, me: &vsched_carrier, timeout_ms: u32) -> i32 {
        lane.hand_off::<K>(me, timeout_ms)
    }

    __vsched_kick = fn kick(lane: &Lane, carrier: u32) -> i32 {
        lane.kick::<K>(carrier)
    }

    __vsched_reprioritize = fn reprioritize(
        lane: &Lane,
        me: Option<&vsched_carrier>,
        task: Ptr<Task>,
    ) -> i32 {
        lane.reprioritize::<K>(me, task).into()
    }

    __vsched_place = fn place(
        lane: &Lane,
        me: Option<&vsched_carrier>,
        cpus: &CpuMask,
        priority: u32,
    ) -> u32 {
        lane.place(me, cpus, priority)
    }

    __vsched_steal = fn steal(lane: &Lane, wanted: Option<Wanted>, cpu: u32) -> Option<Ptr<Task>> {
        match wanted {
            // SAFETY: The filter is the caller's, and gets a task that the caller queued.
            Some(wanted) => lane.steal::<K>(|task| unsafe { wanted(task, cpu) } != 0),
            None => lane.evict::<K>(),
        }
    }
}
