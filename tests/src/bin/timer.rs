// SPDX-License-Identifier: MIT OR Apache-2.0

//! Timers are never early, keep their grid, and cost an idle domain nothing.

use std::future::pending;
use std::pin::pin;
use std::time::{Duration, Instant};

use vsched::task::Kind;
use vsched::time::{
    Interval, MissedTickBehavior, interval, interval_at, sleep, sleep_until, timeout,
};
use vsched::{Priority, Runtime, thread, yield_now};
use vsched_tests::cases;
use vsched_tests::harness::{self, shared};
use vsched_tests::scene::*;
use vsched_tests::system::{context_switches, others_sleep};

const SPINNER: Spinner = Spinner(0);
const COUNT: Word = Word(0);
const HOUR: Duration = Duration::from_secs(3600);

fn main() {
    harness::main(cases![
        sleep_is_never_early,
        plain_thread_can_sleep,
        equals_wake_by_deadline,
        due_timers_wake_by_priority,
        starved_timers_hide_no_urgent_one,
        raised_sleeper_preempts,
        timeout_gives_the_first_outcome,
        reset_moves_the_deadline,
        extreme_times_are_accepted,
        short_period_keeps_its_grid,
        burst_gives_every_tick,
        skip_drops_ticks,
        delay_moves_the_grid,
        overrunning_task_lets_equals_run,
        unreached_timeouts_cost_no_system_call,
        idle_domain_is_silent,
        a_million_coroutines_sleep.max_cpus(1).timeout(240)
    ]);
}

fn sleep_is_never_early() {
    let runtime = Runtime::new().unwrap();
    let tasks = KINDS.map(|kind| {
        start(kind, on(&runtime, HIGH), async {
            for time in (0..60).map(|step| Duration::from_micros(step * step)) {
                let before = Instant::now();
                sleep(time).await;
                assert!(before.elapsed() >= time);
                let deadline = Instant::now() + time;
                thread::sleep_until(deadline);
                assert!(Instant::now() >= deadline);
            }
        })
    });
    join_all(tasks);
}

fn plain_thread_can_sleep() {
    let runtime = Runtime::new().unwrap();
    for _ in 0..20 {
        let deadline = Instant::now() + MS;
        runtime.block_on(sleep_until(deadline));
        assert!(Instant::now() >= deadline);
    }
}

/// Has each task sleep until its offset from one instant, and log its index. A spinner keeps the
/// CPU until all are due. Returns the log.
fn wake_order(sleepers: &[(u16, Duration)]) -> Vec<u64> {
    let runtime = one_cpu();
    // A task that starts after its deadline never sleeps, so start all of them in time.
    for lead in (0..).map(|power| 20 * MS * (1 << power)) {
        let (base, earlier) = (Instant::now() + lead, shared().log.entries().len());
        let spawn = |(index, &(priority, offset))| {
            start(Kind::Coroutine, on(&runtime, priority), async move {
                sleep_until(base + offset).await;
                shared().log.push(index);
            })
        };
        let tasks: Vec<_> = (0..).zip(sleepers).map(spawn).collect();
        let end = base + sleepers.iter().map(|it| it.1).max().unwrap() + MS;
        let is_in_time = start(Kind::Coroutine, on(&runtime, LOW), async move {
            vsched::task::current().set_priority(Priority::MOST_URGENT);
            let is_in_time = Instant::now() < base;
            spin_until(|| Instant::now() > end);
            is_in_time
        });
        join_all(tasks);
        if is_in_time.join().unwrap() {
            return shared().log.entries().split_off(earlier);
        }
    }
    unreachable!()
}

/// 0 to 199, out of order.
fn shuffled() -> impl Iterator<Item = u16> {
    (0..200).map(|index| index * 77 % 200)
}

fn assert_wakes_by_rank(sleeper: impl Fn(u16) -> (u16, Duration)) {
    let ranks: Vec<_> = shuffled().collect();
    let order = wake_order(&ranks.iter().map(|&it| sleeper(it)).collect::<Vec<_>>());
    let order: Vec<_> = order.iter().map(|&index| ranks[index as usize]).collect();
    assert_eq!(order, Vec::from_iter(0..200));
}

fn equals_wake_by_deadline() {
    assert_wakes_by_rank(|rank| (MIDDLE, MS / 20 * rank.into()));
}

fn due_timers_wake_by_priority() {
    assert_wakes_by_rank(|rank| (HIGH + rank, MS / 20 * (200 - rank).into()));
}

/// There are more priorities with earlier deadlines than the module watches for a lane.
fn starved_timers_hide_no_urgent_one() {
    let runtime = one_cpu();
    let base = Instant::now() + 50 * MS;
    let starved = Vec::from_iter((0..30).map(|step| {
        start(Kind::Coroutine, on(&runtime, LOW - step), async move {
            COUNT.bump();
            sleep_until(base + MS * step.into()).await;
        })
    }));
    until(|| COUNT.get() == 30);
    SPINNER.start(Kind::Coroutine, on(&runtime, MIDDLE));
    start(Kind::Coroutine, on(&runtime, HIGH), async move {
        sleep_until(base + 40 * MS).await;
        SPINNER.next_lap().await;
        SPINNER.stop();
    });
    join_all(starved);
}

fn raised_sleeper_preempts() {
    let runtime = one_cpu();
    for (round, kind) in (1..).zip(KINDS) {
        let sleeper = start(kind, on(&runtime, LOW), async {
            COUNT.bump();
            SPINNER.next_lap().await;
            sleep(5 * MS).await;
            SPINNER.stop();
        });
        until(|| COUNT.get() == round);
        let spinner = SPINNER.start(Kind::Coroutine, on(&runtime, MIDDLE));
        SPINNER.await_lap();
        sleeper.task().set_priority(Priority::new(HIGH));
        spinner.join().unwrap();
    }
}

fn timeout_gives_the_first_outcome() {
    let runtime = Runtime::new().unwrap();
    for kind in KINDS {
        let task = start(kind, on(&runtime, HIGH), async {
            let before = Instant::now();
            assert!(timeout(2 * MS, pending::<()>()).await.is_err());
            assert!(before.elapsed() >= 2 * MS);
            assert_eq!(timeout(HOUR, sleep(MS)).await, Ok(()));
            assert_eq!(timeout(Duration::ZERO, async { 7 }).await, Ok(7));
        });
        task.join().unwrap();
    }
}

fn reset_moves_the_deadline() {
    one_cpu().run(async {
        let mut timer = pin!(sleep(HOUR));
        for _ in 0..2 {
            assert!(timeout(MS, timer.as_mut()).await.is_err());
            let deadline = Instant::now() + 2 * MS;
            timer.as_mut().reset(deadline);
            timer.as_mut().await;
            assert!(Instant::now() >= deadline);
            timer.as_mut().reset(deadline + HOUR);
        }
    });
}

fn extreme_times_are_accepted() {
    one_cpu().run(async {
        sleep_until(Instant::now() - HOUR).await;
        assert!(timeout(MS, sleep(Duration::MAX)).await.is_err());
        let mut never_again = interval(Duration::MAX);
        never_again.tick().await;
        assert!(timeout(MS, never_again.tick()).await.is_err());
    });
}

fn short_period_keeps_its_grid() {
    const PERIOD: Duration = Duration::from_micros(250);
    let runtime = one_cpu();
    SPINNER.start(Kind::Coroutine, on(&runtime, LOW));
    for kind in KINDS {
        let task = start(kind, on(&runtime, HIGH), async {
            let first = Instant::now() + MS;
            let mut ticks = interval_at(first, PERIOD);
            for due in (0..1000).map(|index| first + PERIOD * index) {
                assert_eq!(ticks.tick().await, due);
                assert!(Instant::now() >= due);
            }
        });
        task.join().unwrap();
    }
    SPINNER.stop();
}

/// An interval of one hour that has ticked once, and has three ticks overdue. Returns its start.
async fn behind(behavior: MissedTickBehavior) -> (Interval, Instant) {
    let first = Instant::now() - 3 * HOUR - HOUR / 2;
    let mut ticks = interval_at(first, HOUR);
    ticks.set_missed_tick_behavior(behavior);
    assert_eq!(ticks.tick().await, first);
    (ticks, first)
}

async fn assert_caught_up(mut ticks: Interval, overruns: u64) {
    assert!(timeout(MS, ticks.tick()).await.is_err());
    assert_eq!(ticks.overruns(), overruns);
}

fn burst_gives_every_tick() {
    one_cpu().run(async {
        let (mut ticks, first) = behind(MissedTickBehavior::Burst).await;
        for index in 1..=3 {
            assert_eq!(ticks.tick().await, first + index * HOUR);
        }
        assert_caught_up(ticks, 3).await;
    });
}

fn skip_drops_ticks() {
    one_cpu().run(async {
        let (mut ticks, first) = behind(MissedTickBehavior::Skip).await;
        assert_eq!(ticks.tick().await, first + 3 * HOUR);
        assert_caught_up(ticks, 3).await;
    });
}

fn delay_moves_the_grid() {
    one_cpu().run(async {
        let mut ticks = interval(5 * MS);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let first = ticks.tick().await;
        sleep(17 * MS).await;
        let resumed = Instant::now();
        assert_eq!(ticks.tick().await, first + 5 * MS);
        assert_eq!(ticks.overruns(), 1);
        assert!(ticks.tick().await >= resumed + 5 * MS);
    });
}

fn overrunning_task_lets_equals_run() {
    one_cpu().run(async {
        vsched::spawn(async {
            loop {
                COUNT.bump();
                yield_now().await;
            }
        });
        let mut ticks = interval(MS);
        for _ in 0..=20 {
            ticks.tick().await;
            burn(2 * MS);
        }
        assert_eq!((ticks.overruns(), COUNT.get()), (20, 20));
    });
}

fn unreached_timeouts_cost_no_system_call() {
    let runtime = one_cpu();
    runtime.run(async {
        for _ in 0..10_000 {
            timeout(HOUR, yield_now()).await.unwrap();
        }
    });
    let hand_offs = runtime.handle().stats().hand_offs;
    assert!(hand_offs < 100, "{hand_offs} hand-offs");
}

fn idle_domain_is_silent() {
    let runtime = Runtime::builder().thread_keep_alive(MS).build().unwrap();
    for kind in KINDS {
        start(kind, on(&runtime, HIGH), async {
            sleep(MS).await;
            COUNT.bump();
            sleep(HOUR).await;
        });
    }
    until(|| COUNT.get() == 3);
    let activity = || (runtime.handle().stats(), context_switches());
    let is_silent_for = |time| {
        let before = activity();
        std::thread::sleep(time);
        activity() == before
    };
    // Surplus carriers retire, and the tick stops when it finds no work.
    until(others_sleep);
    until(|| is_silent_for(300 * MS));
    assert!(is_silent_for(700 * MS));
}

fn a_million_coroutines_sleep() {
    const TASKS: u32 = 1_000_000;
    const ASLEEP: Word = Word(1);
    let runtime = one_cpu();
    runtime.run(async {
        let base = Instant::now();
        for index in 0..TASKS {
            // All but one in a hundred are still pending when the others fire.
            let wait = if index % 100 == 0 { MS } else { HOUR };
            let deadline = base + wait + Duration::from_micros(u64::from(index) * 7919 % 100_003);
            vsched::spawn(async move {
                ASLEEP.bump();
                sleep_until(deadline.max(Instant::now() + MS)).await;
                COUNT.bump();
            });
        }
        while ASLEEP.get() < TASKS.into() || COUNT.get() < (TASKS / 100).into() {
            sleep(MS).await;
        }
    });
    drop(runtime);
    assert_eq!(COUNT.get(), (TASKS / 100).into());
}
