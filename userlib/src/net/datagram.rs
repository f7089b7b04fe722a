// SPDX-License-Identifier: MIT OR Apache-2.0

//! UDP and Unix datagram sockets.

use super::until_room;
use crate::io::{Async, Interest, blocking_forms};
use std::io;
use std::net::{self, SocketAddr, ToSocketAddrs};
use std::os::unix::net as unix;
use std::path::Path;

macro_rules! datagram {
    ($socket:ident, $std:ty, $address:ty) => {
        socket!(plain $socket, $std, $address);

        impl $socket {
            /// The address that it is connected to.
            pub fn peer_addr(&self) -> io::Result<$address> {
                self.get_ref().peer_addr()
            }

            /// Sends one datagram to the address that it is connected to.
            pub async fn send(&self, bytes: &[u8]) -> io::Result<usize> {
                self.io.async_io(Interest::WRITABLE, |socket| socket.send(bytes)).await
            }

            /// Waits for a datagram. What does not fit in `buffer` is dropped.
            pub async fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
                self.io.async_io(Interest::READABLE, |socket| socket.recv(buffer)).await
            }

            /// Like [`Self::recv`], and tells who sent it.
            pub async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, $address)> {
                self.io.async_io(Interest::READABLE, |socket| socket.recv_from(buffer)).await
            }

            blocking_forms! {
                blocking_send = send(&self, bytes: &[u8]) -> usize;
                blocking_recv = recv(&self, buffer: &mut [u8]) -> usize;
                blocking_recv_from = recv_from(&self, buffer: &mut [u8]) -> (usize, $address);
            }
        }
    };
}

/// A UDP socket.
pub struct UdpSocket {
    io: Async<net::UdpSocket>,
}

datagram!(UdpSocket, net::UdpSocket, SocketAddr);

impl UdpSocket {
    /// Binds the first of `addresses` that it can.
    pub async fn bind(addresses: impl ToSocketAddrs) -> io::Result<Self> {
        Self::from_std(net::UdpSocket::bind(addresses)?)
    }

    /// Sends to the first of `addresses` that has a route, and receives only from there.
    pub async fn connect(&self, addresses: impl ToSocketAddrs) -> io::Result<()> {
        self.get_ref().connect(addresses)
    }

    /// Sends one datagram to the first of `addresses`.
    pub async fn send_to(&self, bytes: &[u8], addresses: impl ToSocketAddrs) -> io::Result<usize> {
        let address = addresses.to_socket_addrs()?.next();
        let address =
            address.ok_or_else(|| crate::Error::invalid("there is no address to send to"))?;
        self.io
            .async_io(Interest::WRITABLE, |socket| socket.send_to(bytes, address))
            .await
    }

    /// Like [`Self::recv_from`], but leaves the datagram to be received again.
    pub async fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.io
            .async_io(Interest::READABLE, |socket| socket.peek_from(buffer))
            .await
    }

    blocking_forms! {
        blocking_bind = bind(addresses: impl ToSocketAddrs) -> Self;
        blocking_connect = connect(&self, addresses: impl ToSocketAddrs) -> ();
        blocking_send_to = send_to(&self, bytes: &[u8], addresses: impl ToSocketAddrs) -> usize;
        blocking_peek_from = peek_from(&self, buffer: &mut [u8]) -> (usize, SocketAddr);
    }
}

/// A Unix datagram socket.
pub struct UnixDatagram {
    io: Async<unix::UnixDatagram>,
}

datagram!(UnixDatagram, unix::UnixDatagram, unix::SocketAddr);

impl UnixDatagram {
    /// Binds `path`, which must not exist.
    pub fn bind(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::from_std(unix::UnixDatagram::bind(path)?)
    }

    /// A socket with no address.
    pub fn unbound() -> io::Result<Self> {
        Self::from_std(unix::UnixDatagram::unbound()?)
    }

    /// Two sockets that are connected to each other.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = unix::UnixDatagram::pair()?;
        Ok((Self::from_std(one)?, Self::from_std(other)?))
    }

    /// Sends to `path`, and receives only from there.
    pub fn connect(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.get_ref().connect(path)
    }

    /// Sends one datagram to `path`. While that is full, it tries every millisecond, whereas
    /// [`Self::send`] is woken.
    pub async fn send_to(&self, bytes: &[u8], path: impl AsRef<Path>) -> io::Result<usize> {
        let path = path.as_ref();
        until_room(|| self.get_ref().send_to(bytes, path)).await
    }

    blocking_forms! {
        blocking_send_to = send_to(&self, bytes: &[u8], path: impl AsRef<Path>) -> usize;
    }
}
