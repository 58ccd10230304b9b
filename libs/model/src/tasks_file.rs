//! The file that describes an array's tasks, beside the directories with their outputs.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::status::State;

pub const TASKS_FILE: &str = "tasks.json";

/// One item in the list that the file holds.
#[derive(Serialize)]
pub struct TaskEntry {
    /// The task's index, which is also the name of its directory.
    pub index: u32,
    pub state: State,
    pub exit_code: Option<i32>,
    pub parameters: BTreeMap<String, String>,
}

/// Returns the content of the file.
pub fn render(tasks: &[TaskEntry]) -> String {
    format!("{:#}\n", serde_json::json!(tasks))
}
