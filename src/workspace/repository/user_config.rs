//! The user's git configuration: who they are, and what they ignore.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use git2::{Binding, Repository, Signature};
use libgit2_sys as raw;
use serde::{Deserialize, Serialize};

use crate::support::process::Environment;

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub email: String,
}

impl Identity {
    pub fn now(&self) -> Result<Signature<'static>> {
        Ok(Signature::now(&self.name, &self.email)?)
    }
}

pub struct UserConfig {
    pub author: Identity,
    /// The rules of the user's own ignore file, and then of the repository's `info/exclude`.
    pub ignore_rules: Vec<u8>,
}

impl UserConfig {
    /// Also makes `repository` follow it. The process's libgit2 reads no such file by itself, so
    /// that checkpoints do not depend on one.
    pub fn apply(repository: &Repository, env: &Environment) -> Result<Self> {
        let path = |name| env.get(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let in_home = |name| Some(path("HOME")?.join(name));
        let xdg = path("XDG_CONFIG_HOME").or_else(|| in_home(".config")).map(|it| it.join("git"));
        let system = path("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into());
        let global = path("GIT_CONFIG_GLOBAL");
        let files = [
            (raw::GIT_CONFIG_LEVEL_SYSTEM, path("GIT_CONFIG_NOSYSTEM").is_none().then_some(system)),
            (
                raw::GIT_CONFIG_LEVEL_XDG,
                xdg.as_ref().filter(|_| global.is_none()).map(|it| it.join("config")),
            ),
            (raw::GIT_CONFIG_LEVEL_GLOBAL, global.or_else(|| in_home(".gitconfig"))),
        ];
        for (level, file) in files {
            if let Some(file) = file.filter(|file| file.is_file()) {
                add_file(repository, &file, level)?;
            }
        }

        let config = repository.config()?;
        let read = |file: &Path| fs::read(file).unwrap_or_default();
        let own_rules = match config.get_path("core.excludesFile") {
            Ok(file) => read(&file),
            Err(_) => {
                let rules = xdg.map(|it| read(&it.join("ignore"))).unwrap_or_default();
                repository.add_ignore_rule(&String::from_utf8_lossy(&rules))?;
                rules
            }
        };
        let local_rules = read(&repository.commondir().join("info/exclude"));

        let part = |variable, key| {
            let value = env.get(variable).map(String::from).or_else(|| config.get_string(key).ok());
            value.filter(|it| Signature::now(it, it).is_ok())
        };
        let author = Identity {
            name: part("GIT_AUTHOR_NAME", "user.name").unwrap_or("Hankweave".into()),
            email: part("GIT_AUTHOR_EMAIL", "user.email").unwrap_or("hankweave@localhost".into()),
        };
        Ok(Self { author, ignore_rules: [own_rules, local_rules].join(&b'\n') })
    }
}

/// git2's own `add_file` does not pass the repository on, so no `includeIf` would match, and that
/// is how many people keep their address for work apart.
fn add_file(repository: &Repository, file: &Path, level: raw::git_config_level_t) -> Result<()> {
    let (config, name) = (repository.config()?, CString::new(file.as_os_str().as_bytes())?);
    // SAFETY: all three pointers are valid for the call. The configuration keeps the repository's,
    // and belongs to that repository.
    let code = unsafe {
        raw::git_config_add_file_ondisk(config.raw(), name.as_ptr(), level, repository.raw(), 1)
    };
    ensure!(code == 0, "Cannot read {}: {}", file.display(), git2::Error::last_error(code));
    Ok(())
}
