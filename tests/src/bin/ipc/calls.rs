// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls, and the priority that they lend.

use crate::common::*;
use std::time::Duration;

use vsched::ipc::{Client, Server};
use vsched::{ErrorKind, JoinHandle, Priority, task, time};
use vsched_tests::harness::{Peer, Signal, shared};
use vsched_tests::kinds::in_order_at;
use vsched_tests::parties::until;
use vsched_tests::scene::Word;

fn running_priority() -> u64 {
    task::current().effective_priority().get().into()
}

/// Replies with the request and its own process ID.
pub fn echo(args: &[String]) {
    let serve = async {
        let mut server = Server::<u64, [u64; 2]>::bind(NAME).unwrap();
        let error = server
            .serve(|number| [number, std::process::id().into()])
            .await;
        panic!("{error}");
    };
    match args.first() {
        Some(priority) => in_order_at(priority.parse().unwrap(), serve),
        None => run(serve),
    }
}

async fn echo_client() -> Client<u64, [u64; 2]> {
    Client::connect(NAME).await.unwrap()
}

pub fn client(args: &[String]) {
    blocking(&args[0], || {
        let mut client = vsched::block_on(echo_client());
        let first = u64::from(std::process::id()) << 32;
        for number in first..first + 200 {
            assert_eq!(client.blocking_call(&number).unwrap()[0], number);
        }
    });
}

pub fn clients_of_every_kind_get_their_replies() {
    let clients = KINDS.map(|kind| Peer::start("client", [kind]));
    let _server = start("echo");
    clients.into_iter().for_each(Peer::join);
}

/// Calls at each of the given priorities in turn, without waiting for a reply in between.
pub fn caller(args: &[String]) {
    in_order_at(100, async {
        let mut calls = Vec::new();
        for (index, priority) in (0..).zip(args) {
            let mut client = Client::<u64, u64>::connect(NAME).await.unwrap();
            calls.push(spawn_at(priority.parse().unwrap(), async move {
                assert_eq!(client.call(&index).await.unwrap(), index);
            }));
        }
        STAGE.bump();
        for call in calls {
            call.await.unwrap();
        }
    });
}

pub fn calls_are_served_by_priority() {
    in_order_at(35, async {
        let mut server = Server::<u64, u64>::bind(NAME).unwrap();
        let peer = Peer::start("caller", [40, 20, 30, 20, 10]);
        reach(1).await;
        let mut served = Vec::new();
        for _ in 0..5 {
            let request = server.recv().await.unwrap();
            let index = request.read().unwrap();
            served.push((index, request.priority().get(), running_priority()));
            request.reply(&index).unwrap();
        }
        assert_eq!(
            served,
            [
                (4, 10, 10),
                (1, 20, 20),
                (3, 20, 20),
                (2, 30, 30),
                (0, 40, 35)
            ]
        );
        assert_eq!(running_priority(), 35);
        peer.join();
    });
}

/// The least urgent server. A request is a stage to spin for, and a reply the priority it ran at.
pub fn logging_server(_: &[String]) {
    in_order_at(4095, async {
        let mut server = Server::<u64, u64>::bind(NAME).unwrap();
        assert!(server.try_recv().unwrap().is_none());
        STAGE.set(1);
        let handler = |wanted| {
            COUNTER.bump();
            spin_to(wanted);
            shared().log.push(wanted);
            running_priority()
        };
        panic!("{}", server.serve(handler).await);
    })
}

const LAST_STAGE: u64 = 9;
const IS_SPINNING: Word = Word(2);

/// Leaves no time for anything less urgent than 100, from when this returns.
async fn start_spinner() -> JoinHandle<()> {
    let spinner = spawn_at(100, async {
        IS_SPINNING.set(1);
        spin_to(LAST_STAGE);
    });
    until(|| IS_SPINNING.get() == 1).await;
    spinner
}

pub fn an_urgent_call_overtakes_a_spinner() {
    let _server = start("logging_server");
    in_order_at(10, async {
        reach(1).await;
        let spinner = start_spinner().await;
        // Even the link is made while the server is starved.
        let mut client = Client::<u64, u64>::connect(NAME).await.unwrap();
        for _ in 0..20 {
            assert_eq!(client.call(&0).await.unwrap(), 10);
        }
        // The loan has ended, so a call that is less urgent than the spinner waits.
        task::current().set_priority(Priority::new(5));
        let mut lax = Client::<u64, u64>::connect(NAME).await.unwrap();
        let call = spawn_at(200, async move { lax.call(&0).await.unwrap() });
        time::sleep(Duration::from_millis(20)).await;
        assert_eq!(COUNTER.get(), 20);
        STAGE.set(LAST_STAGE);
        assert_eq!(call.await.unwrap(), 200);
        spinner.await.unwrap();
    });
}

/// Has the server preempted by a spinner in the middle of a call of priority 200.
async fn starve_a_call() -> JoinHandle<u64> {
    reach(1).await;
    let mut lax = Client::<u64, u64>::connect(NAME).await.unwrap();
    let call = spawn_at(200, async move { lax.call(&2).await.unwrap() });
    until(|| COUNTER.get() == 1).await;
    drop(start_spinner().await);
    STAGE.set(2);
    time::sleep(Duration::from_millis(20)).await;
    assert_eq!(shared().log.entries(), []);
    call
}

pub fn an_urgent_call_lifts_a_busy_server() {
    let _server = start("logging_server");
    in_order_at(10, async {
        let mut client = Client::<u64, u64>::connect(NAME).await.unwrap();
        let call = starve_a_call().await;
        assert_eq!(client.call(&0).await.unwrap(), 10);
        assert_eq!(shared().log.entries(), [2, 0]);
        STAGE.set(LAST_STAGE);
        assert_eq!(call.await.unwrap(), 10);
    });
}

pub fn a_raised_caller_lifts_its_server() {
    let _server = start("logging_server");
    in_order_at(10, async {
        let call = starve_a_call().await;
        call.task().set_priority(Priority::new(50));
        assert_eq!(call.await.unwrap(), 50);
        STAGE.set(LAST_STAGE);
    });
}

pub fn a_call_is_one_hand_off_each_way() {
    const CALLS: u64 = 500;
    in_order_at(10, async {
        for priority in [5, 10, 20] {
            let server = Peer::start("echo", [priority]);
            let mut client = echo_client().await;
            client.call(&0).await.unwrap();
            let hand_offs = || vsched::Handle::current().stats().hand_offs;
            let before = hand_offs();
            for number in 0..CALLS {
                client.call(&number).await.unwrap();
            }
            // A tick may preempt the server between its reply and its wait.
            let made = hand_offs() - before;
            assert!(
                (2 * CALLS..5 * CALLS / 2).contains(&made),
                "{made} with a server at {priority}"
            );
            server.signal(Signal::KILL);
            server.wait();
            assert_eq!(kind(client.call(&0).await), ErrorKind::PeerGone);
        }
    });
}

pub fn endless_client(_: &[String]) {
    in_order_at(10, async {
        let mut client = echo_client().await;
        loop {
            client.call(&0).await.unwrap();
            COUNTER.bump();
        }
    })
}

pub fn endless_calls_let_an_equal_run() {
    in_order_at(10, async {
        let _peers = (Peer::start("echo", [10]), start("endless_client"));
        until(|| COUNTER.get() > 10).await;
        let first = COUNTER.get();
        while COUNTER.get() < first + 100 {
            let before = COUNTER.get();
            vsched::yield_now().await;
            let calls = COUNTER.get() - before;
            assert!(calls <= 1, "{calls} calls passed a ready equal");
        }
    });
}

pub fn dropped_calls_and_requests_leave_no_trace() {
    in_order_at(10, async {
        let mut server = Server::<u64, u64>::bind(NAME).unwrap();
        let mut client = Client::<u64, u64>::connect(NAME).await.unwrap();
        abandon(server.recv()).await;
        let serving = spawn_at(20, async move {
            drop(server.recv().await.unwrap());
            server.serve(|number| number + 1).await
        });
        assert_eq!(kind(client.call(&0).await), ErrorKind::Unanswered);
        abandon(client.call(&10)).await;
        assert_eq!(client.call(&20).await.unwrap(), 21);
        assert_eq!(serving.task().effective_priority().get(), 20);
        serving.abort();
        assert!(serving.await.unwrap_err().is_cancelled());
        assert_eq!(kind(client.call(&30).await), ErrorKind::PeerGone);
    });
}

pub fn a_killed_server_restarts_under_its_name() {
    run(async {
        let mut old_clients: Vec<Client<_, _>> = Vec::new();
        for round in 0..10 {
            let server = start("echo");
            let mut client = echo_client().await;
            let pid = u64::from(server.pid());
            for old in &mut old_clients {
                assert_eq!(kind(old.call(&0).await), ErrorKind::PeerGone);
            }
            assert_eq!(client.call(&0).await.unwrap(), [0, pid]);
            let killer = std::thread::spawn(move || {
                std::thread::sleep(Duration::from_micros(round * 700));
                server.signal(Signal::KILL);
                server
            });
            for number in 0.. {
                match client.call(&number).await {
                    Ok(reply) => assert_eq!(reply, [number, pid]),
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::PeerGone);
                        break;
                    }
                }
            }
            killer.join().unwrap().wait();
            old_clients.push(client);
        }
    });
}
