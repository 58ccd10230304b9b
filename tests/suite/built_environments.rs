//! Environments that are built from `requirements` and `setup`, with real Python and pip.

use std::fs;

use tolvo_tests::{Site, write_wheel};

use crate::{logged_in_cli, site};

fn count_builds(site: &Site) -> usize {
    fs::read_to_string(site.directory().join("builds")).unwrap_or_default().lines().count()
}

#[tokio::test]
async fn fifty_tasks_and_later_jobs_share_one_build_until_its_content_changes() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada").with_working_directory(site.directory());
    let code = site.create_directory("code", &[("main.py", "import greeter; print(greeter.GREETING)")]);
    let requirements = format!("--no-index\n./{}\n", write_wheel(&code));
    fs::write(site.directory().join("requirements.txt"), &requirements).unwrap();
    let run = async |flags: &[&str]| {
        let common = [
            "run",
            "--upload",
            "code",
            "--requirements",
            "requirements.txt",
            "--setup",
            "echo built >> ~/builds",
        ];
        tolvo.run(&[&common, flags, &["--", "python", "main.py"]].concat()).await.expect(0)
    };

    run(&["--array", "1-50"]).await;
    assert_eq!(count_builds(&site), 1);

    // PowerShell saves the output of `pip freeze` like this.
    let utf16 = format!("\u{feff}{}", requirements.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<_>>();
    fs::write(site.directory().join("requirements.txt"), utf16).unwrap();
    site.create_directory("code", &[("main.py", "import greeter; print(greeter.GREETING, 'again')")]);
    assert_eq!((run(&[]).await.as_str(), count_builds(&site)), ("hello again\n", 1));

    fs::write(site.directory().join("requirements.txt"), format!("{requirements}greeter==1.0\n")).unwrap();
    run(&[]).await;
    assert_eq!(count_builds(&site), 2);
}
