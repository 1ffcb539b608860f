//! Tells whether a connection to this process comes from outside its children. Only Linux shows it.

use std::fs;
use std::net::SocketAddr;

use super::tree;

/// `peer` is the other end of a connection to `own_port`. The children of every runtime count,
/// since an agent can start one.
pub fn comes_from_outside(peer: SocketAddr, own_port: u16) -> bool {
    // The children's sockets are listed first, so one that is closed meanwhile is found dead.
    let processes = tree::find(&|process| !process.marks.is_empty(), &[]);
    let descriptors = processes.iter().flat_map(|it| fs::read_dir(format!("/proc/{}/fd", it.pid)));
    let held: Vec<_> =
        descriptors.flatten().flatten().flat_map(|it| fs::read_link(it.path())).collect();

    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    let ends = (format!(":{:04X}", peer.port()), format!(":{own_port:04X}"));
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    let inodes: Vec<_> = rows
        .filter_map(|row| {
            let fields: Vec<_> = row.split_whitespace().collect();
            let is_it = fields.get(1)?.ends_with(&ends.0) && fields.get(2)?.ends_with(&ends.1);
            fields.get(9).copied().filter(|_| is_it)
        })
        .collect();
    let is_held = |inode: &&str| held.contains(&format!("socket:[{inode}]").into());
    match inodes.is_empty() {
        true => tables[0].is_err() || !peer.ip().to_canonical().is_loopback(),
        false => !inodes.iter().any(is_held) && inodes.iter().any(|inode| *inode != "0"),
    }
}
