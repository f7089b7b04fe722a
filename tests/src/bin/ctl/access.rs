// SPDX-License-Identifier: MIT OR Apache-2.0

//! Who may observe whom, and that an observer only reads.

use crate::common::*;
use rustix::io::Errno;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap, mprotect, munmap};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{mem, ptr};
use vsched::time;
use vsched_tests::harness::Peer;
use vsched_tests::kinds::in_strict_order;
use vsched_uapi::*;

pub fn strangers_see_nothing() {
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
        command.pre_exec(|| result_of(libc::unshare(libc::CLONE_NEWIPC)));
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
    SPINNER.await_lap();
    let theirs = output(tool(&["ps"]).uid(STRANGER).gid(STRANGER), 0);
    assert!(
        theirs.contains("spinner") && !theirs.contains("secret"),
        "{theirs}"
    );
    assert_has(&print(&["ps"]), &format!("of user {STRANGER}"));
    SPINNER.stop();
    peer.join();
}

pub fn an_observer_cannot_write() {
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
