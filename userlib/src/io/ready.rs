// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a task waits for, and what it finds.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io;
use std::ops::BitOr;
use std::os::fd::BorrowedFd;

/// What to wait for; combine them with `|`. An error or a hang-up ends every wait.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Interest(PollFlags);

impl Interest {
    /// Data, a connection to accept, or the end of the stream.
    pub const READABLE: Self = Self(PollFlags::IN.union(PollFlags::RDHUP));
    /// Room to write.
    pub const WRITABLE: Self = Self(PollFlags::OUT);
    /// Priority data, such as TCP's urgent byte or a change to a sysfs attribute.
    pub const PRIORITY: Self = Self(PollFlags::PRI);
    /// Only an error or a hang-up.
    pub const ERROR: Self = Self(PollFlags::ERR);

    /// The bits of a source that are a reason to try again.
    #[inline]
    pub(crate) fn bits(self) -> u32 {
        (self.0 | PollFlags::ERR | PollFlags::HUP).bits().into()
    }

    /// Asks the file itself, since a wake-up may name more than is ready, or nothing at all.
    pub(crate) fn check(self, file: BorrowedFd<'_>) -> io::Result<Ready> {
        let mut files = [PollFd::from_borrowed_fd(file, self.0)];
        match rustix::io::retry_on_intr(|| poll(&mut files, Some(&Timespec::default())))? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(Ready(files[0].revents())),
        }
    }
}

impl BitOr for Interest {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The state of a file, as `poll(2)` reports it for an [`Interest`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Ready(PollFlags);

impl Ready {
    /// `POLLIN`: a read would not block.
    pub fn is_readable(self) -> bool {
        self.0.contains(PollFlags::IN)
    }

    /// `POLLOUT`: a write would not block.
    pub fn is_writable(self) -> bool {
        self.0.contains(PollFlags::OUT)
    }

    /// `POLLPRI`: there is priority data.
    pub fn is_priority(self) -> bool {
        self.0.contains(PollFlags::PRI)
    }

    /// `POLLERR`: an error is pending, or a pipe has lost its last reader.
    pub fn is_error(self) -> bool {
        self.0.contains(PollFlags::ERR)
    }

    /// `POLLHUP`: the other end is gone.
    pub fn is_hang_up(self) -> bool {
        self.0.contains(PollFlags::HUP)
    }

    /// `POLLRDHUP` or `POLLHUP`: nothing will come after what is there to read.
    pub fn is_read_closed(self) -> bool {
        self.0.intersects(PollFlags::RDHUP | PollFlags::HUP)
    }
}
