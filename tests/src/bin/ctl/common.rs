// SPDX-License-Identifier: MIT OR Apache-2.0

//! Running the tool, and what it is run on.

use rustix::io::Errno;
use serde_json::Value;
use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::{env, ptr};
use vsched::{Builder, Runtime};
use vsched_tests::kinds::{at, in_strict_order};
use vsched_tests::scene::{Spinner, Word};
use vsched_tests::system::check;

pub const STRANGER: u32 = 4321;
pub const STARTED: Word = Word(0);
pub const SPINNER: Spinner = Spinner(0);

pub fn runtime() -> Runtime {
    in_strict_order().build().unwrap()
}

pub fn named(runtime: &Runtime, name: &str, priority: u16) -> Builder {
    at(priority).name(name).runtime(runtime.handle())
}

pub fn spinner(_: &[String]) {
    let runtime = runtime();
    let task = named(&runtime, "spinner", 10).spawn(async { SPINNER.run() });
    task.unwrap().join().unwrap();
}

pub fn domain() -> String {
    env::var("VSCHED_DOMAIN").unwrap()
}

pub fn scratch(suffix: &str) -> String {
    format!("/tmp/{}.{suffix}", domain())
}

pub fn tool(args: &[&str]) -> Command {
    let mut command = Command::new(env::current_exe().unwrap().with_file_name("vschedctl"));
    command.args(args);
    command
}

/// All that `command` prints, which must be plain text.
#[track_caller]
pub fn output(command: &mut Command, code: i32) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    assert_plain(&text);
    text
}

#[track_caller]
pub fn assert_plain(text: &str) {
    let is_markup = |c: char| c.is_control() && !"\n\t".contains(c) || c == '\u{202e}';
    assert!(!text.contains(is_markup), "{text:?}");
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
pub fn print(args: &[&str]) -> String {
    output(&mut tool(args), 0)
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Hides `folders` from this process and those that it starts.
pub fn hide(folders: &[&CStr]) {
    let (none, tmpfs) = (ptr::null(), c"tmpfs".as_ptr());
    // SAFETY: The strings are valid, and the mounts are in a new namespace.
    unsafe {
        check(libc::unshare(libc::CLONE_NEWNS));
        let private = libc::MS_REC | libc::MS_PRIVATE;
        check(libc::mount(none, c"/".as_ptr(), none, private, none.cast()));
        for folder in folders {
            fs::create_dir_all(folder.to_str().unwrap()).unwrap();
            check(libc::mount(tmpfs, folder.as_ptr(), tmpfs, 0, none.cast()));
        }
    }
    // `Command` opens it.
    File::create("/dev/null").unwrap();
    rustix::fs::chmod("/dev/null", 0o666.into()).unwrap();
}

/// Gives this process a `/dev/vsched` of its own, with `mode`.
pub fn replace_device(mode: u32) {
    let device = rustix::fs::stat("/dev/vsched").unwrap().st_rdev;
    hide(&[c"/dev"]);
    let kind = rustix::fs::FileType::CharacterDevice;
    rustix::fs::mknodat(rustix::fs::CWD, "/dev/vsched", kind, 0.into(), device).unwrap();
    rustix::fs::chmod("/dev/vsched", mode.into()).unwrap();
}

pub fn result_of(status: libc::c_int) -> io::Result<()> {
    match status {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn open_device() -> File {
    File::options()
        .read(true)
        .write(true)
        .open("/dev/vsched")
        .unwrap()
}

pub fn call<T>(file: &File, command: u32, argument: *mut T) -> Result<(), Errno> {
    // SAFETY: The callers pass what their commands take.
    result_of(unsafe { libc::ioctl(file.as_raw_fd(), command as _, argument) })
        .map_err(|error| Errno::from_io_error(&error).unwrap())
}
