// SPDX-License-Identifier: MIT OR Apache-2.0

//! Channels.

use crate::common::*;
use std::future::pending;
use std::time::Duration;

use vsched::ipc::{self, Bytes, Client, Event, Notifier, Receiver, Sender, Server};
use vsched::{ErrorKind, time};
use vsched_tests::harness::{Peer, Signal};
use vsched_tests::kinds::in_order_at;
use vsched_tests::parties::until;
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, PartialEq)]
#[repr(C)]
struct Numbered {
    sender: u32,
    number: u32,
}

const MESSAGES: u32 = 500;

pub fn sender(args: &[String]) {
    let index = args[0].parse().unwrap();
    blocking(KINDS[index as usize], move || {
        STAGE.bump();
        let mut sender = Sender::<Numbered>::blocking_connect(NAME).unwrap();
        for number in 0..MESSAGES {
            sender
                .blocking_send(&Numbered {
                    sender: index,
                    number,
                })
                .unwrap();
        }
    });
}

async fn receive_from(receiver: &mut Receiver<Numbered>, senders: usize) {
    let mut next = vec![0; senders];
    while next != vec![MESSAGES; senders] {
        match receiver.recv().await {
            Ok(message) => {
                assert_eq!(message.number, next[message.sender as usize]);
                next[message.sender as usize] += 1;
            }
            // One may be done before the next has started.
            Err(error) => assert_eq!(error.kind(), ErrorKind::PeerGone),
        }
    }
    assert_eq!(kind(receiver.recv().await), ErrorKind::PeerGone);
}

pub fn senders_of_every_kind_lose_nothing() {
    run(async {
        let mut receiver = Receiver::bind(NAME, 7).unwrap();
        let peers = [0, 1, 2, 3].map(|index| Peer::start("sender", [index]));
        receive_from(&mut receiver, peers.len()).await;
        peers.into_iter().for_each(Peer::join);
    });
}

pub fn a_sender_may_start_first() {
    let peer = Peer::start("sender", [0]);
    run(async {
        reach(1).await;
        time::sleep(Duration::from_millis(50)).await;
        receive_from(&mut Receiver::bind(NAME, 1).unwrap(), 1).await;
    });
    peer.join();
}

pub fn a_full_channel_makes_the_sender_wait() {
    in_order_at(10, async {
        let mut receiver = Receiver::<u64>::bind(NAME, 3).unwrap();
        let mut sender = Sender::<u64>::connect(NAME).await.unwrap();
        assert_eq!(receiver.try_recv().unwrap(), None);
        let accepted = [0, 1, 2, 99].map(|number| sender.try_send(&number).unwrap());
        assert_eq!(accepted, [true, true, true, false]);
        abandon(sender.send(&98)).await;
        let waiter = spawn_at(5, async move { sender.send(&3).await.unwrap() });
        assert!(!waiter.is_finished());
        assert_eq!(receiver.try_recv().unwrap(), Some(0));
        assert!(waiter.is_finished());
        for number in 1..=3 {
            assert_eq!(receiver.blocking_recv().unwrap(), number);
        }
        assert_eq!(kind(receiver.recv().await), ErrorKind::PeerGone);
    });
}

/// Nothing here ever waits, so no event has its turn.
pub fn senders_take_turns() {
    in_order_at(10, async {
        let mut receiver = Receiver::<u8>::bind(NAME, 8).unwrap();
        let mut busy = Sender::<u8>::connect(NAME).await.unwrap();
        assert!(busy.try_send(&0).unwrap());
        assert_eq!(receiver.try_recv().unwrap(), Some(0));
        let mut late = Sender::<u8>::connect(NAME).await.unwrap();
        assert!(late.try_send(&1).unwrap());
        let is_heard = (0..200).any(|_| {
            while busy.try_send(&0).unwrap() {}
            receiver.try_recv().unwrap() == Some(1)
        });
        assert!(is_heard);
    });
}

pub fn receiver(_: &[String]) {
    in_order_at(5, async {
        let mut receiver = Receiver::<u64>::bind(NAME, 8).unwrap();
        while let Ok(number) = receiver.recv().await {
            COUNTER.set(number);
        }
    });
}

pub fn an_urgent_receiver_preempts_its_sender() {
    let peer = start("receiver");
    in_order_at(10, async {
        let mut sender = Sender::<u64>::connect(NAME).await.unwrap();
        sender.send(&1).await.unwrap();
        until(|| COUNTER.get() == 1).await;
        for number in 2..100 {
            sender.send(&number).await.unwrap();
            assert_eq!(COUNTER.get(), number);
        }
    });
    peer.join();
}

pub fn spinning_sender(_: &[String]) {
    run(async {
        let mut sender = Sender::<u64>::connect(NAME).await.unwrap();
        for number in 1..=10 {
            sender.send(&number).await.unwrap();
            spin_to(number);
        }
    });
}

pub fn a_sender_that_spins_is_heard() {
    let peer = start("spinning_sender");
    run(async {
        let mut receiver = Receiver::<u64>::bind(NAME, 8).unwrap();
        for number in 1..=10 {
            assert_eq!(receiver.recv().await.unwrap(), number);
            STAGE.set(number);
        }
    });
    peer.join();
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251 + len) as u8).collect()
}

pub fn slices_of_every_size_arrive() {
    run(async {
        let mut receiver = Receiver::<Bytes<LARGE>>::bind(NAME, 2).unwrap();
        let mut sender = Sender::<Bytes<LARGE>>::connect(NAME).await.unwrap();
        for len in (0..20).chain([4095, 4096, 4097, LARGE, 1]) {
            sender.send(&pattern(len)).await.unwrap();
            assert!(
                receiver.recv().await.unwrap() == pattern(len),
                "{len} bytes"
            );
        }
        assert_eq!(
            kind(sender.send(&vec![0; LARGE + 1]).await),
            ErrorKind::InvalidInput
        );
        assert_eq!(receiver.try_recv().unwrap(), None);
    });
}

pub fn large_messages_are_used_in_place() {
    const LAST: usize = LARGE - 8;
    run(async {
        let mut receiver = Receiver::<[u8; LARGE]>::bind(NAME, 1).unwrap();
        let mut sender = Sender::<[u8; LARGE]>::connect(NAME).await.unwrap();
        sender.send_with(|draft| draft.set(3, &7u64)).await.unwrap();
        let seen = receiver.recv_with(|view| {
            (
                view.len(),
                view.get::<u64>(3).unwrap(),
                kind(view.get::<u64>(LAST + 1)),
            )
        });
        assert_eq!(seen.await.unwrap(), (LARGE, 7, ErrorKind::InvalidInput));

        let mut server = Server::<Bytes<LARGE>, Bytes<LARGE>>::bind("server").unwrap();
        let mut client = Client::<Bytes<LARGE>, Bytes<LARGE>>::connect("server")
            .await
            .unwrap();
        let serving = vsched::spawn(async move {
            let request = server.recv().await?;
            request.reply_with(|view, draft| draft.set(8, &(view.get::<u64>(LAST)? + 1)))
        });
        let reply = client.call_with(
            |draft| draft.set(LAST, &41u64),
            |view| (view.len(), view.get::<u64>(8).unwrap()),
        );
        assert_eq!(reply.await.unwrap(), (16, 42));
        serving.await.unwrap().unwrap();
    });
}

mod elsewhere {
    use super::*;

    #[derive(FromBytes, Immutable, IntoBytes)]
    #[repr(C)]
    pub struct Numbered(u32, u32);
}

pub fn another_type_is_refused() {
    in_order_at(10, async {
        let early = spawn_at(5, Sender::<u64>::connect(NAME));
        let _receiver = Receiver::<Numbered>::bind(NAME, 1).unwrap();
        let error = early.await.unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Incompatible);
        assert!(error.to_string().contains("a channel of u64"), "{error}");
        let kinds = [
            kind(Sender::<[u32; 2]>::connect(NAME).await),
            kind(Sender::<Bytes<8>>::connect(NAME).await),
            kind(Client::<Numbered, ()>::connect(NAME).await),
            kind(Notifier::connect(NAME).await),
            kind(ipc::join(NAME).await),
        ];
        assert_eq!(kinds, [ErrorKind::Incompatible; 5]);
        Sender::<elsewhere::Numbered>::connect(NAME).await.unwrap();
    });
}

pub fn bad_arguments_are_refused() {
    assert_eq!(kind(Event::bind(NAME)), ErrorKind::ShutDown);
    let mut survivor = run(async {
        for name in ["", "a\0b", &"n".repeat(64)] {
            assert_eq!(kind(Event::bind(name)), ErrorKind::InvalidInput);
            assert_eq!(kind(Notifier::connect(name).await), ErrorKind::InvalidInput);
        }
        assert_eq!(
            kind(Receiver::<u64>::bind(NAME, 0)),
            ErrorKind::InvalidInput
        );
        assert_eq!(
            kind(Receiver::<u64>::bind(NAME, usize::MAX)),
            ErrorKind::Limit
        );
        assert_eq!(
            kind(Receiver::<Bytes<LARGE>>::bind(NAME, 1024)),
            ErrorKind::Limit
        );
        assert_eq!(
            kind(Sender::<Bytes<{ usize::MAX }>>::connect(NAME).await),
            ErrorKind::Limit
        );
        let first = Event::bind(NAME).unwrap();
        assert_eq!(kind(Event::bind(NAME)), ErrorKind::NameInUse);
        drop(first);
        Event::bind(NAME).unwrap()
    });
    assert_eq!(kind(survivor.blocking_wait()), ErrorKind::ShutDown);
}

pub fn doomed_sender(_: &[String]) {
    run(async {
        let mut sender = Sender::<u64>::connect(NAME).await.unwrap();
        for number in 0..5 {
            sender.send(&number).await.unwrap();
        }
        STAGE.set(1);
        pending().await
    })
}

pub fn a_dead_sender_is_reported_after_its_messages() {
    run(async {
        let mut receiver = Receiver::<u64>::bind(NAME, 8).unwrap();
        let mut survivor = Sender::<u64>::connect(NAME).await.unwrap();
        let peer = start("doomed_sender");
        reach(1).await;
        peer.signal(Signal::KILL);
        peer.wait();
        for number in 0..5 {
            assert_eq!(receiver.recv().await.unwrap(), number);
        }
        assert_eq!(kind(receiver.recv().await), ErrorKind::PeerGone);

        // One that is merely dropped is no error while another remains.
        drop(Sender::<u64>::connect(NAME).await.unwrap());
        assert_eq!(receiver.try_recv().unwrap(), None);
        survivor.send(&9).await.unwrap();
        assert_eq!(receiver.recv().await.unwrap(), 9);
    });
}

pub fn idle_receiver(_: &[String]) {
    run(async {
        let _receiver = Receiver::<u64>::bind(NAME, 1).unwrap();
        pending().await
    })
}

pub fn a_dead_receiver_ends_a_wait_for_room() {
    let peer = start("idle_receiver");
    run(async {
        let mut sender = Sender::<u64>::connect(NAME).await.unwrap();
        sender.send(&0).await.unwrap();
        abandon(sender.send(&1)).await;
        peer.signal(Signal::KILL);
        assert_eq!(kind(sender.send(&1).await), ErrorKind::PeerGone);
        assert_eq!(kind(sender.try_send(&1)), ErrorKind::PeerGone);
    });
}
