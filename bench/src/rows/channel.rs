// SPDX-License-Identifier: MIT OR Apache-2.0

//! `channel`: a number goes to another coroutine and comes back one greater,
//! over two bounded channels. The cost of a round trip.

use super::runtimes::{Drivers, on_tokio, on_vsched};
use crate::Result;
use crate::measure::{Figures, Laps};

const TRIPS: u64 = 50_000;
const CAPACITY: usize = 1;

/// The same code on either library.
macro_rules! round_trips {
    ($library:ident) => {
        async {
            let (ask, mut questions) = $library::sync::mpsc::channel::<u64>(CAPACITY);
            let (answer, mut answers) = $library::sync::mpsc::channel(CAPACITY);
            $library::spawn(async move {
                while let Some(number) = questions.recv().await {
                    answer.send(number + 1).await.expect("the asker waits");
                }
            });
            let mut laps = Laps::new(TRIPS);
            for trip in &mut laps {
                ask.send(trip).await?;
                assert_eq!(answers.recv().await, Some(trip + 1));
            }
            Ok(laps.cost(1))
        }
    };
}

pub fn vsched() -> Result<Figures> {
    on_vsched(async {
        let asker = vsched::spawn(round_trips!(vsched));
        asker.await.expect("the asker does not panic")
    })
}

pub fn tokio() -> Result<Figures> {
    on_tokio(Drivers::None, round_trips!(tokio))
}
