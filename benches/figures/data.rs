//! What it costs to notice changes to the data, and to keep commands from making any.

use std::fs;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use serde_json::{Value, json};

use crate::median;
use crate::project::{Project, Usage, codon};
use crate::provider::{Server, reply};

const ROUNDS: usize = 3;
const MORE_CODONS: usize = 10;

pub fn measure() {
    println!("{:34}first start   next start   each step   memory", "");
    for (name, files, bytes) in
        [("1 GB in 100 files", 100, 10_000_000), ("100,000 files of 1 KB", 100_000, 1000)]
    {
        let project = Project::new();
        let mut content = vec![0; bytes];
        fastrand::Rng::with_seed(1).fill(&mut content);
        (0..files)
            .for_each(|number| project.write(format!("data/{}/{number}", number / 100), &content));
        // The hashes of files that were written a moment ago are not remembered.
        std::thread::sleep(Duration::from_secs(3));
        for may_mount in [true, false] {
            let rounds: Vec<_> = (0..ROUNDS).map(|_| round(&project, may_mount)).collect();
            let [first, next, longer] =
                [0, 1, 2].map(|run| median(rounds.iter().map(|round| round[run].seconds)));
            let step = (longer - next) / MORE_CODONS as f64;
            let memory = median(rounds.iter().map(|round| round[1].megabytes));
            let meta = fs::read(project.path("exec/.hankweave/execution-meta.json")).unwrap();
            let meta: Value = serde_json::from_slice(&meta).unwrap();
            let way = meta["dataProtection"].as_str().unwrap();
            println!("{name:24}{way:10}{first:9.2} s{next:11.2} s{step:10.2} s{memory:6.0} MB");
        }
    }
}

/// A new execution of one codon; a resume with one more; and one with many more.
fn round(project: &Project, may_mount: bool) -> [Usage; 3] {
    let _ = fs::remove_dir_all(project.path("exec"));
    [1, 2, 3 + MORE_CODONS].map(|count| {
        rustix::fs::sync();
        let server = Server::start([reply().text("Done.").forever()]);
        let codons = (0..count).map(|number| codon(&format!("job{number}"), json!({})));
        let mut command = project.hankweave(&server, codons.collect());
        if !may_mount {
            // An ordinary user cannot give the right up, and does not have it.
            let give_up = || Ok(_ = remove_capability_from_bounding_set(CapabilitySet::SYS_ADMIN));
            // SAFETY: it makes one system call.
            unsafe { command.pre_exec(give_up) };
        }
        project.measure(&mut command)
    })
}
