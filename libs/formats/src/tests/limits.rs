//! The limits on the size of a file and on the number of its errors.

use super::*;

#[test]
fn input_over_a_limit_is_rejected_with_the_name_of_the_limit() {
    let billion_laughs: String = (1..30)
        .map(|index| format!("a{index}: &a{index} [{}]\n", format!("*a{},", index - 1).repeat(9)))
        .collect();
    for (content, limit) in [
        (format!("#!/bin/sh\n{}", "true\n".repeat(210_000)), "1 MiB"),
        (format!("env: {}", "[".repeat(100_000)), "32 levels"),
        (format!("a0: &a0 x\n{billion_laughs}"), "50000 values"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a,".repeat(900)), "2 MiB of text"),
        (format!("command: [{}]", "a,".repeat(60_000)), "50000 values"),
    ] {
        assert_messages(&read(&content).unwrap_err(), &[&format!("over the limit of {limit}")]);
    }
    assert!(read(&format!("#!/bin/sh\n{}", "a".repeat((1 << 20) - 10))).is_ok());
}

#[test]
fn a_file_may_be_as_large_as_the_limit() {
    let of_size = |bytes: usize| crate::decode(&vec![b'a'; bytes]).is_ok();
    assert_eq!([of_size(1 << 20), of_size((1 << 20) + 1)], [true, false]);
    assert!(read(&sbatch(&["--hold"; 999].join("\n"))).is_ok());
    assert_messages(
        &errors(&sbatch(&["--hold"; 1001].join("\n"))),
        &["line 1002: the script is over the limit of 1000"],
    );
}

#[test]
fn each_yaml_limit_has_its_own_error() {
    for (content, limit) in [
        (format!("env: {}{}", "[".repeat(40), "]".repeat(40)), "32 levels"),
        (format!("a: &a x\nb: [{}]", "*a,".repeat(1001)), "1000 aliases"),
        ("command: [a]\n---\n".repeat(101), "100 documents"),
    ] {
        assert_messages(&errors(&content), &[&format!("over the limit of {limit}")]);
    }
}

#[test]
fn errors_and_warnings_are_bounded_in_number_and_length() {
    assert_eq!(errors(&sbatch(&["--qoss"; 60].join("\n"))).len(), 50);
    assert_messages(&errors(&sbatch(&"--own ".repeat(101))), &["over the limit of 100 options of plugins"]);
    let many = warnings(&format!("#SBATCH -c1\ntrue\n{}", "#SBATCH -c2\n".repeat(150)));
    assert_eq!((many.len(), &*many[100]), (101, "there are over 100 warnings; the rest are not listed"));
    let long = &errors(&sbatch(&"é".repeat(1000)))[0];
    assert!(long.ends_with("é…") && long.len() < 520, "{long}");
}
