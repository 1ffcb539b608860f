//! One private network for a whole execution, so that a server which one command starts can serve
//! the next. It has a loopback and nothing else. The runtime holds a listening socket on it.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use anyhow::Context;
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::System;
use super::launcher::LaunchStage;
use crate::support::process::{Command, Environment, Supervisor};

const TWO_DESCRIPTORS: usize = rustix::cmsg_space!(ScmRights(2));

pub struct Network {
    namespace: Arc<OwnedFd>,
}

impl Network {
    /// Bubblewrap makes it, since some systems let no other program make a namespace.
    pub(super) async fn open(
        system: &System,
        supervisor: &Supervisor,
    ) -> anyhow::Result<(Self, TcpListener)> {
        let (ours, theirs) = UnixDatagram::pair()?;
        let own_users = (!rustix::process::geteuid().is_root()).then_some("--unshare-user");
        let command = Command::new(system.bubblewrap()?, "/", &Environment::default())
            .args(own_users)
            .args(["--unshare-net", "--ro-bind", "/", "/", &system.own_program()])
            .args(LaunchStage::HandOver(theirs.as_raw_fd()).arguments()?)
            .inheriting(Arc::new(theirs.into()))
            .inheriting(system.executable.clone());
        supervisor.spawn(command)?.succeed().await?;

        let mut space = [MaybeUninit::uninit(); TWO_DESCRIPTORS];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        recvmsg(&ours, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
        let received = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut sent) => sent.next().zip(sent.next()),
            _ => None,
        });
        let (namespace, listener) = received.context("the launcher sent no network")?;
        Ok((Self { namespace: Arc::new(namespace) }, listener.into()))
    }

    pub(super) fn joined_by(&self, command: Command) -> Command {
        // SAFETY: `join` only makes system calls.
        unsafe { command.prepared_by(join, self.namespace.clone()) }
    }
}

/// Runs in the launcher, inside the new network.
pub fn hand_over(socket: RawFd) -> anyhow::Result<()> {
    let namespace = File::open("/proc/self/ns/net")?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let descriptors = [namespace.as_fd(), listener.as_fd()];
    let mut space = [MaybeUninit::uninit(); TWO_DESCRIPTORS];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(inherited(socket), &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

/// Runs in a child that is about to become bubblewrap or the launcher.
fn join(network: BorrowedFd<'_>) -> io::Result<()> {
    let enter_network = || move_into_link_name_space(network, Some(LinkNameSpaceType::Network));
    match enter_network() {
        // Anyone but root has the right only inside the user namespace that owns the network.
        Err(Errno::PERM) => {
            move_into_link_name_space(owner_of(network)?.as_fd(), Some(LinkNameSpaceType::User))?;
            enter_network()?;
        }
        entered => entered?,
    }
    // Bubblewrap must outlast an interrupt, so that the command can still write its last output.
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
    // Entering a user namespace has cleared it.
    Ok(set_parent_process_death_signal(Some(Signal::TERM))?)
}

fn owner_of(namespace: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    // SAFETY: this request takes no argument, and returns a new descriptor or -1.
    match unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS) } {
        -1 => Err(io::Error::last_os_error()),
        owner => Ok(unsafe { OwnedFd::from_raw_fd(owner) }),
    }
}

fn inherited(descriptor: RawFd) -> BorrowedFd<'static> {
    // SAFETY: the runtime left it open for the launcher, which never closes it.
    unsafe { BorrowedFd::borrow_raw(descriptor) }
}
