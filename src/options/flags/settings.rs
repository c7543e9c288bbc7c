//! Flags as they were given, and the options of the command line that give them.

use super::{FLAGS, Flag, Flags, NOTE, ignored_flags};
use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Command};
use std::collections::BTreeSet;

/// Names and values in their order. A bare flag has no value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FlagSettings(pub(crate) Vec<(String, Option<String>)>);

impl FlagSettings {
    /// The last setting of a flag wins. Flags that mean nothing here are passed over.
    pub fn apply(&self, flags: &mut Flags) -> Result<()> {
        let mut meant = self.0.iter().filter(|(name, _)| !is_ignored(name));
        meant.try_for_each(|(name, value)| flags.set(name, value.as_deref()))
    }

    /// Says once which of these flags mean nothing here.
    pub fn note_ignored(all: &[&Self]) {
        let names = all.iter().flat_map(|settings| &settings.0).map(|(name, _)| name);
        let ignored: BTreeSet<String> = names.filter(|name| is_ignored(name)).map(|name| format!("--{name}")).collect();
        if !ignored.is_empty() {
            log::warn!(target: NOTE, "ignoring XLA flags that have no effect here: {}", Vec::from_iter(ignored).join(", "));
        }
    }
}

fn is_ignored(name: &str) -> bool {
    ignored_flags().any(|ignored| ignored == name)
}

fn option(flag: &Flag, defaults: &Flags) -> Arg {
    let default = Some(flag.value(defaults)).filter(|value| !value.is_empty());
    let default = default.map_or_else(String::new, |value| format!(" [default: {value}]"));
    let option = Arg::new(flag.name)
        .long(flag.name)
        .visible_aliases(flag.aliases)
        .action(ArgAction::Append)
        .value_name(flag.value_name)
        .help(format!("{} [{}]{default}", flag.help(), flag.status.word()))
        .help_heading(flag.group.heading())
        .hide_short_help(true);
    if flag.is_boolean() { may_be_bare(option) } else { option.allow_negative_numbers(true) }
}

fn may_be_bare(option: Arg) -> Arg {
    option.num_args(0..=1).require_equals(true).default_missing_value("true")
}

impl clap::Args for FlagSettings {
    fn augment_args(command: Command) -> Command {
        let defaults = Flags::default();
        let ignored = |name: &'static str| may_be_bare(Arg::new(name).long(name).action(ArgAction::Append).hide(true));
        command.args(FLAGS.iter().map(|flag| option(flag, &defaults))).args(ignored_flags().map(ignored))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for FlagSettings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for name in FLAGS.iter().map(|flag| flag.name).chain(ignored_flags()) {
            let (positions, values) = (matches.indices_of(name), matches.get_many::<String>(name));
            let uses = positions.into_iter().flatten().zip(values.into_iter().flatten());
            given.extend(uses.map(|(position, value)| (position, (name.to_owned(), Some(value.clone())))));
        }
        given.sort();
        Ok(Self(given.into_iter().map(|(_, setting)| setting).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
