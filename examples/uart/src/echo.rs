// SPDX-License-Identifier: MIT OR Apache-2.0

//! Bytes from the host pass through the driver's process and a server in another, and go back.
//!
//! The host's side is `scripts/uart-peer`.

use crate::Uart;
use embedded_io_async::{Read, Write};
use std::io;
use vsched::ipc::{Bytes, Client, Server};

const NAME: &str = "uart-echo";
const CHUNK: usize = 4096;
/// The most that a request to the host can name.
const MOST: u64 = 999_999_999;

type Chunk = Bytes<CHUNK>;

/// Answers each call with its own bytes, until `total` have passed.
pub async fn serve(mut total: u64) -> vsched::Result<()> {
    let mut server = Server::<Chunk, Chunk>::bind(NAME)?;
    while total > 0 {
        let request = server.recv().await?;
        let bytes = request.read()?;
        total = total.saturating_sub(bytes.len() as u64);
        request.reply(&bytes)?;
    }
    Ok(())
}

/// Asks the host for `total` random bytes, and sends it the server's answers.
///
/// Returns whether the host found them identical.
pub async fn relay(uart: &mut Uart, total: u64) -> io::Result<bool> {
    if total > MOST {
        let text = format!("the host sends at most {MOST} bytes at a time");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
    }
    let mut server = Client::<Chunk, Chunk>::connect(NAME).await?;
    uart.transmitter
        .write_all(format!("{total:09}\n").as_bytes())
        .await?;
    let (mut buffer, mut left) = ([0; CHUNK], total as usize);
    while left > 0 {
        let count = uart.receiver.read(&mut buffer[..left.min(CHUNK)]).await?;
        let answer = server.call(&buffer[..count]).await?;
        uart.transmitter.write_all(&answer).await?;
        left -= count;
    }
    uart.transmitter.flush().await?;
    uart.receiver.read(&mut buffer[..1]).await?;
    Ok(buffer[0] == b'=')
}
