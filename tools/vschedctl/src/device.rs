// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finding members through `/dev/vsched`, and mapping their pages.
//!
//! What the module says of a member is true. Its pages are not: it may write anything there at any
//! time. They hold only atomic integers, so the worst that it can do is lie.

use crate::text::Text;
use anyhow::{Context, Result, anyhow, bail};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::process::{Resource, getrlimit, setrlimit};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::{ffi::c_void, mem, ptr, slice};
use vsched_uapi::*;

pub const PATH: &str = "/dev/vsched";

/// Which members to show.
#[derive(clap::Args, Clone, Default)]
pub struct Filter {
    /// Show only the domains of this name
    #[arg(short, long, value_name = "NAME")]
    domain: Option<String>,
}

/// Yields each member that the caller may see, once.
pub struct Finder {
    /// It observes nobody yet.
    file: File,
    last_id: u64,
    domain: Option<Text>,
}

/// A member's pages, which stay readable after it has left.
pub struct Member {
    pub facts: vsched_observe,
    pub domain: Text,
    pub program: Text,
    file: File,
    pages: *mut c_void,
}

/// # Safety
///
/// `argument` must be what `vsched.h` says that `command` takes.
unsafe fn ioctl(file: &File, command: u32, argument: usize) -> io::Result<u32> {
    // SAFETY: The caller vouches for it.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), command as _, argument) };
    u32::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// The ABI version of the module behind `file`.
pub fn version(file: &File) -> io::Result<u32> {
    // SAFETY: The command has no argument.
    unsafe { ioctl(file, VSCHED_IOC_VERSION, 0) }
}

fn open() -> Result<File> {
    File::open(PATH).map_err(|cause| anyhow!("cannot open {PATH}: {cause}; run `vschedctl doctor`"))
}

impl Finder {
    pub fn new(filter: &Filter) -> Result<Self> {
        let file = open()?;
        let theirs = version(&file).with_context(|| format!("{PATH} is not vsched's device"))?;
        if theirs != VSCHED_ABI_VERSION {
            bail!(
                "vsched.ko has ABI version {theirs} and vschedctl has {VSCHED_ABI_VERSION}: build both from one release"
            );
        }
        Ok(Self {
            file,
            last_id: 0,
            domain: filter.domain.as_deref().map(Text::new),
        })
    }

    /// Lets the caller keep more members than the usual limit of open files.
    pub fn allow_many() {
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        let _ = setrlimit(Resource::Nofile, limit);
    }

    /// After `None`, it goes on with those that attach later.
    pub fn next(&mut self) -> Result<Option<Member>> {
        loop {
            // SAFETY: It holds only integers.
            let mut facts: vsched_observe = unsafe { mem::zeroed() };
            (facts.size, facts.id) = (size_of_val(&facts) as u32, self.last_id);
            // SAFETY: The command reads and writes one `vsched_observe`.
            match unsafe { ioctl(&self.file, VSCHED_IOC_OBSERVE, &raw mut facts as usize) } {
                Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
                result => result.context("cannot list the members")?,
            };
            self.last_id = facts.id;
            let file = mem::replace(&mut self.file, open()?);
            let domain = Text::padded(&facts.name);
            if self.domain.as_ref().is_none_or(|wanted| *wanted == domain) {
                return Member::map(file, facts, domain).map(Some);
            }
        }
    }
}

impl Member {
    fn map(file: File, facts: vsched_observe, domain: Text) -> Result<Self> {
        let (size, flags) = (facts.end as usize, MapFlags::SHARED);
        // SAFETY: The kernel picks a free address.
        let pages = unsafe { mmap(ptr::null_mut(), size, ProtFlags::READ, flags, &file, 0) };
        let comm = fs::read(format!("/proc/{}/comm", facts.pid)).unwrap_or_else(|_| "?".into());
        Ok(Self {
            pages: pages.context("cannot map a member's pages")?,
            program: Text::padded(comm.strip_suffix(b"\n").unwrap_or(&comm)),
            facts,
            domain,
            file,
        })
    }

    /// Has its domain traced until the cycle counter reaches `until`, unless that is 0.
    ///
    /// Returns how many members the domain has, or `None` if this one has left.
    pub fn trace(&self, until: u64) -> Option<u32> {
        // SAFETY: The command takes its argument by value.
        unsafe { ioctl(&self.file, VSCHED_IOC_TRACE, until as usize) }.ok()
    }

    /// Whether a signal or a debugger has stopped its process.
    pub fn is_stopped(&self) -> bool {
        let stat = fs::read(format!("/proc/{}/stat", self.facts.pid)).unwrap_or_default();
        let after_name = stat.rsplit(|&byte| byte == b')').next();
        matches!(after_name, Some([b' ', b'T' | b't', ..]))
    }

    /// # Safety
    ///
    /// The module must have said that `count` of `T` lie at `offset`.
    unsafe fn array<T>(&self, offset: u64, count: u32) -> &[T] {
        // SAFETY: They are mapped while `self` lives, and any bits are valid for them.
        unsafe { slice::from_raw_parts(self.pages.byte_add(offset as usize).cast(), count as _) }
    }

    pub fn queues(&self) -> &[vsched_queue] {
        // SAFETY: As in `vsched.h`.
        unsafe { self.array(self.facts.queues, self.facts.cpus) }
    }

    pub fn lanes(&self) -> &[vsched_lane] {
        // SAFETY: As in `vsched.h`.
        unsafe { self.array(self.facts.lanes, self.facts.cpus) }
    }

    pub fn carriers(&self) -> &[vsched_carrier] {
        // SAFETY: As in `vsched.h`.
        unsafe { self.array(self.facts.carriers, VSCHED_MAX_CARRIERS) }
    }

    pub fn sources(&self) -> &[vsched_source] {
        // SAFETY: As in `vsched.h`.
        unsafe { self.array(self.facts.sources, VSCHED_MAX_SOURCES) }
    }

    pub fn ledger(&self) -> &vsched_ledger {
        // SAFETY: As in `vsched.h`.
        unsafe { &self.array(self.facts.ledger, 1)[0] }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and all borrows of it are borrows of `self`.
        let _ = unsafe { munmap(self.pages, self.facts.end as usize) };
    }
}
