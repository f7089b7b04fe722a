// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The arbiter trusts nothing that a member can write.

use super::rig::{CPUS, Cpu, Domain, Member};
use crate::arbiter::{Seat, Settings};
use crate::key::{Key, Target};
use crate::node::Ptr;
use crate::policy::Policy;
use crate::sync::Ordering::Relaxed;
use proptest::prelude::*;
use vsched_uapi::*;

const MEMBERS: usize = 3;
const SEATS: usize = 9;

/// Plain noise would seldom be an id, a key or a deadline.
fn garbage() -> impl Strategy<Value = u64> {
    prop_oneof![
        any::<u64>(),
        0..5u64,
        0..20_000_000u64,
        (0..4u32, any::<u64>()).prop_map(|(priority, tie)| Key::new(priority, tie).0),
        prop::sample::select(
            &[
                0,
                !0,
                !1,
                VSCHED_ACCEPTS_ANY as u64,
                VSCHED_SECTION_OPEN as u64
            ][..]
        ),
    ]
}

/// Writes `value` to one of the words that `seat`'s member can write.
fn overwrite(cpu: &Cpu, lane: &vsched_lane, seat: &vsched_carrier, which: usize, value: u64) {
    let timer = &lane.timers[value as usize % lane.timers.len()];
    let wide = [
        &cpu.hints.running,
        &cpu.hints.clocks[value as usize % 4],
        &lane.key,
        &lane.event_key,
        &lane.roam[0],
        &timer.deadline,
        &lane.level_groups,
        &lane.levels[0],
        &seat.key,
        &seat.since,
        &seat.task,
    ];
    let narrow = [
        &lane.next,
        &lane.holder,
        &lane.events,
        &lane.spares,
        &lane.event_source,
        &lane.timers_changed,
        &timer.target,
        &seat.section,
        &seat.guards,
        &seat.attention,
        &seat.state,
        &seat.cpu,
        &seat.id,
        &seat.accepts,
        &seat.nests,
        &seat.share_floor,
        &seat.nice,
    ];
    match which % 2 {
        0 => wide[which / 2 % wide.len()].store(value, Relaxed),
        _ => narrow[which / 2 % narrow.len()].store(value as u32, Relaxed),
    }
}

/// Makes one call that the module could make about `seat`.
fn call(cpus: &mut [Cpu; CPUS], member: &Member, seat: Ptr<Seat>, which: u32, value: u64) {
    let at = seat.cpu.load(Relaxed) as usize;
    let (cpu, lane) = (&mut cpus[at], member.lane_seats[at]);
    let Cpu { arbiter, host, .. } = cpu;
    host.is_remote = which % 7 == 0;
    host.in_system_call = which % 5 == 0;
    host.has_outsider = which % 11 == 0;
    host.runnable = if which % 3 == 0 { "abcde" } else { "" };
    match which % 16 {
        _ if !seat.is_taken() => cpu.enrol(member, seat, 'a'),
        0..=3 if !seat.is_waiting() => {
            arbiter.unblock(seat, host);
            cpu.hand_off(seat);
        }
        4 => _ = arbiter.withdraw(seat, host),
        5 if !seat.is_waiting() => arbiter.block(seat, host),
        6 => arbiter.update(seat, host),
        7 => {
            arbiter.post(lane, 1 << (value % 3), Target(value as u32), value as u32);
            arbiter.reschedule(host);
        }
        8 => _ = arbiter.chase(host),
        9 => arbiter.retire(seat, host),
        10 => {
            let to = (at + 1) % CPUS;
            arbiter.emigrate(seat, to as u32, member.lane_seats[to], host);
            let Cpu { arbiter, host, .. } = &mut cpus[to];
            arbiter.admit(seat, host);
        }
        11..=14 if host.alarm.is_some_and(|time| time < i64::MAX as u64) => {
            host.is_remote = false;
            cpu.ring();
        }
        _ => cpu.kick(member),
    }
}

proptest! {
    #[test]
    fn garbage_corrupts_nothing(
        (policy, grace_us, share_percent) in (0..3u32, 0..300u32, 0..=VSCHED_MAX_SHARE),
        steps in prop::collection::vec(
            (0..SEATS, any::<u32>(), garbage(), prop::collection::vec((0..1000usize, garbage()), 0..4)),
            0..400,
        ),
    ) {
        let policy = Policy::from_raw(policy).unwrap();
        let (domain, mut cpus) = Domain::new(Settings { policy, slice_ms: 1, grace_us, share_percent });
        let members = [(); MEMBERS].map(|()| domain.join(&mut cpus));
        let seats: Vec<_> = (0..SEATS)
            .zip('a'..)
            .map(|(index, name)| domain.carrier(&members[index % MEMBERS], &mut cpus[0], name))
            .collect();
        let audit = |cpu: &Cpu| cpu.arbiter.audit(&seats, &members.map(|it| it.lane_seats[cpu.index]));

        for (index, which, value, writes) in steps {
            let (member, seat) = (&members[index % MEMBERS], seats[index]);
            let at = seat.cpu.load(Relaxed) as usize;
            for (which, value) in writes {
                overwrite(&cpus[at], &member.lane_seats[at].shared, &seat.shared, which, value);
            }
            call(&mut cpus, member, seat, which, value);
            cpus.iter().for_each(audit);
        }

        for Cpu { index, arbiter, host, .. } in &mut cpus {
            members.iter().for_each(|member| arbiter.close(member.lane_seats[*index]));
            let here = seats.iter().filter(|seat| seat.cpu.load(Relaxed) as usize == *index);
            here.for_each(|&seat| arbiter.retire(seat, host));
            // With everyone gone, it must fall silent.
            host.alarm = None;
            host.now += 1_000_000_000;
            assert!(arbiter.alarm(host).is_none() && host.alarm.is_none() && arbiter.holder().is_none());
        }
        cpus.iter().for_each(audit);
    }
}
