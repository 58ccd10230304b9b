//! The names of the output files of batch jobs.

use tolvo_model::ClusterKind::{self, Pbs, Slurm};

use super::*;
use crate::streams::{PathPattern, PathSegment, Streams};

fn render(pattern: Option<PathPattern>) -> String {
    let text = |piece| match piece {
        PathSegment::Text(text) | PathSegment::UnlessDirectory(text) => text,
        other => format!("<{other:?}>"),
    };
    pattern.into_iter().flatten().take_while(|piece| *piece != PathSegment::InDirectory).map(text).collect()
}

/// Returns the names of the job's output file and error file.
fn files(content: &str, kind: ClusterKind, index: Option<u32>) -> [String; 2] {
    let streams = Streams::of(&read(content).unwrap().spec, kind, index);
    [streams.output, streams.error].map(render)
}

#[test]
fn slurm_output_files_are_named_as_by_sbatch() {
    for (directives, index, expected) in [
        ("-c1", None, ["slurm-<Number(0)>.out", ""]),
        ("-c1", Some(3), ["slurm-<ArrayId(0)>_3.out", ""]),
        ("-o a -e a", None, ["a", ""]),
        ("-o %u.%N.%2r -e %s.%3t.%n.%A", None, ["<User>.<Host>.<Restarts(2)>", "batch.000.0.<Number(0)>"]),
        ("-o %3a -e %99J", Some(3), ["003", "<Number(10)>"]),
        ("-o %a", None, ["4294967294", ""]),
    ] {
        assert_eq!(files(&sbatch(directives), Slurm, index), expected, "{directives}");
    }
    let of = |directives| Streams::of(&read(&sbatch(directives)).unwrap().spec, Slurm, None);
    assert_eq!([of("--open-mode=append").append, of("--open-mode=truncate").append], [true, false]);
    assert_eq!(render(of("-i in").input), "in");
}

#[test]
fn pbs_output_files_are_named_as_by_qsub() {
    for (directives, expected) in [
        ("-h", ["<Name>.o<Number(0)>", "<Name>.e<Number(0)>"]),
        ("-j oe -o a -e b", ["a", ""]),
        ("-j eo -o a -e b", ["b", ""]),
        ("-o host:~/a -e a/b:c", ["<Home>/a", "a/b:c"]),
        ("-o ${PBS_JOBNAME}.$USER -e $OTHER", ["<Name>.<User>", "$OTHER"]),
    ] {
        assert_eq!(files(&qsub(directives), Pbs, None), expected, "{directives}");
    }
}

#[test]
fn no_two_tasks_of_a_pbs_array_share_a_file() {
    let task = Some(3);
    let output_file = |path: &str| {
        let spec = json!({"imported_from": "pbs", "native": {"pbs": {"output": path}}});
        render(Streams::of(&serde_json::from_value(spec).unwrap(), Pbs, task).output)
    };
    assert_eq!(
        ["", "run.log", "run.^array_index^.log", "run.$PBS_ARRAYID"].map(output_file),
        ["<Name>.o<ArrayId(0)>-3", "run.log-3", "run.3.log", "run.3"]
    );
}

#[test]
fn a_job_that_was_not_imported_has_only_its_log() {
    for kind in [Slurm, Pbs, ClusterKind::Kubernetes] {
        assert_eq!(files("command: [a]", kind, None), ["", ""]);
    }
}
