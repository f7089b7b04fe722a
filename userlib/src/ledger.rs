// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `vschedctl` shows of named tasks. It lies in the member's ledger, which tools can read.
//!
//! Whoever owns a task writes its account: the waker that must queue it, and then the carrier that
//! picks it. Nothing here takes a lock or makes a system call.

use crate::Priority;
use crate::carrier::Carrier;
use crate::runtime::Member;
use crate::task::{Kind, RawTask};
use crate::time::nanoseconds;
use std::ptr::NonNull;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::*, compiler_fence, fence};
use std::time::Instant;
use vsched_uapi::*;
use vsched_vdso::{arch::cycles, turn};

/// One moment, in cycles and in nanoseconds. With a later one, it gives the counter's rate.
static ORIGIN: LazyLock<(u64, u64)> = LazyLock::new(|| (cycles(), nanoseconds(Instant::now())));

/// Something that a task has asked to be woken by.
pub(crate) enum Wait<'a> {
    /// A deadline, in nanoseconds.
    Timer(u64),
    Join(Option<Account<'a>>),
    /// A source's index, and the `VSCHED_READY_*` bits that are wanted.
    Source(u32, u32),
    /// Any other `VSCHED_WAIT_*`.
    Other(u32),
}

/// Notes what the calling task, if there is one, will be woken by.
#[inline]
pub(crate) fn note_wait<'a>(wait: impl FnOnce() -> Wait<'a>) {
    if let Some(me) = Carrier::current() {
        me.note_wait(wait);
    }
}

/// A named task's place in the ledger. Dropping it closes the account.
pub(crate) struct Entry {
    member: NonNull<Member>,
    /// That of its account, or `None` if the ledger was full.
    pub(crate) number: Option<u16>,
}

// SAFETY: The pointer is a borrow of the member, which is `Sync`.
unsafe impl Send for Entry {}
// SAFETY: As above.
unsafe impl Sync for Entry {}

/// The figures of one named task.
#[derive(Clone, Copy)]
pub(crate) struct Account<'a> {
    member: &'a Member,
    words: &'a vsched_account,
    /// Its index plus 1.
    number: u32,
}

/// There is none in a forked child, or without the module.
#[inline]
fn ledger(member: &Member) -> Option<&vsched_ledger> {
    if member.host.is_inherited() {
        return None;
    }
    // SAFETY: It is mapped for as long as the host lives, in the process that attached.
    unsafe { (member.host.attach.ledger as *const vsched_ledger).as_ref() }
}

/// Adds to a counter that only the task's owner writes.
#[inline]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

impl Entry {
    /// Opens an account for a task that is about to be queued.
    ///
    /// # Safety
    ///
    /// `member` must outlive the result.
    pub(crate) unsafe fn open(member: &Member, name: &str, kind: Kind, priority: Priority) -> Self {
        let account = Account::claim(member);
        account.inspect(|account| account.fill(name, kind, priority));
        Self {
            member: member.into(),
            number: account.map(|account| account.number as u16),
        }
    }

    #[inline]
    fn member(&self) -> &Member {
        // SAFETY: The caller of `open` has vouched for it.
        unsafe { self.member.as_ref() }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(account) = Account::of(self.member(), self.number.unwrap_or(0).into()) {
            account.words.state.store(VSCHED_ACCOUNT_FREE, Release);
        }
        if let Some(ledger) = ledger(self.member()) {
            ledger.named.fetch_sub(1, Relaxed);
        }
    }
}

impl<'a> Account<'a> {
    /// The account with `number`, unless that is 0.
    #[inline]
    pub(crate) fn of(member: &'a Member, number: u32) -> Option<Self> {
        (number != 0).then(|| ledger(member).map(|ledger| Self::at(member, ledger, number)))?
    }

    #[inline]
    fn at(member: &'a Member, ledger: &'a vsched_ledger, number: u32) -> Self {
        Self {
            member,
            words: &ledger.accounts[(number.wrapping_sub(1) % VSCHED_ACCOUNTS) as usize],
            number,
        }
    }

    /// Takes accounts in turn, so that a trace can still name a task that has just ended.
    fn claim(member: &'a Member) -> Option<Self> {
        let ledger = ledger(member)?;
        if ledger.named.fetch_add(1, Relaxed) >= VSCHED_ACCOUNTS.into() {
            return None;
        }
        let next = |_| ledger.opened.fetch_add(1, Relaxed) as u32 % VSCHED_ACCOUNTS;
        let (free, taken) = (VSCHED_ACCOUNT_FREE, VSCHED_ACCOUNT_READY);
        (0..VSCHED_ACCOUNTS)
            .map(|round| Self::at(member, ledger, next(round) + 1))
            .find(|account| {
                let state = &account.words.state;
                state
                    .compare_exchange(free, taken, Acquire, Relaxed)
                    .is_ok()
            })
    }

    fn fill(self, name: &str, kind: Kind, priority: Priority) {
        // Not later, when it may be in a signal handler.
        LazyLock::force(&ORIGIN);
        let words = self.words;
        let serial = words.serial.swap(0, Relaxed).checked_add(1).unwrap_or(1);
        fence(Release);
        let mut cut = name.len().min(words.name.len() - 1);
        while !name.is_char_boundary(cut) {
            cut -= 1;
        }
        words.name.iter().for_each(|slot| slot.store(0, Relaxed));
        for (slot, byte) in words.name[..cut].iter().zip(name.bytes()) {
            slot.store(byte, Relaxed);
        }
        let kind = match kind {
            Kind::Coroutine => VSCHED_KIND_COROUTINE,
            Kind::Thread => VSCHED_KIND_THREAD,
            Kind::Green => VSCHED_KIND_GREEN,
            Kind::Nested => VSCHED_KIND_NESTED,
        };
        words.kind.store(kind as u8, Relaxed);
        for counter in [
            &words.ran,
            &words.queued,
            &words.longest,
            &words.turns,
            &words.overruns,
        ] {
            counter.store(0, Relaxed);
        }
        words.carrier.store(0, Relaxed);
        words.priority.store(priority.get(), Relaxed);
        words.base.store(priority.get(), Relaxed);
        words.serial.store(serial, Release);
        self.enter(VSCHED_ACCOUNT_READY, cycles());
    }

    pub(crate) fn set_priority(self, effective: u16, base: u16) {
        self.words.priority.store(effective, Relaxed);
        self.words.base.store(base, Relaxed);
        self.trace(VSCHED_RECORD_PRIORITY, cycles());
    }

    pub(crate) fn count_overruns(self, overruns: u64) {
        add(&self.words.overruns, overruns);
    }

    #[inline]
    fn enter(self, state: u32, time: u64) {
        self.words.since.store(time, Relaxed);
        self.words.state.store(state, Relaxed);
        self.trace(state, time);
    }

    #[inline]
    fn trace(self, state: u32, time: u64) {
        if time < self.member.first_queue().traced_until.load(Relaxed) {
            Self::record(self.member, self.number, state, time);
        }
    }

    #[cold]
    fn record(member: &'a Member, number: u32, state: u32, time: u64) {
        let Some(ledger) = ledger(member) else { return };
        let (words, records) = (Self::at(member, ledger, number).words, &ledger.records);
        let count = ledger.record_count.fetch_add(1, Relaxed);
        let record = &records[count as usize % records.len()];
        record.number.store(0, Relaxed);
        fence(Release);
        record.time.store(time, Relaxed);
        record.account.store(number - 1, Relaxed);
        record.serial.store(words.serial.load(Relaxed), Relaxed);
        record.priority.store(words.priority.load(Relaxed), Relaxed);
        record.carrier.store(words.carrier.load(Relaxed), Relaxed);
        record.waits.store(words.waits.load(Relaxed), Relaxed);
        record.state.store(state as u8, Relaxed);
        record.cpu.store(words.cpu.load(Relaxed), Relaxed);
        record.number.store(count.wrapping_add(1), Release);
    }

    /// Its task has been woken, by `waker` if that is a carrier.
    ///
    /// An event waits for the baton before it wakes anything, and that time is the task's too.
    #[inline]
    pub(crate) fn wake(self, waker: Option<&Carrier>) {
        let now = cycles();
        let ready = match waker.filter(|me| me.task().is_none()) {
            Some(me) if me.has_event_key() => me.lane().shared().event_time.load(Relaxed),
            Some(_) => self.deadline_before(now).unwrap_or(now),
            None => now,
        };
        let since = self.words.since.load(Relaxed);
        self.enter(VSCHED_ACCOUNT_READY, ready.max(since));
    }

    /// The cycle counter at its deadline, if that has passed.
    #[inline(never)]
    fn deadline_before(self, now: u64) -> Option<u64> {
        if !self.waits(VSCHED_WAIT_TIMER) {
            return None;
        }
        let now_ns = nanoseconds(Instant::now());
        let late_ns = now_ns.checked_sub(self.words.deadline.load(Relaxed))?;
        let rate = now.saturating_sub(ORIGIN.0) as f64 / now_ns.saturating_sub(ORIGIN.1) as f64;
        Some(now.saturating_sub((late_ns as f64 * rate) as u64))
    }

    #[inline]
    fn waits(self, flag: u32) -> bool {
        self.words.waits.load(Relaxed) & flag as u16 != 0
    }

    #[inline]
    fn wait_for(self, wait: Wait<'_>) {
        let words = self.words;
        let flag = match wait {
            Wait::Timer(deadline) => {
                if !self.waits(VSCHED_WAIT_TIMER) || deadline < words.deadline.load(Relaxed) {
                    words.deadline.store(deadline, Relaxed);
                }
                VSCHED_WAIT_TIMER
            }
            Wait::Join(other) => {
                let other = other.filter(|other| std::ptr::eq(other.member, self.member));
                let joins = other.map_or(0, |other| other.number);
                words.joins.store(joins as u16, Relaxed);
                VSCHED_WAIT_JOIN
            }
            Wait::Source(index, wanted) => {
                words.source.store(index, Relaxed);
                match wanted & VSCHED_READY_POLL {
                    0 => VSCHED_WAIT_PEER,
                    _ => VSCHED_WAIT_FILE,
                }
            }
            Wait::Other(flag) => flag,
        };
        words
            .waits
            .store(words.waits.load(Relaxed) | flag as u16, Relaxed);
    }

    /// Its task runs on `me` from now, as after [`Carrier::end_turn`] in the middle of a turn.
    #[inline(always)]
    pub(crate) fn resume_turn(self, me: &Carrier) {
        let (words, shared, now) = (self.words, me.shared(), cycles());
        let queued = now.saturating_sub(words.since.load(Relaxed));
        add(&words.queued, queued);
        let longest = words.longest.load(Relaxed).max(queued);
        words.longest.store(longest, Relaxed);
        words.carrier.store(me.id() as u16, Relaxed);
        words.cpu.store(shared.cpu.load(Relaxed) as u8, Relaxed);
        shared.counted.store(now, Relaxed);
        shared.ran.store(0, Relaxed);
        shared.queued.store(0, Relaxed);
        shared.account.store(self.number, Release);
        self.enter(VSCHED_ACCOUNT_RUNNING, now);
    }
}

impl Carrier {
    /// The account of the task that it runs. For other tasks, this is one branch.
    #[inline(always)]
    pub(crate) fn account(&self) -> Option<Account<'_>> {
        self.account_at(self.shared().account.load(Relaxed))
    }

    #[inline(always)]
    fn account_at(&self, number: u32) -> Option<Account<'_>> {
        let ledger = self.member.host.attach.ledger as *const vsched_ledger;
        // SAFETY: An account has come from a ledger, and a carrier is never in a forked child.
        (number != 0).then(|| Account::at(&self.member, unsafe { &*ledger }, number))
    }

    /// In a section: it has picked `task`, which may have an account.
    #[inline(always)]
    pub(crate) fn begin_turn(&self, task: RawTask) {
        if let Some(account) = self.account_at(task.account_number()) {
            account.words.waits.store(0, Relaxed);
            add(&account.words.turns, 1);
            account.resume_turn(self);
        }
    }

    /// Notes what its task will be woken by.
    #[inline]
    pub(crate) fn note_wait<'a>(&self, wait: impl FnOnce() -> Wait<'a>) {
        if let Some(account) = self.account() {
            account.wait_for(wait());
        }
    }

    /// In a section: if its task has an account, ends the turn there and has it enter `state`.
    #[inline(always)]
    pub(crate) fn end_turn(&self, state: u32) -> Option<Account<'_>> {
        let (account, shared) = (self.account()?, self.shared());
        shared.account.store(0, Relaxed);
        // From here on, the module leaves the counts alone.
        compiler_fence(SeqCst);
        let now = cycles();
        let (ran, queued) = turn::totals(shared, shared.state.load(Relaxed), now);
        add(&account.words.ran, ran);
        add(&account.words.queued, queued);
        account.enter(state, now);
        Some(account)
    }
}
