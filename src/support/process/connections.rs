//! Who is at the other end of a TCP connection to this process.

use std::fs;
use std::io;
use std::net::{IpAddr, SocketAddr};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::tree;

/// The system lists its sockets in pieces, and can skip one while others come and go.
const LISTING_ATTEMPTS: usize = 3;

/// Whether a user may do what this process's own user may. Root could anyway, and it runs the port
/// forwarders of containers and virtual machines.
pub fn is_owner(user: u32) -> bool {
    user == 0 || user == rustix::process::geteuid().as_raw()
}

/// A connection that this process has accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConnectionEndpoints {
    peer: SocketAddr,
    own: SocketAddr,
}

impl ConnectionEndpoints {
    /// An IPv6 socket can hold an IPv4 connection, and shows its addresses mapped.
    pub fn new(peer: SocketAddr, own: SocketAddr) -> Self {
        let plain = |end: SocketAddr| SocketAddr::new(end.ip().to_canonical(), end.port());
        Self { peer: plain(peer), own: plain(own) }
    }

    pub fn of(accepted: &TcpStream) -> io::Result<Self> {
        Ok(Self::new(accepted.peer_addr()?, accepted.local_addr()?))
    }

    /// Whether the peer is a program of the [owner](is_owner). False if the system does not tell.
    pub async fn peer_is_owner(self) -> bool {
        // A flood of connections must not take the threads that the run needs.
        static LOOKUP_PERMITS: Semaphore = Semaphore::const_new(2);
        let permit = LOOKUP_PERMITS.acquire().await;
        let look = move || {
            let _permit = permit;
            match cfg!(target_os = "linux") {
                true => self.peer_socket().is_some_and(|socket| is_owner(socket.user)),
                false => self.ask_lsof().is_ok_and(|listing| self.is_in_lsof(&listing)),
            }
        };
        tokio::task::spawn_blocking(look).await.unwrap_or(false)
    }

    /// Whether the peer is not a descendant of any run. Every runtime's children count, since an
    /// agent can start a runtime. Only Linux can tell. Blocks.
    pub fn peer_is_outside_runs(self) -> bool {
        if !cfg!(target_os = "linux") {
            return true;
        }
        // The children's sockets are listed first, so one that is closed meanwhile is found dead.
        let processes = tree::find(&|process| !process.marks.is_empty(), &[]);
        let folders = processes.iter().flat_map(|it| fs::read_dir(format!("/proc/{}/fd", it.pid)));
        let held: Vec<_> =
            folders.flatten().flatten().flat_map(|it| fs::read_link(it.path())).collect();
        match self.peer_socket() {
            Some(socket) => !held.contains(&format!("socket:[{}]", socket.inode).into()),
            None => !self.is_local(),
        }
    }

    fn is_local(self) -> bool {
        self.peer.ip().is_loopback() || self.peer.ip() == self.own.ip()
    }

    fn peer_socket(self) -> Option<Socket> {
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].repeat(LISTING_ATTEMPTS);
        tables.into_iter().flat_map(fs::read_to_string).find_map(|table| self.peer_in(&table))
    }

    /// A socket that its program has closed has no inode, and is shown as root's.
    fn peer_in(self, table: &str) -> Option<Socket> {
        table.lines().filter_map(Socket::from_row).find(|it| it.ends == self && it.inode != 0)
    }

    /// Lists the owner's sockets on the peer's port.
    fn ask_lsof(self) -> io::Result<String> {
        let (user, port) = (rustix::process::geteuid().as_raw(), self.peer.port());
        let listing = std::process::Command::new("/usr/sbin/lsof")
            .args(["-nPw", "-Fn", "-a", &format!("-u0,{user}"), &format!("-iTCP:{port}")])
            .env_clear()
            .output()?;
        Ok(String::from_utf8_lossy(&listing.stdout).into_owned())
    }

    fn is_in_lsof(self, listing: &str) -> bool {
        // It writes a mapped address as `::127.0.0.1`.
        let end = |text: &str| text.replace("[::127.", "[::ffff:127.").parse().ok();
        let mut names = listing.lines().filter_map(|line| line.strip_prefix('n')?.split_once("->"));
        names.any(|(from, to)| end(from).zip(end(to)).is_some_and(|(a, b)| Self::new(a, b) == self))
    }
}

/// A row of Linux's `/proc/net/tcp` or `tcp6`.
#[derive(Debug, PartialEq)]
struct Socket {
    /// The addresses as the accepting side sees them.
    ends: ConnectionEndpoints,
    user: u32,
    inode: u64,
}

impl Socket {
    fn from_row(row: &str) -> Option<Self> {
        let fields: Vec<_> = row.split_whitespace().collect();
        let ends = ConnectionEndpoints::new(address(fields.get(1)?)?, address(fields.get(2)?)?);
        Some(Self { ends, user: fields.get(7)?.parse().ok()?, inode: fields.get(9)?.parse().ok()? })
    }
}

/// Each four bytes of the address are printed as one number, in this machine's byte order.
fn address(field: &str) -> Option<SocketAddr> {
    let (ip, port) = field.split_once(':')?;
    let printed = hex::decode(ip).ok()?;
    let words = printed.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word));
    let bytes: Vec<u8> = words.flat_map(u32::to_ne_bytes).collect();
    let ip = match <[u8; 4]>::try_from(&*bytes) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&*bytes).ok()?),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

/// For `axum::serve`: hangs up on every connection that is not the owner's.
pub struct OwnersOnly(pub TcpListener);

impl axum::serve::Listener for OwnersOnly {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut self.0).await;
            if let Ok(ends) = ConnectionEndpoints::of(&stream)
                && ends.peer_is_owner().await
            {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(peer: &str, own: &str) -> ConnectionEndpoints {
        ConnectionEndpoints::new(peer.parse().unwrap(), own.parse().unwrap())
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn the_user_is_that_of_the_open_socket_with_exactly_the_peers_addresses() {
        let (v6, mapped) = ("00000000000000000000000001000000", "0000000000000000FFFF00000100007F");
        let rows = [
            ("0100007F:0050", "0100007F:0001", 1000, 10), // our own end
            ("0200007F:0001", "0100007F:0050", 1000, 11), // the same port on another address
            ("0100007F:0001", "0100007F:0050", 1001, 12),
            ("0100007F:0002", "0100007F:0050", 0, 0), // closed
            (&format!("{v6}:0001"), &format!("{v6}:0050"), 1002, 13),
            (&format!("{mapped}:0003"), &format!("{mapped}:0050"), 1003, 14),
        ];
        let table = rows.map(|(local, remote, user, inode)| {
            format!("  0: {local} {remote} 01 0:0 00:0 00000000 {user:5} 0 {inode} 1 0 20 4\n")
        });
        let user = |peer, own| ends(peer, own).peer_in(&table.concat()).map(|socket| socket.user);
        assert_eq!(user("127.0.0.1:1", "127.0.0.1:80"), Some(1001));
        assert_eq!(user("[::ffff:127.0.0.1]:1", "[::ffff:127.0.0.1]:80"), Some(1001));
        assert_eq!(user("[::1]:1", "[::1]:80"), Some(1002));
        assert_eq!(user("127.0.0.1:3", "127.0.0.1:80"), Some(1003));
        assert_eq!(user("127.0.0.1:2", "127.0.0.1:80"), None);
        assert_eq!(user("127.0.0.1:4", "127.0.0.1:80"), None);

        let own = rustix::process::geteuid().as_raw();
        assert!(is_owner(own) && is_owner(0) && !is_owner(own + 1));
    }

    #[test]
    fn lsof_must_list_the_peers_end_and_not_only_ours() {
        let listing = "p7\nf9\nn127.0.0.1:80->127.0.0.1:1\nf10\nn[::1]:2->[::1]:80\nn*:80\n\
            p8\nf3\nn[::127.0.0.1]:3->[::127.0.0.1]:80\n";
        assert!(!ends("127.0.0.1:1", "127.0.0.1:80").is_in_lsof(listing));
        assert!(ends("[::1]:2", "[::1]:80").is_in_lsof(listing));
        assert!(ends("127.0.0.1:3", "127.0.0.1:80").is_in_lsof(listing));
    }

    #[tokio::test]
    async fn our_own_connection_is_the_owners_until_it_is_closed() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (accepted, _) = listener.accept().await.unwrap();
        let ends = ConnectionEndpoints::of(&accepted).unwrap();
        assert!(ends.peer_is_owner().await);
        drop(client);
        // A child that another test is just starting holds a copy for a moment.
        let closed = async { while ends.peer_is_owner().await {} };
        crate::support::clock::timeout(std::time::Duration::from_secs(60), closed).await.unwrap();
    }
}
