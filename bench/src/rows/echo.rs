// SPDX-License-Identifier: MIT OR Apache-2.0

//! `echo`: 100 TCP connections on loopback, each with one message in flight.
//! The clients are one process and the server another, both on the contestant's
//! runtime with a task for each connection. The cost of a round trip.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use zerocopy::{FromBytes, IntoBytes};

use super::runtimes::{Drivers, on_tokio, on_vsched, tokio_receive};
use crate::Result;
use crate::measure::{Figures, Laps};
use crate::message::Message;
use crate::process::Child;

const CONNECTIONS: u64 = 100;
/// For each connection and lap.
const TRIPS: u64 = 50;
const LAPS: u64 = 3;

pub fn vsched() -> Result<Figures> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let server = Child::fork(|| on_vsched(vsched_server(listener)))?;
    let figures = on_vsched(vsched_clients(address))?;
    server.join()?;
    Ok(figures)
}

async fn vsched_server(listener: TcpListener) -> Result {
    let listener = vsched::net::TcpListener::from_std(listener)?;
    let mut tasks = Vec::new();
    for _ in 0..CONNECTIONS {
        tasks.push(vsched::spawn(vsched_echo(listener.accept().await?.0)));
    }
    for task in tasks {
        task.await??;
    }
    Ok(())
}

async fn vsched_echo(socket: vsched::net::TcpStream) -> Result {
    socket.set_nodelay(true)?;
    for _ in 0..LAPS * TRIPS {
        let message = vsched_receive(&socket).await?;
        socket.write_all(message.as_bytes()).await?;
    }
    socket.peek(&mut [0]).await?;
    Ok(())
}

async fn vsched_clients(server: SocketAddr) -> Result<Figures> {
    let mut sockets = Vec::new();
    for _ in 0..CONNECTIONS {
        let socket = vsched::net::TcpStream::connect(server).await?;
        socket.set_nodelay(true)?;
        sockets.push(socket);
    }
    let mut laps = Laps::new(LAPS);
    for _ in &mut laps {
        let tasks: Vec<_> = sockets
            .drain(..)
            .map(vsched_lap)
            .map(vsched::spawn)
            .collect();
        for task in tasks {
            sockets.push(task.await??);
        }
    }
    Ok(laps.cost(CONNECTIONS * TRIPS))
}

async fn vsched_lap(socket: vsched::net::TcpStream) -> Result<vsched::net::TcpStream> {
    for number in 0..TRIPS {
        socket.write_all(Message::new(number).as_bytes()).await?;
        vsched_receive(&socket).await?.check(number);
    }
    Ok(socket)
}

/// With room to spare, as in [`tokio_receive`].
async fn vsched_receive(socket: &vsched::net::TcpStream) -> Result<Message> {
    let mut buffer = [0; 2 * size_of::<Message>()];
    let length = socket.read(&mut buffer).await?;
    Message::read_from_bytes(&buffer[..length]).map_err(|_| "a message was cut".into())
}

pub fn tokio() -> Result<Figures> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let server = Child::fork(|| on_tokio(Drivers::Io, tokio_server(listener)))?;
    let figures = on_tokio(Drivers::Io, tokio_clients(address))?;
    server.join()?;
    Ok(figures)
}

async fn tokio_server(listener: TcpListener) -> Result {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let mut tasks = Vec::new();
    for _ in 0..CONNECTIONS {
        tasks.push(tokio::spawn(tokio_echo(listener.accept().await?.0)));
    }
    for task in tasks {
        task.await??;
    }
    Ok(())
}

async fn tokio_echo(mut socket: TcpStream) -> Result {
    socket.set_nodelay(true)?;
    for _ in 0..LAPS * TRIPS {
        let message = tokio_receive(&mut socket).await?;
        socket.write_all(message.as_bytes()).await?;
    }
    // Closing costs many round trips' worth, so wait until the clock has stopped.
    socket.peek(&mut [0]).await?;
    Ok(())
}

async fn tokio_clients(server: SocketAddr) -> Result<Figures> {
    let mut sockets = Vec::new();
    for _ in 0..CONNECTIONS {
        let socket = TcpStream::connect(server).await?;
        socket.set_nodelay(true)?;
        sockets.push(socket);
    }
    let mut laps = Laps::new(LAPS);
    for _ in &mut laps {
        let tasks: Vec<_> = sockets.drain(..).map(tokio_lap).map(tokio::spawn).collect();
        for task in tasks {
            sockets.push(task.await??);
        }
    }
    Ok(laps.cost(CONNECTIONS * TRIPS))
}

async fn tokio_lap(mut socket: TcpStream) -> Result<TcpStream> {
    for number in 0..TRIPS {
        socket.write_all(Message::new(number).as_bytes()).await?;
        tokio_receive(&mut socket).await?.check(number);
    }
    Ok(socket)
}
