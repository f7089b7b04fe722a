// SPDX-License-Identifier: MIT OR Apache-2.0

//! The end that binds a name, and its links.

use super::board::{Board, NO_LOAN, News, Token};
use super::link::Link;
use super::protocol::Protocol;
use crate::carrier::Section;
use crate::runtime::Member;
use crate::source::{self, Place, Source, Watcher};
use crate::{Error, Result};
use rustix::io::Errno;
use std::sync::Arc;
use std::task::{Context, Poll};
use vsched_uapi::*;

pub(super) struct Hub {
    /// First, so that a peer which hears that this has gone finds the name free.
    listener: Source,
    links: Vec<Option<Box<Link>>>,
    free: Vec<Token>,
    pub(super) board: Arc<Board>,
    place: Place,
    protocol: Protocol,
    /// Whether a link is left in the backlog for want of room.
    is_behind: bool,
}

impl Hub {
    pub(super) fn bind(protocol: Protocol, capacity: usize) -> Result<Self> {
        let listener = protocol.bind(Some(capacity))?;
        let (board, place) = (Arc::new(Board::new()), Place::here(listener.member()));
        listener.watch(board.clone());
        listener.aim(place);
        let hub = Self {
            listener,
            links: Vec::new(),
            free: Vec::new(),
            board,
            place,
            protocol,
            is_behind: false,
        };
        hub.expect_callers();
        Ok(hub)
    }

    pub(super) fn name(&self) -> &str {
        &self.protocol.name
    }

    #[inline]
    pub(super) fn member(&self) -> &Member {
        self.listener.member()
    }

    /// How many links it has accepted and still has.
    pub(super) fn count(&self) -> usize {
        self.links.len() - self.free.len()
    }

    /// `token` must be the one that [`Self::poll_next`] gave last.
    #[inline]
    pub(super) fn link(&self, token: Token) -> &Link {
        self.links[token].as_ref().expect("the link is open")
    }

    #[inline]
    pub(super) fn link_mut(&mut self, token: Token) -> &mut Link {
        self.links[token].as_mut().expect("the link is open")
    }

    /// Waits for a link that may have news. Without a `context`, it only looks.
    #[inline(always)]
    pub(super) fn poll_next(&mut self, context: Option<&Context<'_>>) -> Poll<Result<Token>> {
        self.member().check_running()?;
        source::catch_up(self.member(), self.place);
        loop {
            match self.board.take(context.map(Context::waker)) {
                Some(News::Link(token)) if self.links[token].is_some() => {
                    return Poll::Ready(Ok(token));
                }
                Some(News::Link(_)) => {}
                Some(News::Callers) => self.accept_all()?,
                // Those left in the backlog have rung already.
                None if self.is_behind => self.accept_all()?,
                None => {
                    // Only now, when its loans have ended.
                    let place = Place::here(self.member());
                    if place != self.place {
                        self.aim(place);
                        continue;
                    }
                    context.inspect(|context| self.listener.note_wait(place, context));
                    return Poll::Pending;
                }
            }
        }
    }

    #[inline(never)]
    fn aim(&mut self, place: Place) {
        self.place = place;
        self.listener.aim(place);
        self.links
            .iter_mut()
            .flatten()
            .for_each(|link| link.aim(place));
    }

    fn expect_callers(&self) {
        drop(self.board.notice(&Section::enter(), 0, NO_LOAN));
    }

    #[cold]
    fn accept_all(&mut self) -> Result<()> {
        self.is_behind = true;
        while self.accept()? {}
        self.is_behind = false;
        Ok(())
    }

    /// Returns false if nobody waits.
    fn accept(&mut self) -> Result<bool> {
        if self.free.is_empty() {
            self.free.push(self.links.len());
            self.links.push(None);
            self.board.grow(self.links.len());
        }
        // A loan that comes before the link is on the board finds nobody to lift.
        let _section = Section::enter();
        let (member, mut is_empty) = (self.member(), false);
        let source = Source::bind(member, |index| {
            let argument =
                (index as usize) << VSCHED_ACCEPT_SOURCE_SHIFT | self.listener.index() as usize;
            // SAFETY: The command takes its argument by value.
            let result = unsafe { member.host.call(VSCHED_IOC_ACCEPT, argument) };
            is_empty = result == Err(Errno::AGAIN);
            result.map(drop).map_err(|errno| self.protocol.error(errno))
        });
        if is_empty {
            return Ok(false);
        }
        let token = self.free[self.free.len() - 1];
        let link = Link::open(
            &self.protocol,
            source?,
            self.board.clone(),
            Some(token),
            self.place,
        )?;
        self.free.pop();
        self.links[token].insert(Box::new(link)).requeue();
        Ok(true)
    }

    #[cold]
    pub(super) fn close(&mut self, token: Token) {
        self.links[token] = None;
        self.board.finish(&Section::enter(), token);
        self.free.push(token);
        if self.is_behind {
            self.expect_callers();
        }
    }

    /// Closes a link whose memory has been overwritten, and says so.
    #[cold]
    pub(super) fn expel(&mut self, token: Token) -> Error {
        let error = self.link(token).corrupt();
        self.close(token);
        error
    }
}

/// A hub whose links each bring a stream, and take turns.
pub(super) struct Inbox {
    pub(super) hub: Hub,
    current: Token,
    /// 0 between turns. Or else 1, plus the messages of the current link's turn that are left.
    turn: u64,
}

impl Inbox {
    const TURN: u64 = 64;

    pub(super) fn new(hub: Hub) -> Self {
        Self {
            hub,
            current: 0,
            turn: 0,
        }
    }

    pub(super) fn name(&self) -> &str {
        self.hub.name()
    }

    /// The caller has taken all that the current link had.
    pub(super) fn end_turn(&mut self) {
        self.turn = 1;
    }

    /// Waits for a link with a message, which the caller must take. Without a `context`, it only looks.
    #[inline]
    pub(super) fn poll(&mut self, context: Option<&Context<'_>>) -> Poll<Result<Token>> {
        self.hub.member().check_process()?;
        if self.turn > 1 {
            self.turn -= 1;
            return Poll::Ready(Ok(self.current));
        }
        self.poll_others(context)
    }

    #[inline(never)]
    fn poll_others(&mut self, context: Option<&Context<'_>>) -> Poll<Result<Token>> {
        if std::mem::take(&mut self.turn) != 0 && self.unread()? != 0 {
            source::catch_up(self.hub.member(), self.hub.place);
            self.hub.link(self.current).requeue();
        }
        loop {
            self.current = std::task::ready!(self.hub.poll_next(context))?;
            self.turn = self.unread()?.min(Self::TURN);
            if self.turn != 0 {
                return Poll::Ready(Ok(self.current));
            }
        }
    }

    /// How many messages the current link has. If none, it will ring, or is closed.
    #[inline]
    fn unread(&mut self) -> Result<u64> {
        let link = self.hub.link_mut(self.current);
        let (is_gone, cursor) = (link.is_gone(), &mut link.incoming.cursor);
        let available = match cursor.available() {
            Ok(0) => cursor.available_or_ask(),
            other => other,
        };
        match available {
            Ok(0) if is_gone => self.part().map(|()| 0),
            Ok(count) => Ok(count),
            Err(_) => Err(self.expel()),
        }
    }

    /// Closes the current link. That is an error if its peer died, or was the last.
    #[cold]
    fn part(&mut self) -> Result<()> {
        // Others may have connected before it left.
        let accepted = self.hub.accept_all();
        let link = self.hub.link(self.current);
        let error = (!link.has_closed() || self.hub.count() == 1).then(|| link.gone());
        self.hub.close(self.current);
        error.map_or(accepted, Err)
    }

    /// [`Hub::expel`] for the current link.
    #[cold]
    pub(super) fn expel(&mut self) -> Error {
        self.turn = 0;
        self.hub.expel(self.current)
    }
}

/// What a call that only looks has found.
#[inline]
pub(super) fn found<T>(poll: Poll<Result<T>>) -> Result<Option<T>> {
    match poll {
        Poll::Ready(result) => result.map(Some),
        Poll::Pending => Ok(None),
    }
}
