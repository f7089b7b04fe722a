// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vschedctl`, and the accounts that it reads.
//!
//! A bound on a time is one that holds however slow the machine is: a task that waits while another
//! spins for `WORK` has queued that long, and the tasks of one CPU cannot run longer than the case.

use futures_lite::AsyncReadExt;
use rustix::io::Errno;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap, mprotect, munmap};
use serde_json::{Value, json};
use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, future, mem, ptr, slice, thread};
use vsched::net::{UnixListener, UnixStream};
use vsched::sync::{Mutex, WaitQueue, mpsc};
use vsched::task::Kind;
use vsched::{Builder, Runtime, time};
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, Signal, shared};
use vsched_tests::kinds::{at, in_strict_order, start};
use vsched_uapi::*;

const WORK: Duration = Duration::from_millis(100);
const HOUR: Duration = Duration::from_secs(3600);
/// For the error in the tool's measure of the cycle counter.
const SLACK: f64 = 0.9;
const STRANGER: u32 = 4321;
const NASTY: &str = "a\x1b[2J\n\u{9b}\u{202e}<b>&\"é";
const NASTY_SHOWN: &str = r#"a\u{1b}[2J\n\u{9b}\u{202e}<b>&"é"#;

// The shared words.
const STARTED: usize = 0;
const STOP: usize = 1;
const SPINS: usize = 2;

fn main() {
    harness::main(cases![
        ps_says_what_each_task_waits_for,
        ended_tasks_go_and_too_many_are_counted,
        a_slow_stage_is_named,
        preempted_time_is_queue_time,
        blocked_time_is_neither,
        overruns_are_counted,
        a_spinning_or_stopped_member_is_shown,
        outside_starvation_is_reported,
        strangers_see_nothing,
        an_observer_cannot_write,
        names_stay_text,
        garbage_does_no_harm,
        a_trace_has_the_order_of_two_processes,
        a_trace_shows_preemption_and_blocking,
        a_trace_ends_with_its_command,
        top_ends_on_q,
        doctor_names_the_remedy,
        usage_is_generated_and_checked;
        peers: slow_stage, spinner, scribbler, stepper
    ]);
}

fn word(index: usize) -> &'static AtomicU64 {
    &shared().words[index]
}

fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        thread::sleep(Duration::from_millis(5));
    }
}

fn spin(time: Duration) {
    let end = Instant::now() + time;
    while Instant::now() < end {}
}

fn spin_until_stopped() {
    while word(STOP).load(SeqCst) == 0 {
        word(SPINS).fetch_add(1, SeqCst);
    }
}

fn runtime() -> Runtime {
    in_strict_order().build().unwrap()
}

fn named(runtime: &Runtime, name: &str, priority: u16) -> Builder {
    at(priority).name(name).runtime(runtime.handle())
}

fn domain() -> String {
    env::var("VSCHED_DOMAIN").unwrap()
}

fn scratch(suffix: &str) -> String {
    format!("/tmp/{}.{suffix}", domain())
}

fn tool(args: &[&str]) -> Command {
    let mut command = Command::new(env::current_exe().unwrap().with_file_name("vschedctl"));
    command.args(args);
    command
}

/// All that `command` prints, which must be plain text.
#[track_caller]
fn output(command: &mut Command, code: i32) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    assert_plain(&text);
    text
}

#[track_caller]
fn assert_plain(text: &str) {
    let is_markup = |c: char| c.is_control() && !"\n\t".contains(c) || c == '\u{202e}';
    assert!(!text.contains(is_markup), "{text:?}");
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
fn print(args: &[&str]) -> String {
    output(&mut tool(args), 0)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The case's domain, from `ps --json`.
struct Ps(Value);

impl Ps {
    fn take() -> Self {
        let all: Value = serde_json::from_str(&print(&["ps", "-j", "-d", &domain()])).unwrap();
        Self(all["domains"][0].clone())
    }

    fn when(condition: impl Fn(&Self) -> bool) -> Self {
        std::iter::repeat_with(Self::take).find(condition).unwrap()
    }

    fn tasks(&self) -> impl Iterator<Item = &Value> {
        list(&self.0["members"])
            .iter()
            .flat_map(|member| list(&member["tasks"]))
    }

    fn task(&self, name: &str) -> &Value {
        self.tasks()
            .find(|task| task["name"] == name)
            .unwrap_or(&Value::Null)
    }

    #[track_caller]
    fn time(&self, name: &str, field: &str) -> Duration {
        Duration::from_nanos(self.task(name)[field].as_u64().unwrap())
    }

    #[track_caller]
    fn assert_at_least(&self, name: &str, field: &str, time: Duration) {
        assert!(self.time(name, field) >= time.mul_f64(SLACK), "{}", self.0);
    }

    #[track_caller]
    fn assert_ran_within(&self, time: Duration) {
        let ran = self.tasks().map(|task| task["run_ns"].as_u64().unwrap());
        assert!(
            Duration::from_nanos(ran.sum()).mul_f64(SLACK) <= time,
            "{}",
            self.0
        );
    }
}

fn ps_says_what_each_task_waits_for() {
    static QUEUE: WaitQueue = WaitQueue::new();
    let runtime = runtime();
    let _entered = runtime.enter();
    let task = |name, priority| named(&runtime, name, priority);
    let (socket, _other_end) = UnixStream::pair().unwrap();
    let (_sender, mut receiver) = mpsc::channel::<()>(1);
    let mutex = Arc::new(Mutex::new(()));
    let guard = mutex.clone().try_lock_owned().unwrap();

    let sleeper = start(Kind::Thread, task("sleeper", 1), time::sleep(HOUR));
    start(Kind::Green, task("joiner", 2), sleeper);
    start(Kind::Coroutine, task("reader", 3), async move {
        time::timeout(HOUR, socket.read(&mut [0])).await
    });
    start(Kind::Coroutine, task("receiver", 4), async move {
        receiver.recv().await
    });
    start(Kind::Thread, task("locker", 5), async move {
        drop(mutex.lock().await)
    });
    start(Kind::Green, task("waiter", 6), QUEUE.wait());
    // SAFETY: It does nothing.
    let lent = unsafe { task("other", 70).spawn_nested(future::pending::<()>()) }.unwrap();
    let _loan = lent.task().lend(vsched::Priority::new(7));
    runtime.spawn(future::pending::<()>());

    let ps = Ps::when(|ps| ps.tasks().all(|task| task["state"] == "waiting"));
    let row = |task: &Value| json!(["name", "kind", "priority", "waits_for"].map(|key| &task[key]));
    assert_eq!(
        ps.tasks().map(row).collect::<Value>(),
        json!([
            ["sleeper", "thread", 1, ["timer"]],
            ["joiner", "green", 2, ["join"]],
            ["reader", "coroutine", 3, ["timer", "file"]],
            ["receiver", "coroutine", 4, ["channel"]],
            ["locker", "thread", 5, ["lock"]],
            ["waiter", "green", 6, ["notice"]],
            ["other", "nested", 7, ["waker"]],
        ])
    );
    assert_eq!(ps.task("other")["base_priority"], 70);
    assert_eq!(ps.0["policy"], "fifo");
    assert_eq!(ps.0["members"][0]["pid"], process::id());
    assert_eq!(ps.0["members"][0]["program"], "ctl");
    assert!((HOUR / 2..HOUR).contains(&ps.time("sleeper", "timer_in_ns")));

    let table = print(&["ps"]);
    for part in [&domain(), "join sleeper", "timer in 3", "*7"] {
        assert_has(&table, part);
    }
    assert_has(&print(&["ps", "--domain", "another"]), "no domain");
    drop(guard);
}

fn ended_tasks_go_and_too_many_are_counted() {
    let runtime = runtime();
    let spawn = |name: &str| {
        named(&runtime, name, 1)
            .spawn(future::pending::<()>())
            .unwrap()
    };
    let mut tasks: Vec<_> = (0..VSCHED_ACCOUNTS + 3).map(|_| spawn("old")).collect();
    let ps = Ps::take();
    assert_eq!(ps.tasks().count(), VSCHED_ACCOUNTS as usize);
    assert_eq!(ps.0["members"][0]["unlisted_tasks"], 3);

    tasks.iter().for_each(|task| task.abort());
    tasks.truncate(1);
    Ps::when(|ps| ps.tasks().count() == 1 && ps.task("old")["state"] == "ended");
    let _new = spawn("new");
    let ps = Ps::when(|ps| ps.task("new")["state"] == "waiting");
    assert_eq!(ps.task("new")["turns"], 1);
    assert_eq!(ps.0["members"][0]["unlisted_tasks"], 0);
}

const ITEMS: u32 = 4;

/// It passes each item on before it does its work, so the next stage is ready all that time.
fn slow_stage(_: &[String]) {
    let runtime = runtime();
    let stage = named(&runtime, "slow", 10).spawn(async {
        let mut next = UnixStream::connect(scratch("socket")).await.unwrap();
        for _ in 0..ITEMS {
            next.read_exact(&mut [0]).await.unwrap();
            // Or the next stage would be preempted, and not woken.
            time::sleep(WORK / 10).await;
            next.write_all(&[0]).await.unwrap();
            spin(WORK);
        }
        future::pending::<()>().await
    });
    stage.unwrap().join().unwrap();
}

fn a_slow_stage_is_named() {
    let (began, runtime) = (Instant::now(), runtime());
    let _entered = runtime.enter();
    let listener = UnixListener::bind(scratch("socket")).unwrap();
    let sink = named(&runtime, "sink", 20).spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        for _ in 0..ITEMS {
            socket.write_all(&[0]).await.unwrap();
            socket.read_exact(&mut [0]).await.unwrap();
        }
    });
    let (mut sink, _peer) = (sink.unwrap(), Peer::start("slow_stage", [""; 0]));
    vsched::block_on(&mut sink).unwrap();

    let ps = Ps::take();
    ps.assert_at_least("slow", "run_ns", WORK * ITEMS / 2);
    ps.assert_at_least("sink", "queue_ns", WORK * ITEMS);
    ps.assert_ran_within(began.elapsed());
}

fn preempted_time_is_queue_time() {
    for kind in [Kind::Coroutine, Kind::Thread, Kind::Green, Kind::Nested] {
        let (began, runtime) = (Instant::now(), runtime());
        let spawn = |name, priority, work: fn()| match kind {
            Kind::Nested => {
                // SAFETY: They only read the clock and the shared words, which are mapped.
                unsafe { named(&runtime, name, priority).spawn_nested(async move { work() }) }
                    .unwrap()
            }
            _ => start(kind, named(&runtime, name, priority), async move { work() }),
        };
        word(STOP).store(0, SeqCst);
        word(SPINS).store(0, SeqCst);
        let mut bulk = spawn("bulk", 100, spin_until_stopped);
        until(|| word(SPINS).load(SeqCst) != 0);
        let _urgent = spawn("urgent", 10, || {
            spin(WORK * 2);
            word(STOP).store(1, SeqCst);
        });
        vsched::block_on(&mut bulk).unwrap();
        let elapsed = began.elapsed();

        let ps = Ps::take();
        ps.assert_at_least("bulk", "queue_ns", WORK * 2);
        ps.assert_ran_within(elapsed);
        assert_eq!(ps.task("bulk")["turns"], 1, "{kind}");
    }
}

fn blocked_time_is_neither() {
    let (began, runtime) = (Instant::now(), runtime());
    let (sender, receiver) = std::sync::mpsc::channel();
    let mut task = start(Kind::Thread, named(&runtime, "caller", 1), async move {
        receiver.recv()
    });
    Ps::when(|ps| ps.task("caller")["state"] == "blocked");
    thread::sleep(WORK * 3);
    sender.send(()).unwrap();
    vsched::block_on(&mut task).unwrap().unwrap();
    let elapsed = began.elapsed();

    let ps = Ps::take();
    let counted = ps.time("caller", "run_ns") + ps.time("caller", "queue_ns");
    assert!(counted.mul_f64(SLACK) <= elapsed - WORK * 3, "{}", ps.0);
}

fn overruns_are_counted() {
    let runtime = runtime();
    // Their timers fire behind the loop, and are collected together.
    let mut sleepers = ["first", "second"].map(|name| {
        start(Kind::Coroutine, named(&runtime, name, 1), async move {
            while word(STARTED).load(SeqCst) == 0 {
                time::sleep(Duration::from_millis(1)).await;
            }
        })
    });
    Ps::when(|ps| ps.tasks().all(|task| task["turns"] != 0));
    let mut periodic = start(Kind::Coroutine, named(&runtime, "loop", 0), async {
        let mut interval = time::interval(Duration::from_millis(1));
        word(STARTED).store(1, SeqCst);
        for _ in 0..10 {
            interval.tick().await;
            spin(WORK / 5);
        }
        interval.overruns()
    });
    let overruns = vsched::block_on(&mut periodic).unwrap();
    sleepers
        .iter_mut()
        .for_each(|task| vsched::block_on(task).unwrap());

    let ps = Ps::take();
    assert_eq!((overruns, &ps.task("loop")["overruns"]), (9, &json!(9)));
    for name in ["first", "second"] {
        ps.assert_at_least(name, "queue_ns", WORK);
        assert_eq!(ps.task(name)["overruns"], 0);
    }
}

fn spinner(_: &[String]) {
    let runtime = runtime();
    let task = named(&runtime, "spinner", 10).spawn(async { spin_until_stopped() });
    task.unwrap().join().unwrap();
}

fn a_spinning_or_stopped_member_is_shown() {
    let runtime = runtime();
    let starved = named(&runtime, "starved", 20).spawn(async {
        loop {
            time::sleep(Duration::from_millis(1)).await;
        }
    });
    let peer = Peer::start("spinner", [""; 0]);
    until(|| word(SPINS).load(SeqCst) != 0);
    let is_behind =
        |ps: &Ps| ["ready", "preempted"].contains(&ps.task("starved")["state"].as_str().unwrap());
    let first = Ps::when(|ps| ps.task("spinner")["state"] == "running" && is_behind(ps));
    thread::sleep(WORK);
    let second = Ps::take();
    assert!(second.time("spinner", "run_ns") > first.time("spinner", "run_ns"));
    second.assert_at_least(
        "starved",
        "queue_ns",
        first.time("starved", "queue_ns") + WORK,
    );

    let top = print(&["top", "-n", "2", "-i", "100ms", "-d", &domain()]);
    let busiest = top
        .split("WAITS FOR\n")
        .skip(1)
        .map(|rows| rows.lines().next().unwrap());
    assert_eq!(
        busiest.filter(|row| row.contains("spinner")).count(),
        2,
        "{top}"
    );

    peer.stop();
    let stopped = Ps::when(|ps| ps.task("spinner")["state"] == "blocked");
    let flags: Value = list(&stopped.0["members"])
        .iter()
        .map(|it| it["stopped"].clone())
        .collect();
    assert_eq!(flags, json!([false, true]));
    assert_has(
        &print(&["ps"]),
        &format!("process {} is stopped", peer.pid()),
    );
    print(&["trace", "-t", "20ms", "-o", &scratch("json")]);
    assert!(Trace::read().states("spinner").contains(&"blocked"));

    word(STOP).store(1, SeqCst);
    peer.signal(Signal::CONT);
    peer.join();
    assert_eq!(list(&Ps::take().0["members"]).len(), 1);
    drop(starved);
}

fn outside_starvation_is_reported() {
    let runtime = runtime();
    let mut victim = start(Kind::Coroutine, named(&runtime, "victim", 1), async {
        spin_until_stopped()
    });
    until(|| word(SPINS).load(SeqCst) != 0);
    let handle = runtime.handle().clone();
    let hog = thread::spawn(move || {
        let mut cpus = rustix::thread::CpuSet::new();
        cpus.set(0);
        rustix::thread::sched_setaffinity(None, &cpus).unwrap();
        let parameters = libc::sched_param { sched_priority: 50 };
        assert_eq!(
            // SAFETY: It only reads the parameters.
            unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &parameters) },
            0
        );
        let (began, earlier) = (Instant::now(), handle.stats().ticks);
        while handle.stats().outside_ticks < 2 * earlier + 400 {}
        word(STOP).store(1, SeqCst);
        began.elapsed()
    });
    let taken = hog.join().unwrap();
    vsched::block_on(&mut victim).unwrap();

    let ps = Ps::take();
    assert_eq!(ps.0["cpus"][0]["starved"], true, "{}", ps.0);
    ps.assert_at_least("victim", "queue_ns", taken / 2);
    assert_has(&print(&["ps"]), "warning: outside starvation");
    assert_has(
        &print(&["doctor"]),
        &format!("domain {}: outside starvation", domain()),
    );
    // That is over, and `top` is about the present.
    assert!(!print(&["top", "-n", "1", "-i", "20ms"]).contains("starvation"));
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

/// Hides `folders` from this process and those that it starts.
fn hide(folders: &[&CStr]) {
    let (none, tmpfs) = (ptr::null(), c"tmpfs".as_ptr());
    // SAFETY: The strings are valid, and the mounts are in a new namespace.
    unsafe {
        check(libc::unshare(libc::CLONE_NEWNS)).unwrap();
        let private = libc::MS_REC | libc::MS_PRIVATE;
        check(libc::mount(none, c"/".as_ptr(), none, private, none.cast())).unwrap();
        for folder in folders {
            fs::create_dir_all(folder.to_str().unwrap()).unwrap();
            check(libc::mount(tmpfs, folder.as_ptr(), tmpfs, 0, none.cast())).unwrap();
        }
    }
    // `Command` opens it.
    File::create("/dev/null").unwrap();
    rustix::fs::chmod("/dev/null", 0o666.into()).unwrap();
}

/// Gives this process a `/dev/vsched` of its own, with `mode`.
fn replace_device(mode: u32) {
    let device = rustix::fs::stat("/dev/vsched").unwrap().st_rdev;
    hide(&[c"/dev"]);
    let kind = rustix::fs::FileType::CharacterDevice;
    rustix::fs::mknodat(rustix::fs::CWD, "/dev/vsched", kind, 0.into(), device).unwrap();
    rustix::fs::chmod("/dev/vsched", mode.into()).unwrap();
}

fn strangers_see_nothing() {
    replace_device(0o666);
    // The stranger could join it, and still may not read this member.
    let runtime = in_strict_order().group(STRANGER).build().unwrap();
    let _task = named(&runtime, "secret", 1).spawn(async {
        loop {
            time::sleep(Duration::from_millis(1)).await;
        }
    });
    let as_stranger: fn(&mut Command) = |command| _ = command.uid(STRANGER).gid(STRANGER);
    // SAFETY: The call is async-signal-safe.
    let elsewhere: fn(&mut Command) = |command| unsafe {
        command.pre_exec(|| check(libc::unshare(libc::CLONE_NEWIPC)));
    };
    let file = scratch("json");
    for (change, sees) in [(as_stranger, false), (elsewhere, false), (|_| {}, true)] {
        let trace = ["trace", "-t", "20ms", "-o", &file];
        for args in [
            &["ps"][..],
            &["ps", "--json"],
            &["top", "-n1", "-i10ms"],
            &trace,
        ] {
            let mut command = tool(args);
            change(&mut command);
            let mut text = output(&mut command, 0);
            if args == trace {
                text = fs::read_to_string(&file).unwrap();
                fs::remove_file(&file).unwrap();
            }
            assert_eq!(
                [text.contains("secret"), text.contains(&domain())],
                [sees; 2],
                "{text}"
            );
        }
    }

    // A user sees their own members, and root sees those too.
    let peer = Peer::spawn(Peer::command("spinner").uid(STRANGER).gid(STRANGER));
    until(|| word(SPINS).load(SeqCst) != 0);
    let theirs = output(tool(&["ps"]).uid(STRANGER).gid(STRANGER), 0);
    assert!(
        theirs.contains("spinner") && !theirs.contains("secret"),
        "{theirs}"
    );
    assert_has(&print(&["ps"]), &format!("of user {STRANGER}"));
    word(STOP).store(1, SeqCst);
    peer.join();
}

fn open_device() -> File {
    File::options()
        .read(true)
        .write(true)
        .open("/dev/vsched")
        .unwrap()
}

fn call<T>(file: &File, command: u32, argument: *mut T) -> Result<(), Errno> {
    // SAFETY: The callers pass what their commands take.
    check(unsafe { libc::ioctl(file.as_raw_fd(), command as _, argument) })
        .map_err(|error| Errno::from_io_error(&error).unwrap())
}

fn an_observer_cannot_write() {
    let (runtime, file) = (runtime(), open_device());
    runtime.run(vsched::yield_now());
    let observe = |file: &File, size: usize, id: u64| {
        // SAFETY: It holds only integers.
        let mut facts: vsched_observe = unsafe { mem::zeroed() };
        (facts.size, facts.id) = (size as u32, id);
        call(file, VSCHED_IOC_OBSERVE, &mut facts).map(|()| facts)
    };
    let is_there = || call(&file, VSCHED_IOC_TRACE, ptr::null_mut::<()>());
    let size = size_of::<vsched_observe>();
    assert_eq!(is_there(), Err(Errno::NOTCONN));
    assert_eq!(observe(&file, size - 8, 0).err(), Some(Errno::INVAL));
    assert_eq!(observe(&file, size, u64::MAX).err(), Some(Errno::NOENT));
    let facts = observe(&file, size, 0).unwrap();
    assert_eq!(facts.pid, process::id());
    assert_eq!(observe(&file, size, 0).err(), Some(Errno::BUSY));
    assert_eq!(
        call(&file, VSCHED_IOC_DETACH, ptr::null_mut::<()>()),
        Err(Errno::NOTCONN)
    );

    let size = facts.end as usize;
    // SAFETY: The kernel picks the addresses, and only these mappings are changed or read.
    unsafe {
        let map = |access| mmap(ptr::null_mut(), size, access, MapFlags::SHARED, &file, 0);
        assert_eq!(map(ProtFlags::READ | ProtFlags::WRITE), Err(Errno::ACCESS));
        let pages = map(ProtFlags::READ).unwrap();
        assert_eq!(
            mprotect(pages, size, MprotectFlags::WRITE),
            Err(Errno::ACCESS)
        );
        munmap(pages, size).unwrap();
        assert_eq!(is_there(), Ok(()));

        let pages = map(ProtFlags::READ).unwrap();
        drop(runtime);
        assert_eq!(is_there(), Err(Errno::NOTCONN));
        let ledger: &vsched_ledger = &*pages.byte_add(facts.ledger as usize).cast();
        assert_eq!(ledger.accounts[0].turns.load(SeqCst), 2);
        assert_eq!(
            ledger.record_count.load(SeqCst),
            0,
            "nobody has asked for a trace"
        );
    }
    assert_eq!(
        observe(&open_device(), size_of::<vsched_observe>(), 0).err(),
        Some(Errno::NOENT)
    );
}

/// What each command that shows names prints or writes.
fn every_output() -> [String; 5] {
    let file = scratch("json");
    print(&["trace", "-t", "100ms", "--limit", "3000", "-o", &file]);
    let trace = fs::read_to_string(&file).unwrap();
    assert_plain(&trace);
    [
        print(&["ps"]),
        print(&["top", "-n1", "-i10ms"]),
        print(&["ps", "--json"]),
        trace,
        print(&["draw", &file]),
    ]
}

fn names_stay_text() {
    rustix::thread::set_name(c"p\x1b[1m\n) T <x>").unwrap();
    let runtime = in_strict_order().domain(NASTY).build().unwrap();
    let task = start(Kind::Coroutine, named(&runtime, NASTY, 1), async {
        spin_until_stopped()
    });
    let _joiner = start(Kind::Coroutine, named(&runtime, &"é".repeat(100), 0), task);
    until(|| word(SPINS).load(SeqCst) != 0);

    let [ps, top, listing, trace, picture] = every_output();
    word(STOP).store(1, SeqCst);
    for table in [ps, top] {
        assert_eq!(table.matches(NASTY_SHOWN).count(), 3, "{table}");
        assert_has(&table, r"p\u{1b}[1m\n) T <x>");
        assert_has(&table, &format!(" {} ", "é".repeat(31)));
        assert!(!table.contains("stopped"));
    }
    for text in [listing, trace] {
        assert_has(&text, &json!(NASTY_SHOWN).to_string());
    }
    assert_has(&picture, r"&lt;b&gt;&amp;&quot;é<");
    assert!(!picture.contains("<b>") && !picture.contains("<x>"));
}

/// Attaches with no library, and keeps overwriting all that it may.
fn scribbler(_: &[String]) {
    // SAFETY: It holds only integers.
    let mut attach: vsched_attach = unsafe { mem::zeroed() };
    (attach.size, attach.version) = (size_of_val(&attach) as u32, VSCHED_ABI_VERSION);
    (
        attach.owner,
        attach.settings.group,
        attach.settings.slice_ms,
    ) = (VSCHED_ANY, VSCHED_ANY, 1);
    attach.name[0] = b'g';
    let file = open_device();
    call(&file, VSCHED_IOC_ATTACH, &mut attach).unwrap();
    let count = (attach.image + attach.size_mapped - attach.lanes) as usize / 8;
    // SAFETY: These are mapped writable for as long as the process lives.
    let (words, ledger) = unsafe {
        let words = slice::from_raw_parts(attach.lanes as *const AtomicU64, count);
        (words, &*(attach.ledger as *const vsched_ledger))
    };
    let mut random = fastrand::Rng::with_seed(7);
    loop {
        for word in words {
            // Noise alone would seldom be a state or an index.
            let masks = [0, u64::MAX, 0x0303_0003_0000_0003, 0x0000_0003_0000_0003];
            let mask = masks[random.usize(..4)];
            word.store(
                if random.bool() {
                    mask
                } else {
                    random.u64(..) & mask
                },
                SeqCst,
            );
        }
        // Records that the tool will accept, and a count that goes back and forth.
        let first = random.u64(..1 << 40) * u64::from(VSCHED_RECORDS);
        let now = vsched_vdso::arch::cycles();
        for (number, record) in (first + 1..).zip(&ledger.records) {
            record.number.store(number, SeqCst);
            if random.bool() {
                record.time.store(now + random.u64(..1000), SeqCst);
            }
        }
        ledger
            .record_count
            .store(first + u64::from(VSCHED_RECORDS), SeqCst);
        ledger.opened.store(u64::MAX, SeqCst);
        word(STARTED).store(1, SeqCst);
        thread::sleep(Duration::from_millis(50));
    }
}

fn garbage_does_no_harm() {
    let _peer = Peer::start("scribbler", [""; 0]);
    let runtime = runtime();
    let _task = start(Kind::Coroutine, named(&runtime, "honest", 1), async {
        spin_until_stopped()
    });
    until(|| word(STARTED).load(SeqCst) != 0);
    for text in every_output() {
        assert_has(&text, "honest");
    }
    word(STOP).store(1, SeqCst);
    Trace::read();
}

/// A name, a start and an end in nanoseconds.
type Slice = (String, u64, u64);

/// The name and the slices of each track.
struct Trace(Vec<(String, Vec<Slice>)>);

impl Trace {
    /// Returns once it records.
    fn begin() -> Child {
        let mut command = tool(&["trace", "-d", &domain(), "-o", &scratch("json")]);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stderr.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert_has(&line, "Tracing");
        child
    }

    fn end(child: Child) -> Self {
        rustix::process::kill_process(rustix::process::Pid::from_child(&child), Signal::INT)
            .unwrap();
        assert!(child.wait_with_output().unwrap().status.success());
        Self::read()
    }

    /// Perfetto drops slices that overlap.
    fn read() -> Self {
        let trace: Value = serde_json::from_slice(&fs::read(scratch("json")).unwrap()).unwrap();
        let mut tracks = std::collections::BTreeMap::new();
        let ns = |us: &Value| (us.as_f64().unwrap() * 1e3).round() as u64;
        for event in list(&trace["traceEvents"]) {
            let (id, name) = (event["tid"].as_u64(), event["name"].as_str().unwrap());
            if event["ph"] == "M" {
                tracks.insert(
                    id,
                    (event["args"]["name"].as_str().unwrap().into(), Vec::new()),
                );
                continue;
            }
            let (start, slices) = (ns(&event["ts"]), &mut tracks.get_mut(&id).unwrap().1);
            assert!(
                slices.last().is_none_or(|&(_, _, end)| end <= start),
                "{event}"
            );
            slices.push((name.into(), start, start + ns(&event["dur"])));
        }
        Self(tracks.into_values().collect())
    }

    fn slices(&self, track: &str) -> &[Slice] {
        &self.0.iter().find(|(name, _)| name == track).unwrap().1
    }

    fn states(&self, track: &str) -> Vec<&str> {
        self.slices(track)
            .iter()
            .map(|(name, ..)| &**name)
            .collect()
    }
}

fn step(runtime: &Runtime, name: &'static str, period_ms: u64) {
    let task = named(runtime, name, 1).spawn(async move {
        for _ in 0..20 {
            shared().log.push_label(name);
            time::sleep(Duration::from_millis(period_ms)).await;
        }
        shared().log.push_label(name);
    });
    task.unwrap().join().unwrap();
}

fn stepper(_: &[String]) {
    let runtime = runtime();
    until(|| word(STARTED).load(SeqCst) != 0);
    step(&runtime, "B", 3);
}

fn a_trace_has_the_order_of_two_processes() {
    let runtime = runtime();
    let tracer = Trace::begin();
    // It comes and goes while the trace runs.
    let peer = Peer::start("stepper", [""; 0]);
    let maps = format!("/proc/{}/maps", tracer.id());
    until(|| {
        fs::read_to_string(&maps)
            .unwrap()
            .matches("/dev/vsched")
            .count()
            == 2
    });
    word(STARTED).store(1, SeqCst);
    step(&runtime, "A", 2);
    peer.join();

    let trace = Trace::end(tracer);
    let (mut traced, mut logged) = (trace.states("CPU 0"), shared().log.labels());
    assert!(traced.len() >= logged.len());
    // A turn is split if it blocks.
    traced.dedup();
    logged.dedup();
    assert_eq!(traced, logged);
    assert_eq!(trace.states("B")[..2], ["ready", "running"]);
}

fn a_trace_shows_preemption_and_blocking() {
    let runtime = runtime();
    let tracer = Trace::begin();
    let bulk = start(Kind::Thread, named(&runtime, "bulk", 100), async {
        spin_until_stopped()
    });
    until(|| word(SPINS).load(SeqCst) != 0);
    bulk.task().set_priority(vsched::Priority::new(77));
    start(Kind::Thread, named(&runtime, "urgent", 10), async {
        let spins = word(SPINS).load(SeqCst);
        until(|| word(SPINS).load(SeqCst) > spins + 100_000);
        word(STOP).store(1, SeqCst);
    });
    bulk.join().unwrap();

    let trace = Trace::end(tracer);
    assert!(trace.states("urgent").contains(&"blocked"));
    assert!(trace.states("bulk").contains(&"preempted"));
    assert_has(
        &fs::read_to_string(scratch("json")).unwrap(),
        r#""priority":77"#,
    );
    let runs = |track| {
        trace
            .slices(track)
            .iter()
            .filter(|(state, ..)| state == "running")
    };
    assert!(runs("urgent").count() >= 2 && runs("bulk").count() >= 2);
    for (_, start, end) in runs("urgent") {
        assert!(runs("bulk").all(|(_, from, to)| to <= start || end <= from));
    }
}

fn a_trace_ends_with_its_command() {
    let trace =
        |code, args: &[&str]| output(tool(&["trace", "-o", &scratch("json")]).args(args), code);
    assert_has(&trace(0, &["--", "true"]), "Named tasks: 0");
    assert_has(&trace(1, &["--", "false"]), "the command has failed");
    assert_has(&trace(1, &["--", "/missing"]), "cannot start");
    // The output is complete only once `sleep` has gone too.
    trace(0, &["-t", "10ms", "--", "sleep", "3600"]);
    assert_has(
        &output(&mut tool(&["draw", &scratch("json")]), 1),
        "no named task",
    );

    let runtime = runtime();
    let _task = named(&runtime, "busy", 1).spawn(async {
        loop {
            vsched::yield_now().await;
        }
    });
    assert_has(&trace(0, &["--limit", "100"]), "The trace is full");
}

fn top_ends_on_q() {
    let (mut keyboard, mut line) = (0, 0);
    // SAFETY: It writes two new descriptors, which we then own.
    let (mut keyboard, line) = unsafe {
        check(libc::openpty(
            &mut keyboard,
            &mut line,
            ptr::null_mut(),
            ptr::null(),
            ptr::null(),
        ))
        .unwrap();
        (File::from_raw_fd(keyboard), File::from_raw_fd(line))
    };
    let echoes = || {
        // SAFETY: It holds only integers, which the call fills in.
        unsafe {
            let mut settings: libc::termios = mem::zeroed();
            check(libc::tcgetattr(line.as_raw_fd(), &mut settings)).unwrap();
            settings.c_lflag & libc::ECHO != 0
        }
    };
    let mut command = tool(&["top", "-i", "50ms"]);
    let top = Peer::spawn(
        command
            .stdin(line.try_clone().unwrap())
            .stdout(line.try_clone().unwrap()),
    );
    let mut start = [0; 3];
    keyboard.read_exact(&mut start).unwrap();
    assert_eq!((&start, echoes()), (b"\x1b[H", false));
    keyboard.write_all(b"q").unwrap();
    top.join();
    assert!(echoes());
}

fn doctor_names_the_remedy() {
    assert!(!print(&["doctor"]).contains("FAILED"));
    let as_stranger = |code| output(tool(&["doctor"]).uid(STRANGER).gid(STRANGER), code);
    for (mode, code, remedy) in [
        (0o600, 1, "udev rule"),
        (0o660, 1, "adduser"),
        (0o666, 0, "rtprio"),
    ] {
        replace_device(mode);
        assert_has(&as_stranger(code), remedy);
    }

    let doctor = || output(&mut tool(&["doctor"]), 1);
    hide(&[c"/dev"]);
    assert_has(&doctor(), "--device /dev/vsched");
    assert_has(&output(&mut tool(&["ps"]), 1), "run `vschedctl doctor`");
    hide(&[c"/sys/module", c"/lib/modules", c"/boot"]);
    assert_has(&doctor(), "linux-headers");
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let folder = format!("/lib/modules/{}", release.trim());
    fs::create_dir_all(format!("{folder}/build")).unwrap();
    assert_has(&doctor(), "vsched-dkms");
    fs::write(format!("{folder}/modules.dep"), "updates/vsched.ko:\n").unwrap();
    assert_has(&doctor(), "modprobe vsched");
    fs::write(format!("/boot/config-{}", release.trim()), "CONFIG_SMP=y\n").unwrap();
    assert_has(&doctor(), "without CONFIG_RUST");
    // SAFETY: It only changes the version that `uname` gives, to 2.6.
    check(unsafe { libc::personality(0x0020000) }).unwrap();
    assert_has(&doctor(), "is too old");
}

fn usage_is_generated_and_checked() {
    for shell in ["bash", "fish", "zsh"] {
        assert_has(&print(&["completions", shell]), "interval");
    }
    let manual = print(&["man"]);
    for part in [".TH vschedctl 1", "COMMAND TRACE", r"\-\-interval"] {
        assert_has(&manual, part);
    }
    for (args, code, message) in [
        (&["top", "-i", "soon"][..], 2, "such as 2s"),
        (&["top", "-i", "1ms"], 1, "at least 10ms"),
        (&["trace", "-t", "nan"], 2, "such as 2s"),
        (
            &["trace", "-o", "/missing/file"],
            1,
            "cannot write /missing/file",
        ),
        (
            &["draw", "/proc/version"],
            1,
            "is not from `vschedctl trace`",
        ),
    ] {
        assert_has(&output(&mut tool(args), code), message);
    }
}
