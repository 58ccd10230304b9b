//! Checks the manual against the product, as far as that needs no cluster. `tests/clusters`
//! runs its commands.

use std::{collections::BTreeMap, fs};

use tolvo_gateway::Config;
use tolvo_tests::{Page, Site, repository};

use crate::tolvo_cli;

/// The configuration sections that an example may refer to without showing them.
const IMPLIED_SECTIONS: [(&str, &str); 4] = [
    ("[auth.issuers.campus]", "url = 'https://login.example.org'\naudience = 'tolvo'"),
    ("[clusters.dgx]", "kind = 'slurm'\nssh = { host = 'dgx.example.org', user = 'gateway' }"),
    ("[clusters.devcloud]", "kind = 'pbs'\nssh = { host = 'pbs.example.org', user = 'gateway' }"),
    ("[clusters.eks]", "kind = 'kubernetes'"),
];

fn blocks_in(language: &str) -> Vec<String> {
    let blocks: Vec<String> = Page::all().iter().flat_map(|page| page.blocks_in(language)).collect();
    assert!(!blocks.is_empty(), "no page has {language}");
    blocks
}

#[test]
fn every_configuration_loads() {
    let site = Site::with_configuration("");
    for file in ["id_ed25519", "known_hosts", "partner.token", "cert.pem", "key.pem"] {
        fs::write(site.directory().join(file), "unread").unwrap();
    }
    for mut example in blocks_in("toml") {
        for (header, keys) in IMPLIED_SECTIONS {
            if !example.contains(header) {
                example += &format!("{header}\n{keys}\n");
            }
        }
        fs::write(site.config_file(), &example).unwrap();
        Config::load(&site.config_file()).unwrap_or_else(|error| panic!("{error}\n{example}"));
    }
}

#[tokio::test]
async fn every_job_file_converts_with_no_warning() {
    let site = Site::with_configuration("");
    for example in [blocks_in("json"), blocks_in("yaml")].concat() {
        // `convert` has no gateway to upload a directory to.
        let example = example.replace("upload: .\n", "");
        let converted = tolvo_cli(&site).run_with_input(&["convert", "-"], example.as_bytes()).await;
        assert!(converted.expect(0).contains("command:"), "{converted:?}");
        assert!(converted.stderr.is_empty(), "{converted:?}");
    }
}

#[tokio::test]
async fn every_command_and_flag_in_the_manual_exists() {
    let site = Site::with_configuration("");
    let mut help_texts = BTreeMap::new();
    let quotes: Vec<String> = Page::all().into_iter().flat_map(|page| page.code_spans).collect();
    for line in quotes.iter().filter_map(|quote| quote.strip_prefix("tolvo ")) {
        let words: Vec<&str> = line.split(' ').take_while(|word| *word != "--").collect();
        let depth =
            if ["admin", "secret", "storage", "token"].contains(&words[0]) { words.len().min(2) } else { 1 };
        let help_command = [&["help"], &words[..depth]].concat();
        if !help_texts.contains_key(&help_command) {
            help_texts.insert(help_command.clone(), tolvo_cli(&site).run(&help_command).await.expect(0));
        }
        for flag in words.iter().filter(|word| word.starts_with('-')) {
            assert!(
                help_texts[&help_command].split([' ', ',', ']', '\n']).any(|word| word == *flag),
                "tolvo {line}"
            );
        }
    }
    assert!(help_texts.len() > 30, "{:?}", help_texts.keys());
}

#[test]
fn every_link_and_path_in_the_manual_exists() {
    let anchor = |heading: &String| {
        heading
            .to_lowercase()
            .replace(' ', "-")
            .replace(|character: char| !character.is_alphanumeric() && character != '-', "")
    };
    for page in Page::all() {
        for link in page.links.iter().filter(|link| !link.starts_with("https://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let exists = match fragment {
                "" => file.exists(),
                _ => Page::read(file).headings.iter().any(|heading| anchor(heading) == fragment),
            };
            assert!(exists, "{link} in {}", page.path.display());
        }
        for path in page.code_spans.iter().filter_map(|quote| quote.split(' ').next()) {
            let is_repository_path =
                ["libs/", "services/", "tests/", "deploy/"].iter().any(|prefix| path.starts_with(prefix));
            assert!(
                !is_repository_path || repository().join(path).exists(),
                "{path} in {}",
                page.path.display()
            );
        }
    }
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read("README.md");
    for page in Page::all().into_iter().filter(|page| page.path != readme.path) {
        assert!(readme.links.iter().any(|link| page.path.ends_with(link)), "{}", page.path.display());
    }
}
