//! `xla-aot flags`.

use super::output::write_result;
use crate::options::{FLAGS, Flag, Flags, ignored_flags};
use anyhow::Result;
use serde_json::{Value, json};

const FORMAT_VERSION: u32 = 1;

/// List the XLA flags that have an effect, with their status and default
///
/// They may be given to any command that compiles, or in XLA_FLAGS; the command line wins. A stable flag is deprecated,
/// with a dated warning, for six months before it goes. An experimental one may change in any release.
#[derive(Debug, clap::Args)]
pub struct ListFlags {
    /// Also list XLA's other flags, which are accepted and ignored
    #[arg(long)]
    all: bool,

    /// Print JSON, which always has the ignored flags too
    #[arg(long)]
    json: bool,
}

impl ListFlags {
    pub fn run(self) -> Result<()> {
        let defaults = Flags::default();
        let mut text = String::new();
        if self.json {
            let flags: Vec<Value> = FLAGS.iter().map(|flag| as_json(flag, &defaults)).collect();
            let all =
                json!({"format_version": FORMAT_VERSION, "flags": flags, "ignored": Vec::from_iter(ignored_flags())});
            return write_result(None, format!("{all:#}\n").as_bytes());
        }
        for group in FLAGS.chunk_by(|a, b| a.group == b.group) {
            text += &format!("{}:\n", group[0].group.heading());
            text.extend(group.iter().map(|flag| as_text(flag, &defaults)));
            text += "\n";
        }
        if self.all {
            text += "XLA flags that are accepted and ignored:\n";
            text.extend(ignored_flags().map(|name| format!("  --{name}\n")));
        } else {
            text += &format!(
                "{} more of XLA's flags are accepted and ignored; --all lists them.\n",
                ignored_flags().count()
            );
        }
        write_result(None, text.as_bytes())
    }
}

fn as_text(flag: &Flag, defaults: &Flags) -> String {
    let mut facts = vec![flag.status.notice().unwrap_or_else(|| flag.status.word().into())];
    facts.extend(Some(flag.value(defaults)).filter(|value| !value.is_empty()).map(|value| format!("default {value}")));
    facts.extend(flag.aliases.iter().map(|alias| format!("also --{alias}")));
    format!("  --{}={}  ({})\n      {}\n", flag.name, flag.value_name, facts.join("; "), flag.help())
}

fn as_json(flag: &Flag, defaults: &Flags) -> Value {
    json!({
        "name": flag.name,
        "aliases": flag.aliases,
        "type": flag.value_name.to_lowercase(),
        "default": flag.value(defaults),
        "status": flag.status.word(),
        "help": flag.help(),
    })
}
