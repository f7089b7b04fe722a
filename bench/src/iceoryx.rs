// SPDX-License-Identifier: MIT OR Apache-2.0

//! iceoryx2 at its fastest: publish-subscribe for the data, and for sleeping,
//! events on semaphores in place of its default Unix sockets.

use std::fmt::Debug;

use iceoryx2::port::{listener::Listener, notifier::Notifier};
use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::*;
use iceoryx2::service::internal::ServiceInternal;
use iceoryx2_bb_elementary_traits::testing::abandonable::Abandonable;
use rustix::thread::futex::Flags;

use crate::Result;
use crate::futex::Side;
use crate::message::Message;
use crate::process::{self, Child};

#[derive(Clone, Debug)]
struct Tuned;

type Stock = ipc::Service;

impl Service for Tuned {
    type Event = iceoryx2_cal::event::SemaphoreShmCountingBitSet;

    type ArcThreadSafetyPolicy<T: Send + Debug + Abandonable> =
        <Stock as Service>::ArcThreadSafetyPolicy<T>;
    type Bag = <Stock as Service>::Bag;
    type BlackboardMgmt<T: Send + Sync + Debug + ZeroCopySend + 'static> =
        <Stock as Service>::BlackboardMgmt<T>;
    type BlackboardPayload = <Stock as Service>::BlackboardPayload;
    type ConfigSerializer = <Stock as Service>::ConfigSerializer;
    type Connection = <Stock as Service>::Connection;
    type DynamicStorage<T: Debug + Send + Sync + ZeroCopySend + 'static> =
        <Stock as Service>::DynamicStorage<T>;
    type Monitoring = <Stock as Service>::Monitoring;
    type PersistentDynamicStorage<T: Debug + Send + Sync + ZeroCopySend + 'static> =
        <Stock as Service>::PersistentDynamicStorage<T>;
    type Reactor = <Stock as Service>::Reactor;
    type ResizableSharedMemory = <Stock as Service>::ResizableSharedMemory;
    type ServiceNameHasher = <Stock as Service>::ServiceNameHasher;
    type SharedMemory = <Stock as Service>::SharedMemory;
    type StaticStorage = <Stock as Service>::StaticStorage;
    type UniqueId = <Stock as Service>::UniqueId;
}

impl ServiceInternal<Tuned> for Tuned {}

/// One process's end of a link that goes both ways.
pub struct End {
    publisher: Publisher<Tuned, [u64; 8], ()>,
    subscriber: Subscriber<Tuned, [u64; 8], ()>,
    notifier: Notifier<Tuned>,
    listener: Listener<Tuned>,
}

impl End {
    /// Runs `other` in a new process, linked to this one by queues of `capacity`.
    pub fn fork(capacity: usize, other: fn(&End) -> Result) -> Result<(Self, Child)> {
        set_log_level(LogLevel::Error);
        let [down, up] = ["down", "up"].map(|way| format!("bench/{}/{way}", std::process::id()));
        // The ends open one after the other, and neither sends before both exist.
        let [parent, child] = Side::pair(process::shared()?, Flags::empty());
        let process = Child::fork(|| {
            child.wait()?;
            let end = Self::open(&up, &down, capacity)?;
            child.pass()?;
            other(&end)
        })?;
        let end = Self::open(&down, &up, capacity)?;
        parent.pass()?;
        parent.wait()?;
        Ok((end, process))
    }

    fn open(outgoing: &str, incoming: &str, capacity: usize) -> Result<Self> {
        let node = NodeBuilder::new()
            .signal_handling_mode(SignalHandlingMode::Disabled)
            .create::<Tuned>()?;
        let data = |name: &str| -> Result<_> {
            Ok(node
                .service_builder(&name.try_into()?)
                .publish_subscribe::<[u64; 8]>()
                .max_publishers(1)
                .max_subscribers(1)
                .history_size(0)
                .subscriber_max_buffer_size(capacity)
                .subscriber_max_borrowed_samples(1)
                .enable_safe_overflow(false)
                .open_or_create()?)
        };
        let event = |name: &str| -> Result<_> {
            Ok(node
                .service_builder(&name.try_into()?)
                .event()
                .max_notifiers(1)
                .max_listeners(1)
                .event_id_max_value(1)
                .open_or_create()?)
        };
        Ok(Self {
            publisher: data(outgoing)?.publisher_builder().create()?,
            subscriber: data(incoming)?.subscriber_builder().create()?,
            notifier: event(outgoing)?.notifier_builder().create()?,
            listener: event(incoming)?.listener_builder().create()?,
        })
    }

    /// Queues a message and wakes nobody.
    #[inline]
    pub fn send(&self, message: Message) -> Result {
        self.publisher.send_copy(message.0)?;
        Ok(())
    }

    /// Takes a message that must already be queued.
    #[inline]
    pub fn take(&self) -> Result<Message> {
        let sample = self.subscriber.receive()?;
        Ok(Message(*sample.ok_or("a message was lost")?))
    }

    #[inline]
    pub fn notify(&self) -> Result {
        self.notifier.notify()?;
        Ok(())
    }

    /// Sleeps until the other end has called `notify`.
    #[inline]
    pub fn wait(&self) -> Result {
        while self.listener.blocking_wait(|_| ())? == 0 {}
        Ok(())
    }
}
