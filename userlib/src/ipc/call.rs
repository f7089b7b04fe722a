// SPDX-License-Identifier: MIT OR Apache-2.0

//! Call and reply, between any number of clients and one server.
//!
//! A link's rings hold one message each, and both ends always ring.

use super::board::Token;
use super::half::stride;
use super::hub::{Hub, found};
use super::link::Link;
use super::message::{Draft, Message, View, describe};
use super::protocol::Protocol;
use super::{debug_by_name, inline_poll_fn};
use crate::carrier::Section;
use crate::task::RawTask;
use crate::{Error, ErrorKind, Priority, Result, block_on};
use std::borrow::Borrow;
use std::convert::Infallible;
use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::task::{Context, Poll, ready};

fn protocol<Q: Message, R: Message>(name: &str) -> Protocol {
    Protocol {
        name: name.into(),
        description: format!("a server from {} to {}", describe::<Q>(), describe::<R>()),
        strides: [stride::<Q>(), stride::<R>()],
    }
}

/// The end that calls with a `Q` and gets an `R`.
pub struct Client<Q, R> {
    link: Link,
    /// The priority lent for a call whose reply has not been taken.
    pending: Option<u32>,
    messages: PhantomData<fn(Q) -> R>,
}

debug_by_name!(Client<Q, R>, link);

impl<Q: Message, R: Message> Client<Q, R> {
    /// Waits until a [`Server`] has bound `name`. It fails if that has other types.
    pub async fn connect(name: &str) -> Result<Self> {
        let link = Link::connect(protocol::<Q, R>(name)).await?;
        Ok(Self {
            link,
            pending: None,
            messages: PhantomData,
        })
    }

    /// The blocking form of [`Self::connect`].
    pub fn blocking_connect(name: &str) -> Result<Self> {
        block_on(Self::connect(name))
    }

    /// Sends `request` and waits for its reply, lending the server the calling task's priority.
    ///
    /// If the future is dropped the request is still served, and the next call discards its reply.
    #[inline]
    pub fn call(&mut self, request: &Q::Data) -> impl Future<Output = Result<R::Owned>> {
        self.exchange(move |draft| Q::write(request, draft), R::read)
    }

    /// The blocking form of [`Self::call`].
    #[inline]
    pub fn blocking_call(&mut self, request: &Q::Data) -> Result<R::Owned> {
        block_on(self.call(request))
    }

    /// Like [`Self::call`], where `write` makes the request in place and `read` looks at the reply.
    #[inline]
    pub fn call_with<T>(
        &mut self,
        write: impl FnOnce(&mut Draft<'_>) -> Result<()>,
        read: impl FnOnce(View<'_>) -> T,
    ) -> impl Future<Output = Result<T>> {
        self.exchange(write, |view| Ok(read(view)))
    }

    /// The blocking form of [`Self::call_with`].
    pub fn blocking_call_with<T>(
        &mut self,
        write: impl FnOnce(&mut Draft<'_>) -> Result<()>,
        read: impl FnOnce(View<'_>) -> T,
    ) -> Result<T> {
        block_on(self.call_with(write, read))
    }

    #[inline]
    fn exchange<T>(
        &mut self,
        write: impl FnOnce(&mut Draft<'_>) -> Result<()>,
        read: impl FnOnce(View<'_>) -> Result<T>,
    ) -> impl Future<Output = Result<T>> {
        let (mut write, mut read) = (Some(write), Some(read));
        inline_poll_fn(
            #[inline(always)]
            move |context| {
                if write.is_some() && self.pending.is_some() {
                    ready!(self.discard_reply(context))?;
                }
                match write.take() {
                    Some(write) => {
                        self.link.check_peer()?;
                        if !matches!(self.link.outgoing.cursor.available(), Ok(1)) {
                            return Poll::Ready(Err(self.link.corrupt()));
                        }
                        self.link.outgoing.fill::<Q>(write)?;
                        ready!(self.wait_for_reply(context, true))?;
                    }
                    None => ready!(self.poll_reply(context))?,
                }
                let result = match self.link.incoming.view::<R>() {
                    Ok(Some(view)) => {
                        read.take().expect("a call is not polled after its end")(view)
                    }
                    Ok(None) => Err(unanswered(self.link.name())),
                    Err(_) => Err(self.link.corrupt()),
                };
                self.end_call();
                Poll::Ready(result)
            },
        )
    }

    /// Waits out a call that was cancelled.
    #[cold]
    fn discard_reply(&mut self, context: &Context<'_>) -> Poll<Result<()>> {
        self.poll_reply(context).map_ok(|()| self.end_call())
    }

    #[inline]
    fn end_call(&mut self) {
        self.link.incoming.pass();
        self.pending = None;
    }

    #[inline(always)]
    fn poll_reply(&mut self, context: &Context<'_>) -> Poll<Result<()>> {
        self.link.member().check_running()?;
        match self.link.incoming.cursor.available() {
            Ok(1..) => Poll::Ready(Ok(())),
            _ => self.wait_for_reply(context, false),
        }
    }

    /// Sends the request if it `is_new`, and lends the server the calling task's present priority.
    #[inline(never)]
    fn wait_for_reply(&mut self, context: &Context<'_>, is_new: bool) -> Poll<Result<()>> {
        let priority = self.link.aim_here();
        let section = Section::enter();
        if self.pending.replace(priority) != Some(priority) {
            self.link.set_loan(Some(priority));
            if is_new {
                self.link.outgoing.pass();
            }
            self.link.ring(&section, Some(priority));
        }
        drop(section);
        self.link.register(context);
        let is_gone = self.link.is_gone();
        Poll::Ready(match self.link.incoming.cursor.available() {
            Ok(0) if !is_gone => return Poll::Pending,
            Ok(0) => Err(self.link.gone()),
            Ok(_) => Ok(()),
            Err(_) => Err(self.link.corrupt()),
        })
    }
}

#[cold]
fn unanswered(name: &str) -> Error {
    let text = format!("the server of {name:?} dropped the request without a reply");
    Error::new(ErrorKind::Unanswered, text)
}

/// The end that takes a `Q` and replies with an `R`, one call at a time and the most urgent first.
///
/// The task that last waited for a request runs at least as urgently as the caller that it serves,
/// and as any that waits.
pub struct Server<Q, R> {
    hub: Hub,
    /// The task that the board lends to, and keeps alive.
    task: Option<RawTask>,
    messages: PhantomData<fn(R) -> Q>,
}

debug_by_name!(Server<Q, R>, hub);

impl<Q: Message, R: Message> Server<Q, R> {
    /// Takes `name` in the domain.
    pub fn bind(name: &str) -> Result<Self> {
        let hub = Hub::bind(protocol::<Q, R>(name), 1)?;
        Ok(Self {
            hub,
            task: None,
            messages: PhantomData,
        })
    }

    /// Waits for the next call.
    ///
    /// A client that leaves is no error. One that overwrites its link's memory is cut off with
    /// [`Corrupt`](ErrorKind::Corrupt), and the server can go on.
    #[inline]
    pub async fn recv(&mut self) -> Result<Request<'_, Q, R>> {
        let token = poll_fn(|context| self.poll_call(Some(context))).await?;
        Ok(Request {
            server: self,
            token,
        })
    }

    /// The blocking form of [`Self::recv`].
    #[inline]
    pub fn blocking_recv(&mut self) -> Result<Request<'_, Q, R>> {
        block_on(self.recv())
    }

    /// The next call, if there is one now.
    pub fn try_recv(&mut self) -> Result<Option<Request<'_, Q, R>>> {
        let token = found(self.poll_call(None))?;
        Ok(token.map(|token| Request {
            server: self,
            token,
        }))
    }

    /// Answers each call with `handler`, passing over corrupt ones. It returns only with an error.
    pub async fn serve(&mut self, mut handler: impl FnMut(Q::Owned) -> R::Owned) -> Error {
        loop {
            let Err(error) = self.serve_until_error(&mut handler).await;
            if error.kind() != ErrorKind::Corrupt {
                return error;
            }
        }
    }

    async fn serve_until_error(
        &mut self,
        mut handler: impl FnMut(Q::Owned) -> R::Owned,
    ) -> Result<Infallible> {
        let mut request = self.recv().await?;
        loop {
            let reply = handler(request.read()?);
            request = request.reply_then_recv(reply.borrow()).await?;
        }
    }

    /// Sends the reply that is in place. The caller is then ready before the end of its loan can let
    /// anything else run.
    #[inline]
    fn finish(&mut self, section: &Section, token: Token) {
        let hub = &mut self.hub;
        hub.link(token).set_loan(None);
        hub.board.finish(section, token);
        let link = hub.link_mut(token);
        link.incoming.pass();
        link.outgoing.pass();
        link.ring(section, None);
        if link.is_gone() {
            hub.close(token);
        }
    }

    #[inline]
    fn poll_call(&mut self, context: Option<&Context<'_>>) -> Poll<Result<Token>> {
        if self.task != RawTask::current() {
            self.hub.member().check_process()?;
            self.task = self.hub.board.adopt();
        }
        loop {
            let token = ready!(self.hub.poll_next(context))?;
            let link = self.hub.link_mut(token);
            let is_gone = link.is_gone();
            match link.incoming.cursor.available() {
                Ok(0) if is_gone => self.hub.close(token),
                Ok(0) => {}
                Ok(_) if matches!(link.outgoing.cursor.available(), Ok(1)) => {
                    // From another CPU, a request can overtake the bell that brings its loan.
                    let loan = link.loan();
                    if self.task.is_some_and(|task| loan < task.node().priority()) {
                        self.hub.board.borrow_early(loan);
                    }
                    return Poll::Ready(Ok(token));
                }
                _ => return Poll::Ready(Err(self.hub.expel(token))),
            }
        }
    }
}

/// A call that is being served. If it is dropped, the caller gets [`ErrorKind::Unanswered`].
#[must_use = "the caller gets an error unless this is replied to"]
pub struct Request<'a, Q: Message, R: Message> {
    server: &'a mut Server<Q, R>,
    token: Token,
}

impl<'a, Q: Message, R: Message> Request<'a, Q, R> {
    /// A copy of what the caller sent.
    #[inline]
    pub fn read(&self) -> Result<Q::Owned> {
        Q::read(self.view()?)
    }

    /// What the caller sent, in place.
    #[inline]
    pub fn view(&self) -> Result<View<'_>> {
        let link = self.server.hub.link(self.token);
        link.incoming
            .view::<Q>()
            .ok()
            .flatten()
            .ok_or_else(|| link.corrupt())
    }

    /// The caller's priority.
    pub fn priority(&self) -> Priority {
        let loan = self.server.hub.link(self.token).loan();
        Priority::from_raw(loan.min(Priority::LEAST_URGENT.get().into()))
    }

    /// Answers the call, and ends its loan. It never waits, and a caller that is gone is no error.
    #[inline]
    pub fn reply(self, reply: &R::Data) -> Result<()> {
        self.answer(|link| link.outgoing.fill::<R>(|draft| R::write(reply, draft)))
    }

    /// Like [`Self::reply`], where `write` sees the request and makes the reply, both in place.
    #[inline]
    pub fn reply_with(
        self,
        write: impl FnOnce(View<'_>, &mut Draft<'_>) -> Result<()>,
    ) -> Result<()> {
        self.answer(|link| match link.incoming.view::<Q>() {
            Ok(Some(view)) => link.outgoing.fill::<R>(|draft| write(view, draft)),
            _ => Err(link.corrupt()),
        })
    }

    /// [`Self::reply`] and then [`Server::recv`], for less: a more urgent caller resumes when this
    /// task waits, and does not preempt it just before. If the task goes on to other work instead,
    /// as in a `join!`, that caller may be up to a millisecond late.
    #[inline]
    pub fn reply_then_recv(self, reply: &R::Data) -> impl Future<Output = Result<Self>> {
        let (mut request, mut waiting) = (Some(self), None);
        inline_poll_fn(
            #[inline(always)]
            move |context| {
                let (server, next) = match request.take() {
                    Some(mut request) => {
                        request
                            .fill(|link| link.outgoing.fill::<R>(|draft| R::write(reply, draft)))?;
                        let (server, token) = request.into_parts();
                        let section = Section::enter();
                        server.finish(&section, token);
                        let next = server.poll_call(Some(context));
                        if next.is_pending() {
                            section.end_before_waiting();
                        }
                        (server, next)
                    }
                    None => {
                        let server: &mut Server<Q, R> =
                            waiting.take().expect("it is not polled after its end");
                        let next = server.poll_call(Some(context));
                        (server, next)
                    }
                };
                if next.is_pending() {
                    waiting = Some(server);
                    return Poll::Pending;
                }
                next.map_ok(|token| Self { server, token })
            },
        )
    }

    #[inline]
    fn answer(mut self, fill: impl FnOnce(&mut Link) -> Result<()>) -> Result<()> {
        self.fill(fill)?;
        let (server, token) = self.into_parts();
        server.finish(&Section::enter(), token);
        Ok(())
    }

    #[inline]
    fn fill(&mut self, fill: impl FnOnce(&mut Link) -> Result<()>) -> Result<()> {
        self.server.hub.member().check_process()?;
        fill(self.server.hub.link_mut(self.token))
    }

    /// Leaves the call open.
    #[inline]
    fn into_parts(self) -> (&'a mut Server<Q, R>, Token) {
        let this = ManuallyDrop::new(self);
        // SAFETY: It is never used or dropped, so this moves the borrow.
        (unsafe { std::ptr::read(&this.server) }, this.token)
    }
}

impl<Q: Message, R: Message> Drop for Request<'_, Q, R> {
    fn drop(&mut self) {
        if self.server.hub.member().check_process().is_ok() {
            self.server
                .hub
                .link_mut(self.token)
                .outgoing
                .mark_unanswered::<R>();
            self.server.finish(&Section::enter(), self.token);
        }
    }
}

impl<Q: Message, R: Message> fmt::Debug for Request<'_, Q, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request")
            .field(self.server)
            .field(&self.priority())
            .finish()
    }
}
