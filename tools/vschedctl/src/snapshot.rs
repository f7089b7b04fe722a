// SPDX-License-Identifier: MIT OR Apache-2.0

//! The domains, members and named tasks of one moment. `ps --json` prints these structures.

use crate::clock::{Moment, Rate};
use crate::device::{self, Filter, Finder};
use crate::text::{Text, percent};
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeMap;
use std::sync::atomic::{Ordering::*, fence};
use vsched_uapi::*;
use vsched_vdso::arbiter::TICK_NS;
use vsched_vdso::turn;

/// Outside threads starve a CPU once they have had this part of its busy time, and this long.
const STARVED: (f64, u64) = (25.0, 100_000_000);

/// How often to read an account that keeps changing, before making do.
const TRIES: usize = 4;

#[derive(Serialize)]
pub struct Snapshot {
    /// On `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    pub domains: Vec<Domain>,
}

#[derive(Serialize)]
pub struct Domain {
    pub name: Text,
    pub owner: u32,
    pub policy: &'static str,
    /// Those that have ever been busy.
    pub cpus: Vec<Cpu>,
    pub members: Vec<Member>,
    /// Other users' processes, and the kernel's probes.
    pub hidden_members: u32,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Cpu {
    pub cpu: usize,
    pub busy_ns: u64,
    pub outside_ns: u64,
    pub preemptions: u64,
    pub starved: bool,
}

#[derive(Serialize)]
pub struct Member {
    pub id: u64,
    pub pid: u32,
    pub user: u32,
    pub program: Text,
    pub stopped: bool,
    /// The most urgent first.
    pub tasks: Vec<Task>,
    /// Named tasks for which its ledger had no room.
    pub unlisted_tasks: u64,
}

/// Tells a task from all others that its member has had: its account's index and serial.
pub type TaskId = (u32, u32);

#[derive(Serialize)]
pub struct Task {
    #[serde(skip)]
    pub id: TaskId,
    pub name: Text,
    pub kind: &'static str,
    pub priority: u16,
    pub base_priority: u16,
    pub cpu: u8,
    pub state: &'static str,
    pub waits_for: Vec<&'static str>,
    pub timer_in_ns: Option<u64>,
    pub joins: Option<Text>,
    pub run_ns: u64,
    pub queue_ns: u64,
    pub longest_queue_ns: u64,
    pub turns: u64,
    pub overruns: u64,
}

impl Snapshot {
    pub fn take(filter: &Filter, rate: Rate) -> Result<Self> {
        let (mut finder, mut domains) = (Finder::new(filter)?, BTreeMap::new());
        while let Some(member) = finder.next()? {
            let Some(members) = member.trace(0) else {
                continue;
            };
            let domain = domains
                .entry((member.facts.name, member.facts.owner))
                .or_insert_with(|| Domain::new(&member, members));
            domain.hidden_members = domain.hidden_members.saturating_sub(1);
            domain.members.push(Member::read(&member, rate));
        }
        Ok(Self {
            time_ns: Moment::now().ns,
            domains: domains.into_values().collect(),
        })
    }
}

impl Domain {
    fn new(member: &device::Member, members: u32) -> Self {
        let cpu = |(cpu, queue): (usize, &vsched_queue)| {
            // In the other order, a tick could be in the part and not in the whole.
            let outside_ns = queue.outside_ticks.load(Acquire) * TICK_NS;
            let busy_ns = queue.ticks.load(Relaxed) * TICK_NS;
            Cpu::new(cpu, busy_ns, outside_ns, queue.preemptions.load(Relaxed))
        };
        let cpus = member.queues().iter().enumerate().map(cpu);
        Self {
            name: member.domain.clone(),
            owner: member.facts.owner,
            policy: match member.facts.settings.policy {
                VSCHED_POLICY_FIFO => "fifo",
                VSCHED_POLICY_ROUND_ROBIN => "round-robin",
                _ => "fair",
            },
            cpus: cpus.filter(|cpu| cpu.busy_ns != 0).collect(),
            members: Vec::new(),
            hidden_members: members,
        }
    }
}

impl Cpu {
    fn new(cpu: usize, busy_ns: u64, outside_ns: u64, preemptions: u64) -> Self {
        Self {
            cpu,
            busy_ns,
            outside_ns,
            preemptions,
            starved: percent(outside_ns, busy_ns) >= STARVED.0 && outside_ns >= STARVED.1,
        }
    }

    /// What has happened after `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self::new(
            self.cpu,
            self.busy_ns.saturating_sub(earlier.busy_ns),
            self.outside_ns.saturating_sub(earlier.outside_ns),
            self.preemptions.saturating_sub(earlier.preemptions),
        )
    }

    pub fn starvation(&self) -> Option<String> {
        let (cpu, part) = (self.cpu, percent(self.outside_ns, self.busy_ns));
        self.starved.then(|| {
            format!("outside starvation: Linux gave {part:.0}% of the busy time of CPU {cpu} to other threads")
        })
    }
}

/// The accounts that `member` has ever used, by its own word.
pub fn accounts(member: &device::Member) -> impl Iterator<Item = (u32, &vsched_account)> {
    let ledger = member.ledger();
    (0..).zip(
        ledger
            .accounts
            .iter()
            .take(ledger.opened.load(Relaxed) as usize),
    )
}

/// The serial, name and kind of the task that has `account`, or last had it.
pub fn identify(account: &vsched_account) -> Option<(u32, Text, &'static str)> {
    let serial = account.serial.load(Acquire);
    let name = account.name.each_ref().map(|byte| byte.load(Relaxed));
    let kind = match account.kind.load(Relaxed).into() {
        VSCHED_KIND_COROUTINE => "coroutine",
        VSCHED_KIND_THREAD => "thread",
        VSCHED_KIND_GREEN => "green",
        VSCHED_KIND_NESTED => "nested",
        _ => "unknown",
    };
    fence(Acquire);
    (serial != 0 && serial == account.serial.load(Relaxed))
        .then(|| (serial, Text::padded(&name), kind))
}

/// The names of the `VSCHED_WAIT_*` in `waits`.
pub fn wait_names(waits: u32) -> Vec<&'static str> {
    let names = [
        (VSCHED_WAIT_TIMER, "timer"),
        (VSCHED_WAIT_JOIN, "join"),
        (VSCHED_WAIT_FILE, "file"),
        (VSCHED_WAIT_PEER, "peer"),
        (VSCHED_WAIT_LOCK, "lock"),
        (VSCHED_WAIT_CHANNEL, "channel"),
        (VSCHED_WAIT_NOTICE, "notice"),
    ];
    let set = names.into_iter().filter(|(flag, _)| waits & flag != 0);
    match set.map(|(_, name)| name).collect::<Vec<_>>() {
        none if none.is_empty() => vec!["waker"],
        names => names,
    }
}

/// What a task is doing in the middle of its turn, given its carrier's state.
pub fn state_in_turn(carrier: u32) -> &'static str {
    match carrier {
        VSCHED_CARRIER_HOLDER => "running",
        VSCHED_CARRIER_BLOCKED => "blocked",
        _ => "preempted",
    }
}

impl Member {
    fn read(member: &device::Member, rate: Rate) -> Self {
        let steady = |(index, account): (u32, &vsched_account)| {
            let mut task = None;
            for _ in 0..TRIES {
                let since = account.since.load(Acquire);
                task = Task::read(member, index, account, rate);
                fence(Acquire);
                if since == account.since.load(Relaxed) {
                    break;
                }
            }
            task
        };
        let mut tasks: Vec<_> = accounts(member).filter_map(steady).collect();
        tasks.sort_by(|a, b| (a.priority, &a.name).cmp(&(b.priority, &b.name)));
        let named = member.ledger().named.load(Relaxed);
        Self {
            id: member.facts.id,
            pid: member.facts.pid,
            user: member.facts.user,
            program: member.program.clone(),
            stopped: member.is_stopped(),
            unlisted_tasks: named.saturating_sub(tasks.len() as u64),
            tasks,
        }
    }
}

impl Task {
    fn read(
        member: &device::Member,
        index: u32,
        account: &vsched_account,
        rate: Rate,
    ) -> Option<Self> {
        let state = account.state.load(Relaxed);
        let (serial, name, kind) = (state != VSCHED_ACCOUNT_FREE).then(|| identify(account))??;
        let mut task = Self {
            id: (index, serial),
            name,
            kind,
            priority: account.priority.load(Relaxed),
            base_priority: account.base.load(Relaxed),
            cpu: account.cpu.load(Relaxed),
            state: "unknown",
            waits_for: Vec::new(),
            timer_in_ns: None,
            joins: None,
            run_ns: rate.ns(account.ran.load(Relaxed)),
            queue_ns: rate.ns(account.queued.load(Relaxed)),
            longest_queue_ns: rate.ns(account.longest.load(Relaxed)),
            turns: account.turns.load(Relaxed),
            overruns: account.overruns.load(Relaxed),
        };
        let now = Moment::now();
        let for_ns = rate.ns(now.cycles.saturating_sub(account.since.load(Relaxed)));
        match state {
            VSCHED_ACCOUNT_READY => task.be_ready(for_ns),
            VSCHED_ACCOUNT_RUNNING => task.add_turn(member, account, now, rate),
            VSCHED_ACCOUNT_WAITING => task.add_wait(member, account, now, for_ns),
            VSCHED_ACCOUNT_ENDED => task.state = "ended",
            _ => {}
        }
        Some(task)
    }

    fn be_ready(&mut self, for_ns: u64) {
        self.state = "ready";
        self.queue_ns = self.queue_ns.saturating_add(for_ns);
        self.longest_queue_ns = self.longest_queue_ns.max(for_ns);
    }

    fn add_turn(
        &mut self,
        member: &device::Member,
        account: &vsched_account,
        now: Moment,
        rate: Rate,
    ) {
        self.state = "running";
        let carriers = member.carriers();
        let carrier = carriers.get(usize::from(account.carrier.load(Relaxed)));
        if let Some(carrier) = carrier.filter(|it| it.account.load(Acquire) == self.id.0 + 1) {
            let state = carrier.state.load(Relaxed);
            let (ran, queued) = turn::totals(carrier, state, now.cycles);
            self.state = state_in_turn(state);
            self.cpu = carrier.cpu.load(Relaxed) as u8;
            self.run_ns = self.run_ns.saturating_add(rate.ns(ran));
            self.queue_ns = self.queue_ns.saturating_add(rate.ns(queued));
        }
    }

    /// A member learns of an event only when it gets the baton, but the task is ready before that.
    fn add_wait(
        &mut self,
        member: &device::Member,
        account: &vsched_account,
        now: Moment,
        for_ns: u64,
    ) {
        let waits = account.waits.load(Relaxed).into();
        let deadline = (waits & VSCHED_WAIT_TIMER != 0).then(|| account.deadline.load(Relaxed));
        if let Some(late_ns) = deadline.and_then(|deadline| now.ns.checked_sub(deadline)) {
            return self.be_ready(late_ns.min(for_ns));
        }
        let has_fired = |source: &vsched_source| {
            source.ready.load(Relaxed) & !source.ignored.load(Relaxed) != 0
        };
        let source = member.sources().get(account.source.load(Relaxed) as usize);
        if waits & (VSCHED_WAIT_FILE | VSCHED_WAIT_PEER) != 0 && source.is_some_and(has_fired) {
            return self.be_ready(0);
        }
        self.state = "waiting";
        self.waits_for = wait_names(waits);
        self.timer_in_ns = deadline.map(|deadline| deadline - now.ns);
        if waits & VSCHED_WAIT_JOIN != 0 {
            let index = usize::from(account.joins.load(Relaxed)).wrapping_sub(1);
            let other = member.ledger().accounts.get(index).and_then(identify);
            self.joins = other.map(|(_, name, _)| name);
        }
    }
}
