// SPDX-License-Identifier: MIT OR Apache-2.0

//! One end of a link: its memory, its two rings and its bell.
//!
//! ```text
//! | Header | slots to the listener ... | slots from the listener ... |      a slot: | length | bytes |
//! ```

use super::board::{Board, NO_LOAN, Token};
use super::message::{Draft, Message, View};
use super::ring::{Corrupt, Cursor, Progress};
use crate::carrier::Section;
use crate::host::padded_name;
use crate::runtime::{Member, shut_down, with_member};
use crate::source::{Epoch, Place, Source, Watcher};
use crate::{Error, ErrorKind, Result};
use rustix::io::Errno;
use std::future::poll_fn;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};
use std::task::{Context, Poll, Waker};
use vsched_uapi::*;

/// In place of a length: the server dropped the request.
const UNANSWERED: u64 = u64::MAX;
const LENGTH: usize = size_of::<u64>();

/// In `Presence::place`, above a priority.
const CPU_SHIFT: u32 = 16;

/// The start of a link's memory. Each pair is the connecting end's and then the listening end's.
#[repr(C)]
struct Header {
    /// By the end that writes it.
    rings: [[Progress; 2]; 2],
    ends: [Presence; 2],
}

/// What an end says of itself. A wrong value only upsets when it is run.
#[repr(C, align(64))]
struct Presence {
    /// Its CPU plus 1 and its priority, as of its last wait.
    place: AtomicU32,
    /// The priority of its call plus 1, or 0. The server clears it.
    loan: AtomicU32,
    /// Not 0 once it has been dropped.
    has_closed: AtomicU32,
}

/// What the two ends must agree on.
#[derive(Clone)]
pub(super) struct Protocol {
    pub(super) name: Arc<str>,
    /// Its kind and its types, in words.
    pub(super) description: String,
    /// The size of a slot in each direction, or 0 if that only counts.
    pub(super) strides: [usize; 2],
}

pub(super) const fn stride<T: Message>() -> usize {
    (T::MAX / LENGTH + 1 + (T::MAX % LENGTH != 0) as usize).saturating_mul(LENGTH)
}

impl Protocol {
    /// Binds a source by `VSCHED_IOC_LISTEN`, for rings of `capacity`, or else `VSCHED_IOC_CONNECT`.
    pub(super) fn bind(&self, capacity: Option<usize>) -> Result<Source> {
        let slots = self.strides[0].saturating_add(self.strides[1]);
        let bytes = slots
            .saturating_mul(capacity.unwrap_or(1))
            .saturating_add(size_of::<Header>());
        if bytes > VSCHED_MAX_LINK_BYTES as usize {
            return Err(self.error(Errno::MSGSIZE));
        }
        // FNV-1a, which unlike the standard hasher is the same in every program.
        let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let mut request = vsched_link {
            size: size_of::<vsched_link>() as u32,
            source: 0,
            fingerprint: self.description.bytes().fold(0xcbf2_9ce4_8422_2325, mix),
            bytes: capacity.map_or(0, |_| bytes as u64),
            name: padded_name("an end of a link", &self.name)?,
        };
        let command = capacity.map_or(VSCHED_IOC_CONNECT, |_| VSCHED_IOC_LISTEN);
        with_member(|member| {
            member.host.require_module("vsched::ipc")?;
            Source::bind(member, |index| {
                request.source = index;
                // SAFETY: Both commands read one `vsched_link`.
                let result = unsafe { member.host.call(command, &raw const request as usize) };
                result.map(drop).map_err(|errno| self.error(errno))
            })
        })?
    }

    #[cold]
    pub(super) fn error(&self, errno: Errno) -> Error {
        let (name, description) = (&self.name, &self.description);
        let (kind, text) = match errno {
            Errno::ADDRINUSE => (
                ErrorKind::NameInUse,
                format!(
                    "{name:?} is bound already in this domain: drop that end, or choose another name"
                ),
            ),
            Errno::PROTOTYPE => (
                ErrorKind::Incompatible,
                format!("{name:?} is not {description}: use the same kind and types at both ends"),
            ),
            Errno::MSGSIZE => (
                ErrorKind::Limit,
                format!(
                    "{name:?} needs more than the {VSCHED_MAX_LINK_BYTES} bytes that a link may have: use a smaller capacity or smaller messages"
                ),
            ),
            Errno::NOBUFS => (
                ErrorKind::Limit,
                format!(
                    "{VSCHED_MAX_BACKLOG} ends wait for {name:?} to accept them: have it receive first"
                ),
            ),
            Errno::NOTCONN => return shut_down(),
            _ => return Error::os(format!("link to {name:?}"), errno),
        };
        Error::new(kind, text)
    }
}

/// The part of an end that hears its source.
struct Line {
    memory: NonNull<Header>,
    bytes: usize,
    board: Arc<Board>,
    /// `None` at the connecting end, whose board has no other link.
    token: Option<Token>,
    /// All the `VSCHED_READY_*` bits so far.
    news: AtomicU32,
}

// SAFETY: It owns the mapping, which is used only as atomics are.
unsafe impl Send for Line {}
// SAFETY: As above.
unsafe impl Sync for Line {}

impl Line {
    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: The mapping is aligned and large enough, and any bits are valid for atomics.
        unsafe { self.memory.as_ref() }
    }

    #[inline]
    fn loan(&self) -> u32 {
        self.header().ends[0]
            .loan
            .load(Relaxed)
            .wrapping_sub(1)
            .min(NO_LOAN)
    }
}

impl Watcher for Line {
    #[inline]
    fn notice(&self, section: &Section, news: u32, _: u32) -> Option<Waker> {
        self.news.fetch_or(news, Release);
        self.board.post(section, self.token, || self.loan())
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and the link that points into it is gone.
        let _ = unsafe { rustix::mm::munmap(self.memory.as_ptr().cast(), self.bytes) };
    }
}

/// One direction of a link, as one end sees it.
pub(super) struct Half {
    pub(super) cursor: Cursor,
    /// The slot that the cursor is at, from `first` and below `end`.
    slot: NonNull<u8>,
    first: NonNull<u8>,
    end: NonNull<u8>,
    stride: usize,
}

// SAFETY: The slots are used only as atomics are.
unsafe impl Send for Half {}
// SAFETY: As above.
unsafe impl Sync for Half {}

impl Half {
    /// The present slot's length, and its room for a `T`.
    #[inline]
    fn parts<T: Message>(&self) -> (&AtomicU64, NonNull<u8>) {
        assert!(self.stride == const { stride::<T>() });
        // SAFETY: The slot is aligned and within the mapping, which the link keeps.
        unsafe { (self.slot.cast().as_ref(), self.slot.add(LENGTH)) }
    }

    /// The message in the present slot, or `None` if that marks a dropped request.
    #[inline]
    pub(super) fn view<T: Message>(&self) -> Result<Option<View<'_>>, Corrupt> {
        let (length, start) = self.parts::<T>();
        match length.load(Relaxed) {
            length if (T::MIN as u64..=T::MAX as u64).contains(&length) => {
                // SAFETY: The slot has room for `T::MAX`.
                Ok(Some(unsafe { View::new(start, length as usize) }))
            }
            UNANSWERED => Ok(None),
            _ => Err(Corrupt),
        }
    }

    /// Has `write` fill the present slot.
    #[inline]
    pub(super) fn fill<T: Message>(
        &mut self,
        write: impl FnOnce(&mut Draft<'_>) -> Result<()>,
    ) -> Result<()> {
        let (length, start) = self.parts::<T>();
        // SAFETY: The slot has room for `T::MAX`.
        let mut draft = Draft::new(unsafe { View::new(start, T::MAX) }, T::MIN);
        write(&mut draft)?;
        length.store(draft.written() as u64, Relaxed);
        Ok(())
    }

    pub(super) fn mark_unanswered<T: Message>(&mut self) {
        self.parts::<T>().0.store(UNANSWERED, Relaxed);
    }

    /// Gives the peer the present slot. Returns whether it has asked for its bell.
    #[inline]
    pub(super) fn step(&mut self) -> bool {
        // SAFETY: The result is at most `end`.
        let next = unsafe { self.slot.add(self.stride) };
        self.slot = if next == self.end { self.first } else { next };
        self.cursor.advance(1)
    }
}

pub(super) struct Link {
    pub(super) outgoing: Half,
    pub(super) incoming: Half,
    source: Source,
    line: Arc<Line>,
    /// Its index in the header's pairs.
    side: usize,
    place: Place,
    name: Arc<str>,
}

impl Link {
    /// Waits until the name has a listener.
    pub(super) async fn connect(protocol: Protocol) -> Result<Self> {
        const ANSWERS: u32 = VSCHED_READY_LINKED | VSCHED_READY_MISMATCH;
        let source = protocol.bind(None)?;
        // A listener that is there has answered already.
        source.now();
        let news = poll_fn(|context| source.poll_since(context, ANSWERS, Epoch::default())).await?;
        if news & VSCHED_READY_MISMATCH != 0 {
            return Err(protocol.error(Errno::PROTOTYPE));
        }
        let place = Place::here(source.member());
        Self::open(&protocol, source, Arc::new(Board::new()), None, place)
    }

    /// Maps the memory of `source`, and has its news go to `board`.
    pub(super) fn open(
        protocol: &Protocol,
        source: Source,
        board: Arc<Board>,
        token: Option<Token>,
        place: Place,
    ) -> Result<Self> {
        let mut memory = vsched_link_memory {
            size: size_of::<vsched_link_memory>() as u32,
            source: source.index(),
            address: 0,
            bytes: 0,
        };
        // SAFETY: The command reads and writes one `vsched_link_memory`.
        let mapped = unsafe {
            source
                .member()
                .host
                .call(VSCHED_IOC_MAP, &raw mut memory as usize)
        };
        mapped.map_err(|errno| protocol.error(errno))?;
        let line = Arc::new(Line {
            memory: NonNull::new(memory.address as _).expect("the kernel never maps address 0"),
            bytes: memory.bytes as usize,
            board,
            token,
            news: AtomicU32::new(0),
        });

        // The listener chose the size, and with it the capacity.
        let [there, back] = protocol.strides;
        let room = line.bytes.checked_sub(size_of::<Header>());
        let capacity = room.map_or(0, |room| {
            room.checked_div(there + back).unwrap_or(usize::MAX / 2)
        });
        if capacity == 0 {
            return Err(protocol.error(Errno::PROTOTYPE));
        }
        let side = usize::from(token.is_some());
        let half = |writer: usize| {
            let stride = protocol.strides[writer];
            // SAFETY: The slots of both rings fit behind the header, and the link keeps the line.
            unsafe {
                let first = line
                    .memory
                    .add(1)
                    .cast::<u8>()
                    .add(writer * capacity * there);
                Half {
                    cursor: Cursor::new(
                        &line.header().rings[writer],
                        capacity as u64,
                        writer == side,
                    ),
                    slot: first,
                    first,
                    end: first.add(capacity * stride),
                    stride,
                }
            }
        };
        let (outgoing, incoming) = (half(side), half(1 - side));
        line.news.fetch_or(source.watch(line.clone()), Release);
        let name = protocol.name.clone();
        let mut link = Self {
            outgoing,
            incoming,
            source,
            line,
            side,
            place,
            name,
        };
        link.aim(place);
        Ok(link)
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    #[inline]
    pub(super) fn member(&self) -> &Member {
        self.source.member()
    }

    #[inline]
    fn peer(&self) -> &Presence {
        &self.line.header().ends[!self.side % 2]
    }

    /// Tells the module and the peer whose work its news is.
    pub(super) fn aim(&mut self, place: Place) {
        self.place = place;
        let word = (place.cpu() + 1) << CPU_SHIFT | place.priority();
        self.line.header().ends[self.side]
            .place
            .store(word, Relaxed);
        self.source.aim(place);
    }

    /// At the connecting end: makes its news the calling code's work, and returns that priority.
    #[inline]
    pub(super) fn aim_here(&mut self) -> u32 {
        let place = Place::here(self.member());
        if place != self.place {
            self.aim(place);
        }
        place.priority()
    }

    /// At the connecting end: has the next news wake `context`. The caller must then look again.
    #[inline]
    pub(super) fn register(&self, context: &Context<'_>) {
        self.line.board.register(context.waker());
        self.source.note_wait(self.place, context);
    }

    /// At the listening end: puts it in its board's queue.
    pub(super) fn requeue(&self) {
        drop(self.line.notice(&Section::enter(), 0, NO_LOAN));
    }

    /// Whether the peer has gone. If so, all that it wrote can be seen.
    #[inline]
    pub(super) fn is_gone(&self) -> bool {
        (self.source.unheard() | self.line.news.load(Acquire)) & VSCHED_READY_GONE != 0
    }

    /// Whether the peer went by being dropped.
    pub(super) fn has_closed(&self) -> bool {
        self.peer().has_closed.load(Relaxed) != 0
    }

    /// Fails unless there is a peer to write to.
    #[inline]
    pub(super) fn check_peer(&self) -> Result<()> {
        self.member().check_running()?;
        if self.is_gone() {
            Err(self.gone())
        } else {
            Ok(())
        }
    }

    /// Waits for a free outgoing slot. Without a `context`, it only looks.
    #[inline]
    pub(super) fn poll_room(&mut self, context: Option<&Context<'_>>) -> Poll<Result<()>> {
        self.check_peer()?;
        match (self.outgoing.cursor.available(), context) {
            (Ok(0), Some(context)) => self.wait_for_room(context),
            (Ok(0), None) => Poll::Pending,
            (result, _) => Poll::Ready(result.map(drop).map_err(|_| self.corrupt())),
        }
    }

    #[inline(never)]
    fn wait_for_room(&mut self, context: &Context<'_>) -> Poll<Result<()>> {
        self.aim_here();
        self.register(context);
        self.check_peer()?;
        match self.outgoing.cursor.available_or_ask() {
            Ok(0) => Poll::Pending,
            result => Poll::Ready(result.map(drop).map_err(|_| self.corrupt())),
        }
    }

    /// The priority that the call on this link lends.
    #[inline]
    pub(super) fn loan(&self) -> u32 {
        self.line.loan()
    }

    #[inline]
    pub(super) fn set_loan(&self, loan: Option<u32>) {
        let word = loan.map_or(0, |priority| priority + 1);
        self.line.header().ends[0].loan.store(word, Relaxed);
    }

    /// Rings the peer's bell. On the peer's CPU that rides on the next hand-off, which comes at once
    /// if the peer is the more urgent.
    #[inline(always)]
    pub(super) fn ring(&self, section: &Section, loan: Option<u32>) {
        let place = self.peer().place.load(Relaxed);
        let loan = loan.map_or(0, |priority| priority + 1);
        let mut argument = loan << VSCHED_RING_LOAN_SHIFT | self.source.index();
        let me = section.carrier_of(self.member());
        if let Some(me) = me.filter(|me| me.shared().cpu.load(Relaxed) + 1 == place >> CPU_SHIFT) {
            let earlier = me.shared().post.swap(argument, Release);
            me.sync(place % VSCHED_PRIORITIES);
            if earlier == 0 || earlier == argument {
                return;
            }
            argument = earlier;
        }
        self.ring_now(argument);
    }

    /// [`Self::ring`] with no loan, for the few messages of a stream that need it.
    #[inline(never)]
    pub(super) fn wake_peer(&self) {
        self.ring(&Section::enter(), None);
    }

    #[inline(never)]
    fn ring_now(&self, argument: u32) {
        // SAFETY: The command takes its argument by value. The source says if the peer is gone.
        let _ = unsafe { self.member().host.call(VSCHED_IOC_RING, argument as usize) };
    }

    #[cold]
    pub(super) fn gone(&self) -> Error {
        let how = if self.has_closed() {
            "has been dropped"
        } else {
            "is gone"
        };
        let remedy = [
            "connect again to reach its successor",
            "receive again to wait for others",
        ][self.side];
        Error::new(
            ErrorKind::PeerGone,
            format!("a peer on {:?} {how}: {remedy}", self.name),
        )
    }

    #[cold]
    pub(super) fn corrupt(&self) -> Error {
        let text = format!(
            "a peer on {:?} has overwritten the memory that it shares: restart it",
            self.name
        );
        Error::new(ErrorKind::Corrupt, text)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.member().check_process().is_ok() {
            self.line.header().ends[self.side]
                .has_closed
                .store(1, Release);
        }
    }
}
