// SPDX-License-Identifier: MIT OR Apache-2.0

//! The 16550's registers, and the bits of them that the driver uses.

use std::io;

/// A way to reach the eight registers.
pub trait Registers: Send + Sync + 'static {
    /// Reads the register at `offset`.
    fn read(&self, offset: u8) -> io::Result<u8>;
    /// Writes the register at `offset`.
    fn write(&self, offset: u8, value: u8) -> io::Result<()>;
}

/// The bytes that each FIFO holds.
pub const FIFO_SIZE: usize = 16;

/// The receive FIFO when read, and the transmit FIFO when written.
pub const DATA: u8 = 0;

/// Which causes interrupt.
pub const INTERRUPT_ENABLE: u8 = 1;
/// The receive FIFO has reached [`TRIGGER_LEVEL`], or has held less for four characters' time.
pub const ON_DATA: u8 = 0x01;
/// The transmit FIFO has emptied.
pub const ON_ROOM: u8 = 0x02;

/// The most urgent cause that is pending. Reading [`CAUSE_ROOM`] from it clears that.
pub const INTERRUPT_CAUSE: u8 = 2;
pub(crate) const CAUSE_MASK: u8 = 0x0f;
/// No cause is pending.
pub const CAUSE_NONE: u8 = 0x01;
/// See [`ON_ROOM`].
pub const CAUSE_ROOM: u8 = 0x02;
pub(crate) const CAUSE_TRIGGER_LEVEL: u8 = 0x04;

const FIFO_CONTROL: u8 = 2;
const EMPTY_FIFOS_TRIGGER_AT_14: u8 = 0xc7;
/// The bytes in the receive FIFO at which it interrupts at once.
pub const TRIGGER_LEVEL: usize = 14;

/// The shape of a character.
pub const LINE_CONTROL: u8 = 3;
/// Puts the divisor in the place of [`DATA`] and [`INTERRUPT_ENABLE`].
pub const DIVISOR_LATCH: u8 = 0x80;
const FRAME_8N1: u8 = 0x03;

const MODEM_CONTROL: u8 = 4;
const DTR_RTS_AND_INTERRUPT_GATE: u8 = 0x0b;
const LOOPBACK: u8 = 0x10;

/// The state of the FIFOs. Reading it clears [`OVERRUN`].
pub const LINE_STATUS: u8 = 5;
/// The receive FIFO is not empty.
pub const HAS_DATA: u8 = 0x01;
/// A byte came while the receive FIFO was full.
pub const OVERRUN: u8 = 0x02;
/// The transmit FIFO is empty.
pub const HAS_ROOM: u8 = 0x20;
/// So is the shift register behind it: the last bit has left.
pub const IS_IDLE: u8 = 0x40;

/// Sets 8 bits, no parity and 1 stop bit at `baud`, with empty FIFOs and no interrupts.
///
/// With `loopback`, what is sent is received and stays off the wire.
pub fn reset(registers: &dyn Registers, baud: u32, loopback: bool) -> io::Result<()> {
    const FASTEST: u32 = 115_200;

    let divides = FASTEST.checked_rem(baud) == Some(0);
    let divisor = divides
        .then(|| u16::try_from(FASTEST / baud).ok())
        .flatten();
    let [low, high] = divisor.map(u16::to_le_bytes).ok_or_else(|| {
        let text = format!("a 16550 cannot run at {baud} baud: use a divisor of {FASTEST}, from 2");
        io::Error::new(io::ErrorKind::InvalidInput, text)
    })?;
    let loopback = if loopback { LOOPBACK } else { 0 };
    [
        (LINE_CONTROL, DIVISOR_LATCH),
        (DATA, low),
        (INTERRUPT_ENABLE, high),
        (LINE_CONTROL, FRAME_8N1),
        (INTERRUPT_ENABLE, 0),
        (MODEM_CONTROL, DTR_RTS_AND_INTERRUPT_GATE | loopback),
        (FIFO_CONTROL, EMPTY_FIFOS_TRIGGER_AT_14),
    ]
    .into_iter()
    .try_for_each(|(offset, value)| registers.write(offset, value))
}
