// SPDX-License-Identifier: MIT OR Apache-2.0

//! `stream`: messages go one way to another process, none lost. The sender
//! hands over each by itself. The cost of one, as the receiver sees it.

use std::io::{Read, Write};

use vsched::ipc::{Receiver, Sender};
use zerocopy::IntoBytes;

use super::runtimes::on_vsched_task;
use crate::Result;
use crate::iceoryx::End;
use crate::measure::{Figures, Laps};
use crate::message::Message;
use crate::process::Child;

/// Messages in flight at most: what a pipe holds by default.
pub const CAPACITY: u64 = 1_024;
pub const MESSAGES: u64 = 100 * CAPACITY;

/// Checks every message, then waits for the sender to end.
fn receiver(sender: Child, mut receive: impl FnMut(u64) -> Result<Message>) -> Result<Figures> {
    let mut laps = Laps::new(MESSAGES);
    for number in &mut laps {
        receive(number)?.check(number);
    }
    sender.join()?;
    Ok(laps.cost(1))
}

pub fn vsched() -> Result<Figures> {
    let sender = Child::fork(|| {
        on_vsched_task(async {
            let mut sender = Sender::<Message>::connect("stream").await?;
            for number in 0..MESSAGES {
                sender.send(&Message::new(number)).await?;
            }
            Ok(())
        })
    })?;
    let figures = on_vsched_task(async {
        let mut receiver = Receiver::<Message>::bind("stream", CAPACITY as usize)?;
        let mut laps = Laps::new(MESSAGES);
        for number in &mut laps {
            receiver.recv().await?.check(number);
        }
        Ok(laps.cost(1))
    })?;
    sender.join()?;
    Ok(figures)
}

/// Buffering the reads is slower: nearly every write wakes the reader.
pub fn pipe() -> Result<Figures> {
    let (mut reader, mut writer) = std::io::pipe()?;
    let sender = Child::fork(move || {
        Ok((0..MESSAGES)
            .try_for_each(|number| writer.write_all(Message::new(number).as_bytes()))?)
    })?;
    receiver(sender, |_| {
        let mut message = Message::default();
        reader.read_exact(message.as_mut_bytes())?;
        Ok(message)
    })
}

/// Batched by hand: the ends wake each other only when the queue is full or empty.
pub fn iceoryx2() -> Result<Figures> {
    let (end, sender) = End::fork(CAPACITY as usize, |end| {
        for number in 0..MESSAGES {
            end.send(Message::new(number))?;
            if ends_batch(number) {
                end.notify()?;
                end.wait()?;
            }
        }
        Ok(())
    })?;
    receiver(sender, |number| {
        if number % CAPACITY == 0 {
            end.wait()?;
        }
        let message = end.take()?;
        if ends_batch(number) {
            end.notify()?;
        }
        Ok(message)
    })
}

fn ends_batch(number: u64) -> bool {
    (number + 1).is_multiple_of(CAPACITY)
}
