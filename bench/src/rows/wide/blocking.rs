// SPDX-License-Identifier: MIT OR Apache-2.0

//! The blocking forms, beside those of `std` on its own threads.

use std::hint::black_box;

use super::{LAPS, PAUSE, SLOW_LAPS, count};
use crate::measure::Figures;

macro_rules! partner {
    ($work:expr) => {
        start(move || $work)
    };
}

/// The same code on either library, given its names. `$unwrap` follows a lock.
macro_rules! operations {
    ($library:ident, $lock:ident, $wait_while:ident, $send:ident, $recv:ident $(, $unwrap:ident)?) => {
        use super::*;
        use $library::sync::{Condvar, Mutex};
        use $library::thread;

        pub fn yield_now() -> Figures {
            in_pair!(partner, _side, _nothing = () => thread::yield_now())
        }

        pub fn join() -> Figures {
            time!(SLOW_LAPS, |lap| start(move || lap).join().unwrap())
        }

        pub fn block_on() -> Figures {
            time!(LAPS, |lap| wait_for(async { black_box(lap) }))
        }

        pub fn sleep() -> Figures {
            time!(SLOW_LAPS, |lap| (thread::sleep(PAUSE), lap).1)
        }

        pub fn mutex() -> Figures {
            let mutex = Mutex::new(0);
            time!(LAPS, |lap| count(&mut mutex.$lock()$(.$unwrap())?))
        }

        pub fn mutex_wait() -> Figures {
            in_pair!(partner, _side, mutex = Mutex::new(()) => {
                drop((mutex.$lock(), thread::yield_now()));
                // Or an unfair mutex would go back to the same thread.
                thread::yield_now()
            })
        }

        pub fn condvar() -> Figures {
            in_pair!(partner, side, shared = (Mutex::new(0), Condvar::new()) => {
                let turn = shared.0.$lock()$(.$unwrap())?;
                *shared.1.$wait_while(turn, |turn| *turn != side)$(.$unwrap())? = 1 - side;
                shared.1.notify_one();
            })
        }

        #[allow(unused_mut)] // Only vsched's receivers need it.
        pub fn channel() -> Figures {
            let ((ask, mut questions), (answer, mut answers)) = (bounded(1), bounded(1));
            partner!(for _ in 0..LAPS {
                answer.$send(questions.$recv().unwrap()).unwrap();
            });
            time!(LAPS, |lap| (ask.$send(lap), answers.$recv().unwrap()).1)
        }

        pub fn oneshot() -> Figures {
            time!(LAPS, |lap| {
                let (sender, receiver) = single();
                sender.send(lap).unwrap();
                receiver.$recv().unwrap()
            })
        }
    };
}

pub mod ours {
    use crate::rows::wide::start_blocking as start;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use vsched::sync::{
        Semaphore, WaitQueue, mpsc::channel as bounded, oneshot::channel as single,
    };
    use vsched::{Priority, block_on as wait_for};

    operations!(
        vsched,
        blocking_lock,
        blocking_wait_while,
        blocking_send,
        blocking_recv
    );

    pub fn abort() -> Figures {
        time!(SLOW_LAPS, |lap| {
            let task = start(|| wait_for(std::future::pending::<()>()));
            thread::yield_now();
            task.abort();
            assert!(task.join().unwrap_err().is_cancelled());
            lap
        })
    }

    pub fn set_priority() -> Figures {
        let me = vsched::task::current();
        time!(LAPS, |lap| {
            me.set_priority(Priority::new(lap as u16));
            u64::from(me.effective_priority().get())
        })
    }

    pub fn interval() -> Figures {
        let mut interval = vsched::time::interval(PAUSE);
        time!(SLOW_LAPS, |lap| (interval.blocking_tick(), lap).1)
    }

    pub fn semaphore() -> Figures {
        let semaphore = Semaphore::new(1);
        time!(LAPS, |lap| (semaphore.blocking_acquire().unwrap(), lap).1)
    }

    pub fn wait_queue() -> Figures {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        in_pair!(partner, side, queue = WaitQueue::new() => {
            queue.blocking_wait_until(|| TURN.load(SeqCst) == side);
            TURN.store(1 - side, SeqCst);
            queue.notify_one();
        })
    }
}

pub mod peer {
    use futures_lite::future::block_on as wait_for;
    use std::sync::mpsc::{Receiver, SyncSender, sync_channel as bounded};
    use std::thread::spawn as start;

    operations!(std, lock, wait_while, send, recv, unwrap);

    fn single() -> (SyncSender<u64>, Receiver<u64>) {
        bounded(1)
    }

    /// Without privileges, a thread can only raise its nice value, or set it again.
    pub fn set_priority() -> Figures {
        let set = || rustix::process::setpriority_process(None, 19).unwrap();
        time!(LAPS, |lap| (set(), lap).1)
    }
}
