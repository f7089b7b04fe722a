// SPDX-License-Identifier: MIT OR Apache-2.0

//! The other ends and forms of `vsched::ipc`, each between two processes.
//!
//! | Row | The cost of |
//! | --- | --- |
//! | `call-thread`, `call-green` | `call`, with `blocking_call`, `blocking_recv` and `reply` |
//! | `call-clients` | `call`, from 100 clients of one process in turn |
//! | `stream-thread` | `stream`, with `blocking_send` and `blocking_recv` |
//! | `ping`, `ping-thread` | a round trip through two channels |
//! | `event`, `event-thread` | a round trip through two events |
//! | `connect` | a new client's first call, and its end |

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::event::EventfdFlags;
use vsched::ipc::{Client, Event, Notifier, Receiver, Sender, Server};
use zerocopy::IntoBytes;

use super::files::{give, pair, take};
use super::runtimes::{Blocks, Thread, on_vsched_task};
use super::stream;
use crate::Result;
use crate::measure::{Figures, Laps};
use crate::message::Message;
use crate::process::Child;

const TRIPS: u64 = 10_000;
const CLIENTS: usize = 100;
const CONNECTIONS: u64 = 200;

fn blocking<Kind: Blocks, T: Send + 'static>(
    main: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    on_vsched_task(async { Kind::spawn(main).await? })
}

/// The cost of a `trip`, which is given its number.
fn trips(count: u64, trip: impl FnMut(u64) -> Result) -> Result<Figures> {
    let mut laps = Laps::new(count);
    laps.try_for_each(trip)?;
    Ok(laps.cost(1))
}

pub fn vsched_call<Kind: Blocks>() -> Result<Figures> {
    let _server = Child::fork(|| {
        blocking::<Kind, _>(|| {
            let mut server = Server::<Message, Message>::bind("call")?;
            loop {
                let request = server.blocking_recv()?;
                let reply = request.read()?.reply();
                request.reply(&reply)?;
            }
        })
    })?;
    blocking::<Kind, _>(|| {
        let mut client = Client::<Message, Message>::blocking_connect("call")?;
        trips(TRIPS, |number| {
            let reply = client.blocking_call(&Message::new(number))?;
            reply.check_reply(number);
            Ok(())
        })
    })
}

fn server() -> Result<Child> {
    Child::fork(|| {
        on_vsched_task(async {
            let mut server = Server::<Message, Message>::bind("call")?;
            Err(server.serve(|request| request.reply()).await.into())
        })
    })
}

async fn call(client: &mut Client<Message, Message>, number: u64) -> Result {
    let reply = client.call(&Message::new(number)).await?;
    reply.check_reply(number);
    Ok(())
}

pub fn vsched_clients() -> Result<Figures> {
    let _server = server()?;
    on_vsched_task(async {
        let mut clients = Vec::new();
        for _ in 0..CLIENTS {
            clients.push(Client::connect("call").await?);
        }
        let mut laps = Laps::new(TRIPS);
        for number in &mut laps {
            call(&mut clients[number as usize % CLIENTS], number).await?;
        }
        Ok(laps.cost(1))
    })
}

pub fn vsched_connect() -> Result<Figures> {
    let _server = server()?;
    on_vsched_task(async {
        let mut laps = Laps::new(CONNECTIONS);
        for number in &mut laps {
            call(&mut Client::connect("call").await?, number).await?;
        }
        Ok(laps.cost(1))
    })
}

pub fn socket_connect() -> Result<Figures> {
    let address = SocketAddr::from_abstract_name("vsched-bench")?;
    let listener = UnixListener::bind_addr(&address)?;
    let mut message = Message::default();
    let _server = Child::fork(move || {
        loop {
            let (mut socket, _) = listener.accept()?;
            socket.read_exact(message.as_mut_bytes())?;
            socket.write_all(message.reply().as_bytes())?;
        }
    })?;
    trips(CONNECTIONS, |number| {
        let mut socket = UnixStream::connect_addr(&address)?;
        socket.write_all(Message::new(number).as_bytes())?;
        socket.read_exact(message.as_mut_bytes())?;
        message.check_reply(number);
        Ok(())
    })
}

pub fn vsched_stream_thread() -> Result<Figures> {
    let _sender = Child::fork(|| {
        blocking::<Thread, _>(|| {
            let mut sender = Sender::<Message>::blocking_connect("stream")?;
            let mut messages = (0..stream::MESSAGES).map(Message::new);
            Ok(messages.try_for_each(|message| sender.blocking_send(&message))?)
        })
    })?;
    blocking::<Thread, _>(|| {
        let mut receiver = Receiver::<Message>::bind("stream", stream::CAPACITY as usize)?;
        trips(stream::MESSAGES, |number| {
            receiver.blocking_recv()?.check(number);
            Ok(())
        })
    })
}

async fn channels(mine: &str, theirs: &str) -> Result<(Receiver<Message>, Sender<Message>)> {
    Ok((Receiver::bind(mine, 16)?, Sender::connect(theirs).await?))
}

pub fn vsched_ping() -> Result<Figures> {
    let _other = Child::fork(|| {
        on_vsched_task(async {
            let (mut input, mut output) = channels("ping", "pong").await?;
            for _ in 0..TRIPS {
                output.send(&input.recv().await?.reply()).await?;
            }
            std::future::pending().await
        })
    })?;
    on_vsched_task(async {
        let (mut input, mut output) = channels("pong", "ping").await?;
        let mut laps = Laps::new(TRIPS);
        for number in &mut laps {
            output.send(&Message::new(number)).await?;
            input.recv().await?.check_reply(number);
        }
        Ok(laps.cost(1))
    })
}

pub fn vsched_ping_thread() -> Result<Figures> {
    let _other = Child::fork(|| {
        blocking::<Thread, _>(|| {
            let (mut input, mut output) = vsched::block_on(channels("ping", "pong"))?;
            for _ in 0..TRIPS {
                output.blocking_send(&input.blocking_recv()?.reply())?;
            }
            vsched::block_on(std::future::pending())
        })
    })?;
    blocking::<Thread, _>(|| {
        let (mut input, mut output) = vsched::block_on(channels("pong", "ping"))?;
        trips(TRIPS, |number| {
            output.blocking_send(&Message::new(number))?;
            input.blocking_recv()?.check_reply(number);
            Ok(())
        })
    })
}

async fn events(mine: &str, theirs: &str) -> Result<(Event, Notifier)> {
    Ok((Event::bind(mine)?, Notifier::connect(theirs).await?))
}

pub fn vsched_event() -> Result<Figures> {
    let _other = Child::fork(|| {
        on_vsched_task(async {
            let (mut input, mut output) = events("ping", "pong").await?;
            for _ in 0..TRIPS {
                input.wait().await?;
                output.notify()?;
            }
            std::future::pending().await
        })
    })?;
    on_vsched_task(async {
        let (mut input, mut output) = events("pong", "ping").await?;
        let mut laps = Laps::new(TRIPS);
        for _ in &mut laps {
            output.notify()?;
            assert_eq!(input.wait().await?, 1);
        }
        Ok(laps.cost(1))
    })
}

pub fn vsched_event_thread() -> Result<Figures> {
    let _other = Child::fork(|| {
        blocking::<Thread, _>(|| {
            let (mut input, mut output) = vsched::block_on(events("ping", "pong"))?;
            for _ in 0..TRIPS {
                input.blocking_wait()?;
                output.notify()?;
            }
            vsched::block_on(std::future::pending())
        })
    })?;
    blocking::<Thread, _>(|| {
        let (mut input, mut output) = vsched::block_on(events("pong", "ping"))?;
        trips(TRIPS, |_| {
            output.notify()?;
            assert_eq!(input.blocking_wait()?, 1);
            Ok(())
        })
    })
}

pub fn eventfd() -> Result<Figures> {
    let [ping, pong] = &pair(EventfdFlags::empty())?;
    let _other = Child::fork(|| {
        loop {
            give(pong, take(ping)?)?;
        }
    })?;
    trips(TRIPS, |number| {
        give(ping, number)?;
        assert_eq!(take(pong)?, number);
        Ok(())
    })
}
