// SPDX-License-Identifier: GPL-2.0

//! Sleeping in a future that the kernel runs.

use super::raw_lock::RawSpinLock;
use super::sys::ACCOUNTED;
use core::future::poll_fn;
use core::task::{Poll, Waker};
use kernel::sync::{Arc, ArcBorrow};
use kernel::time::hrtimer::{
    AbsolutePinnedMode, HrTimer, HrTimerCallback, HrTimerCallbackContext, HrTimerPointer,
    HrTimerRestart,
};
use kernel::time::{Instant, Monotonic};
use kernel::{impl_has_hr_timer, prelude::*, static_lock_class};

/// A timer for one sleep at a time.
pub(crate) struct Timer(Arc<Alarm>);

#[pin_data]
struct Alarm {
    #[pin]
    timer: HrTimer<Self>,
    #[pin]
    waker: RawSpinLock<Option<Waker>>,
}

impl_has_hr_timer! {
    impl HasHrTimer<Self> for Alarm {
        mode: AbsolutePinnedMode<Monotonic>,
        field: self.timer,
    }
}

impl HrTimerCallback for Alarm {
    type Pointer<'a> = Arc<Self>;

    fn run(this: ArcBorrow<'_, Self>, _: HrTimerCallbackContext<'_, Self>) -> HrTimerRestart {
        let waker = this.waker.lock().take();
        waker.into_iter().for_each(Waker::wake);
        HrTimerRestart::NoRestart
    }
}

impl Timer {
    pub(crate) fn new() -> Result<Self> {
        let alarm = pin_init!(Alarm {
            timer <- HrTimer::new(),
            waker <- RawSpinLock::new(None, c"vsched kernel timer", static_lock_class!()),
        });
        Arc::pin_init(alarm, ACCOUNTED).map(Self)
    }

    /// Ends no earlier than `deadline`. The timer's interrupt calls the waker.
    ///
    /// It waits even for a deadline that has passed. A loop that cannot keep up would otherwise
    /// never leave its poll, and its task could not be stopped.
    pub(crate) async fn sleep_until(&mut self, deadline: Instant<Monotonic>) {
        let mut cancels_when_dropped = None;
        poll_fn(|context| {
            *self.0.waker.lock() = Some(context.waker().clone());
            if cancels_when_dropped.is_none() {
                cancels_when_dropped = Some(self.0.clone().start(deadline));
                Poll::Pending
            } else if deadline.elapsed().is_negative() {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        })
        .await;
    }
}
