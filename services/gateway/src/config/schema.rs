//! JSON Schemas of job files and of the configuration, for editors.
//!
//! The schemas are derived from the Rust types, and then widened wherever a file may also use a short form.

use serde_json::{Map, Value, json};
use tolvo_backend_batch::{LocalSettings, RemoteSettings};
use tolvo_backend_kubernetes::KubernetesSettings;
use tolvo_backend_peer::PeerSettings;
use tolvo_model::JobSpec;
use utoipa::ToSchema;

use super::{clusters::CommonSection, sections::Sections};

/// The JSON Schema of a job file, which holds one job or a workflow.
pub fn job_schema() -> Value {
    let mut definitions = Definitions::default();
    let mut job = definitions.job_spec();
    definitions.0.insert("JobSpec".to_owned(), job.clone());

    let upload = json!({"type": "string", "description": "The directory to upload, relative to this file."});
    job["properties"]["upload"] = upload.clone();
    deny_unknown_keys(&mut job);

    let workflow = json!({
        "properties": {"jobs": {"type": "array", "items": reference("JobSpec")}, "upload": upload},
        "additionalProperties": false,
    });
    let root = json!({"if": {"required": ["jobs"]}, "then": workflow, "else": job});
    definitions.into_document(root, "A Tolvo job file")
}

/// The JSON Schema of the gateway's configuration file.
pub fn config_schema() -> Value {
    let mut definitions = Definitions::default();
    let mut profile = definitions.job_spec();
    profile["properties"]["description"] = json!({"type": "string"});

    let mut root = definitions.add::<Sections>();
    root["properties"]["clusters"]["additionalProperties"] = definitions.cluster();
    root["properties"]["profiles"]["additionalProperties"] = reference("Profile");
    deny_unknown_keys(&mut root);

    let schemas = &mut definitions.0;
    schemas.insert("Profile".to_owned(), profile);
    schemas["ProjectSection"]["properties"]["profiles"]["additionalProperties"] = reference("Profile");
    schemas.insert("UserQuota".to_owned(), schemas["Quota"].clone());
    schemas["Quota"]["properties"]["per_user"] = reference("UserQuota");

    definitions.into_document(root, "The configuration of a Tolvo gateway")
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

/// Makes an object's schema reject unknown keys, as Tolvo does when it reads the file.
fn deny_unknown_keys(schema: &mut Value) {
    if schema["properties"].is_object() && schema["additionalProperties"].is_null() {
        schema["additionalProperties"] = false.into();
    }
}

/// The named schemas that a document refers to.
#[derive(Default)]
struct Definitions(Map<String, Value>);

impl Definitions {
    /// Returns the schema of `T`, and records the schemas that it refers to.
    fn add<T: ToSchema>(&mut self) -> Value {
        let mut referenced = Vec::new();
        T::schemas(&mut referenced);
        for (name, schema) in referenced {
            self.0.entry(name).or_insert(json!(schema));
        }
        json!(T::schema())
    }

    fn job_spec(&mut self) -> Value {
        let mut job = self.add::<JobSpec>();
        let properties = &mut job["properties"];

        // A file may write a number or a boolean where the spec has a string.
        let scalar = json!({"type": ["string", "number", "boolean"]});
        for list in ["command", "args"] {
            properties[list]["items"] = scalar.clone();
        }
        for map in ["env", "labels"] {
            properties[map]["additionalProperties"] = scalar.clone();
        }
        properties["matrix"]["additionalProperties"]["items"] = scalar;

        // A dependency, an input and an accelerator may each be written as a string.
        properties["after"]["items"] = json!({"anyOf": [{"type": "string"}, reference("Dependency")]});
        let short_input = json!({"type": "string", "pattern": "=", "examples": ["data:mnist=data"]});
        properties["inputs"]["items"] = json!({"anyOf": [short_input, reference("Input")]});
        let short_accelerator =
            json!({"type": "string", "examples": ["gpu", "a100:2", "1g.10gb", "gaudi:8", "fpga:arria10"]});
        self.0["Resources"]["properties"]["accelerator"] =
            json!({"anyOf": [short_accelerator, reference("AcceleratorRequest")]});
        job
    }

    /// The schema of a cluster: the common keys, and a condition for each kind that adds that kind's keys.
    fn cluster(&mut self) -> Value {
        let kinds = [
            ("slurm", self.add::<RemoteSettings>()),
            ("pbs", self.add::<RemoteSettings>()),
            ("kubernetes", self.add::<KubernetesSettings>()),
            ("local", self.add::<LocalSettings>()),
            ("peer", self.add::<PeerSettings>()),
        ];
        let mut cluster = self.add::<CommonSection>();

        let mut conditions = Vec::new();
        for (kind, mut settings) in kinds {
            for common_key in cluster["properties"].as_object().into_iter().flat_map(Map::keys) {
                settings["properties"][common_key] = true.into();
            }
            deny_unknown_keys(&mut settings);

            let has_kind = json!({"properties": {"kind": {"const": kind}}, "required": ["kind"]});
            conditions.push(json!({"if": has_kind, "then": settings}));
        }
        cluster["allOf"] = conditions.into();
        cluster
    }

    fn into_document(mut self, mut root: Value, title: &str) -> Value {
        self.0.values_mut().for_each(deny_unknown_keys);
        root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        root["title"] = title.into();
        // The derived schemas refer to each other by their OpenAPI location.
        root["components"] = json!({"schemas": self.0});
        root
    }
}
