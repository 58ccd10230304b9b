//! Mail, through a stand-in for a relay that turns its first caller away.

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    time::timeout,
};
use tolvo_tests::{DEADLINE, Site, merged};

use crate::{shell, site};

pub struct Relay(UnboundedReceiver<String>);

impl Relay {
    pub async fn for_site(site: &Site) -> Self {
        let (listener, (sender, sessions)) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), unbounded_channel());
        let port = listener.local_addr().unwrap().port();
        let section =
            format!("host = '127.0.0.1'\nport = {port}\ntls = 'none'\nfrom = 'Tolvo <tolvo@example.org>'");
        site.edit("[server]", &format!("[mail]\n{section}\naddresses.ada = 'ada@example.org'\n[server]"));
        tokio::spawn(async move {
            listener.accept().await.unwrap().0.write_all(b"421 busy\r\n").await.unwrap();
            while let Ok((mut stream, _)) = listener.accept().await {
                let (reader, mut writer) = stream.split();
                let (mut lines, mut heard, mut is_text) =
                    (BufReader::new(reader).lines(), String::new(), false);
                writer.write_all(b"220 stand-in\r\n").await.unwrap();
                while let Ok(Some(line)) = lines.next_line().await {
                    heard.extend([&line, "\n"]);
                    is_text = line == "DATA" || (is_text && line != ".");
                    let reply = if line == "DATA" {
                        "354 go on\r\n"
                    } else if is_text {
                        ""
                    } else {
                        "250 ok\r\n"
                    };
                    let _ = writer.write_all(reply.as_bytes()).await;
                }
                let _ = sender.send(heard);
            }
        });
        Self(sessions)
    }

    pub async fn next(&mut self) -> String {
        timeout(DEADLINE, self.0.recv()).await.unwrap().unwrap()
    }
}

pub fn notifying(script: &str, when: Value) -> Value {
    merged(&shell(script), &json!({"notify": {"when": when}}))
}

#[tokio::test]
async fn an_array_gets_one_message_for_its_start_and_one_for_its_end() {
    let site = site();
    let mut relay = Relay::for_site(&site).await;
    let (_gateway, api) = (site.start().await, site.api("ada"));
    api.until_state(&api.submit(&notifying("true", json!(["failed"]))).await, "succeeded").await;
    let unknown = site.api("mel").post_job(&notifying("true", json!(["finished"]))).await.expect(201);
    assert!(unknown["warnings"][0]["message"].as_str().unwrap().contains("no verified address"));

    let more = json!({"name": "a\r\nBcc: eve@example.org", "array": {"indices": "1-5"}});
    let id = api
        .submit(&merged(
            &notifying("[ $TOLVO_TASK_INDEX != 4 ]", json!(["failed", "finished", "started"])),
            &more,
        ))
        .await;
    assert!(relay.next().await.contains(&format!("Message-ID: <{id}.started@example.org>")));
    let ended = relay.next().await;
    for part in ["has failed", "4 succeeded, 1 failed", "exited with code 1", &format!("tolvo why {id}")] {
        assert!(ended.contains(part), "{part} is not in {ended}");
    }
    let recipients: Vec<_> =
        ended.lines().filter(|line| line.starts_with("RCPT") || line.starts_with("Bcc")).collect();
    assert_eq!(recipients, ["RCPT TO:<ada@example.org>"]);

    let last = api.submit(&notifying("false", json!(["failed"]))).await;
    assert!(relay.next().await.contains(&format!("Subject: Job {last} has failed")));
}

#[tokio::test]
async fn without_a_relay_a_job_that_asks_for_mail_is_warned() {
    let site = site();
    let _gateway = site.start().await;
    let job = site.api("ada").post_job(&notifying("true", json!(["finished"]))).await.expect(201);
    assert_eq!(job["warnings"][0]["message"], "no mail will be sent, since the gateway has no mail relay");
}
