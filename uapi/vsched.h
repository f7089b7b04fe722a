/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * The ABI of /dev/vsched and of the vDSO that it maps into its members.
 *
 * Each shared field names who writes it. The module treats every word that a
 * member can write as a hint: a wrong value upsets that domain's order and
 * nothing else. Reserved fields must be zero.
 */
#ifndef _UAPI_LINUX_VSCHED_H
#define _UAPI_LINUX_VSCHED_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define VSCHED_ABI_VERSION	1

#define VSCHED_PRIORITIES	4096	/* 0 is the most urgent */
#define VSCHED_MAX_CPUS		256
#define VSCHED_MAX_DOMAINS	64	/* that one user owns */
#define VSCHED_MAX_MEMBERS	256	/* of one domain */
#define VSCHED_MAX_CARRIERS	4096	/* of one member; id 0 means none */
#define VSCHED_MAX_SOURCES	32768	/* of one member */
#define VSCHED_MAX_WATCHES	65536	/* of one user */
#define VSCHED_MAX_BACKLOG	4096	/* links that one listener has yet to accept */
#define VSCHED_MAX_LINK_BYTES	(1 << 30)
#define VSCHED_LANE_TIMERS	8
#define VSCHED_LANE_CHANGES	256
#define VSCHED_NAME_SIZE	64	/* with the terminating NUL */

/* Words that are shared, and so read and written only with atomic accesses. */
typedef __u8 vsched_atomic8;
typedef __u16 vsched_atomic16;
typedef __u32 vsched_atomic32;
typedef __u64 vsched_atomic64;

/*
 * A key is a priority above VSCHED_TIE_BITS bits of tie-break, which wrap. The
 * lower key runs first. Any key with its top bit set means "no work".
 */
#define VSCHED_TIE_BITS		51

/* A target says whose work an event is: a priority, and a carrier or 0. */
#define VSCHED_TARGET_CARRIER_SHIFT	16

/**
 * struct vsched_queue - a domain's run queue on one CPU; read-only to members
 * @rival: the best key of those who lack the baton, leaving out the holder's
 *	own lane
 * @hand_offs: calls of VSCHED_IOC_HAND_OFF
 * @preemptions: times that the baton was taken from a running carrier
 * @ticks: ticks taken, one a millisecond while the baton is held
 * @outside_ticks: ticks that found a thread outside vsched on the CPU
 * @shares: ticks given to starved work
 * @alarms: timer interrupts taken for any reason
 * @traced_until: the cycle counter at which tracing ends; see VSCHED_IOC_TRACE
 *
 * The module writes every field, with relaxed stores.
 */
struct vsched_queue {
	vsched_atomic64 rival;
	vsched_atomic64 hand_offs;
	vsched_atomic64 preemptions;
	vsched_atomic64 ticks;
	vsched_atomic64 outside_ticks;
	vsched_atomic64 shares;
	vsched_atomic64 alarms;
	vsched_atomic64 traced_until;
};

/**
 * struct vsched_hints - the words of one CPU that all of a domain may write
 * @running: the key of what runs there, for placing woken tasks
 * @reserved: pads to whole pages
 * @clocks: by priority, the next ticket or, under VSCHED_POLICY_FAIR, the
 *	least virtual runtime, as a key whose priority may be wrong
 *
 * All accesses are relaxed, and no update spans two words.
 */
struct vsched_hints {
	vsched_atomic64 running;
	__u64 reserved[511];
	vsched_atomic64 clocks[VSCHED_PRIORITIES];
};

/**
 * struct vsched_timer - a deadline that the module watches for a lane
 * @deadline: CLOCK_MONOTONIC nanoseconds, or 0 if the slot is unused
 * @target: whose work it is
 * @reserved: zero
 */
struct vsched_timer {
	vsched_atomic64 deadline;
	vsched_atomic32 target;
	__u32 reserved;
};

/* vsched_lane.events */
#define VSCHED_EVENT_TIMER	1	/* a deadline has passed */
#define VSCHED_EVENT_SOURCE	2	/* a bit of @sources is set */
#define VSCHED_EVENT_BALANCE	4	/* work waits on a busier CPU */

/* In vsched_lane.changes, above a VSCHED_CARRIER_*: its id, and the cycle counter */
#define VSCHED_CHANGE_CARRIER_SHIFT	3
#define VSCHED_CHANGE_TIME_SHIFT	15

/**
 * struct vsched_lane - one member's ready tasks on one CPU
 * @key: the key of the best ready task. The member stores it, fences and loads
 *	@holder; the module stores @holder, fences and loads it
 * @next: the carrier that this task is bound to, or 0 (member, before @key)
 * @holder: this member's carrier that holds the baton, or 0 (module)
 * @events: VSCHED_EVENT_*. The module sets bits with release, and a carrier
 *	takes them with acquire
 * @spares: carriers that wait and accept any task (module)
 * @event_key: the best key among @events (module, before @events)
 * @event_source: the source behind @event_key (module, before @events)
 * @timers_changed: set with release by the member once it has written @timers;
 *	taken with acquire by the module
 * @roam: the CPUs that would take over tasks which wait here (member)
 * @timers: deadlines, in any order (member)
 * @level_groups: bit n says that @levels[n] is not 0 (member)
 * @levels: bit n says that a task of priority n is ready, leaving out the most
 *	urgent such priority (member)
 * @source_groups: bit n says that @sources[n] may not be 0
 * @sources: bit n says that source n has fired. The module sets a bit here,
 *	then in @source_groups; a carrier takes them in the other order
 * @event_time: the cycle counter when @event_key was set (module)
 * @change_count: how many @changes there have been (module, with release)
 * @changes: while tracing, a ring of the states that carriers have entered in
 *	the middle of a named task's turn (module)
 * @reserved: pads to whole pages
 */
struct vsched_lane {
	vsched_atomic64 key;
	vsched_atomic32 next;
	vsched_atomic32 holder;
	vsched_atomic32 events;
	vsched_atomic32 spares;
	vsched_atomic64 event_key;
	vsched_atomic32 event_source;
	vsched_atomic32 timers_changed;
	vsched_atomic64 roam[VSCHED_MAX_CPUS / 64];
	struct vsched_timer timers[VSCHED_LANE_TIMERS];
	vsched_atomic64 level_groups;
	vsched_atomic64 levels[VSCHED_PRIORITIES / 64];
	vsched_atomic64 source_groups[VSCHED_MAX_SOURCES / 64 / 64];
	vsched_atomic64 sources[VSCHED_MAX_SOURCES / 64];
	vsched_atomic64 event_time;
	vsched_atomic64 change_count;
	vsched_atomic64 changes[VSCHED_LANE_CHANGES];
	__u64 reserved[156];
};

/* vsched_carrier.section, above the count of locks held */
#define VSCHED_SECTION_OPEN	0x10000	/* between tasks: it will pick */

/* vsched_carrier.attention */
#define VSCHED_ATTN_RECHECK	1	/* hand off before running on */
#define VSCHED_ATTN_SYNC	2	/* hand off before the next task */
#define VSCHED_ATTN_SHARE	4	/* run what is behind @share_floor */
#define VSCHED_ATTN_MOVED	8	/* @cpu has changed */
#define VSCHED_ATTN_HELD	16	/* its lane holds tasks back for it */
#define VSCHED_ATTN_SIGNALLED	32	/* the module has sent it SIGURG */
#define VSCHED_ATTN_ASKED	64	/* the module set RECHECK, and it has not picked since */

/* vsched_carrier.state */
#define VSCHED_CARRIER_FREE	0
#define VSCHED_CARRIER_HOLDER	1
#define VSCHED_CARRIER_WAITING	2	/* inside VSCHED_IOC_HAND_OFF */
#define VSCHED_CARRIER_STRAY	3
#define VSCHED_CARRIER_BLOCKED	4

/* vsched_carrier.accepts, beside a single priority */
#define VSCHED_ACCEPTS_NONE	0x1000
#define VSCHED_ACCEPTS_ANY	0xffffffff

/**
 * struct vsched_carrier - a Linux thread that runs a member's tasks
 * @key: the key of the task that it runs or waits to resume (member). The
 *	module sets it on a grant, and changes its tie-break
 * @section: while it is not 0, the carrier is never sent SIGURG and keeps the
 *	baton for the domain's grace time. Only the carrier writes it, and only
 *	its own CPU acts on it, so compiler barriers order it
 * @guards: like @section, but it may be sent SIGURG after the grace time
 * @attention: VSCHED_ATTN_*; either side sets and clears bits atomically
 * @state: VSCHED_CARRIER_* (module, before @attention)
 * @cpu: the run queue that it belongs to (module, before @attention)
 * @id: its index (module)
 * @accepts: which unbound tasks it runs (carrier)
 * @nests: not 0 if it runs more urgent bound tasks on top of others (carrier)
 * @share_floor: see VSCHED_ATTN_SHARE (module, before @attention)
 * @nice: of its task, as in &struct vsched_task (member)
 * @since: the cycle counter when its task was last charged (either side)
 * @task: its &struct vsched_task, which the module never reads (member)
 * @post: an argument of VSCHED_IOC_RING, or 0. The carrier stores it, and sets
 *	VSCHED_ATTN_SYNC. The module takes it and rings when the carrier next
 *	hands off or blocks, or else at the next tick
 * @account: during a named task's turn, its index in the ledger plus 1, and
 *	otherwise 0 (carrier). While it is not 0, the module keeps the next three
 * @counted: the cycle counter up to which the next two have counted
 * @ran: the cycles of this turn in which it had the baton and the CPU
 * @queued: those in which it waited for either
 * @reserved: zero
 */
struct vsched_carrier {
	vsched_atomic64 key;
	vsched_atomic32 section;
	vsched_atomic32 guards;
	vsched_atomic32 attention;
	vsched_atomic32 state;
	vsched_atomic32 cpu;
	vsched_atomic32 id;
	vsched_atomic32 accepts;
	vsched_atomic32 nests;
	vsched_atomic32 share_floor;
	vsched_atomic32 nice;
	vsched_atomic64 since;
	vsched_atomic64 task;
	vsched_atomic32 post;
	vsched_atomic32 account;
	vsched_atomic64 counted;
	vsched_atomic64 ran;
	vsched_atomic64 queued;
	__u64 reserved[4];
};

/* vsched_source.interest, above a target */
#define VSCHED_INTEREST_CPU_SHIFT	32
#define VSCHED_INTEREST_ARMED_SHIFT	63

/*
 * vsched_source.ready. A watched file sets the poll(2) bits that its wake-up
 * names, or all of these if it names none, so each is a reason to try again.
 */
#define VSCHED_READY_POLL	0xffff
#define VSCHED_READY_BELL	0x10000	/* look for news; there may be none */
#define VSCHED_READY_LINKED	0x20000	/* a listener has been found */
#define VSCHED_READY_MISMATCH	0x40000	/* it has another fingerprint */
#define VSCHED_READY_GONE	0x80000	/* the other end is closed for good */

/**
 * struct vsched_source - something that wakes a member's tasks from the kernel
 * @interest: whose work it is, and where. The member stores it, fences and
 *	loads @ready; the module sets bits in @ready, fences and disarms it
 *	by clearing that one bit
 * @ready: what has happened since the member last took these bits
 * @ignored: the bits of @ready that wake nobody (member, before @interest)
 *
 * The member chooses each source's index, from 1, and binds one thing to it.
 */
struct vsched_source {
	vsched_atomic64 interest;
	vsched_atomic32 ready;
	vsched_atomic32 ignored;
};

#define VSCHED_ACCOUNTS		1024
#define VSCHED_RECORDS		8192

/* vsched_account.state */
#define VSCHED_ACCOUNT_FREE	0
#define VSCHED_ACCOUNT_READY	1
#define VSCHED_ACCOUNT_RUNNING	2	/* its carrier's state says more */
#define VSCHED_ACCOUNT_WAITING	3
#define VSCHED_ACCOUNT_ENDED	4

/* vsched_account.kind */
#define VSCHED_KIND_COROUTINE	0
#define VSCHED_KIND_THREAD	1
#define VSCHED_KIND_GREEN	2
#define VSCHED_KIND_NESTED	3

/* vsched_account.waits */
#define VSCHED_WAIT_TIMER	1
#define VSCHED_WAIT_JOIN	2
#define VSCHED_WAIT_FILE	4
#define VSCHED_WAIT_PEER	8
#define VSCHED_WAIT_LOCK	16	/* or a semaphore */
#define VSCHED_WAIT_CHANNEL	32
#define VSCHED_WAIT_NOTICE	64	/* of a wait queue or a condition variable */

/**
 * struct vsched_account - what a member says of one named task
 * @serial: tells it from earlier tasks here. It is 0 while @kind and @name
 *	change, and is then stored with release
 * @state: VSCHED_ACCOUNT_*
 * @priority: the one that it runs at
 * @base: the one that it has without loans
 * @carrier: the one that runs it, or last did
 * @cpu: where that was
 * @kind: VSCHED_KIND_*
 * @since: the cycle counter when it entered @state
 * @ran: cycles in which it has run, up to @since
 * @queued: cycles in which it could have, up to @since
 * @longest: the most of those between becoming ready and running
 * @turns: times that it has been picked
 * @overruns: periods that it has missed
 * @deadline: with VSCHED_WAIT_TIMER, in CLOCK_MONOTONIC nanoseconds
 * @waits: VSCHED_WAIT_*, for all that it has asked to be woken by
 * @joins: with VSCHED_WAIT_JOIN, that task's index plus 1, or 0 if it has none
 * @source: with VSCHED_WAIT_FILE or VSCHED_WAIT_PEER
 * @name: the start of its name, padded with NULs
 */
struct vsched_account {
	vsched_atomic32 serial;
	vsched_atomic32 state;
	vsched_atomic16 priority;
	vsched_atomic16 base;
	vsched_atomic16 carrier;
	vsched_atomic8 cpu;
	vsched_atomic8 kind;
	vsched_atomic64 since;
	vsched_atomic64 ran;
	vsched_atomic64 queued;
	vsched_atomic64 longest;
	vsched_atomic64 turns;
	vsched_atomic64 overruns;
	vsched_atomic64 deadline;
	vsched_atomic16 waits;
	vsched_atomic16 joins;
	vsched_atomic32 source;
	vsched_atomic8 name[VSCHED_NAME_SIZE];
};

/* vsched_record.state, beside VSCHED_ACCOUNT_*: only the priority has changed */
#define VSCHED_RECORD_PRIORITY	5

/**
 * struct vsched_record - a named task has entered a state, while tracing
 * @number: of the record, from 1. It is 0 while the rest change, and is then
 *	stored with release
 * @time: the cycle counter
 * @account: the task's index
 * @serial: this and the rest are as in &struct vsched_account
 * @priority: see above
 * @carrier: see above
 * @waits: see above
 * @state: see above
 * @cpu: see above
 */
struct vsched_record {
	vsched_atomic64 number;
	vsched_atomic64 time;
	vsched_atomic32 account;
	vsched_atomic32 serial;
	vsched_atomic16 priority;
	vsched_atomic16 carrier;
	vsched_atomic16 waits;
	vsched_atomic8 state;
	vsched_atomic8 cpu;
};

/**
 * struct vsched_ledger - a member's statistics, which the module never reads
 * @named: named tasks that exist, with an account or without
 * @opened: accounts ever opened. None at a higher index has been used
 * @record_count: records ever begun
 * @accounts: in no order
 * @records: a ring
 */
struct vsched_ledger {
	vsched_atomic64 named;
	vsched_atomic64 opened;
	vsched_atomic64 record_count;
	struct vsched_account accounts[VSCHED_ACCOUNTS];
	struct vsched_record records[VSCHED_RECORDS];
};

#define VSCHED_POLICY_FIFO		0
#define VSCHED_POLICY_ROUND_ROBIN	1
#define VSCHED_POLICY_FAIR		2

/* In a request: the domain's value, or the default for a new domain. */
#define VSCHED_ANY	0xffffffff

#define VSCHED_MAX_SLICE_MS	1000
#define VSCHED_MAX_GRACE_US	1000000
#define VSCHED_MAX_SHARE	50

/**
 * struct vsched_settings - what all members of a domain agree on
 * @policy: VSCHED_POLICY_*; round-robin by default
 * @slice_ms: the time slice, from 1; 4 by default
 * @grace_us: how long a section or a guard defers preemption; 200 by default
 * @share_percent: the time given to starved work; 1 by default
 * @group: a group whose users may join; none by default
 */
struct vsched_settings {
	__u32 policy;
	__u32 slice_ms;
	__u32 grace_us;
	__u32 share_percent;
	__u32 group;
};

/**
 * struct vsched_attach - joins the calling process to a domain
 * @size: in: the size of this structure
 * @version: in: VSCHED_ABI_VERSION
 * @flags: in: zero
 * @owner: in: the user whose domain it is, or VSCHED_ANY for the caller
 * @name: in: the domain's name, padded with NULs
 * @settings: in: what the caller requires; out: the domain's, also on EEXIST
 * @cpus: out: the length of @queues, @hints and @lanes
 * @image: out: the address of the vDSO's ELF header
 * @image_size: out: its size in bytes
 * @queues: out: the address of an array of &struct vsched_queue
 * @hints: out: of &struct vsched_hints
 * @lanes: out: of &struct vsched_lane
 * @carriers: out: of &struct vsched_carrier
 * @sources: out: of &struct vsched_source
 * @ledger: out: the address of a &struct vsched_ledger
 * @size_mapped: out: the bytes from @image that hold all of these. Unmapping
 *	them ends the membership
 */
struct vsched_attach {
	__u32 size;
	__u32 version;
	__u32 flags;
	__u32 owner;
	__u8 name[VSCHED_NAME_SIZE];
	struct vsched_settings settings;
	__u32 cpus;
	__u64 image;
	__u64 image_size;
	__u64 queues;
	__u64 hints;
	__u64 lanes;
	__u64 carriers;
	__u64 sources;
	__u64 ledger;
	__u64 size_mapped;
};

/**
 * struct vsched_observe - a member, as a tool sees it
 * @size: in: the size of this structure
 * @cpus: out: as in &struct vsched_attach
 * @id: in: that of the last member seen, or 0; out: this one's, which is higher
 * @pid: out: its process, or 0 if that is outside the caller's PID namespace
 * @user: out: its effective user when it attached
 * @owner: out: of its domain
 * @settings: out: of its domain
 * @name: out: of its domain
 * @queues: out: this and the rest are offsets in the file
 * @lanes: out: see above
 * @carriers: out: see above
 * @sources: out: see above
 * @ledger: out: see above
 * @end: out: see above
 */
struct vsched_observe {
	__u32 size;
	__u32 cpus;
	__u64 id;
	__u32 pid;
	__u32 user;
	__u32 owner;
	struct vsched_settings settings;
	__u8 name[VSCHED_NAME_SIZE];
	__u64 queues;
	__u64 lanes;
	__u64 carriers;
	__u64 sources;
	__u64 ledger;
	__u64 end;
};

/**
 * struct vsched_link - a name in the domain at which two members meet
 * @size: the size of this structure
 * @source: the source to bind
 * @fingerprint: stands for what is sent; both ends must give the same
 * @bytes: for a listener, the size of each link's memory, from 1; otherwise 0
 * @name: padded with NULs
 */
struct vsched_link {
	__u32 size;
	__u32 source;
	__u64 fingerprint;
	__u64 bytes;
	__u8 name[VSCHED_NAME_SIZE];
};

/**
 * struct vsched_link_memory - what the two ends of a link share
 * @size: in: the size of this structure
 * @source: in: the caller's end
 * @address: out: a new mapping, which starts as zeros and outlives the link
 * @bytes: out: its size
 */
struct vsched_link_memory {
	__u32 size;
	__u32 source;
	__u64 address;
	__u64 bytes;
};

#define VSCHED_PROBE_MIN_PERIOD_US	100
#define VSCHED_PROBE_BUCKETS		32

/**
 * struct vsched_probe - a kernel coroutine that measures how late it is run
 * @size: the size of this structure
 * @source: the source to bind
 * @cpu: where it runs
 * @priority: its priority in the caller's domain
 * @period_us: how often it wakes, from VSCHED_PROBE_MIN_PERIOD_US
 */
struct vsched_probe {
	__u32 size;
	__u32 source;
	__u32 cpu;
	__u32 priority;
	__u32 period_us;
};

/**
 * struct vsched_figures - what a probe has measured, in nanoseconds
 * @size: in: the size of this structure
 * @source: in: the probe's
 * @samples: out: times that it has run
 * @missed: out: whole periods that passed while it waited to run
 * @min: out: the least lateness, or 0 before the first sample
 * @max: out: the greatest
 * @total: out: the sum
 * @buckets: out: samples by the number of bits in their lateness; the last
 *	counts all that have more, too
 */
struct vsched_figures {
	__u32 size;
	__u32 source;
	__u64 samples;
	__u64 missed;
	__u64 min;
	__u64 max;
	__u64 total;
	__u64 buckets[VSCHED_PROBE_BUCKETS];
};

#define VSCHED_IOC_MAGIC	0xB9

/* In the argument of VSCHED_IOC_HAND_OFF: give up after this many ms, if not 0 */
#define VSCHED_HAND_OFF_TIMEOUT_SHIFT	16
/* In the argument of VSCHED_IOC_KICK */
#define VSCHED_KICK_CARRIER_SHIFT	16
/* In the argument of VSCHED_IOC_WATCH, above the file descriptor */
#define VSCHED_WATCH_SOURCE_SHIFT	32
/* In the argument of VSCHED_IOC_ACCEPT, above the listener's source */
#define VSCHED_ACCEPT_SOURCE_SHIFT	32
/* In the argument of VSCHED_IOC_RING, above the source: a priority plus 1, or 0 */
#define VSCHED_RING_LOAN_SHIFT		16

/*
 * Only the address space that attached may make the calls after ATTACH. Others
 * get EPERM, and all get ENOTCONN before ATTACH and once the member has left.
 *
 * VERSION   Returns the module's VSCHED_ABI_VERSION.
 * ATTACH    EPROTO: another version. EEXIST: other settings. EBUSY: this file
 *           has attached before. ENOENT: @owner has no such domain open to the
 *           caller. EDQUOT: too many domains. EUSERS: too many members.
 * DETACH    Leaves the domain. The pages stay mapped.
 * ENROL     Makes the calling thread a carrier on the given CPU, until it
 *           exits or execs, and returns its id. EBUSY: it is one. EMFILE: too
 *           many.
 * HAND_OFF  Publishes the key and the lane of the calling carrier, whose id is
 *           given, and returns 0 once it holds the baton. EINTR and ETIMEDOUT
 *           withdraw it; EXDEV says that Linux has moved it to another CPU.
 * KICK      Has the module read the caller's lane on the given CPU. If a
 *           carrier is given too, its key is read. If its affinity has that
 *           CPU, and it waits or has lost its own, it moves there.
 *
 * The calls that bind a source fail with EINVAL if its index is 0 or not below
 * VSCHED_MAX_SOURCES, and with EBUSY if it is bound. Leaving unbinds them all.
 *
 * WATCH     Binds a source to a file: it fires for what is ready now, then on
 *           each wake-up, as with EPOLLET. The file stays open while it is
 *           bound. EPERM: it cannot be polled, as a regular file or this device
 *           cannot. EOPNOTSUPP: it has more than two wait queues. EDQUOT: the
 *           user has too many watches.
 * UNBIND    Ends what the given source is bound to. ENOENT: nothing.
 * LISTEN    Binds a source to a name. Its bell rings for each link to accept.
 *           EADDRINUSE: the name has a listener. EMSGSIZE: too many bytes.
 * CONNECT   Binds a source to one end of a new link. Once the name has a
 *           listener, it fires with LINKED or MISMATCH; if it has one now, a
 *           mismatch is EPROTOTYPE. ENOBUFS: the backlog is full.
 * ACCEPT    Binds a source to the other end of the oldest link, though its
 *           first end may be gone. EAGAIN: there is none.
 * MAP       Maps a link's memory. EAGAIN: it has found no listener.
 * RING      Rings the bell of the other end or, until that is accepted, of the
 *           listener. With a loan, the event is posted even if that source is
 *           disarmed, at the more urgent of the two priorities. EPIPE: there is
 *           no other end.
 * PROBE     Binds a source to a new probe, which rings its bell after each
 *           sample and counts as a member. EACCES: the caller lacks
 *           CAP_SYS_ADMIN. EUSERS: too many members. EAGAIN: Linux
 *           could not start its thread.
 * FIGURES   Reads a probe.
 *
 * The last two are for tools, on a file that has not attached.
 *
 * OBSERVE   Ties the file to the next member of the caller's user and IPC
 *           namespace whose credentials and dumpability would let the caller
 *           trace it or, with CAP_SYS_ADMIN, of any user there. The file can
 *           then be mapped to read, even after the member has left. ENOENT:
 *           there is no next. EBUSY: the file has attached or observed before.
 * TRACE     Sets @traced_until in the observed member's domain, unless it is
 *           given 0. Returns how many members the domain has. ENOTCONN: the
 *           member has left, or the file observes none.
 */
enum {
	VSCHED_IOC_VERSION	= _IO(VSCHED_IOC_MAGIC, 0),
	VSCHED_IOC_ATTACH	= _IOWR(VSCHED_IOC_MAGIC, 1, struct vsched_attach),
	VSCHED_IOC_DETACH	= _IO(VSCHED_IOC_MAGIC, 2),
	VSCHED_IOC_ENROL	= _IO(VSCHED_IOC_MAGIC, 3),
	VSCHED_IOC_HAND_OFF	= _IO(VSCHED_IOC_MAGIC, 4),
	VSCHED_IOC_KICK		= _IO(VSCHED_IOC_MAGIC, 5),
	VSCHED_IOC_WATCH	= _IO(VSCHED_IOC_MAGIC, 6),
	VSCHED_IOC_UNBIND	= _IO(VSCHED_IOC_MAGIC, 7),
	VSCHED_IOC_LISTEN	= _IOW(VSCHED_IOC_MAGIC, 8, struct vsched_link),
	VSCHED_IOC_CONNECT	= _IOW(VSCHED_IOC_MAGIC, 9, struct vsched_link),
	VSCHED_IOC_ACCEPT	= _IO(VSCHED_IOC_MAGIC, 10),
	VSCHED_IOC_MAP		= _IOWR(VSCHED_IOC_MAGIC, 11, struct vsched_link_memory),
	VSCHED_IOC_RING		= _IO(VSCHED_IOC_MAGIC, 12),
	VSCHED_IOC_PROBE	= _IOW(VSCHED_IOC_MAGIC, 13, struct vsched_probe),
	VSCHED_IOC_FIGURES	= _IOWR(VSCHED_IOC_MAGIC, 14, struct vsched_figures),
	VSCHED_IOC_OBSERVE	= _IOWR(VSCHED_IOC_MAGIC, 15, struct vsched_observe),
	VSCHED_IOC_TRACE	= _IO(VSCHED_IOC_MAGIC, 16),
};

/* The vDSO. Nothing below is seen by the module. */

#define VSCHED_VDSO_VERSION	"VSCHED_1"

/* In vsched_task.priority: only a carrier that accepts any task may run it. */
#define VSCHED_TASK_BLOCKS	0x8000

/**
 * struct vsched_task - a task, as the queue knows it
 * @opaque: the vDSO's; zero to begin with
 * @priority: with VSCHED_TASK_BLOCKS if it applies; see __vsched_reprioritize()
 * @carrier: the only carrier that may run it, or 0
 * @place: the vDSO's; zero to begin with
 * @cpu: the lane that it was last queued in (vDSO)
 * @nice: its nice value plus 20
 */
struct vsched_task {
	__u64 opaque[4];
	vsched_atomic16 priority;
	vsched_atomic16 carrier;
	vsched_atomic16 place;
	vsched_atomic8 cpu;
	vsched_atomic8 nice;
};

/* The part of a lane that lives in the member's own memory. */
struct vsched_local {
	__u64 opaque[VSCHED_PRIORITIES + 32];
};

/* Results of __vsched_pick() that are not tasks */
#define VSCHED_PICK_HAND_OFF	0	/* another carrier must run, or none */
#define VSCHED_PICK_EVENTS	1	/* take the lane's events, and pick again */
#define VSCHED_PICK_MISPLACED	2	/* wake @self->task in its right lane */

#ifndef __KERNEL__

/*
 * In these calls, @self is the calling carrier, which must be in a section. It
 * is NULL where a thread that is no carrier may call. A queued task must not
 * move or be freed.
 */

/* Sets up the zeroed @local as the lane on @cpu of the member behind @fd. */
void __vsched_init(struct vsched_local *local, const struct vsched_attach *attach,
		   int fd, __u32 cpu);

/*
 * Queues @task, which must not be queued, and sees to it that it preempts if it
 * should. @event_key is the key of the event that woke it, if any.
 */
void __vsched_wake(struct vsched_local *local, struct vsched_carrier *self,
		   struct vsched_task *task, __u64 event_key);

/* Queues @yielded unless it is NULL, then takes the task that @self is to run. */
struct vsched_task *__vsched_pick(struct vsched_local *local, struct vsched_carrier *self,
				  struct vsched_task *yielded);

/* Under VSCHED_POLICY_FAIR: __vsched_charge() of @yielded and then the same, but sooner. */
struct vsched_task *__vsched_pick_fair(struct vsched_local *local, struct vsched_carrier *self,
				       struct vsched_task *yielded);

/*
 * __vsched_pick() for a carrier that nests, on top of a task whose key is
 * @below. With nothing to run it restores that key, and sets
 * VSCHED_ATTN_RECHECK if it must hand off before resuming that task.
 */
struct vsched_task *__vsched_pick_above(struct vsched_local *local, struct vsched_carrier *self,
					struct vsched_task *yielded, __u64 below);

/* Under VSCHED_POLICY_FAIR, charges @task, which @self is about to stop running. */
void __vsched_charge(struct vsched_carrier *self, struct vsched_task *task);

/* Makes VSCHED_IOC_HAND_OFF, and returns 0 or a negative errno. */
int __vsched_hand_off(struct vsched_local *local, struct vsched_carrier *self, __u32 timeout_ms);

/* Makes VSCHED_IOC_KICK, and returns 0 or a negative errno. */
int __vsched_kick(struct vsched_local *local, __u32 carrier);

/*
 * Applies a change of @task's priority, whether it is queued or runs. Store the
 * priority, fence, and pass the lane that @task->cpu names. Returns 0 if the
 * task has since moved to another lane.
 */
int __vsched_reprioritize(struct vsched_local *local, struct vsched_carrier *self,
			  struct vsched_task *task);

/*
 * Chooses among @cpus, a bitmap that has @local's CPU, for work of @priority.
 * Given @self, work that would be next after its task stays with it.
 */
__u32 __vsched_place(struct vsched_local *local, struct vsched_carrier *self,
		     const __u64 *cpus, __u32 priority);

/*
 * Takes a task near the front of @local that @wanted agrees to, or NULL. With
 * @wanted NULL it takes any task, even one held back for a busy carrier.
 */
struct vsched_task *__vsched_steal(struct vsched_local *local,
				   int (*wanted)(struct vsched_task *task, __u32 cpu), __u32 cpu);

#endif /* __KERNEL__ */

#endif /* _UAPI_LINUX_VSCHED_H */
