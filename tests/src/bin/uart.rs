// SPDX-License-Identifier: MIT OR Apache-2.0

//! The 16550 driver of `examples/uart`.

use embedded_io_async::{Read, Write};
use futures_lite::future::poll_once;
use rustix::event::{EventfdFlags, eventfd};
use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use vsched::irq::Irq;
use vsched::{Priority, task};
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, shared};
use vsched_tests::kinds::{at, in_order};
use vsched_uart::registers::*;
use vsched_uart::{Config, Uart};

fn main() {
    harness::main(cases![
        an_idle_line_takes_an_interrupt_for_each_message,
        a_full_ring_loses_nothing,
        flush_waits_for_the_last_bit_of_a_slow_line,
        a_failed_device_fails_both_halves,
        a_bad_baud_rate_is_refused,
        the_hosts_bytes_come_back_through_two_processes.timeout(900);
        peers: server, busy
    ]);
}

/// Returns once all that is more urgent waits.
async fn settle() {
    at(4000).spawn(async {}).unwrap().await.unwrap();
}

fn loopback() -> Config {
    Config {
        loopback: true,
        ..Config::default()
    }
}

fn an_idle_line_takes_an_interrupt_for_each_message() {
    in_order(async {
        let mut uart = Uart::open(&loopback()).unwrap();
        let mut buffer = [0; 4];
        assert_eq!(uart.receiver.try_read(&mut buffer), 0);
        for round in 1..=5 {
            settle().await;
            uart.transmitter.write_all(b"ping").await.unwrap();
            uart.receiver.read_exact(&mut buffer[..1]).await.unwrap();
            assert_eq!(uart.receiver.try_read(&mut buffer[1..]), 3);
            assert_eq!(&buffer, b"ping");
            assert_eq!(uart.stats().unwrap().interrupts, round);
        }
    });
}

fn a_full_ring_loses_nothing() {
    const TEXT: &[u8; 15] = b"more than fits.";
    in_order(async {
        let ring_size = 4.try_into().unwrap();
        let mut uart = Uart::open(&Config {
            ring_size,
            ..loopback()
        })
        .unwrap();
        uart.transmitter.write_all(TEXT).await.unwrap();
        uart.transmitter.flush().await.unwrap();
        while uart.stats().unwrap().received < 4 {
            vsched::time::sleep(Duration::from_millis(1)).await;
        }
        // The copier must be asleep, though the FIFO is not empty.
        settle().await;
        assert_eq!(uart.stats().unwrap().received, 4);
        let mut text = [0; TEXT.len()];
        uart.receiver.read_exact(&mut text).await.unwrap();
        assert_eq!(&text, TEXT);
        assert_eq!(uart.stats().unwrap().overruns, 0);
    });
}

/// The transmitter of a 16550 whose line moves only when told to. QEMU's is never busy.
#[derive(Clone)]
struct SlowChip(Arc<(Mutex<Line>, OwnedFd)>);

#[derive(Default)]
struct Line {
    line_control: u8,
    enabled: u8,
    fifo: VecDeque<u8>,
    shifting: Option<u8>,
    wire: Vec<u8>,
    is_broken: bool,
}

impl SlowChip {
    fn start() -> (Self, Uart) {
        let line = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
        let irq = Irq::from_eventfd(line.try_clone().unwrap()).unwrap();
        let chip = Self(Arc::new((Mutex::default(), line)));
        (
            chip.clone(),
            Uart::start(chip, irq, &Config::default()).unwrap(),
        )
    }

    fn line(&self) -> std::sync::MutexGuard<'_, Line> {
        self.0.0.lock().unwrap()
    }

    fn interrupt(&self) {
        rustix::io::write(&self.0.1, &1_u64.to_ne_bytes()).unwrap();
    }

    /// One character's time passes.
    fn step(&self) {
        let mut line = self.line();
        let next = line.fifo.pop_front();
        let done = std::mem::replace(&mut line.shifting, next);
        line.wire.extend(done);
        let interrupts = next.is_some() && line.fifo.is_empty() && line.enabled & ON_ROOM != 0;
        drop(line);
        if interrupts {
            self.interrupt();
        }
    }
}

impl Registers for SlowChip {
    fn read(&self, offset: u8) -> io::Result<u8> {
        let line = self.line();
        match (offset, line.fifo.is_empty(), line.shifting) {
            _ if line.is_broken => Err(io::Error::other("unplugged")),
            (LINE_STATUS, true, None) => Ok(HAS_ROOM | IS_IDLE),
            (LINE_STATUS, true, _) => Ok(HAS_ROOM),
            (INTERRUPT_CAUSE, ..) => Ok(CAUSE_NONE),
            _ => Ok(0),
        }
    }

    fn write(&self, offset: u8, value: u8) -> io::Result<()> {
        let mut line = self.line();
        match offset {
            LINE_CONTROL => line.line_control = value,
            _ if line.line_control & DIVISOR_LATCH != 0 => {}
            INTERRUPT_ENABLE => line.enabled = value,
            DATA => line.fifo.push_back(value),
            _ => {}
        }
        assert!(line.fifo.len() <= FIFO_SIZE, "the transmit FIFO overflowed");
        Ok(())
    }
}

fn flush_waits_for_the_last_bit_of_a_slow_line() {
    in_order(async {
        let (chip, mut uart) = SlowChip::start();
        let text = Vec::from_iter(0..4 * FIFO_SIZE as u8);
        uart.transmitter.write_all(&text).await.unwrap();
        while chip.line().wire.len() < text.len() {
            assert!(
                poll_once(uart.transmitter.flush()).await.is_none(),
                "it flushed too soon"
            );
            settle().await;
            chip.step();
        }
        uart.transmitter.flush().await.unwrap();
        assert_eq!(chip.line().wire, text);
        // One for each refill.
        assert_eq!(uart.stats().unwrap().interrupts, 3);
    });
}

fn a_failed_device_fails_both_halves() {
    in_order(async {
        let (chip, mut uart) = SlowChip::start();
        uart.transmitter
            .write_all(&[0; 2 * FIFO_SIZE])
            .await
            .unwrap();
        let unplug = at(4000).spawn(async move {
            chip.line().is_broken = true;
            chip.interrupt();
        });
        let errors = [
            uart.transmitter.flush().await.unwrap_err(),
            uart.transmitter.write(b"x").await.unwrap_err(),
            uart.receiver.read(&mut [0]).await.unwrap_err(),
        ];
        assert_eq!(
            errors.map(|it| it.to_string()),
            ["the UART has failed: unplugged"; 3]
        );
        unplug.unwrap().await.unwrap();
    });
}

fn a_bad_baud_rate_is_refused() {
    in_order(async {
        for baud in [0, 1, 100_000, 230_400] {
            let error = Uart::open(&Config { baud, ..loopback() }).err().unwrap();
            assert!(
                error.to_string().contains("use a divisor of 115200"),
                "{error}"
            );
        }
    });
}

const BUSY_MEMBERS: usize = 2;

/// Each byte is two system calls in the guest and one on the host, so only one guest gets 1 MB.
/// A debug kernel would take hours for that.
fn total() -> u64 {
    if harness::cpus() == 1 && harness::slowness() == 1 {
        1 << 20
    } else {
        1 << 13
    }
}

fn server(args: &[String]) {
    let served = vsched::run(async {
        task::current().set_priority(Priority::new(30));
        vsched_uart::echo::serve(args[0].parse().unwrap()).await
    });
    served.unwrap().unwrap();
}

fn busy(args: &[String]) {
    let spins = &shared().words[args[0].parse::<usize>().unwrap()];
    let runtime = vsched::Runtime::builder().cpus([0]).build().unwrap();
    runtime.run(async {
        loop {
            spins.fetch_add(1, SeqCst);
        }
    })
}

fn the_hosts_bytes_come_back_through_two_processes() {
    let total = total();
    let spins = || {
        Vec::from_iter(
            shared().words[..BUSY_MEMBERS]
                .iter()
                .map(|it| it.load(SeqCst)),
        )
    };
    let _busy = Vec::from_iter((0..BUSY_MEMBERS).map(|index| Peer::start("busy", [index])));
    while spins().contains(&0) {
        std::thread::sleep(Duration::from_millis(10));
    }
    let (before, server) = (spins(), Peer::start("server", [total]));
    let stats = vsched::run(async {
        task::current().set_priority(Priority::new(20));
        let mut uart = Uart::open(&Config::default()).unwrap();
        let is_identical = vsched_uart::echo::relay(&mut uart, total).await.unwrap();
        assert!(is_identical, "the host got other bytes than it sent");
        uart.stats().unwrap()
    });
    let stats = stats.unwrap();
    server.join();
    println!("{stats:?}");
    // Beside the request and the verdict.
    assert_eq!((stats.sent, stats.received), (total + 10, total + 1));
    assert_eq!(stats.overruns, 0);
    // A slow host can cause one for each FIFO's worth.
    assert!((1..total / 10).contains(&stats.interrupts), "{stats:?}");
    assert!(
        before
            .iter()
            .zip(spins())
            .all(|(&before, after)| after > before)
    );
}
