//! The file behind `--config`: defaults at the top, and overrides under `classes`.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use crate::input::{self, Entry, Error, Tree};
use crate::manifest::Flag;
use crate::placement::model::{Headroom, Policies, Policy, Ratio};
use crate::text::{abridge, suggestion};

type Setter = fn(&mut Policy, &str) -> Result<(), String>;

const SETTINGS: [(&str, Setter); 10] = [
    ("headroom", |policy, text| headroom(text).map(|it| policy.headroom = it)),
    ("strategy", |policy, text| either(text, "pack", "spread").map(|it| policy.packs = it)),
    ("thinOvercommitRatio", |policy, text| factor(text).map(|it| policy.thin_overcommit = it)),
    ("multiplier", |policy, text| factor(text).map(|it| policy.multiplier = it)),
    ("lag", |policy, text| lag(text).map(|it| policy.lag = Some(it))),
    ("absentPodHold", |policy, text| duration(text).map(|it| policy.absent_pod_hold = it)),
    ("ignore", |policy, text| flag(text).map(|it| policy.ignored = it)),
    ("restoreOnSourceNode", |policy, text| flag(text).map(|it| policy.restores_in_place = Some(it))),
    ("local", |policy, text| flag(text).map(|it| policy.local = Some(it))),
    ("pool", |policy, text| {
        policy.pool = Some(text.into());
        Ok(())
    }),
];

pub fn load(path: Option<&Path>) -> anyhow::Result<Policies> {
    let Some(path) = path else { return Ok(Policies::default()) };
    parse(&input::read_text(path, input::MAX_CONFIG)?).map_err(|error| error.in_file(path))
}

pub fn parse(text: &str) -> Result<Policies, Error> {
    let documents: Vec<Tree> = serde_saphyr::from_multiple_with_options(text, input::Dialect::Config.options())
        .map_err(|error| input::yaml_error(&error, 1))?;
    let top: Vec<&Entry> = documents
        .iter()
        .map(|it| it.entries("the file", 1))
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .flatten()
        .collect();
    let (classes, defaults): (Vec<&Entry>, Vec<&Entry>) = top.into_iter().partition(|entry| entry.key == "classes");
    let mut policies = Policies::default();
    for entry in defaults {
        if matches!(&*entry.key, "pool" | "local") {
            let message = format!("{}: this belongs to a class, under `classes`", entry.key);
            return Err(Error { line: entry.line, message });
        }
        apply(entry, &mut policies.default, "")?;
    }
    for section in classes {
        for class in section.value.entries("classes", section.line)? {
            let (mut policy, path) = (policies.default.clone(), format!("classes.{}", abridge(&class.key, 253)));
            for entry in class.value.entries(&path, class.line)? {
                apply(entry, &mut policy, &format!("{path}."))?;
            }
            policies.classes.insert(class.key.as_str().into(), policy);
        }
    }
    Ok(policies)
}

fn headroom(text: &str) -> Result<Headroom, String> {
    let Some(percent) = text.strip_suffix('%') else {
        return crate::quantity::parse(text)
            .map(Headroom::Bytes)
            .map_err(|error| format!("{error}, nor a share such as 5%"));
    };
    let percent = percent.trim().parse::<f64>().ok().filter(|percent| (0.0..100.0).contains(percent));
    percent
        .map(|it| Headroom::Share(Ratio::new(it / 100.0)))
        .ok_or_else(|| format!("{text:?} is not a share from 0% to below 100%"))
}

fn either(text: &str, yes: &str, no: &str) -> Result<bool, String> {
    match text.to_lowercase() {
        word if word == yes || word == no => Ok(word == yes),
        _ => Err(format!("{text:?} is neither {yes} nor {no}{}", suggestion(text, [yes, no]))),
    }
}

fn flag(text: &str) -> Result<bool, String> {
    Flag::parse(text).map_or_else(|| either(text, "true", "false"), |flag| Ok(flag.0))
}

fn factor(text: &str) -> Result<Ratio, String> {
    let factor = text.parse::<f64>().ok().filter(|factor| (1.0..=1000.0).contains(factor));
    factor.map(Ratio::new).ok_or_else(|| format!("{text:?} is not a number from 1 to 1000"))
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed = if text == "0" { Some(jiff::SignedDuration::ZERO) } else { text.parse().ok() };
    parsed
        .and_then(|it| Duration::try_from(it).ok())
        .ok_or_else(|| format!("{text:?} is not a duration such as 90s, 15m or 1h30m"))
}

fn lag(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|lag| !lag.is_zero())
        .ok_or_else(|| "no driver reports without delay; give 1s or more".into())
}

fn apply(entry: &Entry, policy: &mut Policy, prefix: &str) -> Result<(), Error> {
    let fail =
        |why: String| Error { line: entry.line, message: format!("{prefix}{}: {why}", abridge(&entry.key, 100)) };
    let Some((_, set)) = SETTINGS.iter().find(|(name, _)| *name == entry.key) else {
        let known = || SETTINGS.iter().map(|(name, _)| *name).chain(prefix.is_empty().then_some("classes"));
        let hint = Some(suggestion(&entry.key, known())).filter(|hint| !hint.is_empty());
        return Err(fail(format!(
            "unknown key{}",
            hint.unwrap_or_else(|| format!("; the keys are {}", Vec::from_iter(known()).join(", ")))
        )));
    };
    match &entry.value {
        Tree::Other(Value::Null) => Ok(()),
        Tree::Other(Value::String(text)) => set(policy, abridge(text.trim(), 253).as_str()).map_err(fail),
        Tree::Other(scalar @ (Value::Number(_) | Value::Bool(_))) => set(policy, &scalar.to_string()).map_err(fail),
        _ => Err(fail("must be a single value".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_inherit_the_defaults_wherever_they_stand() {
        let policies =
            parse("classes:\n  fast: {headroom: 5%, pool: nvme}\n  bare:\nheadroom: 1e9\nabsentPodHold: 1h30m\n")
                .unwrap();
        let fast = policies.of(&"fast".into());
        assert_eq!(fast.headroom.of(1000), 50);
        assert_eq!(fast.absent_pod_hold, Duration::from_secs(5400));
        assert_eq!(policies.of(&"bare".into()).headroom, Headroom::Bytes(1_000_000_000));
    }

    #[test]
    fn an_empty_file_changes_nothing() {
        for text in ["", "# nothing\n", "---\n", "{}", "classes: {}\nlag:\n"] {
            assert_eq!(parse(text), Ok(Policies::default()), "{text:?}");
        }
    }

    #[test]
    fn an_error_names_the_line_and_the_key() {
        for (text, expected) in [
            (
                "lag: 1s\nclasses:\n  fast:\n    headrom: 1Gi\n",
                "line 4: classes.fast.headrom: unknown key; did you mean \"headroom\"?",
            ),
            ("\nstrategy: packing", "line 2: strategy: \"packing\" is neither pack nor spread; did you mean \"pack\"?"),
            ("lag: 30", "line 1: lag: \"30\" is not a duration such as 90s, 15m or 1h30m"),
            ("multiplier: 0.5", "line 1: multiplier: \"0.5\" is not a number from 1 to 1000"),
            ("headroom: 100%", "line 1: headroom: \"100%\" is not a share from 0% to below 100%"),
            ("ignore: [a]", "line 1: ignore: must be a single value"),
            ("classes: [a]", "line 1: classes must be a map of keys to values"),
        ] {
            assert_eq!(parse(text).unwrap_err().to_string(), expected);
        }
        assert_eq!(parse("lag: 1s\nlag: 2s\n").unwrap_err().line, 2);
    }
}
