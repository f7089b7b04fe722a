// SPDX-License-Identifier: MIT OR Apache-2.0

//! Membership of a domain, through `/dev/vsched`.

use super::{Request, image};
use crate::runtime::fork::Generation;
use crate::{Error, ErrorKind, Result};
use rustix::io::Errno;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, mem, slice};
use vsched_uapi::*;
use vsched_vdso::calls::Calls;
use vsched_vdso::policy::Policy;

const PATH: &str = "/dev/vsched";

pub(super) struct Device {
    file: File,
    /// The address and the size of all that the module has mapped.
    mapping: (u64, u64),
    generation: Generation,
}

impl Device {
    /// Joins a domain, and returns the calls of the image that this maps.
    pub(super) fn join(request: Request<'_>) -> Result<(Self, vsched_attach, Calls)> {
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
            mapping: (attach.image, attach.size_mapped),
            generation: Generation::current(),
        };
        let (start, size) = (attach.image, attach.image_size);
        // SAFETY: The module has mapped its image there, and nothing in this process writes it.
        let calls = unsafe { image::resolve(slice::from_raw_parts(start as _, size as usize)) }?;
        Ok((device, attach, calls))
    }

    pub(super) fn handle(&self) -> i32 {
        self.file.as_raw_fd()
    }

    /// # Safety
    ///
    /// `argument` must be what `command` takes.
    #[inline]
    pub(super) unsafe fn call(&self, command: u32, argument: usize) -> Result<u32, Errno> {
        // SAFETY: The caller vouches for it.
        unsafe { ioctl(&self.file, command, argument) }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if !self.generation.has_passed() {
            let (start, size) = self.mapping;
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
            format!(
                "{PATH} is missing: load the module with `modprobe vsched` or `insmod vsched.ko`, or set VSCHED=standalone to run this process on its own"
            ),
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
