// SPDX-License-Identifier: MIT OR Apache-2.0

//! The library says why the module or Linux has refused, and works on afterwards.
//!
//! `limits` fills the module's limits. Here a call only seems to have met one.

use std::fmt::Debug;
use std::future::pending;
use std::io;
use std::os::unix::net::UnixStream;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use vsched::io::Async;
use vsched::ipc::{Receiver, Sender};
use vsched::{Builder, ErrorKind, Runtime, block_on};
use vsched_tests::cases;
use vsched_tests::harness;
use vsched_tests::scene::*;
use vsched_uapi::*;

/// While this is set, the module seems to be of the next ABI version.
const SEEMS_NEWER: Word = Word(0);
/// A command that fails, and its errno.
const REFUSED: [Word; 2] = [Word(1), Word(2)];

fn main() {
    harness::main(cases![
        other_abi_is_refused_with_both_versions,
        the_limit_on_carriers_is_named,
        the_limit_on_a_users_watches_is_named,
        the_limits_of_a_link_are_named,
        a_full_address_space_is_named,
    ]);
}

/// Takes the place of the C library's, in this program.
///
/// # Safety
///
/// `argument` must be what `command` takes.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: i32, command: libc::c_ulong, argument: usize) -> i32 {
    let is = |wanted: u32| command == wanted.into() && SEEMS_NEWER.is_set();
    // SAFETY: The caller vouches for the argument, and `errno` is this thread's own.
    unsafe {
        if command == REFUSED[0].get() {
            *libc::__errno_location() = REFUSED[1].get() as i32;
            return -1;
        }
        if is(VSCHED_IOC_ATTACH) {
            (*(argument as *mut vsched_attach)).version -= 1;
        }
        libc::syscall(libc::SYS_ioctl, fd, command, argument) as i32
            + i32::from(is(VSCHED_IOC_VERSION))
    }
}

/// Returns the error of `call` while `command` fails with `errno`. It must work after that.
fn refusal<T: Debug, E: Debug>(command: u32, errno: i32, call: impl Fn() -> Result<T, E>) -> E {
    REFUSED[1].set(errno as u64);
    REFUSED[0].set(command.into());
    let error = call().unwrap_err();
    REFUSED[0].set(0);
    call().unwrap();
    error
}

fn other_abi_is_refused_with_both_versions() {
    SEEMS_NEWER.bump();
    let error = Runtime::new().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Incompatible);
    let (theirs, ours) = (VSCHED_ABI_VERSION + 1, VSCHED_ABI_VERSION);
    let versions = format!("vsched.ko has ABI version {theirs} and this program has {ours}");
    assert!(error.to_string().contains(&versions), "{error}");
}

fn the_limit_on_carriers_is_named() {
    let runtime = one_cpu();
    let spawn = || on(&runtime, HIGH).spawn_thread(|| {});
    let error = refusal(VSCHED_IOC_ENROL, libc::EMFILE, spawn);
    assert_names(error, VSCHED_MAX_CARRIERS - 1);
}

fn the_limit_on_a_users_watches_is_named() {
    one_cpu().run(async {
        let watch = || Async::new(UnixStream::pair()?.0);
        let error: io::Error = refusal(VSCHED_IOC_WATCH, libc::EDQUOT, watch);
        assert_names(error.downcast().unwrap(), VSCHED_MAX_WATCHES);
    });
}

fn the_limits_of_a_link_are_named() {
    one_cpu().run(async {
        let error = Receiver::<u64>::bind("name", 1 << 30).unwrap_err();
        assert_names(error, VSCHED_MAX_LINK_BYTES);

        let _receiver = Receiver::<u64>::bind("name", 1).unwrap();
        let connect = || block_on(Sender::<u64>::connect("name"));
        let error = refusal(VSCHED_IOC_CONNECT, libc::ENOBUFS, connect);
        assert_names(error, VSCHED_MAX_BACKLOG);
    });
}

fn a_full_address_space_is_named() {
    one_cpu().run(async {
        let builder = || Builder::new().stack_size(1 << 30);
        // SAFETY: It uses no lock and no thread-local.
        let spawn = || unsafe { builder().spawn_green(|| block_on(pending::<()>())) };
        let earlier = getrlimit(Resource::As);
        let current = Some(1 << 30);
        setrlimit(Resource::As, Rlimit { current, ..earlier }).unwrap();
        let error = spawn().unwrap_err();
        setrlimit(Resource::As, earlier).unwrap();
        assert_names(error, "RLIMIT_AS");
        spawn().unwrap();
    });
}
