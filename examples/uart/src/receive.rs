// SPDX-License-Identifier: MIT OR Apache-2.0

//! From the receive FIFO, through a ring, to the reader.

use crate::device::Device;
use crate::registers::*;
use embedded_io_async::{ErrorType, Read, ReadReady};
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use vsched::JoinHandle;

/// The empty polls after a full FIFO, which is a sign of load, before it turns to interrupts again.
const PATIENCE: u32 = 16;

/// The receiving half. Dropping it stops its copier.
pub struct Receiver {
    pub(crate) device: Arc<Device>,
    ring: piper::Reader,
    copier: JoinHandle<()>,
}

impl Receiver {
    pub(crate) fn start(
        device: Arc<Device>,
        task: vsched::Builder,
        ring_size: usize,
    ) -> io::Result<Self> {
        let (ring, mut writer) = piper::pipe(ring_size);
        let shared = device.clone();
        let copier = task.name("uart-receive").spawn(async move {
            if let Err(error) = copy(&shared, &mut writer).await {
                let _ = shared.failure.set(error);
            }
        })?;
        Ok(Self {
            device,
            ring,
            copier,
        })
    }

    /// Takes what the ring holds, which may be nothing. It neither waits nor touches the device.
    pub fn try_read(&mut self, buffer: &mut [u8]) -> usize {
        self.ring.try_drain(buffer)
    }
}

impl ErrorType for Receiver {
    type Error = io::Error;
}

impl Read for Receiver {
    async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !buffer.is_empty() && !poll_fn(|context| self.ring.poll(context)).await {
            return Err(self.device.stopped());
        }
        Ok(self.try_read(buffer))
    }
}

impl ReadReady for Receiver {
    fn read_ready(&mut self) -> io::Result<bool> {
        Ok(!self.ring.is_empty() || self.ring.is_closed())
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.copier.abort();
    }
}

/// As in NAPI: an interrupt masks the line and starts a run of polls, each with a budget, and the
/// line is unmasked only once they find nothing.
async fn copy(device: &Device, ring: &mut piper::Writer) -> io::Result<()> {
    let _quiet = Quiet(device);
    let mut patience = 0;
    loop {
        // With nowhere to put the bytes, their interrupt would come for ever.
        device.enable(ON_DATA, !ring.is_full())?;
        if !poll_fn(|context| ring.poll(context)).await {
            return Ok(());
        }
        device.enable(ON_DATA, true)?;
        let count = drain(device, ring.write_buf(TRIGGER_LEVEL))?;
        if count > 0 {
            device.received.fetch_add(count as u64, Relaxed);
            ring.produced(count);
        }
        match (count, patience) {
            (TRIGGER_LEVEL, _) => patience = PATIENCE,
            (0, 0) => device.interrupt(HAS_DATA).await?,
            (0, _) => patience -= 1,
            _ => {}
        }
        vsched::yield_now().await;
    }
}

/// Moves what the FIFO holds to `room`, which takes at most `TRIGGER_LEVEL` bytes.
fn drain(device: &Device, room: &mut [u8]) -> io::Result<usize> {
    let has_burst = device.has_burst()?;
    for (count, byte) in room.iter_mut().enumerate() {
        if !has_burst && !device.status(HAS_DATA)? {
            return Ok(count);
        }
        *byte = device.registers.read(DATA)?;
    }
    Ok(room.len())
}

/// Turns the receiver's interrupt off when its copier ends, since the transmitter may go on.
struct Quiet<'a>(&'a Device);

impl Drop for Quiet<'_> {
    fn drop(&mut self) {
        let _ = self.0.enable(ON_DATA, false);
    }
}
