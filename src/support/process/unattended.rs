//! The environment for commands that run with no user present: no prompts, pagers or editors, and
//! no access to the user's git repository.

use std::ffi::OsString;
use std::path::Path;

use super::Environment;
use crate::support::text::is_listed;

/// A git hook, or a script that works on another repository, sets the first ones for its own use.
/// The others lead to a prompt on the user's screen, or make `cd` end in the user's folders.
const REMOVED: &str = "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY \
    GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_QUARANTINE_PATH GIT_NAMESPACE GIT_PREFIX GIT_CONFIG \
    GIT_IMPLICIT_WORK_TREE GIT_GRAFT_FILE GIT_SHALLOW_FILE GIT_REPLACE_REF_BASE \
    SSH_ASKPASS SUDO_ASKPASS GPG_TTY CDPATH";

const SET: [(&str, &str); 16] = [
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("MANPAGER", "cat"),
    // An editor that leaves the text as it was offered.
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    // Empty, it also overrules `core.askPass`.
    ("GIT_ASKPASS", ""),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("SSH_ASKPASS_REQUIRE", "never"),
    ("GCM_INTERACTIVE", "never"),
    ("GH_PROMPT_DISABLED", "1"),
    ("PIP_NO_INPUT", "1"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("AWS_PAGER", ""),
    // `git status` then leaves the index of a repository in the data alone.
    ("GIT_OPTIONAL_LOCKS", "0"),
];

const CEILING: &str = "GIT_CEILING_DIRECTORIES";

impl Environment {
    pub fn unattended(mut self) -> Self {
        REMOVED.split_whitespace().for_each(|name| self.remove(name));
        SET.iter().for_each(|(name, value)| self.set(name, value));
        self
    }

    pub fn is_replaced_when_unattended(name: &str) -> bool {
        is_listed(REMOVED, name) || SET.iter().any(|(set, _)| *set == name)
    }

    /// From `folder` and below it, git then finds no repository that lies above.
    pub fn keep_git_below(&mut self, folder: &Path) {
        // Git looks into the directory that it starts in even if that is a ceiling, so the parent
        // is one too. A name with the list's separator in it cannot be listed.
        let fit =
            folder.ancestors().filter(|it| !it.as_os_str().as_encoded_bytes().contains(&b':'));
        let own =
            fit.enumerate().take_while(|(index, it)| *index == 0 || Some(*it) == folder.parent());
        let list = own.map(|(_, it)| it.as_os_str()).chain(self.get(CEILING).map(AsRef::as_ref));
        let list: OsString = list.collect::<Vec<_>>().join(":".as_ref());
        self.set(CEILING, list);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ceilings_are_the_folder_its_parent_and_the_users_own() {
        for (folder, users, expected) in [
            ("/a/b/exec", "", "/a/b/exec:/a/b"),
            ("/a/b/10:30", "/net", "/a/b:/net"),
            ("/a/10:30/exec", "", "/a"),
        ] {
            let mut env = Environment::from_iter([(CEILING, users)]);
            env.keep_git_below(folder.as_ref());
            assert_eq!(env.get(CEILING), Some(expected));
        }
    }
}
