//! One rule: `Tool` or `Tool(specifier)`.

use std::path::Path;

use regex::Regex;
use serde_json::Value;

use super::call::{Action, Call};
use super::path::{Case, PathPattern, Target};
use super::syntax::{Fault, Polarity};
use super::tools::{TOOLS, Touches};
use crate::hank::config::nearest;
use crate::hank::policy::sandbox::{Effect, Origin, PathRule};
use crate::support::shell;
use crate::support::text::{is_listed, stars_as_regex};

/// Arguments that `Tool(argument:value)` may not name. Each has its own rule form, which also
/// catches other spellings of the same value.
const MAIN_ARGUMENTS: &str = "command file_path notebook_path path url";

#[derive(Debug, Clone)]
pub struct Rule {
    pub text: String,
    polarity: Polarity,
    tool: NamePattern,
    specifier: Specifier,
    /// `Bash(npm:*)` reads both as a command and as an argument, so a rule may have both.
    argument: Option<(String, Regex)>,
}

#[derive(Debug, Clone)]
enum Specifier {
    Any,
    Command(shell::Pattern),
    Path(PathPattern),
    Domain(String, Regex),
    Agent(String),
    OnlyArgument,
}

/// A tool's name, a glob of names, or an MCP server's.
#[derive(Debug, Clone)]
pub struct NamePattern {
    written: String,
    regex: Regex,
}

/// What a rule adds to the sandbox.
pub enum Grant {
    Path(PathRule),
    Host { pattern: String, is_allowed: bool },
}

const MALFORMED: Fault = ("is not a rule", "write Tool or Tool(specifier), such as Bash(npm test)");

impl NamePattern {
    pub fn new(written: &str) -> Option<Self> {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-*".contains(it);
        let written = Some(written).filter(|it| !it.is_empty() && it.chars().all(is_plain))?;
        let written = if written == "Task" { "Agent" } else { written };
        let name = written.replace('*', ".*");
        let regex = match written.strip_prefix("mcp__") {
            Some(server) if !server.contains("__") => format!("^{name}(__.*)?$"),
            // Hawa Code's spelling has single underscores.
            None if written.starts_with("mcp_") => format!("^{}$", name.replace('_', "__?")),
            _ => format!("^{name}$"),
        };
        Some(Self { written: written.into(), regex: Regex::new(&regex).ok()? })
    }

    pub fn matches(&self, tool: &str) -> bool {
        // So that `mcp_docs_*` does not take in the server `docs_admin`.
        let spells_out_server = match (self.written.split_once('*'), server_of(tool)) {
            (Some((start, _)), Some(server)) if self.is_narrow() => {
                start.len() > "mcp_".len() + server.len()
            }
            _ => true,
        };
        spells_out_server && self.regex.is_match(if tool == "Task" { "Agent" } else { tool })
    }

    /// Whether it can match tools of no more than one MCP server.
    fn is_narrow(&self) -> bool {
        let Some((start, _)) = self.written.split_once('*') else { return true };
        match (start.strip_prefix("mcp__"), start.strip_prefix("mcp_")) {
            (Some(rest), _) => rest.contains("__"),
            (_, Some(rest)) => rest.contains('_'),
            _ => false,
        }
    }
}

/// The MCP server in a name such as `mcp__docs__search`.
pub fn server_of(tool: &str) -> Option<&str> {
    tool.strip_prefix("mcp__")?.split("__").next()
}

impl Rule {
    pub fn parse(text: &str, polarity: Polarity, home: Option<&Path>) -> Result<Self, Fault> {
        let (name, inside) = match text.trim().split_once('(') {
            Some((name, rest)) => (name, rest.strip_suffix(')').ok_or(MALFORMED)?.trim()),
            None => (text.trim(), "*"),
        };
        if text.contains(|it: char| it.is_whitespace() && !it.is_ascii()) {
            return Err((
                "holds a no-break or other special space",
                "type a plain space in its place",
            ));
        }
        let tool = NamePattern::new(name).filter(|_| !inside.is_empty()).ok_or(MALFORMED)?;
        let is_miscased = |usual: &str| usual != name && usual.eq_ignore_ascii_case(name);
        if TOOLS.iter().map(|tool| tool.name).any(is_miscased) {
            return Err(("names no tool", "names have capitals: Bash, Read, Edit, WebFetch"));
        }
        if polarity == Polarity::Allows && !tool.is_narrow() {
            return Err(("allows tools by wildcard", "name one tool, or one server: mcp__docs__*"));
        }
        let is_name = |name: &str| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let argument = inside.split_once(':').map(|(name, value)| (name.trim(), value.trim()));
        let argument = argument.filter(|(name, _)| is_name(name));
        if argument.is_some_and(|(name, _)| is_listed(MAIN_ARGUMENTS, name)) {
            return Err((
                "names the tool's main argument",
                "write Bash(rm *), Read(./path) or WebFetch(domain:host) instead",
            ));
        }
        let argument = argument.filter(|_| polarity == Polarity::Restricts);
        let specifier = match (&*tool.written, inside.strip_prefix("domain:")) {
            _ if inside == "*" => Specifier::Any,
            ("Bash", _) => Specifier::Command(shell::Pattern::new(inside).map_err(|_| MALFORMED)?),
            ("Read" | "Edit" | "Write", _) => {
                Specifier::Path(PathPattern::new(inside, polarity, home, Case::ON_THIS_SYSTEM)?)
            }
            ("WebFetch", Some(domain)) => domain_specifier(domain.trim())?,
            ("Agent", _) => Specifier::Agent(inside.into()),
            ("WebFetch", None) if argument.is_none() || inside.contains("://") => {
                return Err(("has no domain", "write WebFetch(domain:example.com)"));
            }
            _ if argument.is_some() => Specifier::OnlyArgument,
            _ => {
                return Err((
                    "has a specifier that this tool does not take",
                    "use Read(path) or Edit(path) for files; Tool(argument:value) is for deny and ask",
                ));
            }
        };
        // `Write(path)` is read as `Edit(path)`, so that it covers every tool that edits files.
        let tool = match (&specifier, &argument) {
            (Specifier::Path(_), None) if name == "Write" => {
                NamePattern::new("Edit").ok_or(MALFORMED)?
            }
            _ => tool,
        };
        let argument = match argument {
            Some((name, value)) => Some((name.into(), wildcard(value, "(?s).*")?)),
            None => None,
        };
        Ok(Self { text: text.into(), polarity, tool, specifier, argument })
    }

    /// A warning if the rule may not do what its author intends.
    pub fn caveat(&self) -> Option<String> {
        let name = &*self.tool.written;
        match &self.specifier {
            Specifier::Path(pattern) if pattern.looks_absolute() => {
                Some("starts at the workspace; a path from the root starts with //".into())
            }
            _ if TOOLS.iter().any(|tool| tool.name == name) || name.contains(['*', '_']) => None,
            _ => nearest(name, TOOLS.iter().map(|tool| tool.name))
                .map(|near| format!("may be a slip for {near}")),
        }
    }

    pub fn is_bare(&self) -> bool {
        matches!(self.specifier, Specifier::Any)
    }

    pub fn is_for(&self, tool: &str) -> bool {
        self.tool.matches(tool)
            || (self.is_named("Read") && Touches::of(tool).is_reading())
            || (self.is_named("Edit") && Touches::of(tool) == Touches::FileToEdit)
    }

    fn is_named(&self, name: &str) -> bool {
        self.tool.written == name
    }

    pub fn looks_into_commands(&self) -> bool {
        self.command_pattern().is_some() || self.is_named("Read") || self.is_named("Edit")
    }

    pub fn command_pattern(&self) -> Option<&shell::Pattern> {
        if let Specifier::Command(pattern) = &self.specifier { Some(pattern) } else { None }
    }

    pub fn read_pattern(&self) -> Option<&PathPattern> {
        self.path_pattern().filter(|_| self.is_named("Read"))
    }

    fn path_pattern(&self) -> Option<&PathPattern> {
        if let Specifier::Path(pattern) = &self.specifier { Some(pattern) } else { None }
    }

    /// As a deny rule. What may not be read may not be edited either.
    pub fn forbids(&self, call: &Call) -> bool {
        let is_edited = |pattern: &PathPattern| {
            call.edited().iter().any(|target| pattern.touches(target, &call.workspace))
        };
        self.touches(call) || self.read_pattern().is_some_and(is_edited)
    }

    /// Whether it matches any part of the call.
    pub fn touches(&self, call: &Call) -> bool {
        let targets = match &*self.tool.written {
            "Read" => call.read(),
            "Edit" => call.edited(),
            _ => &[],
        };
        let has_argument = |(name, value): &(String, Regex)| match &call.input[name] {
            Value::String(text) => value.is_match(text),
            scalar @ (Value::Bool(_) | Value::Number(_)) => value.is_match(&scalar.to_string()),
            _ => false,
        };
        (self.is_for(call.tool) && self.argument.as_ref().is_some_and(has_argument))
            || match (&self.specifier, &call.action) {
                (Specifier::Any, _) => self.is_for(call.tool) || !targets.is_empty(),
                (Specifier::Path(pattern), _) => {
                    targets.iter().any(|target| pattern.touches(target, &call.workspace))
                }
                (Specifier::Command(pattern), Action::Shell(line)) => {
                    line.spellings.iter().any(|spelling| pattern.matches(spelling))
                }
                _ => self.names(&call.action),
            }
    }

    /// Whether it allows the whole call by itself.
    pub fn allows(&self, call: &Call) -> bool {
        match (&self.specifier, &call.action) {
            (Specifier::Any, _) => self.is_for(call.tool),
            (Specifier::Command(pattern), Action::Shell(line)) => pattern.is_whole(&line.source),
            (Specifier::Path(pattern), Action::Read(target)) => {
                self.is_named("Read") && pattern.covers(target, &call.workspace)
            }
            (_, Action::Edit(target)) => self.allows_edit(target, call),
            _ => self.names(&call.action),
        }
    }

    pub fn allows_edit(&self, target: &Target, call: &Call) -> bool {
        let covers = |pattern: &PathPattern| pattern.covers(target, &call.workspace);
        self.is_named("Edit") && (self.is_bare() || self.path_pattern().is_some_and(covers))
    }

    fn names(&self, action: &Action) -> bool {
        match (&self.specifier, action) {
            (Specifier::Domain(_, pattern), Action::Fetch(host)) => pattern.is_match(host),
            (Specifier::Agent(name), Action::Agent(asked)) => name == asked,
            _ => false,
        }
    }

    pub fn grant(&self) -> Option<Grant> {
        let is_allowed = self.polarity == Polarity::Allows;
        let effect = match (self.is_named("Read"), is_allowed) {
            (true, true) => Effect::AllowRead,
            (true, false) => Effect::DenyRead,
            (false, true) => Effect::AllowWrite,
            (false, false) => Effect::DenyWrite,
        };
        match &self.specifier {
            Specifier::Path(pattern) => {
                let origin =
                    if pattern.names_contents { Origin::RuleOnFolder } else { Origin::RuleOnName };
                Some(Grant::Path(PathRule { path: pattern.literal.clone()?, effect, origin }))
            }
            Specifier::Domain(pattern, _) => {
                Some(Grant::Host { pattern: pattern.clone(), is_allowed })
            }
            _ => None,
        }
    }
}

fn domain_specifier(written: &str) -> Result<Specifier, Fault> {
    // Parse it as a URL's host, so that it is normalised like the host of a fetch.
    let url = reqwest::Url::parse(&format!("http://{written}/")).ok();
    let is_only_a_host =
        !written.contains(['/', '@']) && (!written.contains(':') || written.ends_with(']'));
    let host = url.as_ref().filter(|_| is_only_a_host).and_then(|url| url.host_str());
    let host = host.ok_or((
        "is not a host",
        "write example.com or *.example.com, with no scheme, port or path",
    ))?;
    let host = host.trim_end_matches('.');
    let regex = match host.strip_prefix("*.") {
        _ if host == "*" => wildcard(host, ".*")?,
        Some(parent) => Regex::new(&format!(r"^.+\.{}$", stars_as_regex(parent, "[^.]*")))
            .map_err(|_| MALFORMED)?,
        None => wildcard(host, "[^.]*")?,
    };
    Ok(Specifier::Domain(host.into(), regex))
}

fn wildcard(pattern: &str, star: &str) -> Result<Regex, Fault> {
    Regex::new(&format!("^{}$", stars_as_regex(pattern, star))).map_err(|_| MALFORMED)
}
