//! `hankweave pack`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use semver::Version;

use super::plan_text::count;
use super::print;
use crate::hank::bundle::{self, Findings, Packed, Severity, Source};
use crate::hank::config::{Machine, absolute};
use crate::support::printable::one_line;
use crate::support::text::file_size;

/// Beyond this, `tar -tf` is the better listing.
const MOST_LISTED: usize = 200;

/// Packs a hank and the files that it refers to into one bundle, which runs like a hank.json.
#[derive(Parser)]
#[command(name = "hankweave pack", no_binary_name = true)]
#[command(after_help = "Exit codes: 0 done, 1 errors in the hank or a failure, 2 bad usage.")]
pub struct PackArgs {
    /// A hank file, or a directory with a hank.json
    #[arg(default_value = ".")]
    hank: PathBuf,
    /// The bundle to write. Default: ./<name>-<version>.hank
    #[arg(short, long, value_name = "PATH", value_parser = bundle_name)]
    output: Option<PathBuf>,
    /// Report on portability, and write nothing
    #[arg(long, conflicts_with = "output")]
    check: bool,
    /// Write no hank.lock beside the hank file
    #[arg(long)]
    no_lock: bool,
    /// The oldest Hankweave that may run the bundle
    #[arg(long, value_name = "SEMVER", default_value_t = bundle::DEFAULT_MIN_RUNTIME)]
    min_runtime: Version,
}

fn bundle_name(written: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(written);
    if bundle::is_bundle(&path) { Ok(path) } else { Err("it must end in .hank or .tar.zst") }
}

pub fn run(args: PackArgs, Machine { cwd, env, .. }: Machine<'_>) -> anyhow::Result<ExitCode> {
    let mut hank = absolute(cwd, &args.hank);
    if hank.is_dir() {
        hank.push("hank.json");
    }
    let inspected = Source::inspect(&hank, cwd, env);
    print::out(report(inspected.as_ref().map_or_else(|findings| findings, Source::findings)));
    let Ok(source) = inspected else { return Ok(ExitCode::FAILURE) };
    if !args.check {
        let output = args.output.map_or_else(|| source.default_name().map(PathBuf::from), Ok)?;
        let output = absolute(cwd, &output);
        let packed = source.pack(&output, args.min_runtime.clone(), !args.no_lock)?;
        print::err(summary(&output, &packed, &args.min_runtime, source.findings()));
    }
    Ok(ExitCode::SUCCESS)
}

fn report(findings: &Findings) -> String {
    let mut lines = vec!["Portability check".to_owned()];
    for ((severity, category), found) in &findings.0 {
        let label = if *severity == Severity::Error { "ERROR" } else { "WARN" };
        lines.push(format!("\n{label} {category} ({})", found.len()));
        for finding in found {
            let (location, detail) = (one_line(&finding.location), one_line(&finding.detail));
            lines.push(format!("  {location}\n    • {detail}"));
        }
    }
    let errors = count(findings.count(Severity::Error), "error");
    lines.push(format!("\n{errors} · {}", count(findings.count(Severity::Warning), "warning")));
    lines.join("\n")
}

fn summary(output: &Path, packed: &Packed, min: &Version, findings: &Findings) -> String {
    let mut lines = vec![format!("\nPacked {}\n", output.display())];
    let mut open: Vec<&str> = Vec::new();
    for (path, bytes) in packed.members.iter().take(MOST_LISTED) {
        let mut folders: Vec<_> = path.split('/').collect();
        let name = folders.pop().unwrap_or_default();
        let shared = open.iter().zip(&folders).take_while(|(a, b)| a == b).count();
        for (depth, folder) in folders.iter().enumerate().skip(shared) {
            lines.push(format!("{}{folder}/", "  ".repeat(depth + 1)));
        }
        lines.push(format!("{}{name}  ({})", "  ".repeat(folders.len() + 1), file_size(*bytes)));
        open = folders;
    }
    if packed.members.len() > MOST_LISTED {
        lines.push(format!("  ... and {} more", packed.members.len() - MOST_LISTED));
    }
    lines.push(format!(
        "\n{} · {} unpacked · {} compressed\nbundleHash {}\nruntime.min {min} · {}",
        count(packed.members.len(), "file"),
        file_size(packed.members.iter().map(|(_, bytes)| bytes).sum()),
        file_size(packed.compressed_size),
        packed.hash,
        count(findings.count(Severity::Warning), "warning"),
    ));
    lines.extend(
        packed.lock_path.iter().map(|path| format!("wrote hank.lock to {}", path.display())),
    );
    lines.join("\n")
}
