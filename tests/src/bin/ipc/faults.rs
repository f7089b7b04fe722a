// SPDX-License-Identifier: MIT OR Apache-2.0

//! Peers that fork, overwrite a link or send nonsense.

use crate::common::*;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{fs, slice};

use vsched::ErrorKind;
use vsched::ipc::{Bytes, Client, Receiver, Sender, Server};
use vsched_tests::kinds::in_order_at;
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

pub fn forker(_: &[String]) {
    run(async {
        let mut sender = Sender::<u64>::connect(NAME).await.unwrap();
        // SAFETY: glibc's malloc survives a fork, and the child takes no other lock.
        if unsafe { libc::fork() } == 0 {
            let is_refused = kind(sender.try_send(&0)) == ErrorKind::ShutDown;
            drop(sender);
            STAGE.set(1 + u64::from(is_refused));
            loop {
                std::thread::park();
            }
        }
        reach(1).await;
        sender.send(&7).await.unwrap();
        std::process::exit(0)
    })
}

pub fn a_death_is_seen_though_a_child_lives() {
    let peer = start("forker");
    run(async {
        let mut receiver = Receiver::<u64>::bind(NAME, 1).unwrap();
        assert_eq!(receiver.recv().await.unwrap(), 7);
        assert_eq!(kind(receiver.recv().await), ErrorKind::PeerGone);
    });
    assert_eq!(STAGE.get(), 2);
    peer.join();
}

/// The first page of each link that this process has mapped, until that is closed.
fn link_memory() -> Vec<&'static [AtomicU64]> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let page = |line: &str| {
        let start = usize::from_str_radix(line.split('-').next().unwrap(), 16).unwrap();
        // SAFETY: The page is mapped and writable, and the callers keep its link open.
        unsafe { slice::from_raw_parts(start as *const AtomicU64, 512) }
    };
    maps.lines()
        .filter(|line| line.contains("[vsched link]"))
        .map(page)
        .collect()
}

fn scribble() {
    let words = link_memory().into_iter().flatten();
    words.for_each(|word| word.store(0x5555_5555_5555_5555, SeqCst));
}

pub fn scribbling_is_an_error() {
    in_order_at(10, async {
        let mut receiver = Receiver::<Bytes<16>>::bind(NAME, 2).unwrap();
        let mut sender = Sender::<Bytes<16>>::connect(NAME).await.unwrap();
        scribble();
        assert_eq!(kind(sender.send(b"count").await), ErrorKind::Corrupt);
        assert_eq!(kind(receiver.recv().await), ErrorKind::Corrupt);

        // Here the receiver already knows of the second message, and only its length is wrong.
        sender = Sender::connect(NAME).await.unwrap();
        sender.send(b"first").await.unwrap();
        sender.send(b"second").await.unwrap();
        assert_eq!(receiver.recv().await.unwrap(), b"first");
        scribble();
        assert_eq!(kind(receiver.recv().await), ErrorKind::Corrupt);
        assert_eq!(kind(sender.send(b"cut off").await), ErrorKind::PeerGone);

        sender = Sender::connect(NAME).await.unwrap();
        sender.send(b"anew").await.unwrap();
        assert_eq!(receiver.recv().await.unwrap(), b"anew");

        let mut server = Server::<u64, u64>::bind("server").unwrap();
        let mut client = Client::<u64, u64>::connect("server").await.unwrap();
        abandon(client.call(&0)).await;
        scribble();
        assert_eq!(kind(client.call(&0).await), ErrorKind::Corrupt);
        assert_eq!(kind(server.recv().await), ErrorKind::Corrupt);
    });
}

pub fn random_scribbling_is_survived() {
    run(async {
        let mut random = fastrand::Rng::with_seed(1);
        let mut errors = 0;
        for _ in 0..40 {
            let mut receiver = Receiver::<Bytes<16>>::bind(NAME, 3).unwrap();
            let mut sender = Sender::<Bytes<16>>::connect(NAME).await.unwrap();
            let memory = link_memory()[0];
            for _ in 0..100 {
                let value = random.u64(..1 << 31) >> random.u32(..32);
                memory[random.usize(..60)].store(value, SeqCst);
                let sent = sender.try_send(b"message").map(drop);
                let received = receiver
                    .try_recv()
                    .map(|it| assert!(it.unwrap_or_default().len() <= 16));
                if let Err(error) = sent.and(received) {
                    assert_eq!(error.kind(), ErrorKind::Corrupt);
                    errors += 1;
                    break;
                }
            }
        }
        assert!(errors > 10, "only {errors} links failed");
    });
}

#[derive(Debug, Immutable, IntoBytes, PartialEq, TryFromBytes)]
#[repr(u8)]
enum Switch {
    Off,
    On,
}

pub fn an_invalid_value_is_an_error() {
    run(async {
        let mut receiver = Receiver::<Switch>::bind(NAME, 3).unwrap();
        let mut sender = Sender::<Switch>::connect(NAME).await.unwrap();
        sender.send(&Switch::On).await.unwrap();
        sender.send_with(|draft| draft.set(0, &2u8)).await.unwrap();
        sender.send(&Switch::Off).await.unwrap();
        assert_eq!(receiver.recv().await.unwrap(), Switch::On);
        assert_eq!(kind(receiver.recv().await), ErrorKind::Corrupt);
        assert_eq!(receiver.recv().await.unwrap(), Switch::Off);
    });
}
