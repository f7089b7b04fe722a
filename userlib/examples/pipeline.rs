// SPDX-License-Identifier: MIT OR Apache-2.0

//! Three processes in one priority order: a sensor, a controller and a logger.
//!
//! ```text
//!  sensor (10) --- call: Reading, power ---> controller (100) --- channel: Entry ---> logger (200)
//! ```
//!
//! The controller also runs bulk work at 50, which is more urgent than its own server. The loop
//! stays on time because each call lends the server the sensor's priority.

use std::error::Error;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, hint};
use vsched::ipc::{Client, Receiver, Sender, Server};
use vsched::{Builder, ErrorKind, Priority, Runtime, task, time};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const PERIOD: Duration = Duration::from_millis(2);
const STEPS: u64 = 500;
const AMBIENT: f64 = 20.0;
const WANTED: f64 = 60.0;

#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Reading {
    step: u64,
    celsius: f64,
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Entry {
    reading: Reading,
    power: f64,
    /// The priority that the controller ran at.
    priority: u64,
}

/// Stands for an oven: reports its temperature, and heats it with the power that it is told.
async fn sensor() -> vsched::Result<()> {
    let mut controller = Client::<Reading, f64>::connect("controller").await?;
    let (mut ticks, mut celsius) = (time::interval(PERIOD), AMBIENT);
    let mut calls = Vec::new();
    for step in 1..=STEPS {
        ticks.tick().await;
        let started = Instant::now();
        let power = controller.call(&Reading { step, celsius }).await?;
        calls.push(started.elapsed());
        celsius += power - 0.01 * (celsius - AMBIENT);
    }
    calls.sort();
    println!(
        "sensor: {STEPS} calls, with a median of {:.0?}",
        calls[calls.len() / 2]
    );
    Ok(())
}

async fn controller() -> vsched::Result<()> {
    static IS_DONE: AtomicBool = AtomicBool::new(false);

    let mut server = Server::<Reading, f64>::bind("controller")?;
    let mut logger = Sender::<Entry>::connect("logger").await?;
    let (mut integral, mut bulk) = (0.0, None);
    for _ in 0..STEPS {
        let request = server.recv().await?;
        if bulk.is_none() {
            bulk = Some(named("bulk", 50).spawn(async {
                while !IS_DONE.load(Relaxed) {
                    hint::spin_loop();
                }
            })?);
        }
        let reading = request.read()?;
        let error = WANTED - reading.celsius;
        integral = f64::clamp(integral + 0.001 * error, 0.0, 0.5);
        let power = (0.05 * error + integral).clamp(0.0, 1.0);
        let priority = task::current().effective_priority().get().into();
        logger
            .send(&Entry {
                reading,
                power,
                priority,
            })
            .await?;
        IS_DONE.store(reading.step == STEPS, Relaxed);
        request.reply(&power)?;
    }
    Ok(())
}

/// The bulk work starves it, so its channel has room for the whole run.
async fn logger() -> vsched::Result<()> {
    let mut entries = Receiver::<Entry>::bind("logger", STEPS as usize)?;
    loop {
        let Entry {
            reading,
            power,
            priority,
        } = match entries.recv().await {
            Err(error) if error.kind() == ErrorKind::PeerGone => return Ok(()),
            entry => entry?,
        };
        if reading.step % 50 == 0 {
            let Reading { step, celsius } = reading;
            println!(
                "logger: step {step:3}  {celsius:.1} °C  power {power:.2}  served at priority {priority}"
            );
        }
    }
}

/// With a name, a task shows in `vschedctl`.
fn named(name: &str, priority: u16) -> Builder {
    Builder::new().name(name).priority(Priority::new(priority))
}

fn run(
    task: Builder,
    stage: impl Future<Output = vsched::Result<()>> + Send + 'static,
) -> Result<(), Box<dyn Error>> {
    // One CPU, so that the three compete.
    let runtime = Runtime::builder().domain("pipeline").cpus([0]).build()?;
    Ok(task.runtime(runtime.handle()).spawn(stage)?.join()??)
}

fn main() -> Result<(), Box<dyn Error>> {
    match env::args().nth(1).as_deref() {
        Some("sensor") => run(named("sensor", 10), sensor())?,
        Some("controller") => run(named("controller", 100), controller())?,
        Some("logger") => run(named("logger", 200), logger())?,
        Some(_) => return Err("usage: pipeline [sensor | controller | logger]".into()),
        None => {
            let program = env::current_exe()?;
            let stages = ["sensor", "controller", "logger"]
                .map(|stage| Command::new(&program).arg(stage).spawn());
            for stage in stages {
                if !stage?.wait()?.success() {
                    return Err("a stage has failed".into());
                }
            }
        }
    }
    Ok(())
}
