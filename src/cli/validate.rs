//! `--validate`.

use anyhow::anyhow;
use serde_json::json;

use super::hank_source::{self, Hank};
use super::{Invocation, plan_text, print};
use crate::hank::config::Problems;
use crate::store::{Data, ExecutionRequest};

impl Invocation {
    pub(super) fn validate(&self) -> anyhow::Result<()> {
        let checked = self.find_and_validate();
        self.annotate(checked.as_deref());
        if self.args.json {
            print_verdict(&checked)?;
        }
        checked.map(drop)
    }

    /// Returns the hank's warnings.
    fn find_and_validate(&self) -> anyhow::Result<Vec<String>> {
        let data = self.data()?;
        let hank = self.obtain_hank(&data)?;
        match self.args.execution {
            Some(_) => self.resumed(&data, &hank)?.validate_hank(&hank, &data),
            None => {
                self.args.check_queue(&self.args).and_then(|()| self.validate_hank(&hank, &data))
            }
        }
    }

    fn validate_hank(&self, hank: &Hank, data: &Data) -> anyhow::Result<Vec<String>> {
        print::out("Calculating data signature for validation...\n");
        let (spec, machine) = (self.spec(data, hank), self.machine());
        let mut loaded = spec.load(machine, spec.access());
        // With no data named, it is the hank that is checked and not the folder around it.
        if let (Ok(loaded), None, None) = (&mut loaded, &self.args.data, &self.args.execution) {
            loaded.workspace = None;
        }
        // An invalid hank gets the same heading. Its own files are then unknown, so the signature
        // may include them.
        let request = spec.execution_request(machine, loaded.as_ref().ok());
        let signature = request
            .as_ref()
            .map_err(|error| anyhow!("{error:#}"))
            .and_then(ExecutionRequest::signature);
        if let (Ok(request), Ok(signature)) = (&request, &signature) {
            let managed = || request.managed_root.join(format!("validation-{signature:.6}"));
            let execution = request.directory.clone().unwrap_or_else(managed);
            print::out(plan_text::validating(&spec.hank.file, request.data.path(), &execution));
        }
        let loaded = loaded?;
        signature?;
        spec.check(machine, &loaded)?;
        hank_source::describe_remote(hank, &loaded);
        self.describe_kept(&loaded.settings).into_iter().for_each(print::out);
        print::out(plan_text::valid(
            &loaded,
            spec.access(),
            spec.hank.argument(),
            &self.cwd,
            print::width(),
        ));
        Ok(loaded.warnings)
    }
}

/// `--validate --json`. `checked` is the hank's warnings, or what is wrong with it.
fn print_verdict(checked: &anyhow::Result<Vec<String>>) -> anyhow::Result<()> {
    let problems = match checked {
        Ok(_) => json!([]),
        Err(error) => match error.downcast_ref::<Problems>() {
            Some(problems) => json!(problems.located()),
            None => json!([{"message": format!("{error:#}")}]),
        },
    };
    let warnings = checked.as_deref().unwrap_or_default();
    print::document(json!({"valid": checked.is_ok(), "problems": problems, "warnings": warnings}))
}
