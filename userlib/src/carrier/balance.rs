// SPDX-License-Identifier: MIT OR Apache-2.0

//! Moving work between CPUs, and following Linux when it moves a carrier.

use super::{Carrier, Role, Section, crew};
use crate::runtime::Lane;
use crate::task::{Kind, RawTask};
use std::sync::atomic::Ordering::*;
use vsched_uapi::*;
use vsched_vdso::key::Key;
use vsched_vdso::lane::Task;
use vsched_vdso::node::Ptr;

extern "C" fn can_move(task: Ptr<Task>, cpu: u32) -> i32 {
    let is_free = task.carrier() == 0;
    let task = RawTask::from_node(task);
    let is_allowed = || task.affinity().is_none_or(|cpus| cpus.contains(cpu));
    ((is_free || task.kind() == Kind::Thread) && is_allowed()).into()
}

impl Carrier {
    fn other_lanes(&self) -> impl Iterator<Item = &Lane> {
        let (member, here) = (&self.member, self.lane().cpu);
        let others = member.open_cpus().iter().filter(move |&cpu| cpu != here);
        others.map(|cpu| member.lane(cpu))
    }

    /// The best key that waits on this CPU.
    fn best_here(&self) -> Key {
        let lane = self.lane();
        Key::load(&lane.queue().rival).best(Key::load(&lane.shared().key))
    }

    /// Takes work that would run at once here and waits elsewhere. Returns whether there was any.
    pub(super) fn steal(&self) -> bool {
        let (here, shared) = (self.lane(), self.shared());
        let can_run = shared.accepts.load(Relaxed) == VSCHED_ACCEPTS_ANY
            || here.shared().spares.load(Relaxed) != 0;
        if !can_run || shared.attention.load(Relaxed) & VSCHED_ATTN_RECHECK != 0 {
            return false;
        }
        let best = self.best_here();
        let waits = |lane: &&Lane| Key::load(&lane.shared().key).preempts(best);
        let take = |lane: &Lane| {
            // SAFETY: We are in a section, and own the task that this takes.
            unsafe { (self.member.calls.steal)(lane.core(), Some(can_move), here.cpu) }
        };
        let task = self.other_lanes().filter(waits).find_map(take);
        task.map(|task| self.adopt(RawTask::from_node(task)))
            .is_some()
    }

    fn adopt(&self, task: RawTask) {
        let (member, bound) = (&self.member, task.node().carrier());
        if bound != 0 {
            member.move_carrier(bound, self.lane());
        }
        member.enqueue(self.lane(), Some(self), task);
    }

    /// The tick of a busier CPU has work to offer: a ready task, or one that was preempted.
    pub(super) fn balance(&self) {
        if self.steal() {
            return;
        }
        let (member, here, best) = (&self.member, self.lane(), self.best_here());
        let crew = member.crew.lock();
        let parked = crew.posts.values().filter_map(|post| {
            let seat = member.seat(post.id);
            let key = Key::load(&seat.key);
            let is_parked = seat.state.load(Relaxed) == VSCHED_CARRIER_WAITING
                && seat.cpu.load(Relaxed) != here.cpu
                && key.preempts(best);
            (is_parked && post.may_roam.load(Relaxed)).then_some((key.priority(), post))
        });
        if let Some((_, post)) = parked.min_by_key(|(priority, _)| *priority) {
            member.move_within(&crew, post.id, here);
        }
    }

    /// Says whether another CPU may take this carrier while it is parked with its task.
    pub(super) fn offer(&self, is_parked: bool) {
        let roams = matches!(self.post.role, Role::General | Role::Thread);
        let is_free = is_parked && roams && self.task().is_some_and(|task| !task.is_pinned());
        self.post.may_roam.store(is_free, Relaxed);
    }

    /// It is on another CPU than its lane's. It goes back if that was not the member's doing.
    #[cold]
    pub(super) fn follow(&self) {
        let (member, shared, old) = (&self.member, self.shared(), self.lane());
        let was_open = member.open_cpus();
        loop {
            member.host.note_move(self.post.id);
            shared.attention.fetch_and(!VSCHED_ATTN_MOVED, Acquire);
            vsched_vdso::race::window();
            self.set_lane(member.lane(shared.cpu.load(Relaxed)));
            // Once the member has left, its seat follows it no more.
            if self.settle() || shared.state.load(Relaxed) == VSCHED_CARRIER_FREE {
                break;
            }
        }
        self.release_held();
        member.kick(old, 0);
        let section = Section::while_open(self);
        for lane in member.lanes().iter().filter(|lane| !lane.is_open()) {
            member.evacuate(&section, lane);
            crate::time::evacuate(&section, lane);
        }
        // The lane that has closed need not be the one that it last picked from.
        if !old.is_open() || member.open_cpus() != was_open {
            crate::source::wake_all(&section, member);
        }
        if old.is_open() && old.shared().spares.load(Relaxed) == 0 {
            let _ = member.add_spare(old);
        }
        if self.post.role != Role::General {
            self.keep_a_spare();
        }
    }

    /// Frees the tasks that any lane has held back for it, after a move.
    ///
    /// It may have passed through lanes that it never picked from, and a pick from the old lane
    /// may have used up the `VSCHED_ATTN_HELD` that another raised.
    fn release_held(&self) {
        let (member, shared, here) = (&self.member, self.shared(), self.lane());
        let raise = || shared.attention.fetch_or(VSCHED_ATTN_HELD, Relaxed);
        for lane in member.lanes().iter().filter(|lane| lane.cpu != here.cpu) {
            let best = Key::load(&lane.shared().key);
            raise();
            // SAFETY: This is our own seat, and we are in a section.
            let _ = unsafe { (self.pick)(lane.core(), shared, None) };
            // That takes no task, unless we have just been moved there.
            self.reroute();
            if Key::load(&lane.shared().key) != best {
                member.kick(lane, 0);
            }
        }
        // For the next pick, which is from this lane.
        raise();
    }

    /// Returns whether it is where it is meant to be. If not, it has moved again.
    fn settle(&self) -> bool {
        let (member, here) = (&self.member, self.lane());
        let crew = member.crew.lock();
        let meant = member.lane(self.post.cpu.load(Relaxed));
        if meant.cpu == here.cpu && here.is_open() {
            return true;
        }
        let is_pinned = |lane: &Lane| crew::set_affinity(None, [lane.cpu]).is_ok();
        if meant.is_open() && is_pinned(meant) {
            return false;
        }
        // That CPU is offline, or outside the cpuset. Any other of the member's will do.
        let others = [here].into_iter().chain(self.other_lanes());
        let mut open = others.filter(|lane| lane.is_open() && lane.cpu != meant.cpu);
        let refuge = open.find(|lane| is_pinned(lane)).unwrap_or(here);
        self.post.cpu.store(refuge.cpu, Relaxed);
        drop(crew);
        if !refuge.is_open() {
            is_pinned(refuge);
            member.set_open(refuge, true);
        }
        if meant.cpu != refuge.cpu && meant.is_open() {
            member.set_open(meant, false);
            member.count_displaced();
        }
        refuge.cpu == here.cpu
    }
}
