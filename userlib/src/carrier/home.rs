// SPDX-License-Identifier: MIT OR Apache-2.0

//! The carriers that green threads and nested tasks live on.

use super::{Carrier, Post, Role};
use crate::Result;
use crate::runtime::Member;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use vsched_vdso::cpus::CpuMask;

/// A member's homes, by role and CPU.
#[derive(Default)]
pub(crate) struct Homes(BTreeMap<(Role, u32), Arc<Post>>);

impl Homes {
    fn get(&self, role: Role, cpu: u32) -> Option<&Post> {
        let post = self.0.get(&(role, cpu))?;
        (post.cpu.load(Relaxed) == cpu).then_some(post)
    }

    /// Returns whether `post` has no residents, in which case it gets no more.
    pub(super) fn remove_if_vacant(&mut self, post: &Arc<Post>) -> bool {
        let is_vacant = post.residents.load(Relaxed) == 0;
        if is_vacant {
            self.0.retain(|_, home| !Arc::ptr_eq(home, post));
        }
        is_vacant
    }
}

impl Member {
    /// Counts a new resident of the emptiest home for `role` among `cpus`, and returns its id.
    pub(crate) fn move_in(&self, role: Role, cpus: &CpuMask) -> Result<u32> {
        let mut homes = self.homes.lock();
        // Homes do not migrate, so new ones take the CPUs in turn, and members start on their own.
        let count = cpus.iter().count();
        let turn = self.lane_near(Carrier::of(self)).cpu as usize + homes.0.len();
        let in_turn = cpus
            .iter()
            .chain(cpus.iter())
            .skip(turn % count)
            .take(count);
        let load = |home: &Post| (home.residents.load(Relaxed), false);
        let choices = in_turn.map(|cpu| (cpu, homes.get(role, cpu)));
        let emptiest = choices.min_by_key(|(_, home)| home.map_or((0, true), load));
        let (cpu, home) = emptiest.expect("a task always has a CPU");
        if let Some(home) = home {
            home.admit();
            return Ok(home.id);
        }
        // Under the lock, so that tasks which are spawned at the same time share one.
        let home = self.start_carrier(role, self.lane(cpu), None, None)?;
        let id = home.id;
        homes.0.insert((role, cpu), home);
        Ok(id)
    }

    /// Undoes the count of a resident of the carrier `id` that could not be started.
    #[cold]
    pub(crate) fn move_out(&self, id: u32) {
        if let Some(post) = self.crew.lock().posts.get(&id) {
            post.release();
        }
    }
}
