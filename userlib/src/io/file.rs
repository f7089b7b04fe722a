// SPDX-License-Identifier: MIT OR Apache-2.0

//! A watched file.

use super::{AsyncRead, AsyncWrite, Interest, Ready, blocking_forms};
use crate::runtime::with_member;
use crate::source::{Epoch, Source};
use std::fmt;
use std::future::poll_fn;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// A file that tasks can wait for: a pipe, a socket, a terminal, an eventfd, a device.
///
/// Any number of tasks may wait for it at once, and every wait is cancel-safe. It belongs to the
/// runtime in which it was made; once that shuts down, what would wait fails instead.
pub struct Async<T> {
    /// First, since the module keeps the file open until this is dropped.
    source: Source,
    file: T,
}

/// The file is never pinned.
impl<T> Unpin for Async<T> {}

impl<T: AsFd> Async<T> {
    /// Watches `file`, and makes it non-blocking, for all who share it.
    ///
    /// It fails outside a runtime, for a regular file, and past 32,767 watched files and links.
    pub fn new(file: T) -> io::Result<Self> {
        let this = Self::new_nonblocking(file)?;
        rustix::io::ioctl_fionbio(&this, true)?;
        Ok(this)
    }

    /// Like [`Self::new`], for a file that is non-blocking already or is only to be waited for.
    pub fn new_nonblocking(file: T) -> io::Result<Self> {
        let source = with_member(|member| {
            Source::bind(member, |index| member.host.watch(index, file.as_fd()))
        })??;
        Ok(Self { source, file })
    }

    /// Tries `operation`. If that says `WouldBlock`, registers the waker and checks again.
    ///
    /// No wake-up is lost. The file's next one has the priority of the calling task.
    #[inline]
    pub fn poll_io<R>(
        &self,
        context: &mut Context<'_>,
        interest: Interest,
        mut operation: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        let before = self.source.now();
        let result = operation(&self.file);
        self.conclude(context, interest, before, result)
    }

    /// Like [`Self::poll_io`], for an operation that needs the file exclusively.
    #[inline]
    pub fn poll_io_mut<R>(
        &mut self,
        context: &mut Context<'_>,
        interest: Interest,
        mut operation: impl FnMut(&mut T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        let before = self.source.now();
        let result = operation(&mut self.file);
        self.conclude(context, interest, before, result)
    }

    /// Repeats `operation`, whenever the file may be ready, until it does not say `WouldBlock`.
    pub async fn async_io<R>(
        &self,
        interest: Interest,
        mut operation: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        poll_fn(|context| self.poll_io(context, interest, &mut operation)).await
    }

    /// The blocking form of [`Self::async_io`].
    pub fn blocking_io<R>(
        &self,
        interest: Interest,
        operation: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        crate::block_on(self.async_io(interest, operation))
    }

    /// The polling form of [`Self::ready`].
    pub fn poll_ready(
        &self,
        context: &mut Context<'_>,
        interest: Interest,
    ) -> Poll<io::Result<Ready>> {
        self.poll_io(context, interest, |file| interest.check(file.as_fd()))
    }

    /// Waits until `poll(2)` reports any of `interest`, an error or a hang-up.
    pub async fn ready(&self, interest: Interest) -> io::Result<Ready> {
        poll_fn(|context| self.poll_ready(context, interest)).await
    }

    /// Waits until a read would not block.
    pub async fn readable(&self) -> io::Result<Ready> {
        self.ready(Interest::READABLE).await
    }

    /// Waits until a write would not block.
    pub async fn writable(&self) -> io::Result<Ready> {
        self.ready(Interest::WRITABLE).await
    }

    blocking_forms! {
        blocking_ready = ready(&self, interest: Interest) -> Ready;
    }

    /// Passes on the `result` of an attempt that began at `before`, or arranges for another.
    #[inline]
    pub(crate) fn conclude<R>(
        &self,
        context: &mut Context<'_>,
        interest: Interest,
        before: Epoch,
        result: io::Result<R>,
    ) -> Poll<io::Result<R>> {
        match result {
            Err(error) => self.retry_after(context, interest, before, error).map(Err),
            done => Poll::Ready(done),
        }
    }

    fn retry_after(
        &self,
        context: &mut Context<'_>,
        interest: Interest,
        before: Epoch,
        error: io::Error,
    ) -> Poll<io::Error> {
        match error.kind() {
            io::ErrorKind::WouldBlock => {
                // A failed attempt can itself wake the file, as a Unix datagram that is freed
                // unsent does. To trust that wake-up would be to spin.
                let after = self.source.now();
                if after == before || interest.check(self.as_fd()).is_err() {
                    let news = self.source.poll_since(context, interest.bits(), after);
                    if let Err(error) = ready!(news) {
                        return Poll::Ready(error.into());
                    }
                }
            }
            io::ErrorKind::Interrupted => {}
            _ => return Poll::Ready(error),
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<T> Async<T> {
    /// The file.
    #[inline]
    pub fn get_ref(&self) -> &T {
        &self.file
    }

    /// The file. If it is replaced, the one that is watched is still the first.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.file
    }

    /// Stops watching the file, which stays non-blocking.
    pub fn into_inner(self) -> T {
        self.file
    }

    #[inline]
    pub(crate) fn source(&self) -> &Source {
        &self.source
    }
}

impl<T: AsFd> AsFd for Async<T> {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl<T: AsFd> AsRawFd for Async<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl<T: fmt::Debug> fmt::Debug for Async<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Async").field(&self.file).finish()
    }
}

/// The futures-io traits of `$async`, whose `$poll` lends the file as a `$file`.
macro_rules! forward_io {
    ($async:ty, $poll:ident, $file:ty) => {
        #[allow(unused_mut, reason = "a shared file is itself the reader or writer")]
        impl<T: AsFd> AsyncRead for $async
        where
            for<'a> $file: Read,
        {
            fn poll_read(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                buffer: &mut [u8],
            ) -> Poll<io::Result<usize>> {
                Pin::into_inner(self)
                    .$poll(context, Interest::READABLE, |mut file| file.read(buffer))
            }

            fn poll_read_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                buffers: &mut [IoSliceMut<'_>],
            ) -> Poll<io::Result<usize>> {
                Pin::into_inner(self).$poll(context, Interest::READABLE, |mut file| {
                    file.read_vectored(buffers)
                })
            }
        }

        #[allow(unused_mut, reason = "as above")]
        impl<T: AsFd> AsyncWrite for $async
        where
            for<'a> $file: Write,
        {
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                Pin::into_inner(self)
                    .$poll(context, Interest::WRITABLE, |mut file| file.write(bytes))
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                Pin::into_inner(self).$poll(context, Interest::WRITABLE, |mut file| {
                    file.write_vectored(slices)
                })
            }

            fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
                Pin::into_inner(self).$poll(context, Interest::WRITABLE, |mut file| file.flush())
            }

            fn poll_close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.poll_flush(context)
            }
        }
    };
}

forward_io!(Async<T>, poll_io_mut, T);
forward_io!(&Async<T>, poll_io, &'a T);
