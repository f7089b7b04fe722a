// SPDX-License-Identifier: MIT OR Apache-2.0

//! The async forms, beside tokio's.

use std::future::pending;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::{LAPS, PAUSE, SLOW_LAPS, count};
use crate::Result;
use crate::measure::Figures;
use crate::rows::runtimes::{Drivers, on_tokio};

macro_rules! partner {
    ($work:expr) => {
        start(async move { $work })
    };
}

/// The same code on either library. `$wait` is the method that waits on a `Queue`.
macro_rules! operations {
    ($library:ident, $wait:ident) => {
        use super::*;
        use $library::sync::{Mutex, Semaphore, mpsc, oneshot};
        use $library::{task, time};

        pub async fn yield_now() -> Figures {
            in_pair!(partner, _side, _nothing = () => task::yield_now().await)
        }

        pub async fn yield_alone() -> Figures {
            time!(LAPS, |lap| (task::yield_now().await, lap).1)
        }

        pub async fn join() -> Figures {
            time!(LAPS, |lap| start(async move { lap }).await.unwrap())
        }

        pub async fn abort() -> Figures {
            time!(LAPS, |lap| {
                let task = start(pending::<()>());
                task::yield_now().await;
                task.abort();
                assert!(task.await.unwrap_err().is_cancelled());
                lap
            })
        }

        pub async fn spawn_blocking() -> Figures {
            time!(SLOW_LAPS, |lap| task::spawn_blocking(move || lap).await.unwrap())
        }

        pub async fn sleep() -> Figures {
            time!(SLOW_LAPS, |lap| (time::sleep(PAUSE).await, lap).1)
        }

        pub async fn interval() -> Figures {
            let mut interval = time::interval(PAUSE);
            time!(SLOW_LAPS, |lap| (interval.tick().await, lap).1)
        }

        pub async fn timeout() -> Figures {
            let work = async |lap| (task::yield_now().await, lap).1;
            time!(LAPS, |lap| time::timeout(100_000 * PAUSE, work(lap)).await.unwrap())
        }

        pub async fn mutex() -> Figures {
            let mutex = Mutex::new(0);
            time!(LAPS, |lap| count(&mut *mutex.lock().await))
        }

        pub async fn mutex_wait() -> Figures {
            in_pair!(partner, _side, mutex = Mutex::new(()) => {
                let _guard = mutex.lock().await;
                task::yield_now().await
            })
        }

        pub async fn semaphore() -> Figures {
            let semaphore = Semaphore::new(1);
            time!(LAPS, |lap| (semaphore.acquire().await.unwrap(), lap).1)
        }

        pub async fn semaphore_wait() -> Figures {
            in_pair!(partner, _side, semaphore = Semaphore::new(1) => {
                let _permit = semaphore.acquire().await.unwrap();
                task::yield_now().await
            })
        }

        pub async fn wait_queue() -> Figures {
            static TURN: AtomicUsize = AtomicUsize::new(0);
            in_pair!(partner, side, queues = [Queue::new(), Queue::new()] => {
                let mut wait = pin!(queues[side].$wait());
                wait.as_mut().enable();
                if TURN.load(SeqCst) != side {
                    wait.await;
                }
                TURN.store(1 - side, SeqCst);
                queues[1 - side].notify_one();
            })
        }

        pub async fn channel() -> Figures {
            let (ask, mut questions) = mpsc::unbounded_channel();
            let (answer, mut answers) = mpsc::channel(1);
            partner!(while let Some(lap) = questions.recv().await {
                answer.send(lap).await.unwrap();
            });
            time!(LAPS, |lap| (ask.send(lap), answers.recv().await.unwrap()).1)
        }

        pub async fn oneshot() -> Figures {
            time!(LAPS, |lap| {
                let (sender, receiver) = oneshot::channel();
                sender.send(lap).unwrap();
                receiver.await.unwrap()
            })
        }
    };
}

pub mod ours {
    use crate::rows::wide::{CALLER, Caller, start};
    use vsched::Builder;
    use vsched::sync::{Condvar, WaitQueue as Queue};

    operations!(vsched, wait);

    pub async fn join_static() -> Figures {
        // A joiner may get the result before the room is free, and must not wait for that here.
        static ROOMS: [task::StaticTask<64>; 2] = [const { task::StaticTask::new() }; 2];
        let spawn = |lap| match (CALLER.get(), &ROOMS[lap as usize % 2], async move { lap }) {
            // SAFETY: As in `start`.
            (Some(Caller::Nested), room, task) => unsafe {
                Builder::new().spawn_static_nested(room, task)
            },
            (_, room, task) => Builder::new().spawn_static(room, task),
        };
        time!(LAPS, |lap| spawn(lap).unwrap().await.unwrap())
    }

    pub async fn set_priority() -> Figures {
        crate::rows::wide::blocking::ours::set_priority()
    }

    pub async fn condvar() -> Figures {
        in_pair!(partner, side, shared = (Mutex::new(0), Condvar::new()) => {
            let (turn, changed) = shared;
            *changed.wait_while(turn.lock().await, |turn| *turn != side).await = 1 - side;
            changed.notify_one();
        })
    }
}

pub mod peer {
    use tokio::{spawn as start, sync::Notify as Queue};

    operations!(tokio, notified);
}

/// Runs the operation `name` on tokio, with a timer driver only if it needs one.
pub fn on_peer(
    name: &str,
    work: impl Future<Output = Figures> + Send + 'static,
) -> Result<Figures> {
    let drivers = match name {
        "sleep" | "interval" | "timeout" => Drivers::Time,
        _ => Drivers::None,
    };
    on_tokio(drivers, async { Ok(work.await) })
}
