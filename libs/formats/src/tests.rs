//! Tests that read whole files through [`Import`], and their helpers.

mod layouts;
mod limits;
mod manifests;
mod native;
mod operators;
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

/// Returns no errors if the file is valid.
fn errors(content: &str) -> Vec<String> {
    read(content).err().unwrap_or_default()
}

fn sbatch(directives: &str) -> String {
    format!("#!/bin/bash\n#SBATCH {}\ntrue\n", directives.replace('\n', "\n#SBATCH "))
}

fn qsub(directives: &str) -> String {
    format!("#PBS {}\ntrue\n", directives.replace('\n', "\n#PBS "))
}

/// Returns a Job with extra fields for its container, which begin on line 9, and for its pod, which follow them.
fn job_manifest(container: &str, pod: &str) -> String {
    let indented = |text: &str, by: usize| {
        text.lines().map(|line| format!("{}{line}\n", " ".repeat(by))).collect::<String>()
    };
    let head = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: a}\nspec:\n  template:\n    spec:\n      containers:\n      - image: busybox\n";
    format!("{head}{}{}", indented(container, 8), indented(pod, 6))
}

fn spec_with_native(native: Value) -> String {
    json!({"command": ["true"], "native": native}).to_string()
}

/// Asserts that there is one message for each phrase, and that each message contains its phrase.
#[track_caller]
fn assert_messages(messages: &[String], phrases: &[&str]) {
    assert!(
        messages.len() == phrases.len()
            && messages.iter().zip(phrases).all(|(message, phrase)| message.contains(phrase)),
        "{messages:#?}"
    );
}
