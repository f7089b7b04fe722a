// SPDX-License-Identifier: MIT OR Apache-2.0

//! A fork while one of the runtime's threads ends. It is one test, since it has its own allocator.

mod common;

use common::builder;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{slice, thread};

const NAME: &str = "the thread that ends";

static IS_ENDING: AtomicBool = AtomicBool::new(false);
thread_local!(static IS_WATCHED: Cell<bool> = const { Cell::new(false) });

/// Dawdles when the watched thread frees its name, which `std` does under a global lock.
struct Dawdler;

// SAFETY: `System` does the work.
unsafe impl GlobalAlloc for Dawdler {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The block is still allocated, and bytes have no padding.
        let bytes = || unsafe { slice::from_raw_parts(block, layout.size()) };
        if IS_WATCHED.get() && layout == Layout::for_value(NAME) && bytes() == NAME.as_bytes() {
            IS_ENDING.store(true, Relaxed);
            thread::sleep(Duration::from_millis(100));
        }
        // SAFETY: The caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Dawdler = Dawdler;

#[test]
fn a_child_can_start_a_runtime() {
    let runtime = builder()
        .thread_keep_alive(Duration::from_millis(1))
        .build()
        .unwrap();
    let task = vsched::Builder::new().runtime(runtime.handle()).name(NAME);
    // The handle keeps the task's own copy of the name.
    let _task = task.spawn_thread(|| IS_WATCHED.set(true)).unwrap();
    for _ in (0..60_000).take_while(|_| !IS_ENDING.load(Relaxed)) {
        thread::sleep(Duration::from_millis(1));
    }
    assert!(IS_ENDING.load(Relaxed), "the name was never freed");
    assert_eq!(status_of_a_child(), 0);
}

fn status_of_a_child() -> libc::c_int {
    let mut status = -1;
    // SAFETY: The C library keeps `malloc` usable in the child, which never returns from here.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(20);
                libc::_exit(builder().build().is_err().into())
            }
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    status
}
