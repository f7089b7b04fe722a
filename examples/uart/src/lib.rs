// SPDX-License-Identifier: MIT OR Apache-2.0

//! An async driver for the 16550 UART, in user space.
//!
//! ```text
//! receive FIFO  -> copier -> ring -> Receiver       the interrupt only wakes the copiers,
//! transmit FIFO <- copier <- ring <- Transmitter    which are coroutines of one priority
//! ```
//!
//! Under load the line stays masked and the copiers poll, as with NAPI. Both halves implement
//! embedded-io-async.

pub mod echo;
pub mod pci;
pub mod registers;

mod device;
mod receive;
mod transmit;

pub use receive::Receiver;
pub use transmit::Transmitter;

use device::Device;
use registers::Registers;
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use vsched::Priority;
use vsched::irq::Irq;

/// How to run a UART. A character is always 8 bits, with no parity and 1 stop bit.
#[derive(Clone, Debug)]
pub struct Config {
    /// A divisor of 115,200, which is the default.
    pub baud: u32,
    /// Of the copiers. The default is 10.
    pub priority: Priority,
    /// The bytes in each ring. The default is 16 KiB.
    pub ring_size: NonZeroUsize,
    /// Receives what is sent, and keeps it off the wire.
    pub loopback: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            baud: 115_200,
            priority: Priority::new(10),
            ring_size: const { NonZeroUsize::new(16 << 10).unwrap() },
            loopback: false,
        }
    }
}

/// A running UART. Its halves may go to different tasks.
pub struct Uart {
    /// What reads.
    pub receiver: Receiver,
    /// What writes.
    pub transmitter: Transmitter,
}

/// Counts since a UART was started.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Stats {
    /// Bytes taken from the receive FIFO.
    pub received: u64,
    /// Bytes put in the transmit FIFO.
    pub sent: u64,
    /// Interrupts, of either cause.
    pub interrupts: u64,
    /// Times that the chip was seen to have dropped bytes, because its FIFO was full.
    pub overruns: u64,
}

impl Uart {
    /// Starts QEMU's `pci-serial`, in the caller's runtime.
    pub fn open(config: &Config) -> io::Result<Self> {
        let card = pci::Card::open()?;
        let irq = Irq::open(card.uio())?;
        Self::start(card, irq, config)
    }

    /// Resets any 16550, and starts its copiers.
    pub fn start(registers: impl Registers, irq: Irq, config: &Config) -> io::Result<Self> {
        registers::reset(&registers, config.baud, config.loopback)?;
        let device = Arc::new(Device::new(Box::new(registers), irq, config.baud));
        let task = || vsched::Builder::new().priority(config.priority);
        Ok(Self {
            receiver: Receiver::start(device.clone(), task(), config.ring_size.get())?,
            transmitter: Transmitter::start(device, task(), config.ring_size.get())?,
        })
    }

    /// What it has done so far.
    pub fn stats(&self) -> io::Result<Stats> {
        let device = &self.receiver.device;
        device.irq.try_wait()?;
        Ok(Stats {
            received: device.received.load(Relaxed),
            sent: device.sent.load(Relaxed),
            interrupts: device.irq.total(),
            overruns: device.overruns.load(Relaxed),
        })
    }
}
