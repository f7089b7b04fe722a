// SPDX-License-Identifier: MIT OR Apache-2.0

//! Joining a task of another member: a call that is answered when the task has ended.

use super::call::{Client, Server};
use crate::{Builder, Error, ErrorKind, JoinError, JoinHandle, Priority, Result, block_on};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The request, whose name tells a published task from other servers.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct JoinPublishedTask;

/// The reply is the exit code, or one of these.
const PANICKED: i64 = i64::MIN;
const ABORTED: i64 = i64::MIN + 1;

/// A task that ends when this is dropped.
#[derive(Debug)]
struct Owned<T>(JoinHandle<T>);

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Keeps a task's name, and its exit code once it has one. Dropping it leaves the task running.
#[must_use = "the name is withdrawn when this is dropped"]
#[derive(Debug)]
pub struct Published(Owned<Ending>);

/// How the task ended, and the task that tells those who come later.
type Ending = (Result<i32, JoinError>, Option<Owned<Error>>);

/// Lets any member of the domain [`join`] `task` by `name`, before or after it ends.
pub fn publish(name: &str, task: JoinHandle<i32>) -> Result<Published> {
    let mut server = Server::<JoinPublishedTask, i64>::bind(name)?;
    // These run for moments, and a joiner of any priority may wait for them.
    let builder = || {
        Builder::new()
            .name("ipc::publish")
            .priority(Priority::MOST_URGENT)
    };
    let watcher = builder().spawn(async move {
        let outcome = task.await;
        let reply = match &outcome {
            Ok(code) => i64::from(*code),
            Err(error) if error.is_panic() => PANICKED,
            Err(_) => ABORTED,
        };
        while let Ok(Some(request)) = server.try_recv() {
            let _ = request.reply(&reply);
        }
        let latecomers = builder().spawn(async move { server.serve(|_| reply).await });
        (outcome, latecomers.ok().map(Owned))
    })?;
    Ok(Published(Owned(watcher)))
}

impl Published {
    /// Waits until the task has ended and those who wait for it have been told, then withdraws it.
    pub async fn join(mut self) -> Result<i32, JoinError> {
        let (outcome, latecomers) = (&mut self.0.0).await?;
        if let Some(mut latecomers) = latecomers {
            latecomers.0.abort();
            let _ = (&mut latecomers.0).await;
        }
        outcome
    }

    /// The blocking form of [`Self::join`].
    pub fn blocking_join(self) -> Result<i32, JoinError> {
        block_on(self.join())
    }
}

/// Waits until a task is [`publish`]ed as `name` and has ended, and returns its exit code.
///
/// It fails with [`ErrorKind::Unanswered`] if the task panicked or was aborted, and with
/// [`ErrorKind::PeerGone`] if its process died or withdrew it first.
pub async fn join(name: &str) -> Result<i32> {
    let mut client = Client::<JoinPublishedTask, i64>::connect(name).await?;
    let reply = client.call(&JoinPublishedTask).await?;
    i32::try_from(reply).map_err(|_| {
        let how = if reply == PANICKED {
            "panicked"
        } else {
            "was aborted"
        };
        Error::new(
            ErrorKind::Unanswered,
            format!("the task {name:?} {how}, so it has no exit code"),
        )
    })
}

/// The blocking form of [`join`].
pub fn blocking_join(name: &str) -> Result<i32> {
    block_on(join(name))
}
