//! Reads the files of `berth plan`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::ask::Options;
use crate::answers::plan::Plan;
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
    let mut budget = input::Budget::of(input::MAX_MANIFESTS);
    for path in &filename {
        for file in input::files_in(path)? {
            refuse_unrendered(&file)?;
            plan.manifests.push((input::name_of(&file), budget.read_text(&file)?));
        }
    }
    plan.check()?;
    options.ask(|namespace| plan.in_namespace(namespace)).await
}

/// The files of a kustomization or a chart are not what would be applied.
fn refuse_unrendered(file: &Path) -> Result<()> {
    let renderer = match file.file_name().and_then(|name| name.to_str()) {
        Some("kustomization.yaml" | "kustomization.yml") => "kubectl kustomize",
        Some("Chart.yaml") => "helm template",
        _ => return Ok(()),
    };
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    bail!("{} must be rendered first: {renderer} {} | berth plan -f -", file.display(), folder.display())
}
