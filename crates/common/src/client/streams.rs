//! Spreads watches by name over several connections.
//!
//! An API server allows 100 streams on one HTTP/2 connection, and hyper then queues requests where client-go
//! would connect again. A watch holds its stream, so a hundred of them would block every write.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The first connection also carries every other request.
const ON_THE_FIRST: usize = 16;
const ON_EACH_OTHER: usize = 90;
/// A new leader starts all its watches at once, and their lists would fill the first connection.
const LISTS_AT_ONCE: usize = 32;

/// Which of a server's connections a request takes. As a request's extension; without one it takes the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ConnectionNumber(usize);

/// The right to keep one stream open, until this is dropped.
pub(crate) struct Reservation {
    pub connection: ConnectionNumber,
    _counted: Arc<()>,
}

pub(crate) struct Streams {
    /// For each connection, a reference that its reservations share, and whose count is therefore theirs.
    connections: Mutex<Vec<Arc<()>>>,
    lists: Semaphore,
}

impl Default for Streams {
    fn default() -> Self {
        Self {
            connections: Mutex::default(),
            lists: Semaphore::new(LISTS_AT_ONCE),
        }
    }
}

impl Streams {
    /// Waits until a list by name may be sent.
    pub async fn turn_to_list(&self) -> Option<SemaphorePermit<'_>> {
        self.lists.acquire().await.ok()
    }

    pub fn reserve(&self) -> Reservation {
        let mut connections = self.connections.lock();
        let has_room = |(number, counter): (usize, &Arc<()>)| {
            let reserved = Arc::strong_count(counter) - 1;
            reserved
                < if number == 0 {
                    ON_THE_FIRST
                } else {
                    ON_EACH_OTHER
                }
        };
        let free = connections.iter().enumerate().position(has_room);
        let number = free.unwrap_or_else(|| {
            connections.push(Arc::default());
            connections.len() - 1
        });
        Reservation {
            connection: ConnectionNumber(number),
            _counted: connections[number].clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_fill_in_order_and_a_freed_place_is_used_again() {
        let streams = Streams::default();
        let mut held: Vec<_> = (0..200).map(|_| streams.reserve()).collect();
        let on = |number| held.iter().filter(|it| it.connection.0 == number).count();
        assert_eq!([0, 1, 2, 3].map(on), [16, 90, 90, 4]);
        held.remove(20);
        assert_eq!(streams.reserve().connection, ConnectionNumber(1));
    }
}
