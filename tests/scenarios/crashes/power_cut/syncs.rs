//! Holds each sync of a program and its descendants until the test lets it go on. See
//! `seccomp_unotify(2)`.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::PathBuf;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

const CALLS: [libc::c_long; 3] = [libc::SYS_fsync, libc::SYS_fdatasync, libc::SYS_syncfs];
const WAIT_MILLISECONDS: i32 = 5;

pub struct Syncs(OwnedFd);

pub struct HeldSync(libc::seccomp_notif);

impl HeldSync {
    /// A link to the file or folder. `None` for a sync of the whole file system.
    pub fn file(&self) -> Option<PathBuf> {
        let libc::seccomp_notif { pid, data, .. } = self.0;
        (libc::c_long::from(data.nr) != libc::SYS_syncfs)
            .then(|| format!("/proc/{pid}/fd/{}", data.args[0]).into())
    }
}

impl Syncs {
    /// A filter binds only its own thread and what that starts, so `start` gets a thread to itself.
    pub fn of<T: Send>(start: impl FnOnce() -> T + Send) -> (Self, T) {
        std::thread::scope(|scope| scope.spawn(|| (Self::hold(), start())).join().unwrap())
    }

    fn hold() -> Self {
        let step = |code: u32, k, jt| sock_filter { code: code as u16, jt, jf: 0, k };
        let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
        for (to_the_end, call) in (1..=CALLS.len() as u8).rev().zip(CALLS) {
            steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, to_the_end));
        }
        let verdicts = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF];
        steps.extend(verdicts.map(|verdict| step(BPF_RET | BPF_K, verdict, 0)));
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
        rustix::thread::set_no_new_privs(true).unwrap();
        // SAFETY: the program outlives the call, which returns a new descriptor or -1.
        unsafe {
            let listener = libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program);
            assert!(listener >= 0, "seccomp: {}", std::io::Error::last_os_error());
            Self(OwnedFd::from_raw_fd(listener as i32))
        }
    }

    /// `None` if none comes within a moment.
    pub fn next(&self) -> Option<HeldSync> {
        let mut ready = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: each call writes only to the structure that it is given, and zeros are a valid one.
        unsafe {
            libc::poll(&raw mut ready, 1, WAIT_MILLISECONDS);
            let mut held = std::mem::zeroed();
            (ready.revents & libc::POLLIN != 0
                && libc::ioctl(ready.fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut held) == 0)
                .then_some(HeldSync(held))
        }
    }

    pub fn allow(&self, HeldSync(held): HeldSync) {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let answer = libc::seccomp_notif_resp { id: held.id, val: 0, error: 0, flags };
        // SAFETY: it only reads the answer. It fails if a signal has interrupted the sync.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer)
        };
    }
}
