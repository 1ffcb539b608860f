//! The `git` program, which brings the user's credentials, proxies and transports with it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::Address;
use crate::support::process::{Command, Environment, Exit, Supervisor};

const LISTING_TIME: Duration = Duration::from_secs(30);
const FETCHING_TIME: Duration = Duration::from_secs(300);

/// A hook or a script of another repository may have set these.
const OTHER_REPOSITORY: [&str; 6] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_NAMESPACE",
];
const NO_PROMPTS: [(&str, &str); 3] =
    [("GIT_TERMINAL_PROMPT", "0"), ("SSH_ASKPASS_REQUIRE", "never"), ("GCM_INTERACTIVE", "never")];

/// A scratch repository.
pub struct Git<'a> {
    address: &'a Address,
    folder: &'a Path,
    env: Environment,
    supervisor: Supervisor,
}

impl<'a> Git<'a> {
    /// `folder` is empty.
    pub async fn init(
        address: &'a Address,
        folder: &'a Path,
        env: &Environment,
    ) -> anyhow::Result<Self> {
        let mut env = env.clone();
        OTHER_REPOSITORY.iter().for_each(|name| env.remove(name));
        NO_PROMPTS.iter().for_each(|(name, value)| env.set(name, value));
        let git =
            Self { address, folder, env, supervisor: Supervisor::new(&folder.to_string_lossy()) };
        git.run(&["init", "--quiet", "--template="], LISTING_TIME).await?;
        Ok(git)
    }

    /// The commit of each branch or tag that has one of `names`, by its full name.
    pub async fn list(&self, names: &[&str]) -> anyhow::Result<BTreeMap<String, String>> {
        let patterns: Vec<_> = (names.iter().flat_map(|name| super::full_names(name)))
            .flat_map(|full| [format!("{full}^{{}}"), full])
            .collect();
        let mut args = vec!["ls-remote", "--", &self.address.repository];
        args.extend(patterns.iter().map(String::as_str));
        let listing = self.run(&args, LISTING_TIME).await?;
        // An annotated tag is followed by its commit, marked `^{}`, which takes its place.
        let lines = listing.lines().filter_map(|line| line.split_once('\t'));
        Ok(lines.map(|(id, name)| (name.trim_end_matches("^{}").into(), id.into())).collect())
    }

    /// Fetches the tip of a ref that [`Git::list`] gave, and returns its commit.
    pub async fn fetch_ref(&self, full_name: &str) -> anyhow::Result<String> {
        self.fetch(&["--depth=1"], &[full_name]).await?;
        self.commit("FETCH_HEAD").await
    }

    /// `id` is hex. Only a whole id can be asked for, and not of every server.
    pub async fn fetch_commit(&self, id: &str) -> anyhow::Result<String> {
        if id.len() < 40 || self.fetch(&["--depth=1"], &[id]).await.is_err() {
            let everything = ["+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*"];
            self.fetch(&[], &everything).await?;
        }
        self.commit(id).await.ok().with_context(|| format!("the repository has no commit {id}"))
    }

    /// Leaves the commit's files, and no `.git`, in the folder.
    pub async fn check_out(self, commit: &str) -> anyhow::Result<()> {
        self.run(&["checkout", "--quiet", "--detach", commit], FETCHING_TIME).await?;
        Ok(std::fs::remove_dir_all(self.folder.join(".git"))?)
    }

    async fn fetch(&self, options: &[&str], refs: &[&str]) -> anyhow::Result<String> {
        let from = ["--", &self.address.repository];
        self.run(
            &[&["fetch", "--quiet", "--no-tags"], options, &from, refs].concat(),
            FETCHING_TIME,
        )
        .await
    }

    async fn commit(&self, name: &str) -> anyhow::Result<String> {
        let peeled = format!("{name}^{{commit}}");
        Ok(self.run(&["rev-parse", "--verify", &peeled], LISTING_TIME).await?.trim().into())
    }

    async fn run(&self, args: &[&str], limit: Duration) -> anyhow::Result<String> {
        // One commit gives the same bytes to every user, and nothing runs before it is confirmed.
        let settings = [
            "core.autocrlf=false",
            "core.hooksPath=/dev/null",
            "gc.auto=0",
            "maintenance.auto=false",
        ];
        let command = Command::new("git", self.folder, &self.env)
            .args(settings.into_iter().flat_map(|setting| ["-c", setting]))
            .args(args);
        let done = match self.supervisor.finish(command, limit).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("`git` is not on PATH. Install it, or ask the author for a bundle")
            }
            done => done.with_context(|| format!("git {}", args[0]))?,
        };
        let why =
            done.stderr.trim().replace(&self.address.repository, &self.address.public_repository());
        ensure!(done.exit == Exit::Code(0), "git {} {}: {why}", args[0], done.exit);
        Ok(done.stdout)
    }
}
