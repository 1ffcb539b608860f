//! The lock's `codonInputs`. They are defined on the JSON as it is written, with each reference
//! replaced by what it refers to, so this walk also meets every file of the hank.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::canonical;
use super::contents::{Added, Contents};
use crate::hank::config::Source;

/// The keys of a sentinel that name files.
const SENTINEL_REFS: [&str; 3] =
    ["/systemPromptFile", "/userPromptFile", "/structuredOutput/schemaFile"];

pub struct WrittenCodon<'a> {
    /// Its id, after that of its loop and a slash.
    pub key: String,
    pub json: &'a Value,
    pub container: Option<&'a Value>,
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Every step in order, loops too, with the children of a loop once.
pub fn steps(hank: &Value) -> Vec<WrittenCodon<'_>> {
    fn add<'a>(
        items: &'a [Value],
        container: Option<(&'a Value, &str)>,
        steps: &mut Vec<WrittenCodon<'a>>,
    ) {
        for json in items {
            let id = json["id"].as_str().unwrap_or("?");
            let key = container.map_or(id.into(), |(_, key)| format!("{key}/{id}"));
            steps.push(WrittenCodon {
                key: key.clone(),
                json,
                container: container.map(|it| it.0),
            });
            let inside = Some((json, &*key));
            add(list(&json["codons"]), inside, steps);
            add(json.get("onConflict").map_or(&[], std::slice::from_ref), inside, steps);
            for (name, branch) in json["branches"].as_object().into_iter().flatten() {
                add(list(branch), Some((json, &format!("{key}/{name}"))), steps);
            }
        }
    }
    let mut steps = Vec::new();
    add(list(&hank["hank"]), None, &mut steps);
    steps
}

/// Adds the hank's files to `contents`. A value of the wrong shape is left for the loader to report.
pub fn codon_inputs(hank: &Value, contents: &mut Contents) -> BTreeMap<String, String> {
    let root = contents.dir.path.clone();
    let mut walk = Walk { contents, root: &root };
    let global = walk.global(hank);
    let (loops, codons): (Vec<_>, Vec<_>) =
        steps(hank).into_iter().partition(|it| it.json["type"] == "loop");
    // Their conditions may name schemas.
    loops.iter().for_each(|it| _ = walk.codon(it.json.clone(), &it.key));
    let hash = |(position, written): (usize, WrittenCodon<'_>)| {
        let container = written.container.map(|of| {
            json!({
                "archiveOnSuccess": of["archiveOnSuccess"],
                "budget": of["budget"],
                "terminateOn": of["terminateOn"],
            })
        });
        let codon = walk.codon(written.json.clone(), &written.key);
        let inputs = json!({ "codon": codon, "container": container, "global": global, "position": position });
        (written.key, canonical::hash("hankweave-codon-inputs-v1", &inputs))
    };
    codons.into_iter().enumerate().map(hash).collect()
}

struct Walk<'a> {
    contents: &'a mut Contents,
    root: &'a Path,
}

impl Walk<'_> {
    fn global(&mut self, hank: &Value) -> Value {
        const KEY: &str = "globalSystemPromptFile";
        let files = self.hashes(self.root, &hank[KEY], KEY);
        let prompt = match hank["globalSystemPromptText"].as_str() {
            Some(text) if !text.is_empty() => json!({ "text": text }),
            _ if !files.is_empty() => json!({ "files": files }),
            _ => Value::Null,
        };
        let names = list(&hank["requirements"]["env"]).iter().filter_map(Value::as_str);
        json!({
            "globalSystemPrompt": prompt,
            "overrides": hank["overrides"],
            "requirementsEnv": names.map(str::trim).collect::<Vec<_>>(),
        })
    }

    fn codon(&mut self, mut codon: Value, key: &str) -> Value {
        for name in ["promptFile", "appendSystemPromptFile"] {
            self.replace(self.root, codon.get_mut(name), &format!("{key}.{name}"));
        }
        for (index, step) in items(&mut codon, "rigSetup") {
            let at = format!("{key}.rigSetup[{index}].copy.from");
            if step["type"] == "copy"
                && let Some(from) = step.pointer_mut("/copy/from")
                && let Some(added) = from.as_str().and_then(|p| self.contents.add_copy(p, &at))
            {
                *from = pinned(&added);
                if let Some(member) = added.member {
                    from["mode"] = json!(member.locked_file.mode);
                }
            }
        }
        for (index, entry) in items(&mut codon, "sentinels") {
            if let Some(config) = entry.get_mut("sentinelConfig") {
                self.sentinel(config, &format!("{key}.sentinels[{index}].sentinelConfig"));
            }
        }
        for checks in ["verify", "when", "unless"] {
            for (index, check) in items(&mut codon, checks) {
                self.replace(
                    self.root,
                    check.get_mut("schema"),
                    &format!("{key}.{checks}[{index}].schema"),
                );
            }
        }
        codon
    }

    fn sentinel(&mut self, config: &mut Value, at: &str) {
        let inside = |pointer: &str| format!("{at}{}", pointer.replace('/', "."));
        let Some(written) = config.as_str() else {
            for pointer in SENTINEL_REFS {
                self.replace(self.root, config.pointer_mut(pointer), &inside(pointer));
            }
            return;
        };
        let Some(added) = self.contents.add_file(self.root, written, at) else { return };
        let path = self.root.join(&added.name);
        let parsed =
            Source::read(&path).ok().and_then(|file| serde_json::from_str(&file.text).ok());
        let (file, mut refs): (Value, _) = (parsed.unwrap_or_default(), Map::new());
        for pointer in SENTINEL_REFS {
            if let (Some(named), Some((_, key))) = (file.pointer(pointer), pointer.rsplit_once('/'))
            {
                let hashes =
                    self.hashes(path.parent().unwrap_or(self.root), named, &inside(pointer));
                refs.insert(key.into(), hashes.into());
            }
        }
        *config = pinned(&added);
        config["refs"] = refs.into();
    }

    /// Pins a path, or each of a list of them.
    fn replace(&mut self, base: &Path, refs: Option<&mut Value>, at: &str) {
        let Some(refs) = refs else { return };
        if let Some(all) = refs.as_array_mut() {
            for (index, one) in all.iter_mut().enumerate() {
                self.replace(base, Some(one), &format!("{at}[{index}]"));
            }
        } else if let Some(written) = refs.as_str().filter(|written| !written.is_empty())
            && let Some(added) = self.contents.add_file(base, written, at)
        {
            *refs = pinned(&added);
        }
    }

    fn hashes(&mut self, base: &Path, refs: &Value, at: &str) -> Vec<Value> {
        let mut refs = refs.clone();
        self.replace(base, Some(&mut refs), at);
        let all = refs.as_array().map_or(std::slice::from_ref(&refs), Vec::as_slice);
        all.iter().filter_map(|one| one.get("sha256").cloned()).collect()
    }
}

fn items<'a>(object: &'a mut Value, key: &str) -> impl Iterator<Item = (usize, &'a mut Value)> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().enumerate()
}

fn pinned(added: &Added) -> Value {
    json!({ "path": added.name, "sha256": added.sha256 })
}
