// SPDX-License-Identifier: MIT OR Apache-2.0

//! `channel`: a number goes to another coroutine and comes back one greater,
//! over two bounded channels. The cost of a round trip.

use tokio::sync::mpsc;

use super::runtimes::{Drivers, on_tokio};
use crate::Result;
use crate::measure::{Figures, Laps};

const TRIPS: u64 = 50_000;
const CAPACITY: usize = 1;

pub fn tokio() -> Result<Figures> {
    on_tokio(Drivers::None, async {
        let (ask, mut questions) = mpsc::channel::<u64>(CAPACITY);
        let (answer, mut answers) = mpsc::channel(CAPACITY);
        tokio::spawn(async move {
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
    })
}
