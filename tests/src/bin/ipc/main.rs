// SPDX-License-Identifier: MIT OR Apache-2.0

//! Channels, calls, events and published tasks, between separately exec'd programs.

mod calls;
mod channels;
mod common;
mod events;
mod faults;

use self::{calls::*, channels::*, events::*, faults::*};
use vsched_tests::{cases, harness};

fn main() {
    harness::main(cases![
        senders_of_every_kind_lose_nothing,
        a_sender_may_start_first,
        a_full_channel_makes_the_sender_wait,
        senders_take_turns,
        an_urgent_receiver_preempts_its_sender,
        a_sender_that_spins_is_heard,
        slices_of_every_size_arrive,
        large_messages_are_used_in_place,
        another_type_is_refused,
        bad_arguments_are_refused,
        a_dead_sender_is_reported_after_its_messages,
        a_dead_receiver_ends_a_wait_for_room,
        clients_of_every_kind_get_their_replies,
        calls_are_served_by_priority,
        an_urgent_call_overtakes_a_spinner,
        an_urgent_call_lifts_a_busy_server,
        a_raised_caller_lifts_its_server,
        a_call_is_one_hand_off_each_way,
        endless_calls_let_an_equal_run,
        dropped_calls_and_requests_leave_no_trace,
        a_killed_server_restarts_under_its_name,
        a_death_is_seen_though_a_child_lives,
        scribbling_is_an_error,
        random_scribbling_is_survived,
        an_invalid_value_is_an_error,
        notifications_are_counted,
        a_published_task_is_joined;
        peers: sender, receiver, idle_receiver, spinning_sender, doomed_sender, forker, echo, client,
        caller, logging_server, endless_client, notifier, publisher
    ]);
}
