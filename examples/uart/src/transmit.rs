// SPDX-License-Identifier: MIT OR Apache-2.0

//! From the writer, through a ring, to the transmit FIFO.

use crate::device::Device;
use crate::registers::*;
use embedded_io_async::{ErrorType, Write};
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Poll;

/// The transmitting half. Once it is dropped, its copier empties the ring and stops.
pub struct Transmitter {
    device: Arc<Device>,
    ring: piper::Writer,
    written: u64,
}

impl Transmitter {
    pub(crate) fn start(
        device: Arc<Device>,
        task: vsched::Builder,
        ring_size: usize,
    ) -> io::Result<Self> {
        let (reader, ring) = piper::pipe(ring_size);
        let mut copier = Copier {
            ring: reader,
            last: WakeFlusher(device.clone()),
        };
        task.name("uart-transmit")
            .spawn(async move { copier.run().await })?;
        Ok(Self {
            device,
            ring,
            written: 0,
        })
    }
}

impl ErrorType for Transmitter {
    type Error = io::Error;
}

impl Write for Transmitter {
    async fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.is_empty() && !poll_fn(|context| self.ring.poll(context)).await {
            return Err(self.device.stopped());
        }
        let count = self.ring.try_fill(bytes);
        self.written += count as u64;
        Ok(count)
    }

    /// Returns once the last bit has left: the ring, the FIFO and the shift register are all empty.
    async fn flush(&mut self) -> io::Result<()> {
        let device = &*self.device;
        poll_fn(|context| {
            device.flusher.register(context.waker());
            if device.sent.load(Acquire) == self.written {
                Poll::Ready(Ok(()))
            } else if self.ring.is_closed() {
                Poll::Ready(Err(device.stopped()))
            } else {
                Poll::Pending
            }
        })
        .await?;
        // The shift register has no interrupt.
        while !device.status(IS_IDLE)? {
            vsched::time::sleep(device.character_time).await;
        }
        Ok(())
    }
}

/// However it ends, it closes the ring and then wakes a flush, which finds that.
struct Copier {
    ring: piper::Reader,
    last: WakeFlusher,
}

struct WakeFlusher(Arc<Device>);

impl Drop for WakeFlusher {
    fn drop(&mut self) {
        self.0.flusher.wake();
    }
}

impl Copier {
    async fn run(&mut self) {
        let device = &self.last.0;
        if let Err(error) = copy(device, &mut self.ring).await {
            let _ = device.failure.set(error);
        }
    }
}

/// Fills the FIFO whenever it is empty. It takes an interrupt only if the line is slower than we are.
async fn copy(device: &Device, ring: &mut piper::Reader) -> io::Result<()> {
    while poll_fn(|context| ring.poll(context)).await {
        if !device.status(HAS_ROOM)? {
            device.enable(ON_ROOM, true)?;
            device.interrupt(HAS_ROOM).await?;
            device.enable(ON_ROOM, false)?;
        }
        let bytes = ring.peek_buf();
        let count = bytes.len().min(FIFO_SIZE);
        for &byte in &bytes[..count] {
            device.registers.write(DATA, byte)?;
        }
        ring.consume(count);
        device.sent.fetch_add(count as u64, Release);
        if ring.is_empty() {
            device.flusher.wake();
        }
        vsched::yield_now().await;
    }
    Ok(())
}
