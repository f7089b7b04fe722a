// SPDX-License-Identifier: MIT OR Apache-2.0

//! Channels, calls, events and published tasks, between separately exec'd programs.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;
use std::{fs, hint, slice};

use vsched::ipc::{self, Bytes, Client, Event, Notifier, Receiver, Sender, Server};
use vsched::{ErrorKind, JoinHandle, Priority, Result, Runtime, task, time};
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, Signal, shared};
use vsched_tests::kinds::{at, in_strict_order};
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

const NAME: &str = "name";
const LARGE: usize = 1 << 20;

fn main() {
    harness::main(cases![
        senders_of_every_kind_lose_nothing,
        a_sender_may_start_first,
        a_full_channel_makes_the_sender_wait,
        senders_take_turns,
        an_urgent_receiver_preempts_its_sender,
        a_sender_that_spins_is_heard,
        slices_of_every_size_arrive,
        large_messages_are_used_in_place,
        another_type_is_refused,
        bad_arguments_are_refused,
        a_dead_sender_is_reported_after_its_messages,
        a_dead_receiver_ends_a_wait_for_room,
        clients_of_every_kind_get_their_replies,
        calls_are_served_by_priority,
        an_urgent_call_overtakes_a_spinner,
        an_urgent_call_lifts_a_busy_server,
        a_raised_caller_lifts_its_server,
        a_call_is_one_hand_off_each_way,
        endless_calls_let_an_equal_run,
        dropped_calls_and_requests_leave_no_trace,
        a_killed_server_restarts_under_its_name,
        a_death_is_seen_though_a_child_lives,
        scribbling_is_an_error,
        random_scribbling_is_survived,
        an_invalid_value_is_an_error,
        notifications_are_counted,
        a_published_task_is_joined;
        peers: sender, receiver, idle_receiver, spinning_sender, doomed_sender, forker, echo, client,
        caller, logging_server, endless_client, notifier, publisher
    ]);
}

/// Runs `future` on every CPU.
fn run<F: Future<Output: Send + 'static> + Send>(future: F) -> F::Output {
    vsched::run(future).unwrap()
}

/// Runs `future` on one CPU, where nothing but priority and arrival decides the order.
fn in_order<F: Future<Output: Send + 'static> + Send>(priority: u16, future: F) -> F::Output {
    in_strict_order().build().unwrap().run(async move {
        task::current().set_priority(Priority::new(priority));
        future.await
    })
}

fn spawn_at<F: Future<Output: Send + 'static> + Send + 'static>(
    priority: u16,
    future: F,
) -> JoinHandle<F::Output> {
    at(priority).spawn(future).unwrap()
}

fn start(role: &str) -> Peer {
    Peer::start(role, [""; 0])
}

/// How far a case has come.
fn stage() -> &'static AtomicU64 {
    &shared().words[0]
}

fn counter() -> &'static AtomicU64 {
    &shared().words[1]
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        time::sleep(Duration::from_millis(1)).await;
    }
}

async fn reach(wanted: u64) {
    until(|| stage().load(SeqCst) >= wanted).await;
}

fn spin_until(wanted: u64) {
    while stage().load(SeqCst) < wanted {
        hint::spin_loop();
    }
}

/// Polls `future` once, and drops it.
async fn abandon(future: impl Future) {
    let mut future = pin!(future);
    assert!(poll_fn(|context| Poll::Ready(future.as_mut().poll(context).is_pending())).await);
}

#[track_caller]
fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("it succeeded").kind()
}

fn running_priority() -> u64 {
    task::current().effective_priority().get().into()
}

/// Runs `work` in the kind of task, or the plain thread, that `kind` names.
fn blocking(kind: &str, work: impl FnOnce() + Send + 'static) {
    let runtime = Runtime::new().unwrap();
    let _entered = runtime.enter();
    match kind {
        "coroutine" => vsched::spawn(async { work() }).join().unwrap(),
        "thread" => vsched::thread::spawn(work).join().unwrap(),
        // SAFETY: No work here holds a thread-local or a lock of the OS.
        "green" => unsafe { vsched::green::spawn(work) }.join().unwrap(),
        _ => work(),
    }
}

const KINDS: [&str; 4] = ["coroutine", "thread", "green", "plain"];

// Channels

#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, PartialEq)]
#[repr(C)]
struct Numbered {
    sender: u32,
    number: u32,
}

const MESSAGES: u32 = 500;

fn sender(args: &[String]) {
    let index = args[0].parse().unwrap();
    blocking(KINDS[index as usize], move || {
        stage().fetch_add(1, SeqCst);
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

fn senders_of_every_kind_lose_nothing() {
    run(async {
        let mut receiver = Receiver::bind(NAME, 7).unwrap();
        let peers = [0, 1, 2, 3].map(|index| Peer::start("sender", [index]));
        receive_from(&mut receiver, peers.len()).await;
        peers.into_iter().for_each(Peer::join);
    });
}

fn a_sender_may_start_first() {
    let peer = Peer::start("sender", [0]);
    run(async {
        reach(1).await;
        time::sleep(Duration::from_millis(50)).await;
        receive_from(&mut Receiver::bind(NAME, 1).unwrap(), 1).await;
    });
    peer.join();
}

fn a_full_channel_makes_the_sender_wait() {
    in_order(10, async {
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
fn senders_take_turns() {
    in_order(10, async {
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

fn receiver(_: &[String]) {
    in_order(5, async {
        let mut receiver = Receiver::<u64>::bind(NAME, 8).unwrap();
        while let Ok(number) = receiver.recv().await {
            counter().store(number, SeqCst);
        }
    });
}

fn an_urgent_receiver_preempts_its_sender() {
    let peer = start("receiver");
    in_order(10, async {
        let mut sender = Sender::<u64>::connect(NAME).await.unwrap();
        sender.send(&1).await.unwrap();
        until(|| counter().load(SeqCst) == 1).await;
        for number in 2..100 {
            sender.send(&number).await.unwrap();
            assert_eq!(counter().load(SeqCst), number);
        }
    });
    peer.join();
}

fn spinning_sender(_: &[String]) {
    run(async {
        let mut sender = Sender::<u64>::connect(NAME).await.unwrap();
        for number in 1..=10 {
            sender.send(&number).await.unwrap();
            spin_until(number);
        }
    });
}

fn a_sender_that_spins_is_heard() {
    let peer = start("spinning_sender");
    run(async {
        let mut receiver = Receiver::<u64>::bind(NAME, 8).unwrap();
        for number in 1..=10 {
            assert_eq!(receiver.recv().await.unwrap(), number);
            stage().store(number, SeqCst);
        }
    });
    peer.join();
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251 + len) as u8).collect()
}

fn slices_of_every_size_arrive() {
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

fn large_messages_are_used_in_place() {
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

fn another_type_is_refused() {
    in_order(10, async {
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

fn bad_arguments_are_refused() {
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

fn doomed_sender(_: &[String]) {
    run(async {
        let mut sender = Sender::<u64>::connect(NAME).await.unwrap();
        for number in 0..5 {
            sender.send(&number).await.unwrap();
        }
        stage().store(1, SeqCst);
        pending().await
    })
}

fn a_dead_sender_is_reported_after_its_messages() {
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

fn idle_receiver(_: &[String]) {
    run(async {
        let _receiver = Receiver::<u64>::bind(NAME, 1).unwrap();
        pending().await
    })
}

fn a_dead_receiver_ends_a_wait_for_room() {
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

// Calls

/// Replies with the request and its own process ID.
fn echo(args: &[String]) {
    let serve = async {
        let mut server = Server::<u64, [u64; 2]>::bind(NAME).unwrap();
        let error = server
            .serve(|number| [number, std::process::id().into()])
            .await;
        panic!("{error}");
    };
    match args.first() {
        Some(priority) => in_order(priority.parse().unwrap(), serve),
        None => run(serve),
    }
}

async fn echo_client() -> Client<u64, [u64; 2]> {
    Client::connect(NAME).await.unwrap()
}

fn client(args: &[String]) {
    blocking(&args[0], || {
        let mut client = vsched::block_on(echo_client());
        let first = u64::from(std::process::id()) << 32;
        for number in first..first + 200 {
            assert_eq!(client.blocking_call(&number).unwrap()[0], number);
        }
    });
}

fn clients_of_every_kind_get_their_replies() {
    let clients = KINDS.map(|kind| Peer::start("client", [kind]));
    let _server = start("echo");
    clients.into_iter().for_each(Peer::join);
}

/// Calls at each of the given priorities in turn, without waiting for a reply in between.
fn caller(args: &[String]) {
    in_order(100, async {
        let mut calls = Vec::new();
        for (index, priority) in (0..).zip(args) {
            let mut client = Client::<u64, u64>::connect(NAME).await.unwrap();
            calls.push(spawn_at(priority.parse().unwrap(), async move {
                assert_eq!(client.call(&index).await.unwrap(), index);
            }));
        }
        stage().fetch_add(1, SeqCst);
        for call in calls {
            call.await.unwrap();
        }
    });
}

fn calls_are_served_by_priority() {
    in_order(35, async {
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
fn logging_server(_: &[String]) {
    in_order(4095, async {
        let mut server = Server::<u64, u64>::bind(NAME).unwrap();
        assert!(server.try_recv().unwrap().is_none());
        stage().store(1, SeqCst);
        let handler = |wanted| {
            counter().fetch_add(1, SeqCst);
            spin_until(wanted);
            shared().log.push(wanted);
            running_priority()
        };
        panic!("{}", server.serve(handler).await);
    })
}

const LAST_STAGE: u64 = 9;

/// Leaves no time for anything less urgent than 100, from when this returns.
async fn start_spinner() -> JoinHandle<()> {
    let spinner = spawn_at(100, async {
        shared().words[2].store(1, SeqCst);
        spin_until(LAST_STAGE);
    });
    until(|| shared().words[2].load(SeqCst) == 1).await;
    spinner
}

fn an_urgent_call_overtakes_a_spinner() {
    let _server = start("logging_server");
    in_order(10, async {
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
        assert_eq!(counter().load(SeqCst), 20);
        stage().store(LAST_STAGE, SeqCst);
        assert_eq!(call.await.unwrap(), 200);
        spinner.await.unwrap();
    });
}

/// Has the server preempted by a spinner in the middle of a call of priority 200.
async fn starve_a_call() -> JoinHandle<u64> {
    reach(1).await;
    let mut lax = Client::<u64, u64>::connect(NAME).await.unwrap();
    let call = spawn_at(200, async move { lax.call(&2).await.unwrap() });
    until(|| counter().load(SeqCst) == 1).await;
    drop(start_spinner().await);
    stage().store(2, SeqCst);
    time::sleep(Duration::from_millis(20)).await;
    assert_eq!(shared().log.entries(), []);
    call
}

fn an_urgent_call_lifts_a_busy_server() {
    let _server = start("logging_server");
    in_order(10, async {
        let mut client = Client::<u64, u64>::connect(NAME).await.unwrap();
        let call = starve_a_call().await;
        assert_eq!(client.call(&0).await.unwrap(), 10);
        assert_eq!(shared().log.entries(), [2, 0]);
        stage().store(LAST_STAGE, SeqCst);
        assert_eq!(call.await.unwrap(), 10);
    });
}

fn a_raised_caller_lifts_its_server() {
    let _server = start("logging_server");
    in_order(10, async {
        let call = starve_a_call().await;
        call.task().set_priority(Priority::new(50));
        assert_eq!(call.await.unwrap(), 50);
        stage().store(LAST_STAGE, SeqCst);
    });
}

fn a_call_is_one_hand_off_each_way() {
    const CALLS: u64 = 500;
    in_order(10, async {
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

fn endless_client(_: &[String]) {
    in_order(10, async {
        let mut client = echo_client().await;
        loop {
            client.call(&0).await.unwrap();
            counter().fetch_add(1, SeqCst);
        }
    })
}

fn endless_calls_let_an_equal_run() {
    in_order(10, async {
        let _peers = (Peer::start("echo", [10]), start("endless_client"));
        until(|| counter().load(SeqCst) > 10).await;
        let first = counter().load(SeqCst);
        while counter().load(SeqCst) < first + 100 {
            let before = counter().load(SeqCst);
            vsched::yield_now().await;
            let calls = counter().load(SeqCst) - before;
            assert!(calls <= 1, "{calls} calls passed a ready equal");
        }
    });
}

fn dropped_calls_and_requests_leave_no_trace() {
    in_order(10, async {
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

fn a_killed_server_restarts_under_its_name() {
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

fn forker(_: &[String]) {
    run(async {
        let mut sender = Sender::<u64>::connect(NAME).await.unwrap();
        // SAFETY: glibc's malloc survives a fork, and the child takes no other lock.
        if unsafe { libc::fork() } == 0 {
            let is_refused = kind(sender.try_send(&0)) == ErrorKind::ShutDown;
            drop(sender);
            stage().store(1 + u64::from(is_refused), SeqCst);
            loop {
                std::thread::park();
            }
        }
        reach(1).await;
        sender.send(&7).await.unwrap();
        std::process::exit(0)
    })
}

fn a_death_is_seen_though_a_child_lives() {
    let peer = start("forker");
    run(async {
        let mut receiver = Receiver::<u64>::bind(NAME, 1).unwrap();
        assert_eq!(receiver.recv().await.unwrap(), 7);
        assert_eq!(kind(receiver.recv().await), ErrorKind::PeerGone);
    });
    assert_eq!(stage().load(SeqCst), 2);
    peer.join();
}

// Faulty peers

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

fn scribbling_is_an_error() {
    in_order(10, async {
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

fn random_scribbling_is_survived() {
    run(async {
        let mut seed = 1u64;
        let mut random = move || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            seed >> 33
        };
        let mut errors = 0;
        for _ in 0..40 {
            let mut receiver = Receiver::<Bytes<16>>::bind(NAME, 3).unwrap();
            let mut sender = Sender::<Bytes<16>>::connect(NAME).await.unwrap();
            let memory = link_memory()[0];
            for _ in 0..100 {
                let value = random() >> (random() % 32);
                memory[random() as usize % 60].store(value, SeqCst);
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

fn an_invalid_value_is_an_error() {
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

// Events and published tasks

fn notifier(_: &[String]) {
    blocking("thread", || {
        let mut notifier = Notifier::blocking_connect(NAME).unwrap();
        (0..1000).for_each(|_| notifier.notify().unwrap());
    });
}

fn notifications_are_counted() {
    let peer = start("notifier");
    run(async {
        let mut event = Event::bind(NAME).unwrap();
        let mut count = 0;
        while count < 1000 {
            count += event.wait().await.unwrap();
        }
        assert_eq!(
            (count, kind(event.wait().await)),
            (1000, ErrorKind::PeerGone)
        );

        let mut notifier = Notifier::connect(NAME).await.unwrap();
        assert_eq!(event.try_wait().unwrap(), 0);
        (0..3).for_each(|_| notifier.notify().unwrap());
        assert_eq!(event.blocking_wait().unwrap(), 3);
        drop(event);
        assert_eq!(kind(notifier.notify()), ErrorKind::PeerGone);
    });
    peer.join();
}

fn publisher(_: &[String]) {
    run(async {
        let late = vsched::spawn(async {
            reach(1).await;
            -3
        });
        let late = ipc::publish("late", late).unwrap();
        let early = ipc::publish("early", vsched::thread::spawn(|| 7)).unwrap();
        let _endless = ipc::publish("endless", vsched::spawn(pending())).unwrap();
        let _panics =
            ipc::publish("panics", vsched::spawn(async { panic!("as planned") })).unwrap();
        assert_eq!(late.join().await.unwrap(), -3);
        reach(2).await;
        assert_eq!(early.blocking_join().unwrap(), 7);
        std::process::exit(0)
    })
}

fn a_published_task_is_joined() {
    let peer = start("publisher");
    run(async {
        assert_eq!(kind(ipc::join("panics").await), ErrorKind::Unanswered);
        assert_eq!(ipc::join("early").await.unwrap(), 7);
        assert_eq!(ipc::blocking_join("early").unwrap(), 7);
        for (name, next_stage, expected) in [
            ("late", 1, Ok(-3)),
            ("endless", 2, Err(ErrorKind::PeerGone)),
        ] {
            let mut joining = pin!(ipc::join(name));
            assert!(
                time::timeout(Duration::from_millis(200), &mut joining)
                    .await
                    .is_err()
            );
            stage().store(next_stage, SeqCst);
            assert_eq!(joining.await.map_err(|error| error.kind()), expected);
        }
    });
    peer.join();
}
