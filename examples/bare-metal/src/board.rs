// SPDX-License-Identifier: MIT OR Apache-2.0

//! QEMU's `virt` machine: the console, the timer, the power switch, and what goes wrong.

use core::fmt::{self, Write};
use core::panic::PanicInfo;
use riscv::interrupt;
use riscv::register::{mcause, mepc, mtval, time};

const POWER: *mut u32 = 0x10_0000 as _;
const MTIMECMP: *mut u64 = 0x200_4000 as _;
const UART_DATA: *mut u8 = 0x1000_0000 as _;
const UART_STATUS: *const u8 = 0x1000_0005 as _;
const UART_CAN_SEND: u8 = 1 << 5;
const NS_PER_COUNT: u64 = 100;

/// Starts the log. No interrupt is enabled yet.
pub fn init() {
    log::set_logger(&Uart).expect("there is one logger");
    log::set_max_level(log::LevelFilter::Info);
    set_alarm(u64::MAX);
}

/// Nanoseconds since reset.
pub fn now() -> u64 {
    time::read64() * NS_PER_COUNT
}

/// Raises the timer interrupt from `time` on, and not before.
pub fn set_alarm(time: u64) {
    // SAFETY: This is the first hart's timer.
    unsafe { MTIMECMP.write_volatile(time.div_ceil(NS_PER_COUNT)) };
}

/// Ends QEMU, with status 0 or 1.
pub fn power_off(success: bool) -> ! {
    // SAFETY: This is the `sifive_test` device.
    unsafe { POWER.write_volatile(if success { 0x5555 } else { 0x1_3333 }) };
    loop {
        riscv::asm::wfi();
    }
}

struct Uart;

impl Write for Uart {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            // SAFETY: These are the registers of the 16550.
            unsafe {
                while UART_STATUS.read_volatile() & UART_CAN_SEND == 0 {}
                UART_DATA.write_volatile(byte);
            }
        }
        Ok(())
    }
}

impl log::Log for Uart {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    /// A line is indented once for each task that lies beneath its own on the stack.
    fn log(&self, record: &log::Record) {
        let (level, task, text) = (record.level(), record.target(), record.args());
        let indent = 4 * crate::executor::depth();
        let _ = interrupt::free(|| writeln!(Uart, "{level:5} {:indent$}{task}: {text}", ""));
    }

    fn flush(&self) {}
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    interrupt::disable();
    log::error!("{info}");
    power_off(false)
}

/// No exception is expected.
#[unsafe(export_name = "ExceptionHandler")]
extern "C" fn exception(_: &riscv_rt::TrapFrame) -> ! {
    let (cause, at, value) = (mcause::read().cause(), mepc::read(), mtval::read());
    panic!("{cause:?} at {at:#x}, with mtval {value:#x}")
}
