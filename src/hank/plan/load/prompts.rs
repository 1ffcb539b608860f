//! Reading and checking the prompts of a hank.

use std::sync::Arc;

use super::Loader;
use super::outline::WrittenCodon;
use crate::hank::config::hank::{Hank, Refs};
use crate::hank::config::{At, Place, ReadFault, Source, Stage, hank_subject};
use crate::hank::plan::prompt::{Part, front_matter, is_blank};
use crate::hank::plan::{CodonSummary, Prompt};
use crate::support::digest::Sha256;

const LARGE_PROMPT_BYTES: usize = 1 << 20;

/// The names of a system prompt's two keys: its files, and its text.
type Keys = (&'static str, &'static str);
const GLOBAL: Keys = ("globalSystemPromptFile", "globalSystemPromptText");
const OWN: Keys = ("appendSystemPromptFile", "appendSystemPromptText");

pub struct Prompts {
    pub user: Prompt,
    pub system: Option<Prompt>,
    pub summary: CodonSummary,
}

fn present(text: &Option<String>) -> Option<&String> {
    text.as_ref().filter(|text| !text.is_empty())
}

/// What a user prompt's file holds after its front matter.
fn body(file: &Source) -> &str {
    front_matter::split(&file.text).map_or(&file.text, |(_, body)| body)
}

impl Loader<'_> {
    /// Global files are read now and never again, so that every codon gets the same text.
    pub(super) fn read_global_prompt(&mut self, hank: &Hank, root: &At<'_>) {
        let (files, text) = (&hank.global_system_prompt_file, &hank.global_system_prompt_text);
        self.refuse_both(root, GLOBAL, files, text);
        let sources = self.read_prompt_files(root, GLOBAL.0, files, "");
        sources.iter().for_each(|file| self.check_variables_in_file(file, &file.text, GLOBAL.0));
        let texts = sources.iter().map(|source| &source.text).chain(present(text));
        self.global_prompt = texts.cloned().map(Part::Text).collect();
        self.summary.has_global_system_prompt = !self.global_prompt.is_empty();
    }

    /// Adds the texts to `fingerprint`.
    pub(super) fn prompts(
        &mut self,
        codon: &WrittenCodon<'_>,
        fingerprint: &mut Sha256,
    ) -> Prompts {
        let WrittenCodon { spec, at, label, .. } = codon;
        let lead = format!("{label}: ");
        let files = self.read_prompt_files(at, "promptFile", &spec.prompt_file, &lead);
        files.iter().for_each(|file| self.check_user_prompt(file, &lead));
        let named_files = spec.prompt_file.as_ref().map_or(0, |refs| refs.located(at).len());
        let bodies: Vec<_> = files.iter().map(|file| body(file)).collect();
        for (file, body) in files.iter().zip(&bodies) {
            self.check_variables_in_file(file, body, label);
        }
        let line_count = |text: &str| text.matches('\n').count() + 1;
        let mut prompt_lines = files.iter().map(|file| line_count(&file.text)).sum();
        let mut user = Prompt(files.iter().map(|file| Part::UserFile(file.path.clone())).collect());
        match (named_files > 0, present(&spec.prompt_text)) {
            (true, None) => {}
            (true, Some(_)) => {
                self.report.warn(format!("{lead}promptText is ignored because promptFile is set"));
            }
            (false, Some(text)) => (user, prompt_lines) = (Prompt::text(text), line_count(text)),
            (false, None) if at.key("promptText").is_faulty() => {}
            (false, None) => {
                let message = "Either promptFile or promptText must be provided";
                let message = format!("{}: {message}", hank_subject(at));
                self.report
                    .error(Stage::Shape, &at.key("promptFile"), message)
                    .help("add \"promptText\", or \"promptFile\" with at least one path");
            }
        }

        match present(&spec.prompt_text) {
            Some(text) if named_files == 0 => self.refuse_blank(codon, "promptText", &[text]),
            _ if !files.is_empty() && files.len() == named_files => {
                self.refuse_blank(codon, "promptFile", &bodies);
            }
            _ => {}
        }
        if let Some(text) = codon.extension_prompt() {
            self.refuse_blank(codon, "exhaustWithPrompt", &[text]);
        }

        let (refs, text) = (&spec.append_system_prompt_file, &spec.append_system_prompt_text);
        self.refuse_both(at, OWN, refs, text);
        let system_files = self.read_prompt_files(at, OWN.0, refs, &lead);
        system_files.iter().for_each(|file| self.check_variables_in_file(file, &file.text, label));
        let mut system = self.global_prompt.clone();
        system.extend(system_files.iter().map(|file| Part::File(file.path.clone())));
        system.extend(present(text).cloned().map(Part::Text));

        let global_texts = self.global_prompt.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text),
            _ => None,
        });
        for text in files.iter().chain(&system_files).map(|file| &file.text).chain(global_texts) {
            fingerprint.update(text);
            fingerprint.update([0]);
        }
        let summary = CodonSummary {
            prompt_files: files.len(),
            prompt_lines,
            system_prompt_files: system_files.len(),
            env: Vec::new(),
        };
        Prompts { user, system: (!system.is_empty()).then_some(Prompt(system)), summary }
    }

    fn refuse_blank(&mut self, codon: &WrittenCodon<'_>, key: &str, texts: &[&str]) {
        if is_blank(texts) {
            let message = format!("{}: The prompt in {key} is empty", codon.label);
            self.report
                .error(Stage::Files, &codon.at.key(key), message)
                .help("write the task there; comments and front matter are not sent");
        }
    }

    fn refuse_both(
        &mut self,
        at: &At<'_>,
        keys: Keys,
        files: &Option<Refs>,
        text: &Option<String>,
    ) {
        if files.is_some() && present(text).is_some() {
            let message = format!("Cannot specify both {} and {}", keys.0, keys.1);
            self.refuse_key(&at.key(keys.1), &message, "move the text into one of the files");
        }
    }

    fn read_prompt_files(
        &mut self,
        owner: &At<'_>,
        key: &str,
        refs: &Option<Refs>,
        lead: &str,
    ) -> Vec<Arc<Source>> {
        let mut sources = Vec::new();
        for (at, written) in refs.iter().flat_map(|refs| refs.located(&owner.key(key))) {
            let path = match self.dir.resolve(written) {
                Ok(path) => path,
                Err(bad) => {
                    let message = format!("{lead}{key} {}", bad.message);
                    self.report.error(Stage::Files, &at, message).help(bad.help);
                    continue;
                }
            };
            match Source::read(&path) {
                Ok(source) => sources.push(Arc::new(source)),
                Err(fault) => {
                    let message = match fault {
                        ReadFault::Missing if key == GLOBAL.0 => {
                            format!("Global system prompt file not found: {}", path.display())
                        }
                        _ => format!("{lead}{key} \"{}\" {fault}", path.display()),
                    };
                    self.report
                        .error(Stage::Files, &at, message)
                        .help(self.dir.help(&path, &fault));
                }
            }
        }
        sources
    }

    fn check_user_prompt(&mut self, source: &Arc<Source>, lead: &str) {
        let file = format!("{lead}Prompt file \"{}\"", source.path.display());
        if source.text.trim().is_empty() {
            self.report.warn(format!("{file} is empty"));
        } else if source.text.len() > LARGE_PROMPT_BYTES {
            let megabytes = source.text.len() as f64 / LARGE_PROMPT_BYTES as f64;
            self.report.warn(format!("{file} is large ({megabytes:.2}MB)"));
        }
        for fault in front_matter::split(&source.text).err().unwrap_or_default() {
            let place = Place { source: source.clone(), span: fault.span };
            let message = format!("{lead}{}", fault.message);
            self.report.error_in(Stage::Files, Some(place), message).help(fault.help);
        }
    }
}
