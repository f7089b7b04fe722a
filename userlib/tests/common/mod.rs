// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the native tests share.

#![allow(dead_code)]

use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use vsched::{Builder, Policy, Priority, Runtime, RuntimeBuilder};

pub fn first_cpu() -> usize {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    (0..).find(|&cpu| allowed.is_set(cpu)).unwrap()
}

/// One CPU, in strict order.
pub fn builder() -> RuntimeBuilder {
    let builder = Runtime::builder().standalone().cpus([first_cpu()]);
    builder.policy(Policy::Fifo).starved_share(0)
}

/// Runs `main`, and panics if that hangs.
pub fn run<T: Send + 'static>(
    builder: RuntimeBuilder,
    main: impl Future<Output = T> + Send + 'static,
) -> T {
    let (sender, result) = mpsc::channel();
    std::thread::spawn(move || {
        let output = builder.build().unwrap().run(main);
        sender.send(output)
    });
    result.recv_timeout(Duration::from_secs(120)).unwrap()
}

pub fn at(priority: u16) -> Builder {
    Builder::new().priority(Priority::new(priority))
}

#[derive(Clone, Default)]
pub struct Flag(Arc<AtomicBool>);

impl Flag {
    pub fn set(&self) {
        self.0.store(true, Release);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Acquire)
    }

    /// Waits for it without giving up the CPU.
    pub fn spin(&self) {
        while !self.is_set() {
            std::hint::spin_loop();
        }
    }
}

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<u16>>>);

impl Log {
    pub fn push(&self, entry: u16) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn take(&self) -> Vec<u16> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}
