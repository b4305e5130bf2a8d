//! A steady stream of requests, each on a new connection, since an established one keeps its backend.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::mpsc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::wait_until;

const PAUSE: Duration = Duration::from_millis(20);
/// A request to a missing backend is refused at once, so this need only tell a slow machine from a dead one.
const PATIENCE: Duration = Duration::from_secs(20);

/// Requests that go on until [`Self::finish`].
pub struct Requests {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Tally>,
}

/// What became of them.
#[derive(Debug, Default)]
pub struct Tally {
    /// How many were sent.
    pub sent: usize,
    /// When each one that was lost was sent, and the error.
    pub lost: Vec<(Instant, String)>,
}

impl Requests {
    /// Waits for a first answer from `address`, and then counts.
    #[track_caller]
    pub fn start(address: SocketAddr) -> Self {
        wait_until(&format!("{address} to answer"), || {
            ask(address, Duration::from_secs(1)).is_ok()
        });
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut tally = Tally::default();
            while stopped.recv_timeout(PAUSE) == Err(mpsc::RecvTimeoutError::Timeout) {
                let sent = Instant::now();
                tally.sent += 1;
                if let Err(error) = ask(address, PATIENCE) {
                    tally.lost.push((sent, error.to_string()));
                }
            }
            tally
        });
        Self { stop, thread }
    }

    /// Stops.
    pub fn finish(self) -> Tally {
        drop(self.stop);
        self.thread.join().expect("the requests' thread")
    }

    /// Stops, and checks that every request was answered.
    #[track_caller]
    pub fn assert_none_lost(self) {
        let Tally { sent, lost } = self.finish();
        eprintln!("{} of {sent} requests were lost", lost.len());
        assert!(sent > 0, "no request was sent");
        let causes = lost.iter().map(|(at, error)| (at.elapsed(), error));
        assert!(
            lost.is_empty(),
            "the first, so long ago: {:?}",
            causes.take(5).collect::<Vec<_>>()
        );
    }
}

/// An API server answers this too, with a complaint that it is not TLS.
fn ask(address: SocketAddr, patience: Duration) -> io::Result<()> {
    let mut stream = TcpStream::connect_timeout(&address, patience)?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_exact(&mut [0; 4])
}
