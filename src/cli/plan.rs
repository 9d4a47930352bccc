//! Reads the files of `berth plan`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::ask::Options;
use crate::answers::plan::{MAX_MANIFEST_BYTES, Plan};
use crate::input;

#[derive(clap::Args)]
pub struct Args {
    /// Manifests to apply: a file, a folder or standard input ("-") [may be repeated]
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,

    #[command(flatten)]
    plan: Plan,

    #[command(flatten)]
    options: Options,
}

pub async fn run(Args { filename, mut plan, options }: Args) -> Result<bool> {
    let readers = filename.iter().chain(options.files()).filter(|path| input::is_stdin(path)).count();
    ensure!(readers <= 1, "only one of -f, --from and --config can read standard input");
    let mut budget = input::Budget::of(MAX_MANIFEST_BYTES);
    for path in &filename {
        for file in input::files_in(path)? {
            plan.manifests.push((input::name_of(&file), budget.read_text(&file)?));
        }
    }
    plan.check()?;
    options.ask(|namespace| plan.in_namespace(namespace)).await
}
