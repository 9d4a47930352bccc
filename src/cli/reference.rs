//! Keeps the end of docs/reference.md the same as the commands' own help. `BERTH_UPDATE=1` rewrites it.

use std::fmt::Write;

use clap::{Arg, Command, CommandFactory};
use itertools::Itertools;

use super::Cli;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");
const MARKER: &str = "<!-- Made from the flags: BERTH_UPDATE=1 cargo test --lib reference -->\n";

fn row(flag: &Arg) -> String {
    let mut usage = Vec::from_iter(flag.get_short().map(|short| format!("-{short},")));
    usage.extend(flag.get_long().map(|long| format!("--{long}")));
    let mut meaning = flag.get_help().map(ToString::to_string).unwrap_or_default();
    if flag.get_action().takes_values() {
        let choices = flag.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).join("|");
        let names = flag.get_value_names().into_iter().flatten().join(" ");
        usage.push(if choices.is_empty() { names } else { choices });
        for default in flag.get_default_values().iter().filter(|default| !default.is_empty()) {
            write!(meaning, " [default: {}]", default.display()).unwrap();
        }
    }
    if let Some(variable) = flag.get_env() {
        write!(meaning, " [`{}`]", variable.display()).unwrap();
    }
    format!("| `{}` | {} |\n", usage.join(" ").replace('|', "\\|"), meaning.replace('|', "\\|"))
}

fn rows(command: &Command) -> Vec<String> {
    command.get_arguments().filter(|flag| flag.get_id() != "help" && !flag.is_hide_set()).map(row).collect()
}

fn table(rows: &[String]) -> String {
    if rows.is_empty() { String::new() } else { format!("\n| Argument | Meaning |\n|---|---|\n{}", rows.concat()) }
}

fn generated() -> String {
    let mut cli = Cli::command();
    cli.build();
    let common = rows(cli.find_subcommand("snapshot").unwrap());
    let mut text = format!(
        "\n## Common flags\n\nA name in brackets is a variable that can stand for the flag.\n{}",
        table(&common)
    );
    for command in cli.get_subcommands().filter(|command| command.get_name() != "help") {
        let (shared, own): (Vec<_>, Vec<_>) = rows(command).into_iter().partition(|row| common.contains(row));
        let names = shared.iter().filter_map(|row| row.split(['`', ' ']).find(|word| word.starts_with("--")));
        let also = match shared.len() {
            0 => String::new(),
            all if all == common.len() => " It takes the [common flags](#common-flags).".into(),
            _ => format!(" Of the [common flags](#common-flags) it takes `{}`.", names.format("`, `")),
        };
        let (name, about) = (command.get_name(), command.get_about().unwrap());
        write!(text, "\n## berth {name}\n\n{about}.{also}\n{}", table(&own)).unwrap();
    }
    text
}

#[test]
fn the_reference_has_every_flag_as_its_help_does() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (by_hand, _) = page.split_once(MARKER).unwrap();
    let expected = format!("{by_hand}{MARKER}{}", generated());
    if std::env::var_os("BERTH_UPDATE").is_some() {
        std::fs::write(PAGE, &expected).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).unwrap() == expected, "docs/reference.md is out of date. {MARKER}");
}
