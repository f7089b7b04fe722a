// SPDX-License-Identifier: MIT OR Apache-2.0

//! One end of a link: its two rings and its bell.

use super::board::{Board, NO_LOAN, Token};
use super::half::Half;
use super::line::{CPU_SHIFT, Line, Presence};
use super::protocol::Protocol;
use crate::carrier::Section;
use crate::runtime::Member;
use crate::source::{Epoch, Place, Source, Watcher};
use crate::{Error, ErrorKind, Result};
use rustix::io::Errno;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::task::{Context, Poll};
use vsched_uapi::*;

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
        let line = Line::map(&source, board, token).map_err(|errno| protocol.error(errno))?;
        let (line, side) = (Arc::new(line), usize::from(token.is_some()));
        // SAFETY: The link keeps the line.
        let halves = unsafe { line.halves(protocol.strides, side) };
        let (outgoing, incoming) = halves.ok_or_else(|| protocol.error(Errno::PROTOTYPE))?;
        line.hear(source.watch(line.clone()));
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
        (self.source.unheard() | self.line.news()) & VSCHED_READY_GONE != 0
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
