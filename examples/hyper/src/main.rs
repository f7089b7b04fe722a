// SPDX-License-Identifier: MIT OR Apache-2.0

//! An HTTP server on hyper, which answers at once however much it is computing.
//!
//! It listens on its argument, or on `127.0.0.1:8080`.
//!
//! | Request | Answer |
//! | --- | --- |
//! | `GET /` | How many counts are running |
//! | `GET /primes/N` | How many primes are below `N`, counted at a low priority |
//! | `POST /echo` | The body, of up to 1 MB |

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use smol_hyper::rt::FuturesIo;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use vsched::net::{TcpListener, TcpStream};
use vsched::{Builder, Priority};

type Error = Box<dyn std::error::Error + Send + Sync>;

const BULK: Priority = Priority::new(3000);
const MAX_BODY: usize = 1 << 20;

static COUNTS: AtomicUsize = AtomicUsize::new(0);

#[vsched::main]
async fn main() -> Result<(), Error> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    let listener = TcpListener::bind(&address).await;
    let listener = listener.map_err(|cause| format!("cannot listen on {address}: {cause}"))?;
    println!("http://{}", listener.local_addr()?);
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(vsched::spawn(serve(stream))),
            Err(error) => {
                eprintln!("cannot accept: {error}");
                // It may be out of files until a connection ends.
                vsched::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve(stream: TcpStream) {
    let connection = http1::Builder::new()
        .timer(Timer)
        .serve_connection(FuturesIo::new(stream), service_fn(answer));
    if let Err(error) = connection.await {
        eprintln!("a connection failed: {error}");
    }
}

async fn answer(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Error> {
    let path = request.uri().path();
    let limit = path.strip_prefix("/primes/").and_then(|it| it.parse().ok());
    let (status, body) = match (request.method(), path, limit) {
        (&Method::GET, "/", _) => {
            let text = format!("counts running: {}\n", COUNTS.load(Relaxed));
            (StatusCode::OK, text.into())
        }
        (&Method::GET, _, Some(limit)) => {
            let task = Builder::new().name("primes").priority(BULK);
            let count = task.spawn(async move { count_primes(limit) })?.await?;
            (StatusCode::OK, format!("{count}\n").into())
        }
        (&Method::POST, "/echo", _) => {
            match Limited::new(request.into_body(), MAX_BODY).collect().await {
                Ok(body) => (StatusCode::OK, body.to_bytes()),
                Err(error) => (StatusCode::BAD_REQUEST, format!("{error}\n").into()),
            }
        }
        _ => (
            StatusCode::NOT_FOUND,
            "try /, /primes/N or POST /echo\n".into(),
        ),
    };
    Ok(Response::builder().status(status).body(Full::new(body))?)
}

/// It never yields, and need not: requests preempt it.
fn count_primes(limit: u32) -> usize {
    COUNTS.fetch_add(1, Relaxed);
    let is_prime = |&number: &u32| (2..=number.isqrt()).all(|factor| number % factor != 0);
    let count = (2..limit).filter(is_prime).count();
    COUNTS.fetch_sub(1, Relaxed);
    count
}

/// vsched's timers, with which hyper drops a client that is slow to send its headers.
struct Timer;

struct Sleep(Pin<Box<vsched::time::Sleep>>);

impl hyper::rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(Sleep(Box::pin(vsched::time::sleep_until(deadline))))
    }
}

impl hyper::rt::Sleep for Sleep {}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(context)
    }
}
