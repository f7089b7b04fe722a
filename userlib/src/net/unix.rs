// SPDX-License-Identifier: MIT OR Apache-2.0

//! Unix stream sockets.

use super::{stream_socket, until_room};
use crate::io::{Async, Interest, blocking_forms};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, connect, recv, send, sendmsg,
};
use std::future::poll_fn;
use std::io;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// A Unix socket that accepts connections.
pub struct UnixListener {
    io: Async<net::UnixListener>,
}

socket!(listener UnixListener, net::UnixListener, SocketAddr, UnixStream);

impl UnixListener {
    /// Listens at `path`, which must not exist.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::from_std(net::UnixListener::bind(path)?)
    }
}

/// A connected Unix stream socket.
pub struct UnixStream {
    io: Async<net::UnixStream>,
}

socket!(plain UnixStream, net::UnixStream, SocketAddr);
stream!(UnixStream, SocketAddr);

impl UnixStream {
    /// Connects to `path`. While the listener's backlog is full, it tries every millisecond.
    pub async fn connect(path: impl AsRef<Path>) -> io::Result<Self> {
        let address = SocketAddrUnix::new(path.as_ref())?;
        let socket = stream_socket(AddressFamily::UNIX)?;
        until_room(|| Ok(connect(&socket, &address)?)).await?;
        Async::new_nonblocking(net::UnixStream::from(socket)).map(Self::from)
    }

    /// Two sockets that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = net::UnixStream::pair()?;
        Ok((Self::from_std(one)?, Self::from_std(other)?))
    }

    blocking_forms! {
        blocking_connect = connect(path: impl AsRef<Path>) -> Self;
    }

    /// A short read proves nothing here: it also stops at passed files and credentials.
    #[inline]
    fn poll_receive(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.io.poll_io(context, Interest::READABLE, |socket| {
            Ok(recv(socket, &mut *buffer, RecvFlags::empty())?.0)
        })
    }
}
