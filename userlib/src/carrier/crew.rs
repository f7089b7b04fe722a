// SPDX-License-Identifier: MIT OR Apache-2.0

//! What other threads know of a member's carriers.

use super::Carrier;
use crate::runtime::{Lane, Member, fork};
use crate::{Priority, Result};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*};
use vsched_uapi::*;

/// What a carrier is for.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Role {
    /// Any coroutine.
    General,
    /// One thread.
    Thread,
    /// The green threads of a priority, and coroutines of the same.
    Green(Priority),
    /// Nested tasks.
    Nested,
}

impl Role {
    #[inline]
    pub(crate) fn nests(self) -> bool {
        self == Self::Nested
    }

    pub(super) fn accepts(self) -> u32 {
        match self {
            Self::General => VSCHED_ACCEPTS_ANY,
            Self::Green(priority) => priority.get().into(),
            Self::Thread | Self::Nested => VSCHED_ACCEPTS_NONE,
        }
    }
}

/// A carrier, as any thread may see it.
pub(crate) struct Post {
    pub(crate) role: Role,
    pub(crate) id: u32,
    pub(super) thread: Pid,
    /// The CPU that it is meant to be on. It changes under the lock of the crew.
    pub(super) cpu: AtomicU32,
    /// The tasks that live on it and have not ended.
    pub(super) residents: AtomicUsize,
    /// Whether a coroutine keeps it while that waits mid-call. It then counts against no limit.
    pub(super) is_kept: AtomicBool,
    /// Whether it is parked with a task that may run on any CPU.
    pub(super) may_roam: AtomicBool,
    /// Whether it has got as far as its first hand-off.
    pub(super) has_rested: AtomicBool,
}

impl Post {
    #[inline]
    pub(super) fn mark_resting(&self) {
        self.has_rested.store(true, Release);
    }

    /// Counts a new resident. Only its own thread may do so without the lock of the homes.
    #[inline]
    pub(crate) fn admit(&self) {
        self.residents.fetch_add(1, Relaxed);
    }

    /// One of its residents has ended, or could not be started.
    #[inline]
    pub(crate) fn release(&self) {
        self.residents.fetch_sub(1, Relaxed);
    }
}

/// The carriers of a member. A thread leaves it before it exits.
#[derive(Default)]
pub(crate) struct Crew {
    pub(super) posts: BTreeMap<u32, Arc<Post>>,
}

impl Crew {
    pub(crate) fn len(&self) -> usize {
        self.posts.len()
    }
}

pub(crate) fn set_affinity(
    thread: Option<Pid>,
    cpus: impl IntoIterator<Item = u32>,
) -> rustix::io::Result<()> {
    let mut set = CpuSet::new();
    cpus.into_iter().for_each(|cpu| set.set(cpu as usize));
    sched_setaffinity(thread, &set)
}

/// Whether `cpu` is online and in this process's cpuset. Only a thread that tries it can tell.
pub(crate) fn is_usable(cpu: u32) -> bool {
    let try_it = move || set_affinity(None, [cpu]).is_ok();
    let probe = fork::spawn(std::thread::Builder::new(), try_it);
    probe.is_ok_and(|probe| probe.join().unwrap_or(false))
}

impl Member {
    /// Sends the carrier `id` to the CPU of `lane`. Returns whether Linux lets it go there.
    pub(crate) fn move_carrier(&self, id: u32, lane: &Lane) -> bool {
        self.move_within(&self.crew.lock(), id, lane)
    }

    /// The lock of `crew` keeps the thread from exiting, and so its id from being used again.
    pub(crate) fn move_within(&self, crew: &Crew, id: u32, lane: &Lane) -> bool {
        let Some(post) = crew.posts.get(&id) else {
            return false;
        };
        let has_moved = set_affinity(Some(post.thread), [lane.cpu]).is_ok();
        if has_moved {
            vsched_vdso::race::window();
            post.cpu.store(lane.cpu, Relaxed);
            self.kick(lane, post.id);
        }
        has_moved
    }

    /// The addresses of the tasks that are in mid-turn: running, preempted or in a system call.
    pub(crate) fn running_tasks(&self) -> BTreeSet<u64> {
        let crew = self.crew.lock();
        crew.posts
            .keys()
            .map(|&id| self.seat(id).task.load(Relaxed))
            .collect()
    }

    /// Starts a general carrier on `lane`, unless that has as many as it may.
    pub(crate) fn add_spare(&self, lane: &Lane) -> Result<()> {
        let counts = |post: &&Arc<Post>| {
            post.role == Role::General
                && post.cpu.load(Relaxed) == lane.cpu
                && !post.is_kept.load(Relaxed)
        };
        let generals = self.crew.lock().posts.values().filter(counts).count();
        if generals < self.options.max_carriers as usize {
            self.start_carrier(Role::General, lane, None, None)?;
        }
        Ok(())
    }
}

impl Carrier {
    /// Whoever takes a lane's last spare starts the next.
    #[inline]
    pub(super) fn keep_a_spare(&self) {
        if self.lane().shared().spares.load(Relaxed) == 0 {
            // Without one, tasks wait for a carrier to come free, as they do at the limit.
            let _ = self.member.add_spare(self.lane());
        }
    }

    /// Counts it among the spares that its lane keeps for good, if it is general and they are too few.
    #[inline]
    pub(super) fn join_reserve(&self) -> Option<&AtomicU32> {
        let reserve = &self.lane().reserve;
        let join = |count| self.is_reserve_short(count).then_some(count + 1);
        let has_joined =
            self.post.role == Role::General && reserve.try_update(Relaxed, Relaxed, join).is_ok();
        has_joined.then_some(reserve)
    }

    #[inline]
    fn is_reserve_short(&self, count: u32) -> bool {
        count < self.member.options.spare_carriers
    }

    /// Whether no task lives on it.
    #[inline]
    pub(super) fn is_vacant(&self) -> bool {
        self.post.role == Role::General || self.post.residents.load(Relaxed) == 0
    }

    pub(super) fn keep_alive_ms(&self) -> u32 {
        self.member
            .options
            .keep_alive
            .as_millis()
            .clamp(1, u32::MAX.into()) as u32
    }

    /// It has been idle for the keep-alive time. Returns whether it may end.
    pub(super) fn retire(&self) -> bool {
        match self.post.role {
            Role::General => !self.is_reserve_short(self.lane().reserve.load(Relaxed)),
            _ => self.member.homes.lock().remove_if_vacant(&self.post),
        }
    }
}
