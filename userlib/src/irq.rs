// SPDX-License-Identifier: MIT OR Apache-2.0

//! Device interrupts, through UIO or an eventfd.
//!
//! The interrupt only notifies. The task that it wakes, at that task's own priority, looks at the
//! device and moves the data.

use crate::io::{Async, Interest, blocking_forms};
use crate::lock::Lock;
use rustix::fs::{major, minor};
use std::fs::{self, File};
use std::future::poll_fn;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::{fmt, io};

/// A PCI device's command register, and the bit in it that masks INTx.
const PCI_COMMAND: u64 = 4;
const PCI_INTX_DISABLE: u16 = 0x400;

/// An interrupt line.
///
/// The kernel counts its interrupts, so none is lost while no task waits. Those that come before
/// the task has run are merged into one wake.
pub struct Irq {
    file: Async<File>,
    line: Line,
    total: AtomicU64,
    merged: AtomicU64,
}

enum Line {
    /// A read gives the count since the last.
    Eventfd,
    /// A read gives a running count, which wraps.
    Uio {
        last: Lock<u32>,
        /// `uio_pci_generic` leaves it to user space to unmask, here.
        pci_config: Option<File>,
    },
}

impl Irq {
    /// Opens a UIO device, such as `/dev/uio0`. Its earlier interrupts do not count.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        Self::open_uio(path).map_err(|cause| {
            io::Error::new(
                cause.kind(),
                format!("cannot take interrupts from {path:?}: {cause}"),
            )
        })
    }

    fn open_uio(path: &Path) -> io::Result<Self> {
        let open = |path: &Path| File::options().read(true).write(true).open(path);
        let sysfs = uio_in_sysfs(path)?;
        let attribute = |name| fs::read_to_string(sysfs.join(name));
        // Before the device is opened, so that no count that it gives is lower.
        let last = attribute("event")?
            .trim()
            .parse()
            .map_err(io::Error::other)?;
        let is_pci = attribute("name")?.trim() == "uio_pci_generic";
        let line = Line::Uio {
            last: Lock::new(last),
            pci_config: is_pci
                .then(|| open(&sysfs.join("device/config")))
                .transpose()?,
        };
        let irq = Self::new(open(path)?, line)?;
        if Interest::ERROR.check(irq.as_fd()).is_ok() {
            return Err(invalid("the device has no interrupt line"));
        }
        Ok(irq)
    }

    /// Takes an eventfd that is signalled for each interrupt, as by `VFIO_DEVICE_SET_IRQS`.
    pub fn from_eventfd(eventfd: OwnedFd) -> io::Result<Self> {
        // Without /proc, we take the caller's word.
        match fs::read_link(format!("/proc/self/fd/{}", eventfd.as_raw_fd())) {
            Ok(name) if name != Path::new("anon_inode:[eventfd]") => Err(invalid(format!(
                "{name:?} is not an eventfd: use Irq::open for UIO, and io::Async for other files"
            ))),
            _ => Self::new(eventfd.into(), Line::Eventfd),
        }
    }

    fn new(file: File, line: Line) -> io::Result<Self> {
        Ok(Self {
            file: Async::new(file)?,
            line,
            total: AtomicU64::new(0),
            merged: AtomicU64::new(0),
        })
    }

    /// Waits for an interrupt, and returns how many have come since any were last taken.
    ///
    /// It is cancel-safe. If several tasks wait, each interrupt goes to one of them.
    pub async fn wait(&self) -> io::Result<u64> {
        poll_fn(|context| self.poll_wait(context)).await
    }

    blocking_forms! {
        blocking_wait = wait(&self) -> u64;
    }

    /// The polling form of [`Self::wait`].
    #[inline]
    pub fn poll_wait(&self, context: &mut Context<'_>) -> Poll<io::Result<u64>> {
        self.file
            .poll_io(context, Interest::READABLE, |_| self.take())
    }

    /// Takes the interrupts that have come, and returns how many that is. It may be 0.
    pub fn try_wait(&self) -> io::Result<u64> {
        match self.take() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            result => result,
        }
    }

    /// Has the next interrupt wake `waker`, once, with the priority of the calling task.
    ///
    /// Register first and then look at the device, and no wake is lost. This makes no system call
    /// and takes no interrupt: they stay to be counted by [`Self::try_wait`].
    pub fn register_waker(&self, waker: &Waker) -> io::Result<()> {
        let (source, mut context) = (self.file.source(), Context::from_waker(waker));
        if source
            .poll_since(&mut context, Interest::READABLE.bits(), source.now())?
            .is_ready()
        {
            waker.wake_by_ref();
        }
        Ok(())
    }

    /// Lets a UIO device interrupt again, since its driver masks the line at each interrupt.
    ///
    /// Serve the device first. For an eventfd this does nothing: VFIO has its own call.
    pub fn unmask(&self) -> io::Result<()> {
        match &self.line {
            Line::Eventfd => Ok(()),
            Line::Uio {
                pci_config: Some(config),
                ..
            } => {
                let mut command = [0; 2];
                config.read_exact_at(&mut command, PCI_COMMAND)?;
                let command = u16::from_le_bytes(command) & !PCI_INTX_DISABLE;
                config.write_all_at(&command.to_le_bytes(), PCI_COMMAND)
            }
            Line::Uio { .. } => match rustix::io::write(self, &1_u32.to_ne_bytes()) {
                // A driver with no `irqcontrol` does not mask.
                Ok(_) | Err(rustix::io::Errno::NOSYS) => Ok(()),
                Err(errno) => Err(errno.into()),
            },
        }
    }

    /// The interrupts that have been taken so far.
    pub fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }

    /// Those of them that were taken together with an earlier one.
    pub fn merged(&self) -> u64 {
        self.merged.load(Relaxed)
    }

    #[inline]
    fn take(&self) -> io::Result<u64> {
        let count = match &self.line {
            Line::Eventfd => u64::from_ne_bytes(self.read()?),
            Line::Uio { last, .. } => {
                // The read is under the lock, so that counts are seen in their order.
                let mut last = last.lock();
                let now = u32::from_ne_bytes(self.read()?);
                now.wrapping_sub(std::mem::replace(&mut last, now)).into()
            }
        };
        self.total.fetch_add(count, Relaxed);
        self.merged.fetch_add(count.saturating_sub(1), Relaxed);
        Ok(count)
    }

    #[inline]
    fn read<const N: usize>(&self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        rustix::io::read(self, &mut bytes)?;
        Ok(bytes)
    }
}

/// The folder in sysfs of the UIO device at `path`.
fn uio_in_sysfs(path: &Path) -> io::Result<PathBuf> {
    let node = fs::metadata(path)?;
    let sysfs = PathBuf::from(format!(
        "/sys/dev/char/{}:{}",
        major(node.rdev()),
        minor(node.rdev())
    ));
    if node.file_type().is_char_device() && fs::read_link(sysfs.join("subsystem"))?.ends_with("uio")
    {
        return Ok(sysfs);
    }
    Err(invalid("it is not a UIO device: name one of /dev/uio*"))
}

fn invalid(text: impl fmt::Display) -> io::Error {
    crate::Error::invalid(text).into()
}

/// For mapping a UIO device's memory. Reading it would take interrupts from under the `Irq`.
impl AsFd for Irq {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl fmt::Debug for Irq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Irq")
            .field("file", self.file.get_ref())
            .field("total", &self.total())
            .field("merged", &self.merged())
            .finish()
    }
}
