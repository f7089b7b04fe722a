// SPDX-License-Identifier: MIT OR Apache-2.0

//! Files and sockets.

use futures_lite::{AsyncReadExt, AsyncWriteExt, future::poll_once};
use rustix::event::{EventfdFlags, eventfd};
use rustix::net::{RecvFlags, SendFlags, sockopt};
use std::fs::File;
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use vsched::io::{Async, Blocking, Interest, Ready};
use vsched::net::{TcpListener, TcpStream, UdpSocket, UnixDatagram, UnixListener, UnixStream};
use vsched::task::Kind::{self, Coroutine};
use vsched::time::{sleep, timeout};
use vsched_tests::cases;
use vsched_tests::harness::{self, shared};
use vsched_tests::kinds::{KINDS, at, in_order, in_strict_order, pairings, start};
use vsched_tests::scene::{Spinner, spinner};

const LOOPBACK: &str = "127.0.0.1:0";
const SHORT: Duration = Duration::from_millis(5);
const SPINNER: Spinner = Spinner(0);

fn main() {
    harness::main(cases![
        pipes_join_every_pairing,
        tcp_joins_every_pairing,
        unix_streams_carry_bytes,
        datagrams_arrive,
        blocking_forms_work_in_a_plain_thread,
        the_end_behind_a_short_read_is_seen,
        a_refused_connection_is_an_error,
        a_full_unix_socket_lets_its_reader_run,
        priority_data_errors_and_hang_ups_have_their_flags,
        waiters_run_in_priority_order,
        a_cancelled_wait_loses_nothing,
        readiness_preempts_a_spinner_in_another_member,
        readiness_waits_for_more_urgent_work,
        no_wake_is_lost_across_cpus.cpus(2),
        watched_files_are_limited,
        what_cannot_be_watched_is_refused,
        shutting_down_fails_a_waiter;
        peers: spinner
    ]);
}

fn pipe() -> (Async<File>, Async<File>) {
    let (reader, writer) = rustix::pipe::pipe().unwrap();
    let watch = |end| Async::new(File::from(end)).unwrap();
    (watch(reader), watch(writer))
}

async fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind(LOOPBACK).await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap())
        .await
        .unwrap();
    let (server, peer) = listener.accept().await.unwrap();
    assert_eq!(peer, client.local_addr().unwrap());
    (client, server)
}

fn scratch_path(name: &str) -> std::path::PathBuf {
    std::env::temp_dir().join(format!("vsched-io-{}-{name}", std::process::id()))
}

/// More than a pipe or a socket holds, so that its writer has to wait.
fn payload() -> Vec<u8> {
    (0..300_000_u32).map(|index| (index % 251) as u8).collect()
}

async fn send_payload(mut writer: impl AsyncWriteExt + Unpin) {
    writer.write_all(&payload()).await.unwrap();
    writer.close().await.unwrap();
}

async fn expect_payload(mut reader: impl AsyncReadExt + Unpin) {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).await.unwrap();
    assert!(bytes == payload(), "{} bytes came, and differ", bytes.len());
}

fn pipes_join_every_pairing() {
    vsched::run(async {
        for (reads, writes) in pairings() {
            let (reader, writer) = pipe();
            let reader = start(reads, at(20), expect_payload(reader));
            start(writes, at(10), send_payload(writer)).await.unwrap();
            reader.await.unwrap();
        }
    })
    .unwrap();
}

fn tcp_joins_every_pairing() {
    vsched::run(async {
        for (serves, calls) in pairings() {
            let listener = TcpListener::bind(LOOPBACK).await.unwrap();
            let address = listener.local_addr().unwrap();
            let server = start(serves, at(20), async move {
                let (stream, _) = listener.accept().await.unwrap();
                expect_payload(&stream).await;
                stream.write_all(b"thanks").await.unwrap();
            });
            let client = start(calls, at(10), async move {
                let mut stream = TcpStream::connect(address).await.unwrap();
                sockopt::set_socket_send_buffer_size(&stream, 70_000).unwrap();
                send_payload(&stream).await;
                let mut reply = String::new();
                stream.read_to_string(&mut reply).await.unwrap();
                reply
            });
            assert_eq!(client.await.unwrap(), "thanks");
            server.await.unwrap();
        }
    })
    .unwrap();
}

fn unix_streams_carry_bytes() {
    in_order(async {
        let path = scratch_path("stream");
        let listener = UnixListener::bind(&path).unwrap();
        let server = start(Coroutine, at(10), async move {
            expect_payload(listener.accept().await.unwrap().0).await;
        });
        send_payload(UnixStream::connect(&path).await.unwrap()).await;
        server.await.unwrap();
        std::fs::remove_file(path).unwrap();

        let (mut one, other) = UnixStream::pair().unwrap();
        let slices = [IoSlice::new(b"ab"), IoSlice::new(b"c")];
        assert_eq!(one.write_vectored(&slices).await.unwrap(), 3);
        let mut buffer = [0; 8];
        assert_eq!(other.peek(&mut buffer).await.unwrap(), 3);
        assert_eq!(other.read(&mut buffer[3..]).await.unwrap(), 3);
        assert_eq!(&buffer[..6], b"abcabc");
        drop(other);
        assert_eq!(
            one.write(b"x").await.unwrap_err().kind(),
            ErrorKind::BrokenPipe
        );
    });
}

fn datagrams_arrive() {
    in_order(async {
        for kind in KINDS {
            let server = UdpSocket::bind(LOOPBACK).await.unwrap();
            let client = UdpSocket::bind(LOOPBACK).await.unwrap();
            client.connect(server.local_addr().unwrap()).await.unwrap();
            let server = start(kind, at(10), async move {
                let mut buffer = [0; 8];
                let (length, peer) = server.recv_from(&mut buffer).await.unwrap();
                buffer[..length].reverse();
                server.send_to(&buffer[..length], peer).await.unwrap();
            });
            let mut buffer = [0; 8];
            client.send(b"abc").await.unwrap();
            let length = client.recv(&mut buffer).await.unwrap();
            assert_eq!(&buffer[..length], b"cba");
            server.await.unwrap();
        }
    });
}

fn blocking_forms_work_in_a_plain_thread() {
    let runtime = vsched::Runtime::new().unwrap();
    let _entered = runtime.enter();
    let listener = TcpListener::blocking_bind(LOOPBACK).unwrap();
    let address = listener.local_addr().unwrap();
    let client = vsched::thread::spawn(move || {
        vsched::thread::sleep(SHORT);
        let stream = TcpStream::blocking_connect(address).unwrap();
        Blocking(stream).write_all(&payload()).unwrap();
    });
    let mut bytes = Vec::new();
    Blocking(listener.blocking_accept().unwrap().0)
        .read_to_end(&mut bytes)
        .unwrap();
    assert!(bytes == payload());
    client.join().unwrap();
}

fn the_end_behind_a_short_read_is_seen() {
    in_order(async {
        let (client, server) = tcp_pair().await;
        let mut buffer = [0; 8];
        assert!(poll_once(server.read(&mut buffer)).await.is_none());
        client.write_all(b"abc").await.unwrap();
        drop(client);
        while !server.as_async().readable().await.unwrap().is_read_closed() {
            sleep(SHORT).await;
        }
        assert_eq!(server.read(&mut buffer).await.unwrap(), 3);
        let end = poll_once(server.read(&mut buffer)).await;
        assert_eq!(end.expect("it waits at the end of the stream").unwrap(), 0);
    });
}

fn a_refused_connection_is_an_error() {
    in_order(async {
        // Our own port, on which nothing listens any more.
        let (_client, server) = tcp_pair().await;
        let error = TcpStream::connect(server.local_addr().unwrap())
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
    });
}

/// Each refused datagram wakes its own socket. A sender that believed that would starve the reader.
fn a_full_unix_socket_lets_its_reader_run() {
    const COUNT: u16 = 600;
    in_order(async {
        for is_connected in [true, false] {
            let path = scratch_path("datagram");
            let (reader, writer) = (
                UnixDatagram::bind(&path).unwrap(),
                UnixDatagram::unbound().unwrap(),
            );
            if is_connected {
                writer.connect(&path).unwrap();
            }
            let to = path.clone();
            let writer = start(Coroutine, at(10), async move {
                for bytes in (0..COUNT).map(u16::to_le_bytes) {
                    match is_connected {
                        true => writer.send(&bytes).await.unwrap(),
                        false => writer.send_to(&bytes, &to).await.unwrap(),
                    };
                }
            });
            assert!(!writer.is_finished(), "the socket never filled");
            for number in 0..COUNT {
                let mut bytes = [0; 2];
                reader.recv(&mut bytes).await.unwrap();
                assert_eq!(u16::from_le_bytes(bytes), number);
            }
            writer.await.unwrap();
            std::fs::remove_file(path).unwrap();
        }
    });
}

/// What an urgent task that already waits for `interest` is told once `cause` has run.
async fn woken_by(file: &impl AsFd, interest: Interest, cause: impl FnOnce()) -> Ready {
    let file = Async::new(file.as_fd().try_clone_to_owned().unwrap()).unwrap();
    let waiter = start(Coroutine, at(10), async move { file.ready(interest).await });
    sleep(SHORT).await;
    assert!(!waiter.is_finished(), "{interest:?} was ready too soon");
    cause();
    waiter.await.unwrap().unwrap()
}

fn priority_data_errors_and_hang_ups_have_their_flags() {
    let flags = |ready: Ready| {
        let all = [
            (ready.is_readable(), "in"),
            (ready.is_writable(), "out"),
            (ready.is_priority(), "priority"),
            (ready.is_error(), "error"),
            (ready.is_hang_up(), "hang-up"),
            (ready.is_read_closed(), "closed"),
        ];
        Vec::from_iter(all.into_iter().filter_map(|(is, name)| is.then_some(name)))
    };
    in_order(async {
        let (client, server) = tcp_pair().await;
        // Ordinary data does not end a wait for priority data.
        client.write_all(b"plain").await.unwrap();
        let urgent = || _ = rustix::net::send(&client, b"!", SendFlags::OOB).unwrap();
        assert_eq!(
            flags(woken_by(&server, Interest::PRIORITY, urgent).await),
            ["priority"]
        );
        let mut byte = [0];
        rustix::net::recv(&server, &mut byte, RecvFlags::OOB).unwrap();
        assert_eq!(&byte, b"!");

        let (client, server) = tcp_pair().await;
        let ready = woken_by(&server, Interest::READABLE, || drop(client)).await;
        assert_eq!(flags(ready), ["in", "closed"]);

        let (client, server) = tcp_pair().await;
        sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
        let ready = woken_by(&server, Interest::ERROR, || drop(client)).await;
        assert_eq!(flags(ready), ["error", "hang-up", "closed"]);
        assert_eq!(
            server.read(&mut byte).await.unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );

        let (reader, writer) = pipe();
        let ready = woken_by(&reader, Interest::READABLE, || drop(writer)).await;
        assert_eq!(flags(ready), ["hang-up", "closed"]);

        let (reader, writer) = pipe();
        while writer.get_ref().write(&[0; 4096]).is_ok() {}
        let ready = woken_by(&writer, Interest::WRITABLE, || drop(reader)).await;
        assert_eq!(flags(ready), ["error"]);

        // The port is ours, and takes datagrams only from itself.
        let closed = UdpSocket::bind(LOOPBACK).await.unwrap();
        let address = closed.local_addr().unwrap();
        closed.connect(address).await.unwrap();
        let socket = UdpSocket::bind(LOOPBACK).await.unwrap();
        socket.connect(address).await.unwrap();
        let send = || _ = socket.get_ref().send(b"x").unwrap();
        assert_eq!(
            flags(woken_by(&socket, Interest::READABLE, send).await),
            ["error"]
        );
    });
}

fn waiters_run_in_priority_order() {
    const PRIORITIES: [u16; 6] = [40, 10, 60, 30, 20, 50];
    in_order(async {
        // Two tasks wait for each pipe.
        let pipes = [pipe(), pipe(), pipe()].map(|(reader, writer)| (Arc::new(reader), writer));
        let tasks = Vec::from_iter(PRIORITIES.iter().enumerate().map(|(index, &priority)| {
            let reader = pipes[index / 2].0.clone();
            start(KINDS[index % 3], at(priority), async move {
                shared().words[0].fetch_add(1, SeqCst);
                reader.readable().await.unwrap();
                shared().log.push(priority.into());
            })
        }));
        while shared().words[0].load(SeqCst) < 6 {
            sleep(SHORT).await;
        }
        let writer = at(5).spawn(async move {
            for (_, writer) in pipes.iter().rev() {
                writer.get_ref().write_all(b"x").unwrap();
            }
            pipes
        });
        let _pipes = writer.unwrap().await.unwrap();
        for task in tasks {
            task.await.unwrap();
        }
        assert_eq!(shared().log.entries(), [10, 20, 30, 40, 50, 60]);
    });
}

fn a_cancelled_wait_loses_nothing() {
    in_order(async {
        let (client, server) = tcp_pair().await;
        let mut buffer = [0; 8];
        assert!(timeout(SHORT, server.read(&mut buffer)).await.is_err());
        let server = Arc::new(server);
        let read = |server: Arc<TcpStream>| async move { server.read(&mut [0; 8]).await.unwrap() };
        let aborted = start(Coroutine, at(10), read(server.clone()));
        let kept = start(Coroutine, at(20), read(server));
        aborted.abort();
        assert!(aborted.await.unwrap_err().is_cancelled());
        client.write_all(b"abc").await.unwrap();
        assert_eq!(kept.await.unwrap(), 3);
    });
}

/// Starts a task that logs once a byte comes, and returns when it waits for that.
fn start_reader(kind: Kind, priority: u16) -> (vsched::JoinHandle<()>, Async<File>) {
    let (mut reader, writer) = pipe();
    let (has_polled, polled) = std::sync::mpsc::channel();
    let task = start(kind, at(priority), async move {
        assert!(poll_once(reader.readable()).await.is_none());
        has_polled.send(()).unwrap();
        reader.read_exact(&mut [0]).await.unwrap();
        shared().log.push_label("reader");
    });
    polled.recv().unwrap();
    (task, writer)
}

/// The writer is outside the domain, so only the file's own wake-up can displace the spinner.
fn readiness_preempts_a_spinner_in_another_member() {
    let runtime = in_strict_order().build().unwrap();
    let _entered = runtime.enter();
    let peer = SPINNER.start_peer(Coroutine, 100, 0);
    SPINNER.await_lap();
    for kind in KINDS {
        let (reader, writer) = start_reader(kind, 10);
        SPINNER.await_lap();
        writer.get_ref().write_all(b"x").unwrap();
        reader.join().unwrap();
    }
    SPINNER.stop();
    peer.join();
    assert_eq!(
        shared().log.labels(),
        ["reader", "reader", "reader", "spinner"]
    );
}

fn readiness_waits_for_more_urgent_work() {
    let runtime = in_strict_order().build().unwrap();
    let _entered = runtime.enter();
    let (reader, writer) = start_reader(Coroutine, 200);
    // This runs only once the reader has returned to wait.
    at(300).spawn(async {}).unwrap().join().unwrap();
    let peer = SPINNER.start_peer(Coroutine, 100, 0);
    SPINNER.await_lap();
    writer.get_ref().write_all(b"x").unwrap();
    (0..25).for_each(|_| SPINNER.await_lap());
    SPINNER.stop();
    peer.join();
    reader.join().unwrap();
    assert_eq!(shared().log.labels(), ["spinner", "reader"]);
}

fn no_wake_is_lost_across_cpus() {
    vsched::run(async {
        let (one, other) = tcp_pair().await;
        let play = |cpu: usize, stream: TcpStream| {
            start(KINDS[cpu], at(10).cpu(cpu), async move {
                stream.set_nodelay(true).unwrap();
                let mut buffer = [0; 8];
                if cpu == 0 {
                    stream.write_all(&[0]).await.unwrap();
                }
                for round in 0..1000_usize {
                    assert_eq!(stream.read(&mut buffer).await.unwrap(), 1);
                    assert_eq!(buffer[0], (2 * round + 1 - cpu) as u8);
                    stream
                        .write_all(&[buffer[0].wrapping_add(1)])
                        .await
                        .unwrap();
                }
                stream
            })
        };
        let players = [play(0, one), play(1, other)];
        let mut streams = Vec::new();
        for player in players {
            streams.push(player.await.unwrap());
        }
    })
    .unwrap();
}

fn watched_files_are_limited() {
    const LIMIT: usize = 32_767;
    in_order(async {
        let idle = eventfd(0, EventfdFlags::NONBLOCK).unwrap();
        let watch = || Async::new_nonblocking(idle.as_fd());
        let mut all = Vec::from_iter((2..LIMIT).map(|_| watch().unwrap()));
        let (mut reader, mut writer) = pipe();
        let error = watch().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::QuotaExceeded);
        assert!(
            error.to_string().contains("at most 32767 watched files"),
            "{error}"
        );

        let reader = start(Coroutine, at(10), async move {
            reader.read_exact(&mut [0]).await.unwrap();
            reader
        });
        writer.write_all(b"x").await.unwrap();
        let _reader = reader.await.unwrap();
        all.pop();
        all.push(watch().unwrap());
        assert!(watch().is_err());
    });
}

fn what_cannot_be_watched_is_refused() {
    let error = UnixStream::pair().unwrap_err();
    assert!(
        error.to_string().contains("in no vsched runtime"),
        "{error}"
    );
    in_order(async {
        let error = Async::new(File::open("/proc/self/exe").unwrap()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("regular file"), "{error}");
    });
}

fn shutting_down_fails_a_waiter() {
    let runtime = vsched::Runtime::new().unwrap();
    let (reader, _writer) = runtime.block_on(async { pipe() });
    let waiter = std::thread::spawn(move || reader.blocking_ready(Interest::READABLE));
    std::thread::sleep(10 * SHORT);
    drop(runtime);
    let error = waiter.join().unwrap().unwrap_err();
    assert!(error.to_string().contains("shut down"), "{error}");
}
