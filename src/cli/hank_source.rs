//! Gets the hank onto this machine, if it comes as a bundle or from a repository.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use super::Invocation;
use super::ask::User;
use super::print;
use crate::hank::bundle::{self, Extraction};
use crate::hank::plan::{Check, Conditions, Kept, Loaded, RigAction, Termination, Transport, Work};
use crate::hank::remote::{self, Address, Fetched, Freshness};
use crate::runtime::HankLocation;
use crate::store::{Answer, Data, Dialog, Origin};
use crate::support::cache::{Cache, Claim};
use crate::support::printable::one_line;

const NAMES_SHOWN: usize = 5;

pub struct Hank {
    pub location: HankLocation,
    remote: Option<Fetched>,
    /// Of the folder that a bundle or a remote hank has in the cache.
    _claim: Option<Claim>,
}

impl Invocation {
    pub(super) fn obtain_hank(&self, data: &Data) -> anyhow::Result<Hank> {
        let named = self.args.hank.as_deref().and_then(Path::to_str);
        if let Some(url) = named.filter(|named| remote::is_remote(named)) {
            return self.fetch(url).context("Failed to fetch remote hank");
        }
        let file = self.hank(data)?;
        if bundle::is_bundle(&file) {
            return self.unpack(file);
        }
        Ok(Hank {
            location: HankLocation { file, origin: Origin::File },
            remote: None,
            _claim: None,
        })
    }

    fn unpack(&self, path: PathBuf) -> anyhow::Result<Hank> {
        print::out(format!("> Loading bundle: {}", path.display()));
        let opened = bundle::open(&path, &Cache::open(Cache::BUNDLES, &self.cwd, &self.env)?)?;
        let how = match opened.extraction {
            Extraction::New => "Extracted to",
            Extraction::Reused => "Reusing verified extraction",
            Extraction::Replaced => "Re-extracted (the earlier copy had changed)",
        };
        print::out(format!(
            "  ✓ Verified {} files against hank.lock (bundleHash {:.8}…)\n  ✓ {how}: {}",
            opened.files,
            opened.hash,
            opened.directory.display()
        ));
        let origin = Origin::Bundle { path, hash: opened.hash };
        Ok(Hank {
            location: HankLocation { file: opened.directory.join("hank.json"), origin },
            remote: None,
            _claim: Some(Claim::shared(&opened.directory)?),
        })
    }

    fn fetch(&self, url: &str) -> anyhow::Result<Hank> {
        let address = Address::parse(url)?;
        print::out(format!("> Fetching remote hank: {address}"));
        let cache = Cache::open(Cache::HANKS, &self.cwd, &self.env)?;
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let fetched = tokio.block_on(remote::fetch(&address, &cache, &self.env))?;
        if let Freshness::Offline { why, .. } = &fetched.freshness {
            print::err(format!("WARNING: The cached hank may be out of date: {}", one_line(why)));
        }
        print::out(match &fetched.freshness {
            Freshness::Cloned => "  ✓ Cloned to cache".into(),
            Freshness::Cached { fetched } | Freshness::Offline { fetched, .. } => {
                format!("  > Using cached version (fetched {fetched})")
            }
        });
        let origin = Origin::Remote { url: address.to_string() };
        Ok(Hank {
            location: HankLocation { file: fetched.hank.clone(), origin },
            _claim: Some(Claim::shared(&fetched.tree)?),
            remote: Some(fetched),
        })
    }

    /// Shows what a remote hank would run, until the user has agreed to this commit of it.
    pub(super) fn confirm_remote(&self, hank: &Hank, loaded: &Loaded) -> anyhow::Result<()> {
        describe_remote(hank, loaded);
        let Some(fetched) = hank.remote.as_ref().filter(|fetched| !fetched.is_approved()) else {
            return Ok(());
        };
        print::out(commands(loaded));
        let answer = match self.args.yes {
            true => Answer::Yes,
            false => User::new(self.args.headless, &self.env).ask("Run this hank?"),
        };
        match answer {
            Answer::Yes => fetched.approve().context("Cannot record the answer"),
            Answer::No => bail!("Operation cancelled by user."),
            // Whoever wrote the script chose the hank. A person who runs it later is still asked.
            Answer::Unattended => Ok(()),
        }
    }
}

pub fn describe_remote(hank: &Hank, loaded: &Loaded) {
    let Some(Fetched { reference, commit, .. }) = &hank.remote else { return };
    let codons = loaded.plan.codons();
    let names: Vec<_> = codons.map(|codon| codon.name.as_str()).collect();
    let mut sequence = names[..names.len().min(NAMES_SHOWN)].join(" → ");
    if names.len() > NAMES_SHOWN {
        sequence += &format!(" ... (+{} more)", names.len() - NAMES_SHOWN);
    }
    let meta = loaded.summary.meta.as_ref();
    let rows = [
        ("Name", meta.map(|meta| meta.name.clone())),
        ("Description", meta.and_then(|meta| meta.description.clone())),
        ("Source", Some(hank.location.argument().display().to_string())),
        ("Ref", Some(format!("{reference} ({commit:.12})"))),
        ("Codons", Some(names.len().to_string())),
        ("Sequence", Some(sequence)),
    ];
    let rows = rows
        .into_iter()
        .filter_map(|(label, text)| Some(format!("  {label}: {}\n", one_line(&text?))));
    print::out(format!("\n📦 Remote Hank\n{}", rows.collect::<String>()));
}

/// Every shell command of the hank in full, and the variables that could change what they mean.
fn commands(loaded: &Loaded) -> String {
    let mut lines = vec!["This hank's agents and commands run on this machine, as you.".to_owned()];
    let mut show = |owner: &str, kind: &str, text: &str| {
        let text = text.trim_end().replace('\n', "\n      | ");
        lines.push(format!("  {} ({kind}): {text}", one_line(owner)));
    };
    for codon in loaded.plan.codons() {
        for variable in &codon.summary.env {
            show(&codon.id, "env", &format!("{}={}", variable.name, variable.shown));
        }
        for step in &codon.rig {
            if let RigAction::Command(command) = &step.action {
                show(&codon.id, "rig", &command.run);
            }
        }
        for server in &codon.toolset.servers {
            match &server.transport {
                Transport::Stdio { command, args, .. } => {
                    show(&codon.id, "MCP", &format!("{command} {}", args.join(" ")))
                }
                Transport::Http { url, .. } => show(&codon.id, "MCP", url.as_str()),
            }
        }
        if let Work::Command(command) = &codon.work {
            show(&codon.id, "command", &command.run);
        }
        if let Some(Kept::Best(command)) = codon.branching().map(|it| &it.kept) {
            show(&codon.id, "pick", command);
        }
        checked(&codon.conditions).for_each(|(key, run)| show(&codon.id, key, run));
        commands_of(&codon.checks).for_each(|run| show(&codon.id, "verify", run));
        for command in codon.outputs.iter().flat_map(|group| &group.before_copy) {
            show(&codon.id, "beforeCopy", &command.run);
        }
    }
    for repeated in loaded.plan.loops() {
        checked(&repeated.conditions).for_each(|(key, run)| show(&repeated.id, key, run));
        if let Termination::CommandSucceeds { command, .. } = &repeated.until {
            show(&repeated.id, "terminateOn", &command.run);
        }
    }
    lines.join("\n") + "\n"
}

fn checked(conditions: &Conditions) -> impl Iterator<Item = (&'static str, &str)> {
    let lists = [("when", &conditions.when), ("unless", &conditions.unless)];
    lists.into_iter().flat_map(|(key, checks)| commands_of(checks).map(move |run| (key, run)))
}

fn commands_of(checks: &[Check]) -> impl Iterator<Item = &str> {
    checks.iter().filter_map(|check| match check {
        Check::Run(command) => Some(command.run.as_str()),
        Check::Files(_) | Check::Json { .. } => None,
    })
}
