// SPDX-License-Identifier: MIT OR Apache-2.0

//! Events and published tasks.

use crate::common::*;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use vsched::ipc::{self, Event, Notifier};
use vsched::{ErrorKind, time};

pub fn notifier(_: &[String]) {
    blocking("thread", || {
        let mut notifier = Notifier::blocking_connect(NAME).unwrap();
        (0..1000).for_each(|_| notifier.notify().unwrap());
    });
}

pub fn notifications_are_counted() {
    let peer = start("notifier");
    run(async {
        let mut event = Event::bind(NAME).unwrap();
        let mut count = 0;
        while count < 1000 {
            count += event.wait().await.unwrap();
        }
        assert_eq!(
            (count, kind(event.wait().await)),
            (1000, ErrorKind::PeerGone)
        );

        let mut notifier = Notifier::connect(NAME).await.unwrap();
        assert_eq!(event.try_wait().unwrap(), 0);
        (0..3).for_each(|_| notifier.notify().unwrap());
        assert_eq!(event.blocking_wait().unwrap(), 3);
        drop(event);
        assert_eq!(kind(notifier.notify()), ErrorKind::PeerGone);
    });
    peer.join();
}

pub fn publisher(_: &[String]) {
    run(async {
        let late = vsched::spawn(async {
            reach(1).await;
            -3
        });
        let late = ipc::publish("late", late).unwrap();
        let early = ipc::publish("early", vsched::thread::spawn(|| 7)).unwrap();
        let _endless = ipc::publish("endless", vsched::spawn(pending())).unwrap();
        let _panics =
            ipc::publish("panics", vsched::spawn(async { panic!("as planned") })).unwrap();
        assert_eq!(late.join().await.unwrap(), -3);
        reach(2).await;
        assert_eq!(early.blocking_join().unwrap(), 7);
        std::process::exit(0)
    })
}

pub fn a_published_task_is_joined() {
    let peer = start("publisher");
    run(async {
        assert_eq!(kind(ipc::join("panics").await), ErrorKind::Unanswered);
        assert_eq!(ipc::join("early").await.unwrap(), 7);
        assert_eq!(ipc::blocking_join("early").unwrap(), 7);
        for (name, next_stage, expected) in [
            ("late", 1, Ok(-3)),
            ("endless", 2, Err(ErrorKind::PeerGone)),
        ] {
            let mut joining = pin!(ipc::join(name));
            assert!(
                time::timeout(Duration::from_millis(200), &mut joining)
                    .await
                    .is_err()
            );
            STAGE.set(next_stage);
            assert_eq!(joining.await.map_err(|error| error.kind()), expected);
        }
    });
    peer.join();
}
