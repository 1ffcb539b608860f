//! Which paths of the workspace a tool call names.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use crate::hank::policy::fixed_folder;
use crate::store::resolve;
use crate::support::shell::Script;

const MAX_PATHS: usize = 200;

/// The paths that a finished call names, relative to the workspace. `cwd` is the tool's directory
/// after the call. Blocks.
pub fn touched(workspace: &Path, cwd: &Path, tool: &str, input: &Value) -> Vec<PathBuf> {
    let named = ["file_path", "notebook_path", "path"].iter().filter_map(|key| input[key].as_str());
    let mut paths: Vec<_> = named.map(|path| cwd.join(path)).collect();
    if let Some(command) = input["command"].as_str().filter(|_| tool.eq_ignore_ascii_case("Bash")) {
        // The command may have run `cd`, so its paths may be relative to any ancestor of `cwd`.
        paths.push(cwd.to_owned());
        let folders = cwd.ancestors().take_while(|it| within(workspace, it).is_some());
        let script = Script::parse_deeply(command);
        paths.extend(folders.chain([workspace]).flat_map(|folder| named_by(&script, folder)));
    }
    let paths: BTreeSet<_> = paths.iter().filter_map(|path| within(workspace, path)).collect();
    paths.into_iter().take(MAX_PATHS).collect()
}

/// Any word may be a path, and those that exist are taken for one.
fn named_by(script: &Script, cwd: &Path) -> Vec<PathBuf> {
    let (mut folder, mut paths) = (cwd.to_owned(), Vec::new());
    for command in &script.commands {
        paths.extend(command.words.iter().map(|word| match word.is_glob {
            true => folder.join(fixed_folder(&word.text)),
            false => folder.join(&word.text),
        }));
        if let [program, to] = command.unwrapped()
            && program.text == "cd"
        {
            folder.push(&to.text);
        }
    }
    paths.extend(script.redirects.iter().map(|redirect| folder.join(&redirect.target.text)));
    paths.retain(|path| path.exists());
    paths
}

/// `path` relative to the workspace. Links are not resolved, so that linked data counts as inside.
pub fn within(workspace: &Path, path: &Path) -> Option<PathBuf> {
    let plain = |path: &Path| {
        let mut plain = PathBuf::new();
        for component in path.components() {
            match component {
                Component::ParentDir => _ = plain.pop(),
                _ => plain.push(component),
            }
        }
        plain
    };
    let path = plain(path);
    let inside = path.strip_prefix(plain(workspace));
    inside.or_else(|_| path.strip_prefix(resolve(workspace))).ok().map(Path::to_owned)
}
