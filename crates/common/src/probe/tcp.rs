//! Checks below any protocol: a reply that must contain some text, and whether a host is there at all.

use std::{io, net::SocketAddr, time::Duration};

use socket2::{SockRef, Socket};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::{Instant, timeout_at},
};

use super::Failure;

/// How much of a reply is read.
const LONGEST_REPLY: u64 = 16 << 10;

/// Some network plugins enforce a `NetworkPolicy` by an ICMP error, which reads as a refusal. That is no word from the
/// host, so it counts as silence.
pub(super) async fn connect(address: SocketAddr) -> Result<TcpStream, Failure> {
    let failure = |error| Failure::of_connection(&error);
    let socket = socket_for(address).map_err(failure)?;
    // A failed attempt closes its own handle.
    let handle = SockRef::from(&socket).try_clone().map_err(failure)?;
    match socket.connect(address).await.map_err(failure) {
        Err(Failure::Answer(_)) if has_icmp_error(&handle) => Err(Failure::Silence(
            "cannot connect: a firewall or a NetworkPolicy rejects it".into(),
        )),
        outcome => outcome,
    }
}

fn socket_for(address: SocketAddr) -> io::Result<TcpSocket> {
    match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }
}

/// Linux queues the ICMP errors of a handshake on its socket, since 5.8. A host's own reset leaves nothing there.
#[cfg(target_os = "linux")]
fn has_icmp_error(socket: &Socket) -> bool {
    use rustix::net::{RecvFlags, recv};
    recv(socket, &mut [0; 1], RecvFlags::ERRQUEUE).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn has_icmp_error(_: &Socket) -> bool {
    false
}

/// The check's `deadline` runs out at `end`.
pub(super) async fn ask(
    stream: TcpStream,
    send: &str,
    expect: &str,
    end: Instant,
    deadline: Duration,
) -> Result<(), Failure> {
    let mut reply = Vec::new();
    let outcome = timeout_at(end, exchange(stream, send, expect, &mut reply)).await;
    match outcome {
        Ok(Ok(true)) => Ok(()),
        _ if !reply.is_empty() => Err(Failure::answer("the reply lacks the expected text")),
        Ok(_) => Err(Failure::answer("the connection was closed without a reply")),
        Err(_) if send.is_empty() || send.ends_with('\n') => Err(Failure::timed_out(deadline)),
        Err(_) => Err(Failure::Silence(format!(
            r#"{}, and `send` has no line end: in YAML, "\r\n" needs double quotes"#,
            Failure::timed_out(deadline)
        ))),
    }
}

async fn exchange(
    mut stream: TcpStream,
    send: &str,
    expect: &str,
    reply: &mut Vec<u8>,
) -> io::Result<bool> {
    stream.write_all(send.as_bytes()).await?;
    if expect.is_empty() {
        return Ok(true);
    }
    let (reader, mut writer) = stream.split();
    let mut reader = reader.take(LONGEST_REPLY);
    let mut has_shut_down = false;
    reply.reserve(512);
    while reader.read_buf(reply).await? > 0 {
        if contains(&String::from_utf8_lossy(reply), expect) {
            return Ok(true);
        }
        // The server then finishes its reply and closes, so that a "no" does not take the whole timeout. Any sooner,
        // and some servers would not reply at all.
        if !std::mem::replace(&mut has_shut_down, true) {
            let _ = writer.shutdown().await;
        }
    }
    Ok(false)
}

/// A lower-case word does not count within a host name: a Redis replica's `ROLE` may name `redis-master-0`.
fn contains(reply: &str, expect: &str) -> bool {
    fn goes_on_as_name(mut beside: impl Iterator<Item = char>) -> bool {
        matches!(beside.next(), Some('-' | '.')) && beside.next().is_some_and(char::is_alphanumeric)
    }
    let is_word = expect.bytes().all(|it| it.is_ascii_lowercase());
    reply.match_indices(expect).any(|(start, _)| {
        let is_in_name = goes_on_as_name(reply[..start].chars().rev())
            || goes_on_as_name(reply[start + expect.len()..].chars());
        !(is_word && is_in_name)
    })
}

/// Whether the host at `address` accepts or refuses a connection. It has no deadline of its own.
///
/// The handshake ends in a reset in the place of its last packet. So the server never sees a connection, and logs
/// nothing, and neither side is left with a socket in `TIME_WAIT`.
pub async fn is_reachable(address: SocketAddr) -> bool {
    let connect = async {
        let socket = socket_for(address)?;
        socket.set_zero_linger()?;
        #[cfg(target_os = "linux")]
        SockRef::from(&socket).set_tcp_quickack(false)?;
        socket.connect(address).await
    };
    match connect.await {
        Ok(_) => true,
        Err(error) => !Failure::of_connection(&error).is_silence(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_host_is_reached_without_its_server_seeing_a_connection() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        // The kernel sends the last packet after all if this thread is held up, so one unseen try is the proof.
        let mut unseen = 0;
        for _ in 0..20 {
            assert!(is_reachable(address).await);
            unseen += usize::from(listener.accept().is_err());
        }
        assert_ne!(unseen, 0);
        drop(listener);
        assert!(is_reachable(address).await);
    }
}
