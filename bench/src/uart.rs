// SPDX-License-Identifier: MIT OR Apache-2.0

//! A real interrupt at a known time: QEMU's `pci-serial` under `uio_pci_generic`.
//!
//! In loopback mode a byte sent lands in the receive FIFO at once. One byte is
//! below the trigger level, so the 16550 interrupts only when it times out, four
//! characters later. QEMU counts that time on the guest's own clock.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Result;
use crate::measure::now;

const DATA: u64 = 0;
const INTERRUPT_ENABLE: u64 = 1;
const FIFO_CONTROL: u64 = 2;
const LINE_CONTROL: u64 = 3;
const MODEM_CONTROL: u64 = 4;
const DIVISOR_LOW: u64 = 0;
const DIVISOR_HIGH: u64 = 1;

const ON_RECEIVE: u8 = 0x01;
const EMPTY_FIFOS_TRIGGER_AT_14: u8 = 0xc7;
const DIVISOR_LATCH: u8 = 0x80;
const FRAME_8N1: u8 = 0x03;
const LOOPBACK: u8 = 0x10;

const PCI_COMMAND_HIGH: u64 = 5;
const INTX_DISABLE: u8 = 0x04;

const DIVISOR: u8 = 3;
const BAUD: u64 = 115_200 / DIVISOR as u64;
/// Four characters of ten bits: 1.04 ms.
const TIME_OUT: Duration = Duration::from_nanos(4 * 10 * 1_000_000_000 / BAUD);
/// A register write that took longer was preempted, before or after it landed.
const UNDISTURBED_WRITE: Duration = Duration::from_micros(10);

pub struct Uart {
    registers: File,
    config: File,
    unmasked_command: u8,
    uio: PathBuf,
    sent: u8,
}

impl Uart {
    /// Binds the device to UIO and sets it up.
    pub fn open() -> Result<Self> {
        let device = find_device()?;
        if !device.join("uio").exists() {
            fs::write(device.join("driver_override"), "uio_pci_generic")?;
            let address = device.file_name().unwrap_or_default();
            fs::write("/sys/bus/pci/drivers_probe", address.as_encoded_bytes())?;
        }
        let uio = fs::read_dir(device.join("uio"))?.next();
        let uio = uio.ok_or("uio_pci_generic did not take the UART")??;

        let open = |name| {
            File::options()
                .read(true)
                .write(true)
                .open(device.join(name))
        };
        let config = open("config")?;
        let uart = Self {
            registers: open("resource0")?,
            unmasked_command: read_byte(&config, PCI_COMMAND_HIGH)? & !INTX_DISABLE,
            config,
            uio: Path::new("/dev").join(uio.file_name()),
            sent: 0,
        };
        for (register, value) in [
            (LINE_CONTROL, DIVISOR_LATCH),
            (DIVISOR_LOW, DIVISOR),
            (DIVISOR_HIGH, 0),
            (LINE_CONTROL, FRAME_8N1),
            (MODEM_CONTROL, LOOPBACK),
            (FIFO_CONTROL, EMPTY_FIFOS_TRIGGER_AT_14),
            (INTERRUPT_ENABLE, ON_RECEIVE),
        ] {
            uart.registers.write_all_at(&[value], register)?;
        }
        Ok(uart)
    }

    /// The UIO device to wait on. Open it before the first `arm`.
    pub fn uio(&self) -> &Path {
        &self.uio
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
        self.registers.write_all_at(&[self.sent], DATA)?;
        Ok((now() - before < UNDISTURBED_WRITE).then_some(before + TIME_OUT))
    }

    /// Takes the byte and checks it, which lowers the interrupt line.
    pub fn acknowledge(&self) -> Result {
        assert_eq!(read_byte(&self.registers, DATA)?, self.sent, "wrong byte");
        Ok(())
    }
}

/// Consumes an interrupt from an open UIO device.
pub fn read_interrupt(mut uio: &File) -> io::Result<()> {
    uio.read_exact(&mut [0; 4])
}

fn find_device() -> Result<PathBuf> {
    for entry in fs::read_dir("/sys/bus/pci/devices")? {
        let device = entry?.path();
        let id = |name| fs::read_to_string(device.join(name));
        if id("vendor")? == "0x1b36\n" && id("device")? == "0x0002\n" {
            return Ok(device);
        }
    }
    Err("no UART to take interrupts from: start QEMU with `-device pci-serial`".into())
}

fn read_byte(file: &File, offset: u64) -> io::Result<u8> {
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset)?;
    Ok(byte[0])
}
