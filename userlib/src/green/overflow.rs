// SPDX-License-Identifier: MIT OR Apache-2.0

//! Saying which green thread has overflowed its stack.

use super::Frame;
use crate::carrier::Chained;
use libc::{c_int, c_void, siginfo_t};
use std::io::{Cursor, Write};

static EARLIER: Chained = Chained::new();

pub(super) fn watch() {
    EARLIER.install(libc::SIGSEGV, on_fault);
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: The arguments are the kernel's.
    unsafe {
        let frame = Frame::current();
        if let Some(frame) =
            frame.filter(|frame| frame.stack.guard().contains(&(*info).si_addr().addr()))
        {
            report(frame.stack.size);
        }
        if !EARLIER.forward(signal, info, context) {
            // The instruction faults again, and ends the process.
            libc::signal(signal, libc::SIG_DFL);
        }
    }
}

/// It neither allocates nor locks, since the overflow may have come inside either.
fn report(size: usize) -> ! {
    let task = crate::task::try_current();
    let name = task
        .as_ref()
        .and_then(|task| task.name())
        .unwrap_or("unnamed");
    let name = name
        .char_indices()
        .nth(100)
        .map_or(name, |(end, _)| &name[..end]);
    let mut text = Cursor::new([0; 2048]);
    let _ = writeln!(
        text,
        "the green thread {name:?} has overflowed its stack of {size} bytes: raise Builder::stack_size"
    );
    // SAFETY: The buffer holds that many bytes.
    unsafe {
        libc::write(
            libc::STDERR_FILENO,
            text.get_ref().as_ptr().cast(),
            text.position() as usize,
        )
    };
    std::process::abort()
}
