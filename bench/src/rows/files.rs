// SPDX-License-Identifier: MIT OR Apache-2.0

//! `files-1` and `files-10k`: each of `COUNT` tasks waits for an eventfd of its own. Another task
//! signals one at a time, and waits for an eventfd on which they all answer. The cost of a round
//! trip. `files-green` and `files-thread` make it in blocking code.
//!
//! `watch`: a file is given to the runtime and taken back.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::io::unix::AsyncFd;
use vsched::io::{Async, Interest};

use super::runtimes::{Blocks, Drivers, on_tokio, on_vsched_task};
use crate::Result;
use crate::measure::{Figures, Laps};

const TRIPS: u64 = 20_000;
const WATCHES: u64 = 2_000;

/// A prime, so that the trips visit every file in a scattered order.
const STEP: usize = 7_919;

type File = Arc<OwnedFd>;

fn files(count: usize, flags: EventfdFlags) -> Result<Vec<File>> {
    let limit = Some(count as u64 + 100);
    let (current, maximum) = (limit, limit);
    setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
    (0..count).map(|_| Ok(eventfd(0, flags)?.into())).collect()
}

/// An eventfd cannot carry 0.
pub(super) fn give(file: impl AsFd, number: u64) -> io::Result<()> {
    rustix::io::write(file, &(number + 1).to_ne_bytes())?;
    Ok(())
}

pub(super) fn take(file: impl AsFd) -> io::Result<u64> {
    let mut count = [0; 8];
    rustix::io::read(file, &mut count)?;
    Ok(u64::from_ne_bytes(count) - 1)
}

/// A contestant's way to wait for an eventfd.
trait Watched: Sized + Send + Sync + 'static {
    fn new(file: File) -> io::Result<Self>;
    fn take(&self) -> impl Future<Output = io::Result<u64>> + Send;
    fn spawn(task: impl Future<Output = Result> + Send + 'static);
}

impl Watched for Async<File> {
    fn new(file: File) -> io::Result<Self> {
        Self::new_nonblocking(file)
    }

    fn take(&self) -> impl Future<Output = io::Result<u64>> + Send {
        self.async_io(Interest::READABLE, |file| take(file))
    }

    fn spawn(task: impl Future<Output = Result> + Send + 'static) {
        vsched::spawn(task);
    }
}

impl Watched for AsyncFd<File> {
    fn new(file: File) -> io::Result<Self> {
        // SAFETY: An `OwnedFd` keeps its one descriptor open for as long as it lives.
        Ok(unsafe { Self::register_with_interest(file, tokio::io::Interest::READABLE) }?)
    }

    /// One read empties an eventfd, so no second one has to fail.
    async fn take(&self) -> io::Result<u64> {
        self.readable().await?.clear_ready();
        take(self.get_ref())
    }

    fn spawn(task: impl Future<Output = Result> + Send + 'static) {
        tokio::spawn(task);
    }
}

async fn trips<W: Watched>(count: usize) -> Result<Figures> {
    let mut files = files(count + 1, EventfdFlags::NONBLOCK)?;
    let answers = files.remove(count);
    for file in &files {
        let (file, answers) = (W::new(file.clone())?, answers.clone());
        W::spawn(async move {
            loop {
                give(&answers, file.take().await?)?;
            }
        });
    }
    let (answers, mut laps) = (W::new(answers)?, Laps::new(TRIPS));
    for number in &mut laps {
        give(&files[number as usize * STEP % count], number)?;
        assert_eq!(answers.take().await?, number);
    }
    Ok(laps.cost(1))
}

pub fn vsched<const COUNT: usize>() -> Result<Figures> {
    on_vsched_task(trips::<Async<File>>(COUNT))
}

pub fn tokio<const COUNT: usize>() -> Result<Figures> {
    on_tokio(Drivers::Io, trips::<AsyncFd<File>>(COUNT))
}

/// The second of two who block answers through `answers`.
fn answer(answers: &File, take: impl Fn() -> io::Result<u64>) -> Result {
    (0..TRIPS).try_for_each(|_| Ok(give(answers, take()?)?))
}

fn ask(questions: &File, take: impl Fn() -> io::Result<u64>) -> Result<Figures> {
    let mut laps = Laps::new(TRIPS);
    for number in &mut laps {
        give(questions, number)?;
        assert_eq!(take()?, number);
    }
    Ok(laps.cost(1))
}

pub fn vsched_blocking<Kind: Blocks>() -> Result<Figures> {
    fn taker(file: &File) -> io::Result<impl Fn() -> io::Result<u64> + use<>> {
        let file = Async::new_nonblocking(file.clone())?;
        Ok(move || file.blocking_io(Interest::READABLE, |file| take(file)))
    }

    on_vsched_task(async {
        let [questions, answers] = pair(EventfdFlags::NONBLOCK)?;
        let (take_question, take_answer) = (taker(&questions)?, taker(&answers)?);
        let other = Kind::spawn(move || answer(&answers, take_question));
        let figures = Kind::spawn(move || ask(&questions, take_answer));
        other.await??;
        figures.await?
    })
}

pub fn threads() -> Result<Figures> {
    let [questions, answers] = &pair(EventfdFlags::empty())?;
    std::thread::scope(|scope| {
        scope.spawn(|| answer(answers, || take(questions)));
        ask(questions, || take(answers))
    })
}

pub(super) fn pair(flags: EventfdFlags) -> Result<[File; 2]> {
    Ok([eventfd(0, flags)?.into(), eventfd(0, flags)?.into()])
}

async fn watches<W: Watched + AsRawFd>() -> Result<Figures> {
    let ([file, _], mut laps) = (pair(EventfdFlags::NONBLOCK)?, Laps::new(WATCHES));
    for _ in &mut laps {
        assert_eq!(W::new(file.clone())?.as_raw_fd(), file.as_raw_fd());
    }
    Ok(laps.cost(1))
}

pub fn vsched_watch() -> Result<Figures> {
    on_vsched_task(watches::<Async<File>>())
}

pub fn tokio_watch() -> Result<Figures> {
    on_tokio(Drivers::Io, watches::<AsyncFd<File>>())
}
