// SPDX-License-Identifier: MIT OR Apache-2.0

//! `call`, `call-rt` and `call-loaded`: a message goes to another process and
//! its reply comes back. The cost of a round trip.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use rustix::thread::futex::Flags;
use tokio::io::AsyncWriteExt;
use vsched::ipc::{Client, Server};
use zerocopy::{FromZeros, IntoBytes};

use super::runtimes::{Drivers, on_tokio, on_vsched_task, tokio_receive};
use crate::Result;
use crate::futex::Side;
use crate::iceoryx::End;
use crate::measure::{Figures, Laps};
use crate::message::Message;
use crate::process::{self, Child};

/// Enough to span many of a bystander's time slices.
const CALLS: u64 = 20_000;

/// Makes the calls from blocking code, then waits for the server to end.
fn client(server: Child, mut call: impl FnMut(Message) -> Result<Message>) -> Result<Figures> {
    let mut laps = Laps::new(CALLS);
    for number in &mut laps {
        call(Message::new(number))?.check_reply(number);
    }
    server.join()?;
    Ok(laps.cost(1))
}

pub fn vsched() -> Result<Figures> {
    let server = Child::fork(|| {
        on_vsched_task(async {
            let mut server = Server::<Message, Message>::bind("call")?;
            let mut request = server.recv().await?;
            for _ in 1..CALLS {
                let reply = request.read()?.reply();
                request = request.reply_then_recv(&reply).await?;
            }
            let reply = request.read()?.reply();
            Ok(request.reply(&reply)?)
        })
    })?;
    let figures = on_vsched_task(async {
        let mut client = Client::<Message, Message>::connect("call").await?;
        let mut laps = Laps::new(CALLS);
        for number in &mut laps {
            client
                .call(&Message::new(number))
                .await?
                .check_reply(number);
        }
        Ok(laps.cost(1))
    })?;
    server.join()?;
    Ok(figures)
}

pub fn pipe() -> Result<Figures> {
    let (mut requests, mut to_server) = std::io::pipe()?;
    let (mut replies, mut to_client) = std::io::pipe()?;
    let server = Child::fork(move || {
        let mut request = Message::default();
        for _ in 0..CALLS {
            requests.read_exact(request.as_mut_bytes())?;
            to_client.write_all(request.reply().as_bytes())?;
        }
        Ok(())
    })?;
    client(server, |mut message| {
        to_server.write_all(message.as_bytes())?;
        replies.read_exact(message.as_mut_bytes())?;
        Ok(message)
    })
}

/// Shared memory for the message of whichever side had the last turn.
#[derive(FromZeros)]
struct Mailbox {
    turn: AtomicU32,
    words: [AtomicU64; 8],
}

impl Mailbox {
    fn read(&self) -> Message {
        Message(self.words.each_ref().map(|word| word.load(Relaxed)))
    }

    fn write(&self, message: Message) {
        for (word, value) in self.words.iter().zip(message.0) {
            word.store(value, Relaxed);
        }
    }
}

pub fn futex() -> Result<Figures> {
    let mailbox: &Mailbox = process::shared()?;
    let [caller, callee] = Side::pair(&mailbox.turn, Flags::empty());
    let server = Child::fork(|| {
        (0..CALLS).try_for_each(|_| {
            callee.wait()?;
            mailbox.write(mailbox.read().reply());
            callee.pass()
        })
    })?;
    client(server, |request| {
        mailbox.write(request);
        caller.pass()?;
        caller.wait()?;
        Ok(mailbox.read())
    })
}

pub fn iceoryx2() -> Result<Figures> {
    let (end, server) = End::fork(1, |end| {
        (0..CALLS).try_for_each(|_| {
            end.wait()?;
            end.send(end.take()?.reply())?;
            end.notify()
        })
    })?;
    client(server, |request| {
        end.send(request)?;
        end.notify()?;
        end.wait()?;
        end.take()
    })
}

pub fn tokio() -> Result<Figures> {
    let (near, far) = UnixStream::pair()?;
    let server = Child::fork(|| on_tokio(Drivers::Io, tokio_server(far)))?;
    let figures = on_tokio(Drivers::Io, tokio_client(near))?;
    server.join()?;
    Ok(figures)
}

async fn tokio_server(socket: UnixStream) -> Result {
    socket.set_nonblocking(true)?;
    let mut socket = tokio::net::UnixStream::from_std(socket)?;
    for _ in 0..CALLS {
        let request = tokio_receive(&mut socket).await?;
        socket.write_all(request.reply().as_bytes()).await?;
    }
    Ok(())
}

async fn tokio_client(socket: UnixStream) -> Result<Figures> {
    socket.set_nonblocking(true)?;
    let mut socket = tokio::net::UnixStream::from_std(socket)?;
    let mut laps = Laps::new(CALLS);
    for number in &mut laps {
        socket.write_all(Message::new(number).as_bytes()).await?;
        tokio_receive(&mut socket).await?.check_reply(number);
    }
    Ok(laps.cost(1))
}
