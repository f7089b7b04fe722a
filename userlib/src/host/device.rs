// SPDX-License-Identifier: MIT OR Apache-2.0

//! Membership of a domain, through `/dev/vsched`.

use super::{Request, image};
use crate::runtime::fork::Generation;
use crate::{Error, ErrorKind, Result};
use rustix::io::Errno;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, mem, slice};
use vsched_uapi::*;
use vsched_vdso::calls::Calls;
use vsched_vdso::policy::Policy;

const PATH: &str = "/dev/vsched";

pub(crate) struct Device {
    file: File,
    /// Where the shared arrays are. They stay mapped until this is dropped.
    pub(crate) attach: vsched_attach,
    generation: Generation,
}

impl Device {
    /// Joins a domain, and returns the calls of the image that this maps.
    pub(crate) fn join(request: Request<'_>) -> Result<(Self, Calls)> {
        let file = File::options().read(true).write(true).open(PATH);
        // SAFETY: It holds only integers.
        let mut attach: vsched_attach = unsafe { mem::zeroed() };
        attach.size = size_of::<vsched_attach>() as u32;
        attach.version = VSCHED_ABI_VERSION;
        attach.owner = request.owner;
        attach.name = padded_name("a domain", request.name)?;
        attach.settings = vsched_settings { ..request.settings };

        let file = file.map_err(open_error)?;
        // SAFETY: The command reads and writes one `vsched_attach`.
        if let Err(errno) = unsafe { ioctl(&file, VSCHED_IOC_ATTACH, &raw mut attach as usize) } {
            return Err(attach_error(errno, &file, &request, &attach.settings));
        }
        let device = Self {
            file,
            attach,
            generation: Generation::current(),
        };
        let (start, size) = (device.attach.image, device.attach.image_size);
        // SAFETY: The module has mapped its image there, and nothing in this process writes it.
        let calls = unsafe { image::resolve(slice::from_raw_parts(start as _, size as usize)) }?;
        Ok((device, calls))
    }

    /// What `__vsched_init` takes.
    pub(crate) fn handle(&self) -> i32 {
        self.file.as_raw_fd()
    }

    /// Whether this process is a forked child, in which the shared arrays are not mapped.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.generation.has_passed()
    }

    /// Makes the calling thread a carrier on `cpu`, and returns its id.
    pub(crate) fn enrol(&self, cpu: u32) -> Result<u32> {
        // SAFETY: The command takes its argument by value.
        unsafe { ioctl(&self.file, VSCHED_IOC_ENROL, cpu as usize) }.map_err(|errno| match errno {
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

    /// Binds the source `index` to the wake-ups of `file`.
    pub(crate) fn watch(&self, index: u32, file: BorrowedFd<'_>) -> Result<()> {
        let argument = (index as usize) << VSCHED_WATCH_SOURCE_SHIFT | file.as_raw_fd() as usize;
        // SAFETY: The command takes its argument by value.
        match unsafe { ioctl(&self.file, VSCHED_IOC_WATCH, argument) } {
            Ok(_) => Ok(()),
            Err(Errno::PERM) => Err(Error::invalid(
                "this file cannot be polled, as a regular file cannot: read and write it directly, which holds up no other task",
            )),
            Err(Errno::OPNOTSUPP) => Err(Error::invalid(
                "this file has more than two wait queues: add it to an epoll file, and watch that",
            )),
            Err(Errno::NOTCONN) => Err(crate::runtime::shut_down()),
            Err(errno) => Err(Error::os("watch the file", errno)),
        }
    }

    /// Ends what the source `index` is bound to.
    pub(crate) fn unbind(&self, index: u32) {
        // SAFETY: The command takes its argument by value. It fails only once we have left.
        let _ = unsafe { ioctl(&self.file, VSCHED_IOC_UNBIND, index as usize) };
    }

    /// Makes one of the calls of `vsched.h` that concern sources.
    ///
    /// # Safety
    ///
    /// `argument` must be what `command` takes.
    #[allow(dead_code)]
    #[inline]
    pub(crate) unsafe fn call(&self, command: u32, argument: usize) -> Result<u32, Errno> {
        // SAFETY: The caller vouches for it.
        unsafe { ioctl(&self.file, command, argument) }
    }

    /// Leaves the domain. Every hand-off then fails with `ENOTCONN`.
    pub(crate) fn leave(&self) {
        // SAFETY: The command has no argument. It fails only if we have left already.
        let _ = unsafe { ioctl(&self.file, VSCHED_IOC_DETACH, 0) };
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if !self.is_inherited() {
            let (start, size) = (self.attach.image, self.attach.size_mapped);
            // SAFETY: Whatever uses the mapping keeps its member, and so this, alive.
            let _ = unsafe { rustix::mm::munmap(start as _, size as usize) };
        }
    }
}

/// # Safety
///
/// `argument` must be what `vsched.h` says that `command` takes.
unsafe fn ioctl(file: &File, command: u32, argument: usize) -> Result<u32, Errno> {
    // SAFETY: The caller vouches for it.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), command as _, argument) };
    u32::try_from(result)
        .map_err(|_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
}

/// `name` as the module takes it. `what` is the thing that it names.
pub(crate) fn padded_name(what: &str, name: &str) -> Result<[u8; VSCHED_NAME_SIZE as usize]> {
    let mut padded = [0; VSCHED_NAME_SIZE as usize];
    if name.is_empty() || name.len() >= padded.len() || name.contains('\0') {
        return Err(Error::invalid(format!(
            "{name:?} cannot name {what}: use 1 to {} bytes, with no NUL",
            padded.len() - 1
        )));
    }
    padded[..name.len()].copy_from_slice(name.as_bytes());
    Ok(padded)
}

fn open_error(cause: io::Error) -> Error {
    match Errno::from_io_error(&cause) {
        Some(Errno::NOENT | Errno::NODEV | Errno::NXIO) => Error::new(
            ErrorKind::NoModule,
            format!("{PATH} is missing: load the module with `insmod vsched.ko`"),
        ),
        Some(Errno::ACCESS | Errno::PERM) => Error::new(
            ErrorKind::PermissionDenied,
            format!(
                "this user may not open {PATH}: install the udev rule and join the group `vsched`"
            ),
        ),
        _ => Error::os(format!("open {PATH}"), cause),
    }
}

fn attach_error(
    errno: Errno,
    file: &File,
    request: &Request<'_>,
    found: &vsched_settings,
) -> Error {
    let name = request.name;
    let (kind, text) = match errno {
        Errno::PROTO | Errno::NOTTY => {
            // SAFETY: The command has no argument.
            let theirs = unsafe { ioctl(file, VSCHED_IOC_VERSION, 0) }.unwrap_or(0);
            let text = format!(
                "vsched.ko has ABI version {theirs} and this program has {VSCHED_ABI_VERSION}: build both from one release"
            );
            (ErrorKind::Incompatible, text)
        }
        Errno::EXIST => (
            ErrorKind::Incompatible,
            format!(
                "the domain {name:?} has {}, and this program asks for {}: ask for the same, or name another domain",
                describe(found),
                describe(&request.settings)
            ),
        ),
        Errno::NOENT => (
            ErrorKind::PermissionDenied,
            format!(
                "user {} has no domain {name:?} that is open to this user: start it first, with a group that both are in",
                request.owner
            ),
        ),
        Errno::DQUOT => (
            ErrorKind::Limit,
            format!("a user has at most {VSCHED_MAX_DOMAINS} domains: join one of them"),
        ),
        Errno::USERS => (
            ErrorKind::Limit,
            format!("the domain {name:?} is full at {VSCHED_MAX_MEMBERS} members: name another"),
        ),
        _ => return Error::os(format!("join the domain {name:?}"), errno),
    };
    Error::new(kind, text)
}

fn describe(settings: &vsched_settings) -> String {
    let policy = Policy::from_raw(settings.policy).map(|policy| format!("the policy {policy:?}"));
    let numbers = [
        ("a time slice of ", settings.slice_ms, " ms"),
        ("a grace time of ", settings.grace_us, " µs"),
        ("a share of ", settings.share_percent, "%"),
        ("the group ", settings.group, ""),
    ];
    let set = numbers.iter().filter(|(_, value, _)| *value != VSCHED_ANY);
    let set = set.map(|(what, value, unit)| format!("{what}{value}{unit}"));
    policy.into_iter().chain(set).collect::<Vec<_>>().join(", ")
}
