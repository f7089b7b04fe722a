// SPDX-License-Identifier: MIT OR Apache-2.0

//! TCP.

use super::stream_socket;
use crate::io::{Async, Interest, blocking_forms};
use crate::source::Epoch;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, connect, listen, recv, send, sendmsg};
use std::future::poll_fn;
use std::io;
use std::net::{self, SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

/// A TCP socket that accepts connections.
pub struct TcpListener {
    io: Async<net::TcpListener>,
}

socket!(listener TcpListener, net::TcpListener, SocketAddr, TcpStream);

impl TcpListener {
    /// Listens on the first of `addresses` that it can bind, with the longest backlog allowed.
    pub async fn bind(addresses: impl ToSocketAddrs) -> io::Result<Self> {
        let listener = net::TcpListener::bind(addresses)?;
        listen(&listener, i32::MAX)?;
        Self::from_std(listener)
    }

    blocking_forms! {
        blocking_bind = bind(addresses: impl ToSocketAddrs) -> Self;
    }
}

/// A TCP connection.
///
/// A short read is taken to have emptied the socket, which saves a system call a message. A read
/// also stops short at an urgent byte: if the peer sends those, read through [`Self::as_async`].
pub struct TcpStream {
    io: Async<net::TcpStream>,
    /// The epoch of the last read that is known to have left nothing.
    emptied: AtomicU64,
    /// The epoch of the last read that would have blocked, and so found the stream open.
    open: AtomicU64,
}

socket!(TcpStream, net::TcpStream, SocketAddr);
stream!(TcpStream, SocketAddr);

impl From<Async<net::TcpStream>> for TcpStream {
    fn from(io: Async<net::TcpStream>) -> Self {
        Self {
            io,
            emptied: AtomicU64::new(u64::MAX),
            open: AtomicU64::new(0),
        }
    }
}

impl TcpStream {
    /// Connects to the first of `addresses` that accepts.
    pub async fn connect(addresses: impl ToSocketAddrs) -> io::Result<Self> {
        let addresses: Vec<_> = addresses.to_socket_addrs()?.collect();
        let mut failure = None;
        for address in addresses {
            match Self::connect_to(address).await {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = Some(error),
            }
        }
        Err(failure
            .unwrap_or_else(|| crate::Error::invalid("there is no address to connect to").into()))
    }

    async fn connect_to(address: SocketAddr) -> io::Result<Self> {
        let socket = stream_socket(match address {
            SocketAddr::V4(_) => AddressFamily::INET,
            SocketAddr::V6(_) => AddressFamily::INET6,
        })?;
        match connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(errno) => return Err(errno.into()),
        }
        let io = Async::new_nonblocking(net::TcpStream::from(socket))?;
        io.writable().await?;
        io.get_ref().take_error()?.map_or(Ok(io.into()), Err)
    }

    blocking_forms! {
        blocking_connect = connect(addresses: impl ToSocketAddrs) -> Self;
    }

    /// Sets `TCP_NODELAY`, which sends small writes at once.
    pub fn set_nodelay(&self, nodelay: bool) -> io::Result<()> {
        self.get_ref().set_nodelay(nodelay)
    }

    #[inline]
    fn poll_receive(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        const ENDINGS: PollFlags = PollFlags::RDHUP.union(PollFlags::HUP).union(PollFlags::ERR);

        let source = self.io.source();
        let mut now = source.now();
        if now.0 == self.emptied.load(Relaxed) && !buffer.is_empty() {
            ready!(source.poll_since(context, Interest::READABLE.bits(), now))?;
            now = source.now();
        }
        let result = recv(self, &mut *buffer, RecvFlags::empty()).map(|(length, _)| length);
        match result {
            // The end of the stream may lie behind these bytes, and would not wake us again.
            Ok(length) if 0 < length && length < buffer.len() => {
                if !source.has_seen(ENDINGS.bits().into(), Epoch(self.open.load(Relaxed))) {
                    self.emptied.store(now.0, Relaxed);
                }
            }
            Err(Errno::AGAIN) => self.open.store(now.0, Relaxed),
            _ => {}
        }
        self.io
            .conclude(context, Interest::READABLE, now, result.map_err(Into::into))
    }
}
