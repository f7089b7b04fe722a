// SPDX-License-Identifier: MIT OR Apache-2.0

//! TCP, UDP and Unix sockets.
//!
//! Each wraps its namesake in `std`, whose options `get_ref` reaches. All methods take `&self`, so
//! tasks can share a socket, and a stream implements the futures-io traits by reference too.
//! [`Blocking`](crate::io::Blocking) gives it those of `std`.
//!
//! A host name is looked up by the C library, in the calling task. Other tasks run meanwhile.

/// What every socket has. `$socket` keeps an `Async<$std>` in its field `io`.
macro_rules! socket {
    ($socket:ident, $std:ty, $address:ty) => {
        impl $socket {
            /// Takes over a standard socket, and makes it non-blocking.
            pub fn from_std(socket: $std) -> io::Result<Self> {
                Async::new(socket).map(Self::from)
            }

            /// The standard socket, which stays non-blocking.
            pub fn into_std(self) -> io::Result<$std> {
                Ok(self.io.into_inner())
            }

            /// The standard socket, for its options and for calls that must not wait.
            #[inline]
            pub fn get_ref(&self) -> &$std {
                self.io.get_ref()
            }

            /// The watched file, for readiness and for operations of your own.
            pub fn as_async(&self) -> &Async<$std> {
                &self.io
            }

            /// The address that it is bound to.
            pub fn local_addr(&self) -> io::Result<$address> {
                self.get_ref().local_addr()
            }
        }

        impl std::os::fd::AsFd for $socket {
            #[inline]
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.io.as_fd()
            }
        }

        impl std::os::fd::AsRawFd for $socket {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.io.as_raw_fd()
            }
        }

        impl std::fmt::Debug for $socket {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.get_ref().fmt(f)
            }
        }
    };
    (plain $socket:ident, $std:ty, $address:ty) => {
        socket!($socket, $std, $address);

        impl From<Async<$std>> for $socket {
            fn from(io: Async<$std>) -> Self {
                Self { io }
            }
        }
    };
    (listener $socket:ident, $std:ty, $address:ty, $stream:ident) => {
        socket!(plain $socket, $std, $address);

        impl $socket {
            /// Waits for a connection.
            pub async fn accept(&self) -> io::Result<($stream, $address)> {
                poll_fn(|context| self.poll_accept(context)).await
            }

            /// The polling form of [`Self::accept`].
            pub fn poll_accept(
                &self,
                context: &mut Context<'_>,
            ) -> Poll<io::Result<($stream, $address)>> {
                let accepted = self.io.poll_io(context, Interest::READABLE, <$std>::accept);
                let (stream, peer) = ready!(accepted)?;
                Poll::Ready(Ok(($stream::from_std(stream)?, peer)))
            }

            blocking_forms! {
                blocking_accept = accept(&self) -> ($stream, $address);
            }
        }
    };
}

#[macro_use]
mod stream;
mod datagram;
mod tcp;
mod unix;

pub use datagram::{UdpSocket, UnixDatagram};
pub use tcp::{TcpListener, TcpStream};
pub use unix::{UnixListener, UnixStream};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

fn stream_socket(family: AddressFamily) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(socket_with(family, SocketType::STREAM, flags, None)?)
}

/// Waits for room at a Unix socket that we are not connected to, of which Linux gives no notice.
async fn until_room<R>(mut operation: impl FnMut() -> io::Result<R>) -> io::Result<R> {
    loop {
        match operation() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return result,
        }
        crate::time::sleep(Duration::from_millis(1)).await;
    }
}
