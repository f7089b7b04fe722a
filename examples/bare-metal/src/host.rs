// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the module is on Linux: the core's memory, and its [`Kernel`] and [`Host`].
//!
//! There is one CPU, one member and one carrier. Masking interrupts is the only lock.

use crate::board;
use core::cell::{OnceCell, RefCell, UnsafeCell};
use core::mem::{self, MaybeUninit};
use core::sync::atomic::{AtomicU32, Ordering::*};
use riscv::interrupt;
use vsched_uapi::*;
use vsched_vdso::arbiter::{Arbiter, Host, LaneSeat, Seat, SeatTable, Settings};
use vsched_vdso::{kernel::Kernel, lane::Lane, node::Ptr, policy::Policy};

/// The id of the carrier.
pub const CARRIER: u32 = 1;

/// A preempted task cannot run before those on top of it, so there are no slices and no shares.
const SETTINGS: Settings = Settings {
    policy: Policy::Fifo,
    slice_ms: 1,
    grace_us: 0,
    share_percent: 0,
};

/// The words that the lane and the arbiter share, and the arbiter's table. All start as zeros.
struct Zeroed {
    queue: vsched_queue,
    hints: vsched_hints,
    lane: vsched_lane,
    carriers: [vsched_carrier; VSCHED_MAX_CARRIERS as usize],
    seats: SeatTable,
}

struct Memory {
    zeroed: Zeroed,
    lane: UnsafeCell<MaybeUninit<Lane>>,
    cpu: OnceCell<Cpu>,
}

// SAFETY: There is one hart, and a `Cpu` is lent only while its interrupts are masked.
unsafe impl Sync for Memory {}

static MEMORY: Memory = Memory {
    // SAFETY: It is all integers and raw pointers.
    zeroed: unsafe { mem::zeroed() },
    lane: UnsafeCell::new(MaybeUninit::zeroed()),
    cpu: OnceCell::new(),
};

fn ptr<T>(target: &'static T) -> Ptr<T> {
    // SAFETY: It lives for ever, and the core uses it only while interrupts are masked.
    unsafe { Ptr::new(target.into()) }
}

/// Both halves of the core.
pub struct Cpu {
    pub lane: &'static Lane,
    pub shared: &'static vsched_lane,
    pub carrier: &'static vsched_carrier,
    arbiter: RefCell<Arbiter>,
    lane_seat: LaneSeat,
    seat: Seat,
}

impl Cpu {
    /// Calls `work` with interrupts masked. The first call sets the core up.
    pub fn with<R>(work: impl FnOnce(&Self) -> R) -> R {
        interrupt::free(|| work(Self::get()))
    }

    fn get() -> &'static Self {
        if let Some(cpu) = MEMORY.cpu.get() {
            return cpu;
        }
        let cpu = MEMORY.cpu.get_or_init(Self::new);
        let (seat, lane_seat) = (ptr(&cpu.seat), ptr(&cpu.lane_seat));
        MEMORY.zeroed.seats.insert(seat);
        cpu.arbiter.borrow_mut().open(lane_seat);
        cpu.arbiter.borrow_mut().enrol(seat, lane_seat, 1);
        cpu.carrier.nests.store(1, Relaxed);
        cpu.carrier.section.store(VSCHED_SECTION_OPEN, Relaxed);
        cpu
    }

    fn new() -> Self {
        let words = &MEMORY.zeroed;
        let attach = vsched_attach {
            settings: SETTINGS.to_raw(VSCHED_ANY),
            cpus: 1,
            queues: &raw const words.queue as u64,
            hints: &raw const words.hints as u64,
            lanes: &raw const words.lane as u64,
            carriers: &raw const words.carriers as u64,
            // SAFETY: It is all integers.
            ..unsafe { mem::zeroed() }
        };
        let lane = MEMORY.lane.get().cast::<Lane>();
        // SAFETY: This runs once, so the lane is still zeroed, and the arrays are static.
        let lane = unsafe {
            Lane::init(lane, &attach, 0, 0);
            &*lane
        };
        let carrier = &words.carriers[CARRIER as usize];
        let arbiter = Arbiter::new(0, SETTINGS, ptr(&words.queue), ptr(&words.hints));
        Self {
            lane,
            shared: &words.lane,
            carrier,
            arbiter: RefCell::new(arbiter),
            lane_seat: LaneSeat::new(ptr(&words.lane), ptr(&words.seats), 0),
            seat: Seat::new(CARRIER, ptr(carrier)),
        }
    }

    /// The timer has interrupted.
    pub fn alarm(&self) {
        board::set_alarm(u64::MAX);
        let _no_other_cpu = self.arbiter.borrow_mut().alarm(&mut Machine);
    }
}

/// Function calls stand in for the system calls.
pub struct Machine;

impl Kernel for Machine {
    fn hand_off(_member: i32, _carrier: u32, _timeout_ms: u32) -> i32 {
        interrupt::free(|| {
            let cpu = Cpu::get();
            let is_enrolled = cpu.arbiter.borrow_mut().hand_off(ptr(&cpu.seat), &mut Self);
            while is_enrolled && !cpu.seat.is_released.load(Acquire) {
                // A masked interrupt ends this too, so none is missed.
                riscv::asm::wfi();
                // SAFETY: The arbiter is not borrowed, and the lane is not locked.
                unsafe { interrupt::nested(|| ()) };
            }
            0
        })
    }

    fn kick(_member: i32, _cpu: u32, _carrier: u32) -> i32 {
        interrupt::free(|| {
            let cpu = Cpu::get();
            let mut arbiter = cpu.arbiter.borrow_mut();
            arbiter.kick(ptr(&cpu.lane_seat), &mut Self);
            0
        })
    }

    fn wait(_: &AtomicU32, _: u32) {
        unreachable!("the lane is locked only while interrupts are masked");
    }

    fn wake(_: &AtomicU32) {}
}

impl Host for Machine {
    fn now(&mut self) -> u64 {
        board::now()
    }

    fn set_alarm(&mut self, time: u64) {
        board::set_alarm(time);
    }

    fn delegate(&mut self) -> bool {
        false
    }

    /// The interrupt that led here has already ended its `wfi`.
    fn wake(&mut self, _: &Seat) {}

    fn is_runnable(&mut self, _: &Seat) -> bool {
        true
    }

    fn can_interrupt(&mut self, _: &Seat) -> bool {
        true
    }

    fn is_outsider_running(&mut self) -> bool {
        false
    }
}
