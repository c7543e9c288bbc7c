//! examples/gpt2, built by its own Makefile from the small model in testdata/gpt2.
#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, lacks, testdata};
use std::collections::BTreeMap;
use std::fs;

#[test]
fn the_example_generates_the_tokens_that_jax_does() {
    if lacks(&["make"]) {
        return;
    }
    let sandbox = Sandbox::with(&[]);
    sandbox.copy_from_repository(&["examples/gpt2", "rules"]);
    fs::create_dir(sandbox.path("examples/gpt2/build")).unwrap();
    for file in ["prefill.jax", "decode.jax", "model.safetensors"] {
        let (from, to) = (testdata(&format!("gpt2/{file}")), sandbox.path(&format!("examples/gpt2/build/{file}")));
        fs::copy(from, to).unwrap();
    }
    // The modules are there already, so Python has nothing to do.
    let make = r#"make -C examples/gpt2 XLA_AOT="$0" PYTHON=true LONGEST_PROMPT=40 CFLAGS='-Wall -Wextra -Werror'"#;
    sandbox.shell(make).succeeds();

    let generate = |prompt: &str, count: usize| {
        let arguments = [&testdata("gpt2/vocabulary.bin"), prompt, &count.to_string()];
        Outcome::of(sandbox.command("examples/gpt2/build/generate").args(arguments))
    };
    let cases: BTreeMap<String, Vec<u8>> =
        serde_json::from_slice(&fs::read(testdata("gpt2/following.json")).unwrap()).unwrap();
    assert_eq!(cases.len(), 3);
    for (prompt, following) in cases {
        let outcome = generate(&prompt, following.len());
        let tokens: String = prompt.bytes().chain(following).map(|token| format!(" {token}")).collect();
        assert!(outcome.status == Some(0) && outcome.stdout.ends_with(&format!("\ntokens:{tokens}\n")), "{outcome:#?}");
    }
    generate(&"x".repeat(41), 2).fails(1, "the prompt is too long");
}
