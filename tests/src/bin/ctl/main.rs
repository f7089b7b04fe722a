// SPDX-License-Identifier: MIT OR Apache-2.0

//! `vschedctl`, and the accounts that it reads.

mod access;
mod accounts;
mod common;
mod hostile;
mod trace;
mod usage;

use self::{access::*, accounts::*, common::spinner, hostile::*, trace::*, usage::*};
use vsched_tests::{cases, harness};

fn main() {
    harness::main(cases![
        ps_says_what_each_task_waits_for,
        ended_tasks_go_and_too_many_are_counted,
        a_slow_stage_is_named,
        preempted_time_is_queue_time,
        blocked_time_is_neither,
        overruns_are_counted,
        a_spinning_or_stopped_member_is_shown,
        outside_starvation_is_reported,
        strangers_see_nothing,
        an_observer_cannot_write,
        names_stay_text,
        garbage_does_no_harm,
        a_trace_has_the_order_of_two_processes,
        a_trace_shows_preemption_and_blocking,
        a_trace_ends_with_its_command,
        top_ends_on_q,
        doctor_names_the_remedy,
        usage_is_generated_and_checked;
        peers: slow_stage, spinner, scribbler, stepper
    ]);
}
