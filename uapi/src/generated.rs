// SPDX-License-Identifier: GPL-2.0 OR MIT
// Made from vsched.h by uapi/generate. Do not edit.
use crate::words::*;

pub const VSCHED_ABI_VERSION: u32 = 1;
pub const VSCHED_PRIORITIES: u32 = 4096;
pub const VSCHED_MAX_CPUS: u32 = 256;
pub const VSCHED_MAX_DOMAINS: u32 = 64;
pub const VSCHED_MAX_MEMBERS: u32 = 256;
pub const VSCHED_MAX_CARRIERS: u32 = 4096;
pub const VSCHED_MAX_SOURCES: u32 = 32768;
pub const VSCHED_MAX_WATCHES: u32 = 65536;
pub const VSCHED_MAX_BACKLOG: u32 = 4096;
pub const VSCHED_MAX_LINK_BYTES: u32 = 1073741824;
pub const VSCHED_LANE_TIMERS: u32 = 8;
pub const VSCHED_LANE_CHANGES: u32 = 256;
pub const VSCHED_NAME_SIZE: u32 = 64;
pub const VSCHED_TIE_BITS: u32 = 51;
pub const VSCHED_TARGET_CARRIER_SHIFT: u32 = 16;
pub const VSCHED_EVENT_TIMER: u32 = 1;
pub const VSCHED_EVENT_SOURCE: u32 = 2;
pub const VSCHED_EVENT_BALANCE: u32 = 4;
pub const VSCHED_CHANGE_CARRIER_SHIFT: u32 = 3;
pub const VSCHED_CHANGE_TIME_SHIFT: u32 = 15;
pub const VSCHED_SECTION_OPEN: u32 = 65536;
pub const VSCHED_ATTN_RECHECK: u32 = 1;
pub const VSCHED_ATTN_SYNC: u32 = 2;
pub const VSCHED_ATTN_SHARE: u32 = 4;
pub const VSCHED_ATTN_MOVED: u32 = 8;
pub const VSCHED_ATTN_HELD: u32 = 16;
pub const VSCHED_ATTN_SIGNALLED: u32 = 32;
pub const VSCHED_ATTN_ASKED: u32 = 64;
pub const VSCHED_CARRIER_FREE: u32 = 0;
pub const VSCHED_CARRIER_HOLDER: u32 = 1;
pub const VSCHED_CARRIER_WAITING: u32 = 2;
pub const VSCHED_CARRIER_STRAY: u32 = 3;
pub const VSCHED_CARRIER_BLOCKED: u32 = 4;
pub const VSCHED_ACCEPTS_NONE: u32 = 4096;
pub const VSCHED_ACCEPTS_ANY: u32 = 4294967295;
pub const VSCHED_INTEREST_CPU_SHIFT: u32 = 32;
pub const VSCHED_INTEREST_ARMED_SHIFT: u32 = 63;
pub const VSCHED_READY_POLL: u32 = 65535;
pub const VSCHED_READY_BELL: u32 = 65536;
pub const VSCHED_READY_LINKED: u32 = 131072;
pub const VSCHED_READY_MISMATCH: u32 = 262144;
pub const VSCHED_READY_GONE: u32 = 524288;
pub const VSCHED_ACCOUNTS: u32 = 1024;
pub const VSCHED_RECORDS: u32 = 8192;
pub const VSCHED_ACCOUNT_FREE: u32 = 0;
pub const VSCHED_ACCOUNT_READY: u32 = 1;
pub const VSCHED_ACCOUNT_RUNNING: u32 = 2;
pub const VSCHED_ACCOUNT_WAITING: u32 = 3;
pub const VSCHED_ACCOUNT_ENDED: u32 = 4;
pub const VSCHED_KIND_COROUTINE: u32 = 0;
pub const VSCHED_KIND_THREAD: u32 = 1;
pub const VSCHED_KIND_GREEN: u32 = 2;
pub const VSCHED_KIND_NESTED: u32 = 3;
pub const VSCHED_WAIT_TIMER: u32 = 1;
pub const VSCHED_WAIT_JOIN: u32 = 2;
pub const VSCHED_WAIT_FILE: u32 = 4;
pub const VSCHED_WAIT_PEER: u32 = 8;
pub const VSCHED_WAIT_LOCK: u32 = 16;
pub const VSCHED_WAIT_CHANNEL: u32 = 32;
pub const VSCHED_WAIT_NOTICE: u32 = 64;
pub const VSCHED_RECORD_PRIORITY: u32 = 5;
pub const VSCHED_POLICY_FIFO: u32 = 0;
pub const VSCHED_POLICY_ROUND_ROBIN: u32 = 1;
pub const VSCHED_POLICY_FAIR: u32 = 2;
pub const VSCHED_ANY: u32 = 4294967295;
pub const VSCHED_MAX_SLICE_MS: u32 = 1000;
pub const VSCHED_MAX_GRACE_US: u32 = 1000000;
pub const VSCHED_MAX_SHARE: u32 = 50;
pub const VSCHED_PROBE_MIN_PERIOD_US: u32 = 100;
pub const VSCHED_PROBE_BUCKETS: u32 = 32;
pub const VSCHED_IOC_MAGIC: u32 = 185;
pub const VSCHED_HAND_OFF_TIMEOUT_SHIFT: u32 = 16;
pub const VSCHED_KICK_CARRIER_SHIFT: u32 = 16;
pub const VSCHED_WATCH_SOURCE_SHIFT: u32 = 32;
pub const VSCHED_ACCEPT_SOURCE_SHIFT: u32 = 32;
pub const VSCHED_RING_LOAN_SHIFT: u32 = 16;
pub const VSCHED_VDSO_VERSION: &[u8; 9] = b"VSCHED_1\0";
pub const VSCHED_TASK_BLOCKS: u32 = 32768;
pub const VSCHED_PICK_HAND_OFF: u32 = 0;
pub const VSCHED_PICK_EVENTS: u32 = 1;
pub const VSCHED_PICK_MISPLACED: u32 = 2;
#[repr(C)]
pub struct vsched_queue {
    pub rival: vsched_atomic64,
    pub hand_offs: vsched_atomic64,
    pub preemptions: vsched_atomic64,
    pub ticks: vsched_atomic64,
    pub outside_ticks: vsched_atomic64,
    pub shares: vsched_atomic64,
    pub alarms: vsched_atomic64,
    pub traced_until: vsched_atomic64,
}
#[repr(C)]
pub struct vsched_hints {
    pub running: vsched_atomic64,
    pub reserved: [__u64; 511usize],
    pub clocks: [vsched_atomic64; 4096usize],
}
#[repr(C)]
pub struct vsched_timer {
    pub deadline: vsched_atomic64,
    pub target: vsched_atomic32,
    pub reserved: __u32,
}
#[repr(C)]
pub struct vsched_lane {
    pub key: vsched_atomic64,
    pub next: vsched_atomic32,
    pub holder: vsched_atomic32,
    pub events: vsched_atomic32,
    pub spares: vsched_atomic32,
    pub event_key: vsched_atomic64,
    pub event_source: vsched_atomic32,
    pub timers_changed: vsched_atomic32,
    pub roam: [vsched_atomic64; 4usize],
    pub timers: [vsched_timer; 8usize],
    pub level_groups: vsched_atomic64,
    pub levels: [vsched_atomic64; 64usize],
    pub source_groups: [vsched_atomic64; 8usize],
    pub sources: [vsched_atomic64; 512usize],
    pub event_time: vsched_atomic64,
    pub change_count: vsched_atomic64,
    pub changes: [vsched_atomic64; 256usize],
    pub reserved: [__u64; 156usize],
}
#[repr(C)]
pub struct vsched_carrier {
    pub key: vsched_atomic64,
    pub section: vsched_atomic32,
    pub guards: vsched_atomic32,
    pub attention: vsched_atomic32,
    pub state: vsched_atomic32,
    pub cpu: vsched_atomic32,
    pub id: vsched_atomic32,
    pub accepts: vsched_atomic32,
    pub nests: vsched_atomic32,
    pub share_floor: vsched_atomic32,
    pub nice: vsched_atomic32,
    pub since: vsched_atomic64,
    pub task: vsched_atomic64,
    pub post: vsched_atomic32,
    pub account: vsched_atomic32,
    pub counted: vsched_atomic64,
    pub ran: vsched_atomic64,
    pub queued: vsched_atomic64,
    pub reserved: [__u64; 4usize],
}
#[repr(C)]
pub struct vsched_source {
    pub interest: vsched_atomic64,
    pub ready: vsched_atomic32,
    pub ignored: vsched_atomic32,
}
#[repr(C)]
pub struct vsched_account {
    pub serial: vsched_atomic32,
    pub state: vsched_atomic32,
    pub priority: vsched_atomic16,
    pub base: vsched_atomic16,
    pub carrier: vsched_atomic16,
    pub cpu: vsched_atomic8,
    pub kind: vsched_atomic8,
    pub since: vsched_atomic64,
    pub ran: vsched_atomic64,
    pub queued: vsched_atomic64,
    pub longest: vsched_atomic64,
    pub turns: vsched_atomic64,
    pub overruns: vsched_atomic64,
    pub deadline: vsched_atomic64,
    pub waits: vsched_atomic16,
    pub joins: vsched_atomic16,
    pub source: vsched_atomic32,
    pub name: [vsched_atomic8; 64usize],
}
#[repr(C)]
pub struct vsched_record {
    pub number: vsched_atomic64,
    pub time: vsched_atomic64,
    pub account: vsched_atomic32,
    pub serial: vsched_atomic32,
    pub priority: vsched_atomic16,
    pub carrier: vsched_atomic16,
    pub waits: vsched_atomic16,
    pub state: vsched_atomic8,
    pub cpu: vsched_atomic8,
}
#[repr(C)]
pub struct vsched_ledger {
    pub named: vsched_atomic64,
    pub opened: vsched_atomic64,
    pub record_count: vsched_atomic64,
    pub accounts: [vsched_account; 1024usize],
    pub records: [vsched_record; 8192usize],
}
#[repr(C)]
pub struct vsched_settings {
    pub policy: __u32,
    pub slice_ms: __u32,
    pub grace_us: __u32,
    pub share_percent: __u32,
    pub group: __u32,
}
#[repr(C)]
pub struct vsched_attach {
    pub size: __u32,
    pub version: __u32,
    pub flags: __u32,
    pub owner: __u32,
    pub name: [__u8; 64usize],
    pub settings: vsched_settings,
    pub cpus: __u32,
    pub image: __u64,
    pub image_size: __u64,
    pub queues: __u64,
    pub hints: __u64,
    pub lanes: __u64,
    pub carriers: __u64,
    pub sources: __u64,
    pub ledger: __u64,
    pub size_mapped: __u64,
}
#[repr(C)]
pub struct vsched_observe {
    pub size: __u32,
    pub cpus: __u32,
    pub id: __u64,
    pub pid: __u32,
    pub user: __u32,
    pub owner: __u32,
    pub settings: vsched_settings,
    pub name: [__u8; 64usize],
    pub queues: __u64,
    pub lanes: __u64,
    pub carriers: __u64,
    pub sources: __u64,
    pub ledger: __u64,
    pub end: __u64,
}
#[repr(C)]
pub struct vsched_link {
    pub size: __u32,
    pub source: __u32,
    pub fingerprint: __u64,
    pub bytes: __u64,
    pub name: [__u8; 64usize],
}
#[repr(C)]
pub struct vsched_link_memory {
    pub size: __u32,
    pub source: __u32,
    pub address: __u64,
    pub bytes: __u64,
}
#[repr(C)]
pub struct vsched_probe {
    pub size: __u32,
    pub source: __u32,
    pub cpu: __u32,
    pub priority: __u32,
    pub period_us: __u32,
}
#[repr(C)]
pub struct vsched_figures {
    pub size: __u32,
    pub source: __u32,
    pub samples: __u64,
    pub missed: __u64,
    pub min: __u64,
    pub max: __u64,
    pub total: __u64,
    pub buckets: [__u64; 32usize],
}
pub const VSCHED_IOC_VERSION: _bindgen_ty_1 = 47360;
pub const VSCHED_IOC_ATTACH: _bindgen_ty_1 = 3232807169;
pub const VSCHED_IOC_DETACH: _bindgen_ty_1 = 47362;
pub const VSCHED_IOC_ENROL: _bindgen_ty_1 = 47363;
pub const VSCHED_IOC_HAND_OFF: _bindgen_ty_1 = 47364;
pub const VSCHED_IOC_KICK: _bindgen_ty_1 = 47365;
pub const VSCHED_IOC_WATCH: _bindgen_ty_1 = 47366;
pub const VSCHED_IOC_UNBIND: _bindgen_ty_1 = 47367;
pub const VSCHED_IOC_LISTEN: _bindgen_ty_1 = 1079556360;
pub const VSCHED_IOC_CONNECT: _bindgen_ty_1 = 1079556361;
pub const VSCHED_IOC_ACCEPT: _bindgen_ty_1 = 47370;
pub const VSCHED_IOC_MAP: _bindgen_ty_1 = 3222845707;
pub const VSCHED_IOC_RING: _bindgen_ty_1 = 47372;
pub const VSCHED_IOC_PROBE: _bindgen_ty_1 = 1075099917;
pub const VSCHED_IOC_FIGURES: _bindgen_ty_1 = 3241195790;
pub const VSCHED_IOC_OBSERVE: _bindgen_ty_1 = 3231758607;
pub const VSCHED_IOC_TRACE: _bindgen_ty_1 = 47376;
pub type _bindgen_ty_1 = ::core::ffi::c_uint;
#[repr(C)]
pub struct vsched_task {
    pub opaque: [__u64; 4usize],
    pub priority: vsched_atomic16,
    pub carrier: vsched_atomic16,
    pub place: vsched_atomic16,
    pub cpu: vsched_atomic8,
    pub nice: vsched_atomic8,
}
#[repr(C)]
pub struct vsched_local {
    pub opaque: [__u64; 4128usize],
}
