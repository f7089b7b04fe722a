// SPDX-License-Identifier: GPL-2.0

//! What the `kernel` crate lacks.

use core::ptr::NonNull;
use core::sync::atomic::AtomicBool;
use kernel::alloc::Allocator;
use kernel::bindings;
use kernel::prelude::*;
use kernel::sync::aref::ARef;
use kernel::task::{Kuid, Task};

/// The functions of `helpers.c`.
#[allow(improper_ctypes, unreachable_pub)]
pub(crate) mod helpers {
    use kernel::bindings::*;
    include!(concat!(env!("VSCHED_OBJ"), "/kmod/helpers_generated.rs"));
}

/// Declares error codes that `kernel::error::code` does not have.
macro_rules! errors {
    ($($name:ident)*) => {
        /// More error codes.
        pub(crate) mod errno {$(
            #[allow(non_snake_case)]
            pub(crate) fn $name() -> kernel::error::Error {
                kernel::error::Error::from_errno(-(kernel::bindings::$name as i32))
            }
        )*}
    };
}
errors!(EADDRINUSE EDQUOT ENOBUFS ENOTCONN EOPNOTSUPP EPROTO EPROTOTYPE EUSERS);

/// For all that a member makes the module allocate, so that its cgroup pays.
pub(crate) const ACCOUNTED: kernel::alloc::Flags = kernel::alloc::flags::GFP_KERNEL_ACCOUNT;

/// A Linux thread, with no reference held.
///
/// # Invariants
///
/// It has not made its last call of `schedule()`, or did so while interrupts were off here.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) struct Thread(NonNull<bindings::task_struct>);

impl Thread {
    #[inline]
    pub(crate) fn current() -> Self {
        // SAFETY: There is always a current task.
        // INVARIANT: It is running.
        Self(unsafe { NonNull::new_unchecked(Task::current_raw()) })
    }

    /// # Safety
    ///
    /// `id` must come from [`Self::id`], and the invariant must hold while the result is used.
    #[inline]
    pub(crate) unsafe fn from_id(id: usize) -> Self {
        // SAFETY: `id` is the address of a task.
        Self(unsafe { NonNull::new_unchecked(id as *mut _) })
    }

    /// Never 0, and unique among live threads.
    #[inline]
    pub(crate) fn id(self) -> usize {
        self.0.as_ptr() as usize
    }

    #[inline]
    pub(crate) fn cpu(self) -> u32 {
        // SAFETY: The task is valid by the invariant. This is `task_cpu()`.
        unsafe {
            (&raw const (*self.0.as_ptr()).thread_info.cpu)
                .cast::<u32>()
                .read_volatile()
        }
    }

    #[inline]
    pub(crate) fn state(self) -> u32 {
        // SAFETY: The task is valid by the invariant, and C reads this field with `READ_ONCE`.
        unsafe { (&raw const (*self.0.as_ptr()).__state).read_volatile() }
    }

    #[inline]
    pub(crate) fn is_runnable(self) -> bool {
        self.state() == bindings::TASK_RUNNING
    }

    /// The address of its address space. Only for comparing.
    #[inline]
    pub(crate) fn mm(self) -> *mut bindings::mm_struct {
        // SAFETY: The task is valid by the invariant.
        unsafe { (&raw const (*self.0.as_ptr()).mm).read_volatile() }
    }

    pub(crate) fn is_idle_task(self) -> bool {
        // SAFETY: The task is valid by the invariant.
        unsafe { (&raw const (*self.0.as_ptr()).pid).read_volatile() == 0 }
    }

    #[inline]
    pub(crate) fn wake(self) {
        // SAFETY: The task is valid by the invariant.
        unsafe { bindings::wake_up_process(self.0.as_ptr()) };
    }

    /// A reference that outlasts the invariant.
    #[inline]
    pub(crate) fn share(self) -> ARef<Task> {
        // SAFETY: The task is valid by the invariant, and `Task` is transparent.
        unsafe { self.0.cast::<Task>().as_ref() }.into()
    }

    pub(crate) fn may_run_on(self, cpu: u32) -> bool {
        cpu < kernel::cpu::nr_cpu_ids()
            // SAFETY: The task is valid by the invariant, and the CPU is checked.
            && unsafe { helpers::vsched_may_run_on(self.0.as_ptr(), cpu) }
    }

    /// Whether `SIGURG` would reach it at once, and interrupt no system call.
    pub(crate) fn can_interrupt(self) -> bool {
        // SAFETY: The task and its stack are valid by the invariant.
        unsafe { helpers::vsched_can_interrupt(self.0.as_ptr()) }
    }

    /// Sends it `SIGURG`. No raw lock, and no lock of a wait queue, may be held.
    pub(crate) fn interrupt(self) {
        // SAFETY: The task is valid by the invariant.
        unsafe { helpers::vsched_interrupt(self.0.as_ptr()) }
    }
}

/// A process's id, in every PID namespace.
///
/// # Invariants
///
/// It owns a reference to the `struct pid`.
#[derive(Eq, PartialEq)]
pub(crate) struct Process(*mut bindings::pid);

// SAFETY: Any thread may read a `struct pid`, and drop a reference to it.
unsafe impl Send for Process {}
// SAFETY: As above.
unsafe impl Sync for Process {}

impl Process {
    pub(crate) fn current() -> Self {
        // SAFETY: The current task is valid.
        // INVARIANT: The call takes the reference.
        Self(unsafe {
            bindings::get_task_pid(Task::current_raw(), bindings::pid_type_PIDTYPE_TGID)
        })
    }

    /// Whether it still has the address space at `mm`, and the caller's credentials would do to
    /// `ptrace` it.
    pub(crate) fn is_open_to_caller(&self, mm: usize) -> bool {
        // SAFETY: By the invariant. `mm` is only compared.
        unsafe { helpers::vsched_may_inspect(self.0, mm as *const _) }
    }

    /// What the caller knows it as, or 0.
    pub(crate) fn id(&self) -> u32 {
        // SAFETY: By the invariant.
        unsafe { bindings::pid_vnr(self.0) as u32 }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::put_pid(self.0) };
    }
}

/// Sleeps until `flag` is set and this thread is woken. A `timeout_ms` of 0 is none.
#[inline]
pub(crate) fn sleep_until(flag: &AtomicBool, timeout_ms: u32) -> Result {
    let mut timeout = match timeout_ms {
        0 => kernel::task::MAX_SCHEDULE_TIMEOUT,
        // SAFETY: It only calculates.
        ms => unsafe { helpers::vsched_ms_to_timeout(ms) },
    };
    loop {
        // SAFETY: Both pointers come from references, and C reads the flag atomically.
        let goes_on = unsafe { helpers::vsched_sleep_unless(flag.as_ptr(), &mut timeout) };
        if flag.load(core::sync::atomic::Ordering::Acquire) {
            return Ok(());
        } else if !goes_on {
            return Err(if timeout == 0 { ETIMEDOUT } else { EINTR });
        }
    }
}

/// Like `retain`, but a table that is left empty gives its memory back.
pub(crate) fn prune<T, A: Allocator>(table: &mut Vec<T, A>, keep: impl FnMut(&mut T) -> bool) {
    table.retain(keep);
    if table.is_empty() {
        *table = Vec::new();
    }
}

/// Runs `work` with interrupts off, which also holds off RCU.
pub(crate) fn without_interrupts(work: impl FnOnce()) {
    // SAFETY: The flags are restored below.
    let flags = unsafe { helpers::vsched_irq_save() };
    work();
    // SAFETY: The flags were saved above.
    unsafe { helpers::vsched_irq_restore(flags) };
}

/// For a thread that has left its address space: whether all of its process is leaving too.
pub(crate) fn has_program_ended() -> bool {
    // SAFETY: It only reads the current task.
    unsafe { helpers::vsched_has_program_ended() }
}

/// Whether a yield would forfeit nothing: the caller is real-time, or alone on this CPU.
#[inline]
pub(crate) fn yields_freely() -> bool {
    // SAFETY: It has no requirements.
    unsafe { helpers::vsched_yields_freely() }
}

/// Whether the current thread will call `schedule()` before it next runs user code.
#[inline]
pub(crate) fn is_preemption_due() -> bool {
    // SAFETY: It has no requirements.
    unsafe { helpers::vsched_need_resched() }
}

/// Lets another runnable thread of this CPU run.
#[inline]
pub(crate) fn yield_cpu() {
    // SAFETY: It has no requirements beyond a context that may sleep.
    unsafe { bindings::yield_() }
}

/// The same, and has Linux run `task` next if that is fair. It does nothing unless both are
/// runnable threads of the fair class.
#[inline]
pub(crate) fn yield_to(task: &Task) {
    // SAFETY: The task is valid, and the context may sleep.
    unsafe { bindings::yield_to(task.as_ptr(), false) };
}

/// `CLOCK_MONOTONIC`, in nanoseconds.
#[inline]
pub(crate) fn now() -> u64 {
    // SAFETY: It has no requirements outside NMI context.
    unsafe { bindings::ktime_get() as u64 }
}

/// An id of the caller's IPC namespace that is never used again.
pub(crate) fn ipc_namespace() -> u64 {
    // SAFETY: A thread in a system call has its namespaces.
    unsafe { helpers::vsched_ipc_namespace() }
}

/// The user that the caller knows as `uid`. If there is none, it equals no real user.
pub(crate) fn kernel_uid(uid: u32) -> Kuid {
    // SAFETY: It only reads the caller's credentials.
    let val = unsafe { helpers::vsched_kernel_uid(uid) };
    Kuid::from_raw(bindings::kuid_t { val })
}

/// The group that the caller knows as `gid`.
pub(crate) fn kernel_gid(gid: u32) -> Option<bindings::gid_t> {
    // SAFETY: It only reads the caller's credentials.
    Some(unsafe { helpers::vsched_kernel_gid(gid) }).filter(|&gid| gid != bindings::gid_t::MAX)
}

/// What the caller knows `group` as.
pub(crate) fn user_gid(group: bindings::gid_t) -> u32 {
    // SAFETY: It only reads the caller's credentials.
    unsafe { helpers::vsched_user_gid(group) }
}

/// Whether the caller has `CAP_SYS_ADMIN` over the whole machine.
pub(crate) fn is_administrator() -> bool {
    // SAFETY: It only reads the caller's credentials.
    unsafe { bindings::capable(bindings::CAP_SYS_ADMIN as i32) }
}

pub(crate) fn is_in_group(group: bindings::gid_t) -> bool {
    // SAFETY: It only reads the caller's credentials.
    unsafe { bindings::in_egroup_p(bindings::kgid_t { val: group }) != 0 }
}

/// Keeps the module loaded until `file` is released. Before Linux 7.3, `MiscDevice` does not.
///
/// # Safety
///
/// The caller must be the device's `open`, and `file` its argument.
pub(crate) unsafe fn own_file(file: &kernel::fs::File) -> Result {
    // SAFETY: Nothing else uses the file yet.
    kernel::error::to_result(unsafe { helpers::vsched_own_file(file.as_ptr()) })
}

/// Waits for all RCU readers, and for all callbacks that are queued.
pub(crate) fn wait_for_rcu() {
    // SAFETY: They have no requirements beyond a context that may sleep.
    unsafe {
        bindings::synchronize_rcu();
        bindings::rcu_barrier();
    }
}
