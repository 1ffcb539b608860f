//! `--show-prompt`: what would be sent on stdout, and what is to be said about it on stderr.

use super::{Invocation, print};
use crate::runtime::{self, Preview};
use crate::support::printable::one_line;

impl Invocation {
    pub(super) fn show_prompt(&self, codon: &str) -> anyhow::Result<()> {
        let data = self.data()?;
        let hank = self.obtain_hank(&data)?;
        let resumed = self.resumed(&data, &hank)?;
        let preview = runtime::preview(resumed.spec(&data, &hank), resumed.machine(), codon)?;
        if self.args.json {
            print::document(preview)?;
            return Ok(());
        }
        let Preview { codon, model, harness, opening } = preview;
        print::err(one_line(&format!("Codon {codon}: {model} on the {harness} harness")));
        if let Some(system) = opening.system {
            print::answer(&format!("===== System prompt =====\n{system}\n"));
        }
        print::answer(&format!("===== Prompt =====\n{}", opening.prompt));
        if !opening.tools.is_empty() {
            let names: Vec<_> = opening.tools.iter().map(|tool| &*tool.name).collect();
            print::err(format!("\nTools: {}. --json has their definitions.", names.join(", ")));
        }
        opening.notes.iter().for_each(print::err);
        Ok(())
    }
}
