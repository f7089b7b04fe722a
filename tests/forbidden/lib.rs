// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the library must not let compile. Each line with a `//~` must get an error that has the
//! text after it, and no other line may get one.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use vsched::ipc::{Bytes, Draft, Receiver, Sender, View};
use vsched::sync::{Mutex, MutexGuard, OwnedMutexGuard, WaitQueue, mpsc, oneshot};
use vsched::task::{PreemptionGuard, StaticTask};
use vsched::{Builder, EnterGuard, green, nested, thread};

static ROOM: StaticTask<256> = StaticTask::new();

fn contracts_need_unsafe(view: View, mut draft: Draft, new: fn() -> Builder) {
    green::spawn(|| {}); //~ E0133
    nested::spawn(async {}); //~ E0133
    new().spawn_green(|| {}); //~ E0133
    new().spawn_nested(async {}); //~ E0133
    new().spawn_static_nested(&ROOM, async {}); //~ E0133
    view.as_bytes(); //~ E0133
    draft.as_mut_bytes(1); //~ E0133
}

// Neither is `Send`. rustc reports a type only once in a function, so each use has its own `N`.
fn closure<const N: usize>() -> Box<dyn FnOnce() -> [u8; N]> {
    Box::new(|| [0; N])
}

fn future<const N: usize>() -> Pin<Box<dyn Future<Output = [u8; N]>>> {
    Box::pin(async { [0; N] })
}

unsafe fn tasks_are_send(new: fn() -> Builder) {
    vsched::spawn(future::<1>()); //~ cannot be sent
    vsched::spawn_blocking(closure::<2>()); //~ cannot be sent
    thread::spawn(closure::<3>()); //~ cannot be sent
    green::spawn(closure::<4>()); //~ cannot be sent
    nested::spawn(future::<5>()); //~ cannot be sent
    new().spawn(future::<6>()); //~ cannot be sent
    new().spawn_thread(closure::<7>()); //~ cannot be sent
    new().spawn_green(closure::<8>()); //~ cannot be sent
    new().spawn_nested(future::<9>()); //~ cannot be sent
    new().spawn_static(&ROOM, future::<10>()); //~ cannot be sent
    new().spawn_static_nested(&ROOM, future::<11>()); //~ cannot be sent
}

unsafe fn results_are_send() {
    vsched::spawn(async { Rc::new(0) }); //~ cannot be sent
    thread::spawn(|| Rc::new(0)); //~ cannot be sent
    green::spawn(|| Rc::new(0)); //~ cannot be sent
    nested::spawn(async { Rc::new(0) }); //~ cannot be sent
    vsched::task::exit(Rc::new(0)); //~ cannot be sent
}

unsafe fn tasks_borrow_nothing([a, b, c, d, e, f, g]: [u8; 7], new: fn() -> Builder) {
    let room = StaticTask::<256>::new();
    vsched::spawn(async { a }); //~ E0373
    thread::spawn(|| b); //~ E0373
    green::spawn(|| c); //~ E0373
    nested::spawn(async { d }); //~ E0373
    new().spawn_green(|| e); //~ E0373
    new().spawn_nested(async { f }); //~ E0373
    new().spawn_static_nested(&ROOM, async { g }); //~ E0373
    new().spawn_static_nested(&room, async {}); //~ E0597
}

fn shared_memory_is_only_lent(mut from: Receiver<Bytes<8>>, mut draft: Draft) {
    from.blocking_recv_with(|view| view); //~ lifetime may not live long enough
    from.blocking_recv_with(|view| unsafe { view.as_bytes() }); //~ may not live long enough
    unsafe { (draft.as_mut_bytes(1), draft.as_mut_bytes(1)) }; //~ E0499
}

fn messages_are_plain_data() {
    Sender::<&'static u8>::connect(""); //~ trait bounds were not satisfied
    Receiver::<Box<u8>>::bind("", 1); //~ trait bounds were not satisfied
}

fn send<T: Send>() {}
fn sync<T: Sync>() {}
fn unpin(_: impl Unpin) {}

fn what_is_tied_to_a_place_stays_there(queue: &WaitQueue) {
    send::<PreemptionGuard>(); //~ E0277
    send::<EnterGuard>(); //~ E0277
    unpin(queue.wait()); //~ E0277
}

fn containers_are_no_safer_than_their_contents() {
    sync::<Mutex<Rc<u8>>>(); //~ E0277
    sync::<MutexGuard<Cell<u8>>>(); //~ E0277
    sync::<OwnedMutexGuard<Cell<u16>>>(); //~ E0277
    send::<mpsc::Sender<Rc<u16>>>(); //~ E0277
    send::<mpsc::Receiver<Rc<u32>>>(); //~ E0277
    send::<oneshot::Sender<Rc<u64>>>(); //~ E0277
    send::<oneshot::Receiver<Rc<i8>>>(); //~ E0277
}
