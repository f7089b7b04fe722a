// SPDX-License-Identifier: MIT OR Apache-2.0

//! The terminal, `doctor` and the command line.

use crate::common::*;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::{mem, ptr};
use vsched_tests::harness::Peer;
use vsched_tests::system::check;

pub fn top_ends_on_q() {
    let (mut keyboard, mut line) = (0, 0);
    // SAFETY: It writes two new descriptors, which we then own.
    let (mut keyboard, line) = unsafe {
        check(libc::openpty(
            &mut keyboard,
            &mut line,
            ptr::null_mut(),
            ptr::null(),
            ptr::null(),
        ));
        (File::from_raw_fd(keyboard), File::from_raw_fd(line))
    };
    let echoes = || {
        // SAFETY: It holds only integers, which the call fills in.
        unsafe {
            let mut settings: libc::termios = mem::zeroed();
            check(libc::tcgetattr(line.as_raw_fd(), &mut settings));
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

pub fn doctor_names_the_remedy() {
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
    result_of(unsafe { libc::personality(0x0020000) }).unwrap();
    assert_has(&doctor(), "is too old");
}

pub fn usage_is_generated_and_checked() {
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
