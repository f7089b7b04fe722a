// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a member needs of its host: its pages, its calls, and a seat for each carrier.
//!
//! The host is the module or, in standalone mode, this process itself.

mod device;
mod image;
mod standalone;

use crate::runtime::fork::Generation;
use crate::{Error, ErrorKind, Result};
use device::Device;
use rustix::io::Errno;
use standalone::Standalone;
use std::os::fd::{AsRawFd, BorrowedFd};
use vsched_uapi::*;
use vsched_vdso::calls::Calls;
use vsched_vdso::cpus::CpuMask;

pub(crate) use device::padded_name;
pub(crate) use standalone::SIGNAL_CODE as STANDALONE_SIGNAL_CODE;

/// The domain to join.
pub(crate) struct Request<'a> {
    pub(crate) name: &'a str,
    pub(crate) owner: u32,
    pub(crate) settings: vsched_settings,
}

enum Mode {
    Module(Device),
    Standalone(Standalone),
}

pub(crate) struct Host {
    /// Where the shared arrays are. They stay mapped until this is dropped.
    pub(crate) attach: vsched_attach,
    generation: Generation,
    mode: Mode,
}

impl Host {
    /// Joins a domain of the module, and returns the calls of the image that this maps.
    pub(crate) fn join(request: Request<'_>) -> Result<(Self, Calls)> {
        let (device, attach, calls) = Device::join(request)?;
        Ok((Self::new(Mode::Module(device), attach), calls))
    }

    /// Makes a domain that has one member, whose carriers are on `cpus`.
    pub(crate) fn standalone(
        request: Request<'_>,
        cpus: CpuMask,
        fifo_priority: Option<u8>,
    ) -> Result<(Self, Calls)> {
        if request.owner != VSCHED_ANY || request.settings.group != VSCHED_ANY {
            return Err(needs_module("a domain that users share"));
        }
        padded_name("a domain", request.name)?;
        let (host, attach) = Standalone::start(&request.settings, cpus, fifo_priority)?;
        let calls = Calls::linked::<Standalone>();
        Ok((Self::new(Mode::Standalone(host), attach), calls))
    }

    fn new(mode: Mode, attach: vsched_attach) -> Self {
        Self {
            attach,
            generation: Generation::current(),
            mode,
        }
    }

    /// Fails in standalone mode, saying that `what` is not to be had there.
    pub(crate) fn require_module(&self, what: &str) -> Result<()> {
        match self.mode {
            Mode::Module(_) => Ok(()),
            Mode::Standalone(_) => Err(needs_module(what)),
        }
    }

    /// What `__vsched_init` takes.
    pub(crate) fn handle(&self) -> i32 {
        match &self.mode {
            Mode::Module(device) => device.handle(),
            Mode::Standalone(host) => host.handle(),
        }
    }

    /// Whether this process is a forked child, which must not use the shared arrays.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.generation.has_passed()
    }

    /// Makes the calling thread a carrier on `cpu`, and returns its id.
    pub(crate) fn enrol(&self, cpu: u32) -> Result<u32> {
        // SAFETY: The command takes its argument by value.
        unsafe { self.call(VSCHED_IOC_ENROL, cpu as usize) }.map_err(|errno| match errno {
            Errno::MFILE => Error::new(
                ErrorKind::Limit,
                format!(
                    "a process has at most {} threads that run tasks: use coroutines or green threads",
                    VSCHED_MAX_CARRIERS - 1
                ),
            ),
            Errno::NOTCONN => crate::runtime::shut_down(),
            _ => Error::os("enrol a carrier", errno),
        })
    }

    /// The calling carrier, `id`, may be on another CPU now. The module has seen that by itself.
    pub(crate) fn note_move(&self, id: u32) {
        if let Mode::Standalone(host) = &self.mode {
            host.note_move(id);
        }
    }

    /// The calling carrier, `id`, is about to exit. The module will see that by itself.
    pub(crate) fn note_exit(&self, id: u32) {
        if let Mode::Standalone(host) = &self.mode {
            host.note_exit(id);
        }
    }

    /// Binds the source `index` to the wake-ups of `file`, which must outlast the binding.
    pub(crate) fn watch(&self, index: u32, file: BorrowedFd<'_>) -> Result<()> {
        let argument = (index as usize) << VSCHED_WATCH_SOURCE_SHIFT | file.as_raw_fd() as usize;
        // SAFETY: The command takes its argument by value.
        match unsafe { self.call(VSCHED_IOC_WATCH, argument) } {
            Ok(_) => Ok(()),
            Err(Errno::PERM) => Err(Error::invalid(
                "this file cannot be polled, as a regular file cannot: read and write it directly, which holds up no other task",
            )),
            Err(Errno::OPNOTSUPP) => Err(Error::invalid(
                "this file has more than two wait queues: add it to an epoll file, and watch that",
            )),
            Err(Errno::DQUOT) => Err(Error::new(
                ErrorKind::Limit,
                format!(
                    "this user already watches {VSCHED_MAX_WATCHES} files: close some, or run as another user"
                ),
            )),
            Err(Errno::NOTCONN) => Err(crate::runtime::shut_down()),
            Err(errno) => Err(Error::os("watch the file", errno)),
        }
    }

    /// Ends what the source `index` is bound to.
    pub(crate) fn unbind(&self, index: u32) {
        // SAFETY: The command takes its argument by value. It fails only once we have left.
        let _ = unsafe { self.call(VSCHED_IOC_UNBIND, index as usize) };
    }

    /// Leaves the domain. Every hand-off then fails with `ENOTCONN`.
    pub(crate) fn leave(&self) {
        // SAFETY: The command has no argument. It fails only if we have left already.
        let _ = unsafe { self.call(VSCHED_IOC_DETACH, 0) };
    }

    /// Makes one of the calls of `vsched.h`. Those that need the module may fail with `ENOTTY`.
    ///
    /// # Safety
    ///
    /// `argument` must be what `command` takes.
    #[inline]
    pub(crate) unsafe fn call(&self, command: u32, argument: usize) -> Result<u32, Errno> {
        match &self.mode {
            // SAFETY: The caller vouches for it.
            Mode::Module(device) => unsafe { device.call(command, argument) },
            Mode::Standalone(host) => host.call(command, argument),
        }
    }
}

fn needs_module(what: &str) -> Error {
    let text = format!(
        "{what} needs vsched.ko, and this runtime is standalone: load the module, and drop `.standalone()` or VSCHED=standalone"
    );
    Error::new(ErrorKind::NoModule, text)
}
