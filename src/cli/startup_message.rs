//! What a run prints before its first codon.

use super::{Invocation, plan_text, print};
use crate::hank::config::Queue;
use crate::hank::plan::Loaded;
use crate::runtime::RunSpec;
use crate::store::Execution;

pub fn print_startup(
    invocation: &Invocation,
    spec: &RunSpec,
    loaded: &Loaded,
    execution: &Execution,
) {
    let data = &spec.data;
    let source = data.path().file_name().unwrap_or(data.path().as_os_str());
    print::out(format!(
        "{}: {}\n  Source → {}\n  Exec   → {}\n",
        if execution.is_new() { "New execution" } else { "Resuming" },
        execution.name(),
        source.display(),
        invocation.short(execution.layout().root()),
    ));
    invocation.describe_kept(&loaded.settings).into_iter().for_each(print::out);
    print::out(plan_text::startup(loaded, spec.access(), print::width()));
    if let Some(Queue { name, store, .. }) = &spec.settings.queue {
        print::out(match loaded.plan.sends_branches() {
            true => format!(
                "\nBranches run on the workers of the queue {name}, which pay with their own keys. Their files go to {store}."
            ),
            false => "\n!  --queue has no effect: the hank has no forEach or parallel step.".into(),
        });
    }
    if let Some(script) = &invocation.args.script {
        print::out(format!(
            "\n!  The model is scripted: its replies come from {}. Tools run for real, costs are pretended, and sentinels are off.",
            script.display()
        ));
    }
}

pub fn address(loaded: &Loaded, port: u16, mode: &str) -> String {
    let rule = "═".repeat(50);
    let waiting = if loaded.settings.autostart {
        ""
    } else {
        "\nAutostart disabled, waiting for WebSocket commands..."
    };
    let reach = loaded
        .settings
        .host
        .map_or_else(|| "this machine only".to_owned(), |host| format!("and on {host}"));
    format!(
        "\n{rule}\n  Hankweave Server Started\n  WebSocket: ws://localhost:{port}\n{rule}\n\n\
         {mode} on port {port}{waiting}\n➜ Listening on: http://localhost:{port}/ ({reach})"
    )
}
