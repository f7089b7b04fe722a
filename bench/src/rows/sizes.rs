// SPDX-License-Identifier: MIT OR Apache-2.0

//! `call-8` to `call-1m`: a request of `SIZE` bytes goes from the client's own buffer to the
//! server's, and its last word comes back. In `in-place-8` and `in-place-1m` it stays in shared
//! memory, and only that word is touched. The cost of a round trip.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use rustix::thread::futex::Flags;
use vsched::ipc::{Bytes, Client, Draft, Server, View};
use zerocopy::{FromZeros, IntoBytes};

use super::runtimes::on_vsched_task;
use crate::Result;
use crate::futex::Side;
use crate::measure::{Figures, Laps};
use crate::process::{self, Child};

const WORD: usize = size_of::<u64>();

const fn calls(size: usize) -> u64 {
    if size > 1 << 16 { 100 } else { 5_000 }
}

/// A process's own copy of a request.
struct Buffer(Vec<u64>);

impl Buffer {
    fn new(size: usize) -> Self {
        Self(vec![0; size / WORD])
    }

    fn last(&mut self) -> &mut u64 {
        self.0.last_mut().expect("a request has a word")
    }

    fn numbered(&mut self, number: u64) -> &[u8] {
        *self.last() = number;
        self.0.as_bytes()
    }
}

/// `write` makes the request of a number, and `read` finds that number again.
fn vsched_calls<const SIZE: usize>(
    calls: u64,
    mut write: impl FnMut(u64, &mut Draft<'_>) -> vsched::Result<()> + Send + 'static,
    mut read: impl FnMut(View<'_>) -> vsched::Result<u64> + Send + 'static,
) -> Result<Figures> {
    let _server = Child::fork(|| {
        on_vsched_task(async move {
            let mut server = Server::<Bytes<SIZE>, u64>::bind("sizes")?;
            let mut request = server.recv().await?;
            loop {
                let number = read(request.view()?)?;
                request = request.reply_then_recv(&number).await?;
            }
        })
    })?;
    on_vsched_task(async move {
        let mut client = Client::<Bytes<SIZE>, u64>::connect("sizes").await?;
        let mut laps = Laps::new(calls);
        for number in &mut laps {
            let call = client.call_with(|draft| write(number, draft), |view| view.get::<u64>(0));
            assert_eq!(call.await??, number);
        }
        Ok(laps.cost(1))
    })
}

pub fn vsched<const SIZE: usize>() -> Result<Figures> {
    let (mut sent, mut received) = (Buffer::new(SIZE), Buffer::new(SIZE));
    vsched_calls::<SIZE>(
        calls(SIZE),
        move |number, draft| draft.write_at(0, sent.numbered(number)),
        move |view| {
            view.read_at(0, received.0.as_mut_bytes())?;
            Ok(*received.last())
        },
    )
}

pub fn vsched_in_place<const SIZE: usize>() -> Result<Figures> {
    vsched_calls::<SIZE>(
        calls(WORD),
        |number, draft| draft.set(SIZE - WORD, &number),
        |view| view.get(SIZE - WORD),
    )
}

/// The pipe holds a whole request.
pub fn pipe<const SIZE: usize>() -> Result<Figures> {
    let (mut requests, mut to_server) = std::io::pipe()?;
    let (mut replies, mut to_client) = std::io::pipe()?;
    rustix::pipe::fcntl_setpipe_size(&to_server, SIZE)?;
    let _server = Child::fork(move || {
        let mut received = Buffer::new(SIZE);
        loop {
            requests.read_exact(received.0.as_mut_bytes())?;
            to_client.write_all(received.last().as_bytes())?;
        }
    })?;
    let (mut sent, mut reply, mut laps) = (Buffer::new(SIZE), 0, Laps::new(calls(SIZE)));
    for number in &mut laps {
        to_server.write_all(sent.numbered(number))?;
        replies.read_exact(reply.as_mut_bytes())?;
        assert_eq!(number, reply);
    }
    Ok(laps.cost(1))
}

/// The words that are touched. The rest of a request would cost nothing.
#[derive(FromZeros)]
struct Mailbox {
    turn: AtomicU32,
    request: AtomicU64,
    reply: AtomicU64,
}

pub fn futex_in_place() -> Result<Figures> {
    let mailbox: &Mailbox = process::shared()?;
    let [caller, callee] = Side::pair(&mailbox.turn, Flags::empty());
    let _server = Child::fork(|| {
        loop {
            callee.wait()?;
            mailbox.reply.store(mailbox.request.load(Relaxed), Relaxed);
            callee.pass()?;
        }
    })?;
    let mut laps = Laps::new(calls(WORD));
    for number in &mut laps {
        mailbox.request.store(number, Relaxed);
        caller.pass()?;
        caller.wait()?;
        assert_eq!(mailbox.reply.load(Relaxed), number);
    }
    Ok(laps.cost(1))
}
