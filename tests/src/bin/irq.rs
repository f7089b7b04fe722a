// SPDX-License-Identifier: MIT OR Apache-2.0

//! Interrupts, from an eventfd and from QEMU's `pci-serial` through UIO.

use futures_lite::future::poll_once;
use rustix::event::{EventfdFlags, eventfd};
use std::fs::{self, File};
use std::future::poll_fn;
use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;
use vsched::irq::Irq;
use vsched::task::Kind::Coroutine;
use vsched_tests::cases;
use vsched_tests::harness::{self, shared};
use vsched_tests::kinds::{KINDS, at, in_order, in_strict_order, start};
use vsched_tests::scene::{Spinner, spinner};
use vsched_uart::pci::Card;
use vsched_uart::registers::{self, DATA, INTERRUPT_ENABLE, ON_DATA, Registers};

const SPINNER: Spinner = Spinner(0);

fn main() {
    harness::main(cases![
        every_kind_of_task_is_woken,
        an_early_interrupt_and_a_burst_are_counted,
        a_registered_waker_is_woken_once,
        no_interrupt_is_lost_in_a_race,
        uio_counts_early_and_merged_interrupts,
        a_device_preempts_a_spinner_in_another_member,
        other_files_are_refused;
        peers: spinner
    ]);
}

/// An interrupt line, and what raises it.
fn line() -> (Irq, impl Fn() + Send) {
    let file = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
    let device = File::from(file.try_clone().unwrap());
    let raise = move || (&device).write_all(&1_u64.to_ne_bytes()).unwrap();
    (Irq::from_eventfd(file).unwrap(), raise)
}

fn every_kind_of_task_is_woken() {
    in_order(async {
        for kind in KINDS {
            let (irq, raise) = line();
            let waiter = start(kind, at(10), async move {
                shared().log.push_label("waits");
                match kind {
                    Coroutine => irq.wait().await.unwrap(),
                    _ => irq.blocking_wait().unwrap(),
                }
            });
            while shared().log.entries().len().is_multiple_of(2) {
                vsched::time::sleep(Duration::from_millis(1)).await;
            }
            assert!(!waiter.is_finished());
            raise();
            assert_eq!(waiter.await.unwrap(), 1);
            shared().log.push_label("woken");
        }
    });
}

fn an_early_interrupt_and_a_burst_are_counted() {
    in_order(async {
        let (irq, raise) = line();
        raise();
        assert_eq!(irq.wait().await.unwrap(), 1);
        assert!(poll_once(irq.wait()).await.is_none());
        (0..100).for_each(|_| raise());
        assert_eq!(irq.wait().await.unwrap(), 100);
        assert_eq!(irq.try_wait().unwrap(), 0);
        assert_eq!((irq.total(), irq.merged()), (101, 99));
    });
}

fn a_registered_waker_is_woken_once() {
    #[derive(Default)]
    struct Count(AtomicU64);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    in_order(async {
        let (irq, raise) = line();
        let count = Arc::new(Count::default());
        let waker = Waker::from(count.clone());
        // Less urgent work runs only once the events are handled.
        let wakes = async || {
            at(3000).spawn(async {}).unwrap().await.unwrap();
            count.0.load(SeqCst)
        };
        raise();
        irq.register_waker(&waker).unwrap();
        irq.register_waker(&waker).unwrap();
        assert_eq!(wakes().await, 0);
        for _ in 0..2 {
            raise();
            assert_eq!(wakes().await, 1);
        }
        assert_eq!(irq.try_wait().unwrap(), 3);
    });
}

/// The device answers each acknowledgement at once, so it races the task's next registration.
fn no_interrupt_is_lost_in_a_race() {
    const ROUNDS: u64 = 2000;
    let [raised, acknowledged] = [0, 1].map(|index| &shared().words[index]);
    vsched::run(async {
        let (irq, raise) = line();
        let device = std::thread::spawn(move || {
            for round in 1..=ROUNDS {
                raised.store(round, SeqCst);
                raise();
                while acknowledged.load(SeqCst) < round {
                    std::thread::yield_now();
                }
            }
        });
        for round in 1..=ROUNDS {
            let has_come = poll_fn(|context| {
                irq.register_waker(context.waker()).unwrap();
                if raised.load(SeqCst) == round {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            });
            match round % 4 {
                0 | 1 => has_come.await,
                _ => {
                    while irq.total() < round {
                        irq.wait().await.unwrap();
                    }
                }
            }
            acknowledged.store(round, SeqCst);
        }
        device.join().unwrap();
        irq.try_wait().unwrap();
        assert_eq!(irq.total(), ROUNDS);
    })
    .unwrap();
}

/// The card in loopback, where a byte sent interrupts until it is read.
fn card() -> (Card, Irq) {
    let card = Card::open().unwrap();
    registers::reset(&card, 115_200, true).unwrap();
    card.write(INTERRUPT_ENABLE, ON_DATA).unwrap();
    let irq = Irq::open(card.uio()).unwrap();
    (card, irq)
}

/// Has the card interrupt, and returns once Linux has counted that.
fn interrupt(card: &Card, irq: &Irq) {
    let name = card.uio().file_name().unwrap().to_str().unwrap();
    let count = || fs::read_to_string(format!("/sys/class/uio/{name}/event")).unwrap();
    let before = count();
    irq.unmask().unwrap();
    card.write(DATA, b'x').unwrap();
    while count() == before {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(card.read(DATA).unwrap(), b'x');
}

fn uio_counts_early_and_merged_interrupts() {
    in_order(async {
        let (card, earlier) = card();
        interrupt(&card, &earlier);
        let irq = Irq::open(card.uio()).unwrap();
        assert!(poll_once(irq.wait()).await.is_none());
        interrupt(&card, &irq);
        assert_eq!(irq.wait().await.unwrap(), 1);
        (0..5).for_each(|_| interrupt(&card, &irq));
        assert_eq!(irq.wait().await.unwrap(), 5);
        assert_eq!((irq.total(), irq.merged()), (6, 4));
        assert_eq!(earlier.try_wait().unwrap(), 7);
    });
}

fn a_device_preempts_a_spinner_in_another_member() {
    let runtime = in_strict_order().build().unwrap();
    let _entered = runtime.enter();
    let peer = SPINNER.start_peer(Coroutine, 100, 0);
    SPINNER.await_lap();
    for kind in KINDS {
        let (card, irq) = card();
        let card = Arc::new(card);
        let (device, (has_polled, polled)) = (card.clone(), std::sync::mpsc::channel());
        let driver = start(kind, at(10), async move {
            irq.unmask().unwrap();
            has_polled.send(()).unwrap();
            assert_eq!(irq.wait().await.unwrap(), 1);
            card.read(DATA).unwrap()
        });
        polled.recv().unwrap();
        SPINNER.await_lap();
        device.write(DATA, b'x').unwrap();
        assert_eq!(driver.join().unwrap(), b'x');
    }
    SPINNER.stop();
    peer.join();
}

fn other_files_are_refused() {
    in_order(async {
        let error = Irq::open("/dev/null").unwrap_err();
        assert!(error.to_string().contains("not a UIO device"), "{error}");
        let error = Irq::open("/dev/uio999").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert!(error.to_string().contains("/dev/uio999"), "{error}");
        let error = Irq::from_eventfd(rustix::pipe::pipe().unwrap().0).unwrap_err();
        assert!(error.to_string().contains("not an eventfd"), "{error}");
    });
}
