// SPDX-License-Identifier: MIT OR Apache-2.0

//! A real interrupt at a known time: QEMU's `pci-serial` under `uio_pci_generic`.
//!
//! In loopback mode a byte sent lands in the receive FIFO at once. One byte is
//! below the trigger level, so the 16550 interrupts only when it times out, four
//! characters later. QEMU counts that time on the guest's own clock.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use vsched_uart::pci::Card;
use vsched_uart::registers::{self, DATA, INTERRUPT_ENABLE, ON_DATA, Registers};

use crate::Result;
use crate::measure::now;

const PCI_COMMAND_HIGH: u64 = 5;
const INTX_DISABLE: u8 = 0x04;

const BAUD: u32 = 38_400;
/// Four characters of ten bits: 1.04 ms.
const TIME_OUT: Duration = Duration::from_nanos(4 * 10 * 1_000_000_000 / BAUD as u64);
/// A register write that took longer was preempted, before or after it landed.
const UNDISTURBED_WRITE: Duration = Duration::from_micros(10);

pub struct Uart {
    card: Card,
    config: File,
    unmasked_command: u8,
    sent: u8,
}

impl Uart {
    /// Binds the device to UIO and sets it up.
    pub fn open() -> Result<Self> {
        let card = Card::open()?;
        registers::reset(&card, BAUD, true)?;
        card.write(INTERRUPT_ENABLE, ON_DATA)?;
        let uio = Path::new("/sys/class/uio").join(card.uio().file_name().unwrap_or_default());
        let config = File::options()
            .read(true)
            .write(true)
            .open(uio.join("device/config"))?;
        let mut command = [0];
        config.read_exact_at(&mut command, PCI_COMMAND_HIGH)?;
        Ok(Self {
            card,
            config,
            unmasked_command: command[0] & !INTX_DISABLE,
            sent: 0,
        })
    }

    /// The UIO device to wait on. Open it before the first `arm`.
    pub fn uio(&self) -> &Path {
        self.card.uio()
    }

    /// Orders one interrupt, and returns when it will fire, if that is known.
    ///
    /// The time is early by the way into one `pwrite`, about a microsecond, so
    /// every contestant seems later by that much.
    pub fn arm(&mut self) -> Result<Option<Duration>> {
        self.config
            .write_all_at(&[self.unmasked_command], PCI_COMMAND_HIGH)?;
        self.sent = self.sent.wrapping_add(1);
        let before = now();
        self.card.write(DATA, self.sent)?;
        Ok((now() - before < UNDISTURBED_WRITE).then_some(before + TIME_OUT))
    }

    /// Takes the byte and checks it, which lowers the interrupt line.
    pub fn acknowledge(&self) -> Result {
        assert_eq!(self.card.read(DATA)?, self.sent, "wrong byte");
        Ok(())
    }
}

/// Consumes an interrupt from an open UIO device.
pub fn read_interrupt(mut uio: &File) -> io::Result<()> {
    uio.read_exact(&mut [0; 4])
}
