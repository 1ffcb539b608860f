//! Codex, through `codex app-server`. `docs/reference/other-agents.md` lists the behaviours of Codex
//! that this module handles.

mod config;
mod faults;
mod items;
pub(super) mod rollout;
mod thread;

use std::io;

use self::rollout::Rollout;
use self::thread::Thread;
use super::rpc::{CONVERSATION_FILE, Launch, Launcher, Setup};
use crate::hank::harnesses::Program;

#[derive(Clone)]
pub struct Codex;

impl Launcher for Codex {
    fn launch(&self, setup: Setup<'_>) -> io::Result<Launch> {
        let mut env = setup.env.clone();
        // A login is tied to the home that it was made in. With a key, nothing of the user's is needed.
        if setup.gateway.is_some() {
            config::write_home(setup.scratch)?;
            env.set("CODEX_HOME", setup.scratch);
        }
        // Codex would prefer this key to the plan that the user was told of.
        env.remove("CODEX_API_KEY");
        let saved =
            setup.continues.and_then(|id| Rollout::read(id, setup.folder.join(CONVERSATION_FILE)));
        let dialect = Box::new(Thread::new(config::thread_options(&setup), saved, setup.job));
        Ok(Launch { args: vec!["app-server".into()], env, dialect })
    }

    fn keeps_conversation_in_folder(&self, _: &Program, _: bool) -> bool {
        true
    }

    fn reports_each_reply(&self) -> bool {
        true
    }
}
