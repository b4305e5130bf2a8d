//! A steady stream of requests, each on a new connection, since an established one keeps its backend.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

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
    /// How many got each answer, such as a responder's name.
    pub answers: BTreeMap<String, usize>,
    /// When each one that was lost was sent, and the error.
    pub lost: Vec<(Instant, String)>,
}

impl Requests {
    /// Waits for a first answer from `address`, and then counts.
    #[track_caller]
    pub fn start(address: SocketAddr) -> Self {
        Self::send(address, move |tally| {
            let sent = Instant::now();
            let outcome = ask(address, PATIENCE);
            tally.lock().add(sent, outcome);
            None
        })
    }

    /// The same where a backend may fall silent. No request waits for another, and one that takes a second is lost.
    #[track_caller]
    pub fn start_overlapping(address: SocketAddr) -> Self {
        Self::send(address, move |tally| {
            let tally = tally.clone();
            Some(thread::spawn(move || {
                let sent = Instant::now();
                let outcome = ask(address, Duration::from_secs(1));
                tally.lock().add(sent, outcome);
            }))
        })
    }

    /// `request` returns its thread, if it has one.
    #[track_caller]
    fn send(
        address: SocketAddr,
        request: impl Fn(&Arc<Mutex<Tally>>) -> Option<JoinHandle<()>> + Send + 'static,
    ) -> Self {
        wait_until(&format!("{address} to answer"), || {
            ask(address, Duration::from_secs(1)).is_ok()
        });
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let tally = Arc::default();
            let mut open = Vec::new();
            while stopped.recv_timeout(PAUSE) == Err(mpsc::RecvTimeoutError::Timeout) {
                open.retain(|it: &JoinHandle<()>| !it.is_finished());
                open.extend(request(&tally));
            }
            open.into_iter()
                .for_each(|it| it.join().expect("a request"));
            std::mem::take(&mut *tally.lock())
        });
        Self { stop, thread }
    }

    /// Stops.
    pub fn finish(self) -> Tally {
        drop(self.stop);
        self.thread.join().expect("the requests' thread")
    }

    /// Stops, and checks that every request was answered, and only by `responders`.
    #[track_caller]
    pub fn assert_answered_by(self, responders: &[&str]) {
        let tally = self.finish();
        tally.assert_none_lost();
        let is_expected = |answer: &String| responders.contains(&&**answer);
        assert!(tally.answers.keys().all(is_expected), "{:?}", tally.answers);
    }

    /// Stops, and checks that every request was answered.
    #[track_caller]
    pub fn assert_none_lost(self) {
        self.finish().assert_none_lost();
    }
}

impl Tally {
    fn add(&mut self, sent: Instant, outcome: io::Result<String>) {
        self.sent += 1;
        match outcome {
            Ok(answer) => *self.answers.entry(answer).or_default() += 1,
            Err(error) => self.lost.push((sent, error.to_string())),
        }
    }

    #[track_caller]
    fn assert_none_lost(&self) {
        let Self { sent, lost, .. } = self;
        eprintln!("{} of {sent} requests were lost", lost.len());
        assert!(*sent > 0, "no request was sent");
        let causes = lost.iter().map(|(at, error)| (at.elapsed(), error));
        assert!(
            lost.is_empty(),
            "the first, so long ago: {:?}",
            causes.take(5).collect::<Vec<_>>()
        );
    }
}

/// An API server answers this too, with a complaint that it is not TLS.
fn ask(address: SocketAddr, patience: Duration) -> io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&address, patience)?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_exact(&mut [0; 4])?;
    let mut rest = String::new();
    // It has been answered, even if the server then resets the connection.
    let _ = stream.read_to_string(&mut rest);
    Ok(rest.lines().last().unwrap_or_default().to_owned())
}
