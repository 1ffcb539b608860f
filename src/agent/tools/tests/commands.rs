//! The working directory, time limits and background tasks.

use super::*;

async fn sh(bench: &Bench, command: &str) -> String {
    bench.run("Bash", json!({"command": command})).await.text
}

async fn in_background(bench: &Bench, command: &str) -> String {
    bench.ok("Bash", json!({"command": command, "run_in_background": true})).await
}

async fn next_news(bench: &Bench) -> String {
    loop {
        let (toolbox, state) = &mut *bench.toolbox.lock().await;
        let Notice { text, changes } = toolbox.ended_tasks_notice(state).await;
        changes.into_iter().for_each(|change| state.apply(change));
        if !text.is_empty() {
            return text;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn the_working_directory_carries_over_within_the_workspace() {
    let bench = Bench::new();
    bench.put("a b/deep/f", "inner\n");
    let moved = sh(&bench, "cd 'a b' && echo there; false").await;
    assert!(
        moved.starts_with("there\n[The command exited with code 1.]\n[Commands now start in a b/.")
    );
    sh(&bench, "set -eux; exec >/dev/null 9>/dev/null; cd deep").await;
    assert_eq!(sh(&bench, "cat f").await, "inner\n");
    assert_eq!(sh(&bench, "(cd ..); trap 'echo bye >&2' EXIT").await, "bye\n");
    assert_eq!(bench.ok("Read", json!({"file_path": "a b/deep/f"})).await, "inner\n");

    assert!(sh(&bench, "cd /").await.contains("starts in the workspace"));
    sh(&bench, "cd read_only_data_source").await;
    assert!(sh(&bench, "cat notes.txt; cd ..").await.starts_with("needle"));
    assert_eq!(sh(&bench, "pwd").await.trim_end(), bench.layout.workspace().to_str().unwrap());
}

#[tokio::test]
async fn a_command_does_not_run_elsewhere_when_its_directory_is_gone() {
    let bench = Bench::new();
    bench.put("kept", "");
    sh(&bench, "mkdir build; cd build").await;
    fs::remove_dir(bench.path("build")).unwrap();
    bench.fails("Bash", json!({"command": "rm -f kept"}), "Not run").await;
    assert_eq!(sh(&bench, "ls kept").await, "kept\n");
}

#[tokio::test]
async fn without_bash_the_directory_still_carries_over() {
    let bench = Bench::at("run", &[("PATH", "/nowhere")]);
    bench.put("sub/f", "");
    sh(&bench, "cd sub").await;
    assert_eq!(sh(&bench, "echo $# *; exit 3").await, "0 f\n[The command exited with code 3.]");
}

#[tokio::test]
async fn timeout_is_in_milliseconds() {
    let bench = Bench::new();
    bench.fails("Bash", json!({"command": "sleep 600", "timeout": 250}), "after 0.25 s").await;
    let both = json!({"command": "true", "timeout": 5, "timeout_seconds": 5});
    bench.fails("Bash", both, "disagree").await;
    let slow = json!({"command": "sleep 600", "timeout": 250, "run_in_background": true});
    bench.ok("Bash", slow).await;
    assert!(next_news(&bench).await.contains("task 1 timed out after 0.25 s"));
}

#[tokio::test]
async fn a_background_command_returns_at_once_and_its_output_can_be_read() {
    let bench = Bench::new();
    let command = "echo begun; until [ -e go ]; do sleep 0.05; done; echo bad >&2; exit 4";
    let started = in_background(&bench, command).await;
    let file = bench.spills()[0].clone();
    assert!(started.contains("task 1.") && started.contains(file.to_str().unwrap()));
    eventually("it has begun", || fs::read(&file).unwrap() == b"begun\n").await;
    bench.put("go", "");
    assert!(next_news(&bench).await.contains("task 1 exited with code 4"));
    let output = bench.ok("Read", json!({"file_path": file})).await;
    assert_eq!(output, "begun\nbad\n\n[The task exited with code 4.]\n");
}

#[tokio::test]
async fn a_background_command_ends_when_it_is_stopped_or_the_tools_close() {
    let bench = Bench::new();
    in_background(&bench, "echo $$ > first; sleep 600").await;
    in_background(&bench, "sleep 600 & echo $! > second").await;
    let (first, second) = (pid_in(&bench.path("first")).await, pid_in(&bench.path("second")).await);
    assert!(bench.ok("TaskStop", json!({"task_id": 1})).await.contains("task 1 was stopped"));
    assert!(!is_alive(first) && is_alive(second));
    bench.fails("TaskStop", json!({"shell_id": "1"}), "no task \"1\"").await;
    bench.toolbox.lock().await.0.close().await;
    assert!(!is_alive(second));
}

#[tokio::test]
async fn a_flood_in_the_background_keeps_its_end_within_the_cap() {
    let bench = Bench::new();
    in_background(&bench, "head -c 34000000 /dev/zero; echo verdict").await;
    next_news(&bench).await;
    let kept = fs::read_to_string(&bench.spills()[0]).unwrap();
    assert!(kept.len() < 1 << 20 && kept.starts_with("[Earlier") && kept.contains("verdict"));
}
