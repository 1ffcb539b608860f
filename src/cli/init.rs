//! `--init`: a starter hank.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};

const FILES: &[(&str, &str)] = &[
    ("hank.json", include_str!("init/hank.json")),
    ("prompts/actions.md", include_str!("init/prompts/actions.md")),
    ("prompts/brief.md", include_str!("init/prompts/brief.md")),
    ("data/notes.md", include_str!("init/data/notes.md")),
    ("script/actions.jsonl", include_str!("init/script/actions.jsonl")),
    ("script/brief.jsonl", include_str!("init/script/brief.jsonl")),
    ("schemas/hank.schema.json", include_str!("../../schemas/hank.schema.json")),
    ("schemas/hankweave.schema.json", include_str!("../../schemas/hankweave.schema.json")),
    ("schemas/sentinel.schema.json", include_str!("../../schemas/sentinel.schema.json")),
    ("README.md", include_str!("init/README.md")),
    (".gitignore", include_str!("init/gitignore")),
];

const NEXT_STEP: &str = "Try it with no key:  hankweave hank.json data --script script -o out";

/// Writes the hank into `folder` and returns what to print.
pub fn init(folder: &Path) -> anyhow::Result<String> {
    write_files(folder)?;
    let files: String = FILES.iter().map(|(name, _)| format!("  - {name}\n")).collect();
    Ok(format!(
        "✅ Initialized hank in {}\n\nCreated files:\n{files}\n{NEXT_STEP}",
        folder.display()
    ))
}

fn write_files(folder: &Path) -> anyhow::Result<()> {
    let shown = folder.display();
    for entry in fs::read_dir(folder).with_context(|| format!("Cannot read {shown}"))? {
        let name = entry?.file_name();
        ensure!(
            name == ".git" || name == ".DS_Store",
            "Directory {shown} is not empty. Run --init in a new directory."
        );
    }
    for (name, text) in FILES {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| File::create_new(&path)?.write_all(text.as_bytes()))
            .with_context(|| format!("Cannot write {}", path.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::harness::check_script;
    use crate::hank::config::{Flags, Machine};
    use crate::hank::plan::{self, Access, Inputs};

    #[test]
    fn the_hank_fits_its_schema_and_validates_with_one_key() {
        let folder = tempfile::tempdir().unwrap();
        init(folder.path()).unwrap();
        let read = |name: &str| -> serde_json::Value {
            serde_json::from_slice(&fs::read(folder.path().join(name)).unwrap()).unwrap()
        };
        let hank = read("hank.json");
        jsonschema::validate(&read(hank["$schema"].as_str().unwrap()), &hank).unwrap();

        let inputs = Inputs {
            hank: Path::new("hank.json"),
            machine: Machine {
                cwd: folder.path(),
                env: &[("ANTHROPIC_API_KEY", "made-up")].into_iter().collect(),
                settings_files: &Default::default(),
            },
            flags: &Flags::default(),
            access: Access::Live,
        };
        assert_eq!(plan::load(inputs).unwrap().warnings, [""; 0]);
        check_script(&folder.path().join("script"), ["actions", "brief"]).unwrap();
    }

    #[test]
    fn a_new_repository_counts_as_empty() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join(".git")).unwrap();
        assert!(init(folder.path()).unwrap().contains("Created files:\n  - hank.json\n"));
        assert!(folder.path().join("script/brief.jsonl").is_file());
    }

    #[test]
    fn a_folder_in_use_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("README.md"), "mine").unwrap();
        let error = format!("{:#}", init(folder.path()).unwrap_err());
        assert!(error.starts_with("Directory ") && error.contains("is not empty"));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(folder.path().join("README.md")).unwrap(), "mine");
    }
}
