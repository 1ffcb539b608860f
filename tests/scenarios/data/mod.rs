//! The user's files are not the agent's: the data, its changes, and a repository around it all.

mod changes;
mod copied_project;
#[cfg(target_os = "linux")]
mod read_only;
mod repository;

use crate::world::World;

/// Runs `script` as the user would, in the project folder. `$0` is Hankweave.
#[track_caller]
fn sh(world: &World, script: &str) -> String {
    let mut command = world.command("sh");
    let output = command.args(["-ec", script, env!("CARGO_BIN_EXE_hankweave")]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn with_git_identity(world: &World) {
    let identity = "[user]\nname = Test\nemail = test@localhost\n";
    world.write("../home/.gitconfig", identity);
}
