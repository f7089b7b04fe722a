// SPDX-License-Identifier: MIT OR Apache-2.0

//! The holder of the baton dies, and the others go on.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, Signal};
use vsched_tests::kinds::{KINDS, at, in_order, in_strict_order, start, yield_now};
use vsched_tests::scene::{MS, Word, until};

const SURVIVORS: usize = 2;
/// The round whose victim holds the baton.
const ROUND: Word = Word(0);
const IS_OVER: Word = Word(1);

fn main() {
    harness::main(cases![
        the_holder_is_killed_200_times.timeout(240),
        the_holder_exits,
        the_holder_execs;
        peers: survivor, victim
    ]);
}

/// For each task of a survivor, the last round that it has run in.
fn progress(survivor: usize) -> [Word; KINDS.len()] {
    std::array::from_fn(|task| Word(2 + survivor * KINDS.len() + task))
}

fn survivor(args: &[String]) {
    let words = progress(args[0].parse().unwrap());
    in_order(async {
        let work = |(kind, word): (_, Word)| {
            start(kind, at(3000), async move {
                while !IS_OVER.is_set() {
                    word.set(ROUND.get());
                    vsched::time::sleep(MS).await;
                    yield_now().await;
                }
            })
        };
        for task in Vec::from_iter(KINDS.into_iter().zip(words).map(work)) {
            task.await.unwrap();
        }
    });
}

/// It outranks the survivors and never waits, so they run again only once it is cleared.
fn victim(args: &[String]) {
    let (number, end) = (args[0].parse::<u64>().unwrap(), args[1].clone());
    let runtime = in_strict_order().build().unwrap();
    let _entered = runtime.enter();
    // With a partner it dies in a pick or a hand-off, as often as not.
    let _partner = start(KINDS[number as usize / 3 % 3], at(5), async move {
        for _ in 0..number % 2 * u64::MAX {
            yield_now().await;
        }
    });
    let holder = start(KINDS[number as usize % 3], at(5), async move {
        ROUND.set(number);
        match end.as_str() {
            "exit" => std::process::exit(0),
            "exec" => panic!("{}", Command::new("sleep").arg("1000").exec()),
            _ => loop {
                yield_now().await;
            },
        }
    });
    holder.join().unwrap()
}

fn outlive(rounds: u64, end: &str, finish: impl Fn(Peer)) {
    let survivors = Vec::from_iter((0..SURVIVORS).map(|number| Peer::start("survivor", [number])));
    for number in 1..=rounds {
        let victim = Peer::start("victim", [&number.to_string(), end]);
        until(|| ROUND.get() == number);
        if end == "kill" {
            victim.signal(Signal::KILL);
        }
        until(|| {
            (0..SURVIVORS)
                .flat_map(progress)
                .all(|word| word.get() == number)
        });
        finish(victim);
    }
    IS_OVER.set(1);
    survivors.into_iter().for_each(Peer::join);
}

fn the_holder_is_killed_200_times() {
    outlive(200, "kill", |victim| {
        assert_eq!(victim.wait().signal(), Some(libc::SIGKILL))
    });
}

fn the_holder_exits() {
    outlive(6, "exit", Peer::join);
}

fn the_holder_execs() {
    outlive(6, "exec", |victim| {
        victim.signal(Signal::TERM);
        assert_eq!(victim.wait().signal(), Some(libc::SIGTERM));
    });
}
