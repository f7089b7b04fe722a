// SPDX-License-Identifier: MIT OR Apache-2.0

//! QEMU's `pci-serial`, under `uio_pci_generic`.

use crate::registers::Registers;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const VENDOR: &str = "0x1b36\n";
const DEVICE: &str = "0x0002\n";

/// The card's registers. They are I/O ports, which cannot be mapped, so each access is a system call.
#[derive(Debug)]
pub struct Card {
    ports: File,
    uio: PathBuf,
}

impl Card {
    /// Finds the first card, and gives it to `uio_pci_generic`. It needs root.
    pub fn open() -> io::Result<Self> {
        let device = find()?;
        if !device.join("uio").exists() {
            fs::write(device.join("driver_override"), "uio_pci_generic")?;
            let address = device.file_name().unwrap_or_default().as_encoded_bytes();
            if device.join("driver").exists() {
                fs::write(device.join("driver/unbind"), address)?;
            }
            fs::write("/sys/bus/pci/drivers_probe", address)?;
        }
        let uio = fs::read_dir(device.join("uio"))
            .ok()
            .and_then(|mut all| all.next());
        let uio = uio.ok_or_else(|| missing("no driver took the UART: load uio_pci_generic"))??;
        Ok(Self {
            ports: File::options()
                .read(true)
                .write(true)
                .open(device.join("resource0"))?,
            uio: Path::new("/dev").join(uio.file_name()),
        })
    }

    /// The device that gives its interrupts.
    pub fn uio(&self) -> &Path {
        &self.uio
    }
}

impl Registers for Card {
    fn read(&self, offset: u8) -> io::Result<u8> {
        let mut value = [0];
        self.ports.read_exact_at(&mut value, offset.into())?;
        Ok(value[0])
    }

    fn write(&self, offset: u8, value: u8) -> io::Result<()> {
        self.ports.write_all_at(&[value], offset.into())
    }
}

fn find() -> io::Result<PathBuf> {
    for entry in fs::read_dir("/sys/bus/pci/devices")? {
        let device = entry?.path();
        let id = |name| fs::read_to_string(device.join(name));
        if id("vendor")? == VENDOR && id("device")? == DEVICE {
            return Ok(device);
        }
    }
    Err(missing(
        "there is no UART: add UART=1 to make, or `-device pci-serial` to QEMU",
    ))
}

fn missing(text: &str) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, text)
}
