//! Whole files, through [`Import`].

mod limits;
mod manifests;
mod native;
mod pbs;
mod pods;
mod properties;
mod retargeting;
mod scripts;
mod slurm;
mod specs;
mod streams;

use serde_json::{Value, json};

use crate::{Import, Imported};

fn read(content: &str) -> Result<Imported, Vec<String>> {
    read_with(Import { content, ..Import::default() })
}

fn read_with(import: Import) -> Result<Imported, Vec<String>> {
    import.read(|_| Vec::new()).map_err(|errors| errors.iter().map(ToString::to_string).collect())
}

#[track_caller]
fn spec(content: &str) -> Value {
    json!(read(content).unwrap().spec)
}

#[track_caller]
fn warnings(content: &str) -> Vec<String> {
    read(content).unwrap().warnings.iter().map(ToString::to_string).collect()
}

/// None if it is valid.
fn errors(content: &str) -> Vec<String> {
    read(content).err().unwrap_or_default()
}

fn sbatch(directives: &str) -> String {
    format!("#!/bin/bash\n#SBATCH {}\ntrue\n", directives.replace('\n', "\n#SBATCH "))
}

fn qsub(directives: &str) -> String {
    format!("#PBS {}\ntrue\n", directives.replace('\n', "\n#PBS "))
}

/// `container` begins on line 9, and `pod` follows it.
fn job(container: &str, pod: &str) -> String {
    let indented = |text: &str, by: usize| {
        text.lines().map(|line| format!("{}{line}\n", " ".repeat(by))).collect::<String>()
    };
    let head = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: a}\nspec:\n  template:\n    spec:\n      containers:\n      - image: busybox\n";
    format!("{head}{}{}", indented(container, 8), indented(pod, 6))
}

fn with_native(native: Value) -> String {
    json!({"command": ["true"], "native": native}).to_string()
}

/// Each text must hold its phrase, and there must be no more of either.
#[track_caller]
fn assert_say(texts: &[String], phrases: &[&str]) {
    assert!(
        texts.len() == phrases.len() && texts.iter().zip(phrases).all(|(text, phrase)| text.contains(phrase)),
        "{texts:#?}"
    );
}
