// SPDX-License-Identifier: MIT OR Apache-2.0

//! Chains of mixed tasks that yield and join one another across CPUs.

use vsched::{JoinHandle, Policy, Runtime};
use vsched_tests::cases;
use vsched_tests::harness::{self, cpus, shared};
use vsched_tests::kinds::{KINDS, at, join, start, yield_now};

const LINKS: u64 = 60;
const CHAINS: u64 = 3;

fn main() {
    harness::main(cases![under_fifo, under_round_robin, under_fair]);
}

fn under_fifo() {
    chains(Policy::Fifo);
}

fn under_round_robin() {
    chains(Policy::RoundRobin);
}

fn under_fair() {
    chains(Policy::Fair);
}

/// Each link joins the one before, logs, and passes on a longer list.
fn chain(number: u64, random: &mut fastrand::Rng) -> JoinHandle<Vec<u64>> {
    (0..LINKS).fold(vsched::spawn(async { Vec::new() }), |before, link| {
        let mut builder = at(2046 + random.u16(..5));
        if random.bool() {
            builder = builder.cpu(random.usize(..cpus()));
        }
        let yields = random.u32(..6);
        start(KINDS[random.usize(..3)], builder, async move {
            for _ in 0..yields {
                yield_now().await;
            }
            let mut list = join(before).await.unwrap();
            yield_now().await;
            shared().log.push(number * LINKS + link);
            list.push(link);
            list
        })
    })
}

fn chains(policy: Policy) {
    Runtime::builder()
        .policy(policy)
        .build()
        .unwrap()
        .run(async {
            let mut random = fastrand::Rng::with_seed(policy as u64);
            for last in Vec::from_iter((0..CHAINS).map(|number| chain(number, &mut random))) {
                assert_eq!(last.await.unwrap(), Vec::from_iter(0..LINKS));
            }
        });
    for number in 0..CHAINS {
        let log = shared()
            .log
            .entries()
            .into_iter()
            .filter(|entry| entry / LINKS == number);
        assert!(log.eq(number * LINKS..(number + 1) * LINKS));
    }
}
