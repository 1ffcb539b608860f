//! Bubblewrap's view of the file system.

use std::ffi::OsString;
use std::path::Path;

use crate::workspace::sandbox::files::{Access, AccessMap};

/// Bubblewrap makes private ones.
pub const OWN_DEVICES: [&str; 3] = ["/dev/pts", "/dev/ptmx", "/dev/shm"];

pub fn options(paths: &AccessMap) -> Vec<OsString> {
    let mut mounts = paths.0.clone();
    // A mount point cannot be renamed. Any other folder could carry a denied path away from its rule.
    for folder in paths.0.keys().flat_map(|path| path.ancestors()) {
        if paths.at(folder) == Access::Write {
            mounts.insert(folder.into(), Access::Write);
        }
    }
    let root =
        if mounts.remove(Path::new("/")) == Some(Access::Write) { "--bind" } else { "--ro-bind" };
    let mut options = Vec::from([root, "/", "/", "--dev", "/dev"].map(OsString::from));
    let mut sealing = Vec::new();
    for (path, access) in mounts {
        let is_own_device = OWN_DEVICES.iter().any(|device| path == Path::new(device));
        let (is_folder, is_device) = (path.is_dir(), path.starts_with("/dev"));
        let path = path.into_os_string();
        match access {
            Access::Write if is_own_device => {}
            Access::Write if is_device => options.extend(["--dev-bind".into(), path.clone(), path]),
            Access::Write => options.extend(["--bind".into(), path.clone(), path]),
            Access::Read => options.extend(["--ro-bind".into(), path.clone(), path]),
            Access::Hidden if is_folder => {
                options.extend(["--tmpfs".into(), path.clone()]);
                // Made read-only last, after the mount points inside it exist.
                sealing.extend(["--remount-ro".into(), path]);
            }
            Access::Hidden => options.extend(["--ro-bind".into(), "/dev/null".into(), path]),
        }
    }
    options.extend(sealing);
    options
}
