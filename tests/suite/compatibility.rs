//! A program that was written against the released API keeps working.

use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Request,
    Response,
}

struct Comparison<'a> {
    old: &'a Value,
    new: &'a Value,
    seen: Vec<(&'a Value, Way)>,
    breaks: Vec<String>,
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// One value counts as a list of one.
fn list(value: &Value) -> &[Value] {
    if value.is_null() { &[] } else { value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) }
}

fn resolved<'a>(document: &'a Value, schema: &'a Value) -> &'a Value {
    schema["$ref"].as_str().and_then(|pointer| document.pointer(&pointer[1..])).unwrap_or(schema)
}

impl<'a> Comparison<'a> {
    fn require(&mut self, holds: bool, at: &str, what: &str) {
        self.breaks.extend((!holds).then(|| format!("{at}: {what}")));
    }

    fn schemas(&mut self, at: &str, old: &'a Value, new: &'a Value, way: Way) {
        if old["$ref"].is_string() && old["$ref"] == new["$ref"] {
            if self.seen.contains(&(&old["$ref"], way)) {
                return;
            }
            self.seen.push((&old["$ref"], way));
        }
        // Generated clients name their types after these.
        self.require(old["$ref"] == new["$ref"], at, "has another name");
        let (old, new) = (resolved(self.old, old), resolved(self.new, new));
        let (sent, taken) = if way == Way::Request { (old, new) } else { (new, old) };
        for key in ["type", "enum"] {
            let fits =
                !sent[key].is_null() && list(&sent[key]).iter().all(|it| list(&taken[key]).contains(it));
            self.require(taken[key].is_null() || fits, at, &format!("has another {key}"));
        }
        // An open set of words lists them there.
        for word in list(&old["examples"]).iter().filter(|it| it.is_string()) {
            self.require(list(&new["examples"]).contains(word), at, &format!("has lost {word}"));
        }
        for name in list(&taken["required"]) {
            self.require(
                list(&sent["required"]).contains(name),
                at,
                &format!("has changed whether {name} is required"),
            );
        }
        for (name, property) in entries(&old["properties"]) {
            self.present(&format!("{at}.{name}"), property, &new["properties"][name], way);
        }
        for key in ["items", "additionalProperties"].into_iter().filter(|key| old[key].is_object()) {
            self.present(at, &old[key], &new[key], way);
        }
        for key in ["oneOf", "allOf"] {
            self.require(list(&old[key]).len() == list(&new[key]).len(), at, "has another shape");
            list(&old[key])
                .iter()
                .zip(list(&new[key]))
                .for_each(|(old, new)| self.schemas(at, old, new, way));
        }
    }

    fn present(&mut self, at: &str, old: &'a Value, new: &'a Value, way: Way) {
        if new.is_null() { self.require(false, at, "is gone") } else { self.schemas(at, old, new, way) }
    }

    fn contents(&mut self, at: &str, old: &'a Value, new: &'a Value, way: Way) {
        for (content_type, content) in entries(&old["content"]) {
            self.present(at, &content["schema"], &new["content"][content_type]["schema"], way);
        }
    }

    fn operations(&mut self, at: &str, old: &'a Value, new: &'a Value) {
        self.require(
            (&old["operationId"], &old["tags"]) == (&new["operationId"], &new["tags"]),
            at,
            "is gone, or has another id or tag",
        );
        let among = |all: &'a Value, one: &Value| {
            list(&all["parameters"])
                .iter()
                .find(|it| (&it["name"], &it["in"]) == (&one["name"], &one["in"]))
                .unwrap_or(&Value::Null)
        };
        for parameter in list(&old["parameters"]) {
            self.present(
                &format!("{at} {}", parameter["name"]),
                &parameter["schema"],
                &among(new, parameter)["schema"],
                Way::Request,
            );
        }
        for parameter in list(&new["parameters"]).iter().filter(|it| it["required"] == true) {
            self.require(among(old, parameter)["required"] == true, at, "requires another parameter");
        }
        self.require(
            new["requestBody"]["required"] != true || old["requestBody"]["required"] == true,
            at,
            "requires a body",
        );
        self.contents(at, &old["requestBody"], &new["requestBody"], Way::Request);
        for (status, response) in
            entries(&old["responses"]).filter(|(status, _)| status.starts_with('2') || *status == "default")
        {
            self.contents(at, response, &new["responses"][status], Way::Response);
        }
    }
}

fn breaks(old: &Value, new: &Value) -> Vec<String> {
    let mut comparison = Comparison { old, new, seen: Vec::new(), breaks: Vec::new() };
    for (path, methods) in entries(&old["paths"]) {
        for (method, operation) in entries(methods) {
            comparison.operations(&format!("{method} {path}"), operation, &new["paths"][path][method]);
        }
    }
    comparison.breaks
}

fn released() -> Value {
    serde_json::from_str(include_str!("../../openapi/released.json")).unwrap()
}

#[test]
fn the_api_has_no_breaking_change() {
    assert_eq!(breaks(&released(), &json!(tolvo_gateway::openapi())), [""; 0]);
}

#[test]
fn each_sort_of_break_is_noticed_and_an_addition_is_none() {
    let (old, jobs) = (released(), "/paths/~1v1~1projects~1{project}~1jobs");
    for (parent, key, value, is_a_break) in [
        (jobs, "post", Value::Null, true),
        (&format!("{jobs}/get"), "operationId", json!("jobs"), true),
        (&format!("{jobs}/get"), "parameters", json!([]), true),
        (&format!("{jobs}/get/parameters/1"), "required", json!(true), true),
        ("/components/schemas/Job/properties", "exit_code", Value::Null, true),
        ("/components/schemas/Job/properties/revision", "type", json!(["integer", "null"]), true),
        ("/components/schemas/Job", "required", json!(["id"]), true),
        ("/components/schemas/Resources", "required", json!(["time"]), true),
        ("/components/schemas/Verdict", "enum", json!(["now", "later", "never", "maybe"]), true),
        ("/components/schemas/Occasion", "examples", json!(["started", "failed"]), true),
        (
            "/components/schemas/Occasion",
            "examples",
            json!(["started", "finished", "failed", "moved"]),
            false,
        ),
        ("/components/schemas/Job/properties", "colour", json!({"type": "string"}), false),
        ("/components/schemas/Resources/properties", "disk", json!({"type": "string"}), false),
    ] {
        let mut new = old.clone();
        new.pointer_mut(parent).unwrap()[key] = value;
        assert_eq!(!breaks(&old, &new).is_empty(), is_a_break, "{parent}/{key}");
    }
}
